"""Read predictions from a file or from Python values, or make them with a run."""

import csv
import io
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pydantic

from caption.inference.captions import Caption
from caption.runs.clips import clips_of_split, means_all
from featurize import InputError, Store, open_store
from featurize.clip import MAX_CAPTION_CHARACTERS, split_name
from featurize.errors import counted, some
from featurize.files import spreadsheet
from featurize.files.documents import PathLike, check, parse_json, read_text
from featurize.redaction import without_secrets

# A file, a run's folder, captions by clip id, or a list of Captions or of COCO results.
Predictions = PathLike | Mapping[str, str] | Sequence[Caption] | Sequence[Mapping[str, Any]]
ID_KEYS = ("image_id", "video_id", "id")
TABLE_ENDINGS = (".csv", ".tsv")
SEPARATORS = ",;\t"


class _Prediction(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    image_id: str = pydantic.Field(validation_alias=pydantic.AliasChoices(*ID_KEYS))
    caption: str = pydantic.Field(max_length=MAX_CAPTION_CHARACTERS)


def is_run(source: object) -> bool:
    """Whether these predictions are yet to be made, by the run in a folder."""
    return isinstance(source, str | os.PathLike) and Path(source).is_dir()


def is_entry(item: object) -> bool:
    """Whether this is one clip's prediction."""
    return isinstance(item, Caption) or (isinstance(item, Mapping) and "caption" in item)


def name_of(source: Predictions) -> str:
    """What a message calls these predictions."""
    return without_secrets(os.fspath(source)) if isinstance(source, str | os.PathLike) else "The predictions"


def _column_names(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _table_entries(path: PathLike) -> Iterator[tuple[str, Any]]:
    """The rows under the header of a table such as `caption decode` writes."""
    text = read_text(path)
    for separator in SEPARATORS:
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        headers = (names for names in map(_column_names, rows) if "caption" in names and set(names) & set(ID_KEYS))
        if header := next(headers, None):
            break
    else:
        raise InputError(f"{path} has no header with the columns id and caption.")
    for cells in rows:
        where = f"{path}, line {rows.line_num}"
        if "".join(cells[len(header) :]).strip():
            raise InputError(f"{where} has more cells than the header. Put a caption with {separator!r} in quotes.")
        if "".join(cells).strip():
            yield where, {name: spreadsheet.unmarked(cell.strip()) for name, cell in zip(header, cells)}


def _entries(source: Predictions) -> Iterator[tuple[str, Any]]:
    """Each prediction as COCO writes it, after the words that say where it is."""
    if isinstance(source, Mapping):
        for clip_id, text in source.items():
            yield f"Clip {clip_id}", {"image_id": clip_id, "caption": text}
        return
    items: Any = source
    if isinstance(source, str | os.PathLike):
        if Path(source).suffix.lower() in TABLE_ENDINGS:
            yield from _table_entries(source)
            return
        items = parse_json(read_text(source), source)
        if not isinstance(items, list):
            raise InputError(f'{source} must be a list of predictions: [{{"image_id": "video1", "caption": "..."}}].')
    for number, item in enumerate(items, 1):
        if isinstance(item, Caption):
            if item.error:
                continue
            item = {"image_id": item.id, "caption": item.text}
        yield f"{name_of(source)}, entry {number}", item


def read_predictions(source: Predictions) -> dict[str, str]:
    """Captions by clip id. Raises InputError if there is none, or if a clip has several."""
    name = name_of(source)
    try:
        entries = [check(_Prediction, entry, where) for where, entry in _entries(source)]
    except csv.Error as error:
        raise InputError(f"{name} is not a valid table: {error}.") from error
    if not entries:
        raise InputError(f"{name}: there are 0 predictions to score.")
    repeated = [clip_id for clip_id, count in Counter(entry.image_id for entry in entries).items() if count > 1]
    if repeated:
        raise InputError(
            f"{name}: more than one prediction for {counted(len(repeated), 'clip')} ({some(repeated)})."
            " Keep one for each."
        )
    return {entry.image_id: entry.caption for entry in entries}


def _check_untrained_on_test_clips(training_captions: Mapping[str, list[str]], store: Store, run: str) -> None:
    """A store's splits can change after training, as when the user's own replace made-up ones."""
    clips = clips_of_split(store, "test")
    seen = [clip.id for clip in clips if list(clip.captions) == training_captions.get(clip.id)]
    if seen:
        raise InputError(
            f"{run} was trained on {counted(len(seen), 'clip')} that {store.location} has in its test split"
            f" ({some(seen, 3)}), so its score would be too high. Train a new run on the store as it is now."
        )


def predictions_of(
    source: Predictions, store: PathLike | None, split: str | None, device: str, weights: Mapping[str, PathLike] | None
) -> dict[str, str]:
    """As `read_predictions`, but a run captions the store's split first."""
    if not is_run(source):
        return read_predictions(source)
    folder = name_of(source)
    if store is None:
        raise InputError(f"{folder} is a folder. If it is a run, name the `store=` whose clips it should caption.")
    from caption.inference.describer import load  # only a run needs PyTorch

    describer = load(folder, device=device, weights=weights)
    if not split or (not means_all(split) and split_name(split) == "test"):
        _check_untrained_on_test_clips(describer.runs[0].training_captions, open_store(store), folder)
    return read_predictions(describer.decode(store, split))
