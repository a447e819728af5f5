"""Read predictions, references and lists of ids, and line them up."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pydantic

import featurize
from caption.text.tokens import tokenize
from featurize.clip import MAX_CAPTION_CHARACTERS
from featurize.errors import InputError, some
from featurize.files.documents import PathLike, check, parse_json, read_lines, read_text

log = logging.getLogger(__name__)
Predictions = PathLike | Mapping[str, str]
Ids = PathLike | Sequence[str]


class _Prediction(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    image_id: str = pydantic.Field(validation_alias=pydantic.AliasChoices("image_id", "video_id"))
    caption: str = pydantic.Field(max_length=MAX_CAPTION_CHARACTERS)


def read_predictions(source: Predictions) -> dict[str, str]:
    """COCO results JSON, as captions by clip id."""
    if isinstance(source, Mapping):
        entries = [
            check(_Prediction, {"image_id": key, "caption": text}, f"Clip {key}") for key, text in source.items()
        ]
    else:
        data = parse_json(read_text(source), source)
        if not isinstance(data, list):
            raise InputError(f'{source} must be a list of predictions: [{{"image_id": "video1", "caption": "..."}}].')
        entries = [check(_Prediction, entry, f"{source}, entry {number}") for number, entry in enumerate(data, 1)]
    name = "The predictions" if isinstance(source, Mapping) else source
    if not entries:
        raise InputError(f"{name}: there are 0 predictions to score.")
    if twice := [key for key, count in Counter(entry.image_id for entry in entries).items() if count > 1]:
        raise InputError(
            f"{name}: {len(twice)} clips have more than one prediction ({some(twice)}). Keep one for each."
        )
    return {entry.image_id: entry.caption for entry in entries}


def read_ids(ids: Ids) -> list[str]:
    """A file with an id on each line, or the ids themselves."""
    if isinstance(ids, str | Path):
        return list(dict.fromkeys(line for _, line in read_lines(ids)))
    return list(dict.fromkeys(ids))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Truth:
    """The reference captions by clip. Of these, `optional` lack a feature, and so need no prediction."""

    captions: Mapping[str, Sequence[str]]
    optional: frozenset[str] = frozenset()


def read_truth(
    references: PathLike | Mapping[str, Sequence[str]] | None,
    store: PathLike | None,
    split: str | None,
    like: Iterable[str],
) -> Truth:
    if (references is None) == (store is None):
        raise InputError("Say where the references are: --store STORE with --split NAME, or --references FILE.")
    if isinstance(references, Mapping):
        return Truth({str(key): [texts] if isinstance(texts, str) else texts for key, texts in references.items()})
    if references is not None:
        return Truth(featurize.read_references(references, split, set(like)))
    opened = featurize.open_store(store or "")
    clips, predicted = opened.clips(split or "test"), set(like)
    if not clips:
        raise InputError(f"{opened.location} has no clips in the {split or 'test'} split.")
    # The predictions come from features that every predicted clip has. A clip without one of those is excused.
    stored = [set(opened.ids(feature)) for feature in opened.features]
    used = [ids for ids in stored if all(clip.id in ids for clip in clips if clip.id in predicted)]
    lacking = frozenset(clip.id for clip in clips if not all(clip.id in ids for ids in used))
    log.info(
        "%d of the %d clips of the %s split have features.",
        len(clips) - len(lacking),
        len(clips),
        split or "test",
    )
    return Truth({clip.id: clip.captions for clip in clips}, lacking)


def choose_clips(systems: Mapping[str, Mapping[str, str]], truth: Truth, ids: Ids | None, overlap: bool) -> list[str]:
    """The clips to score. Without `overlap`, every system must have predicted just the clips that it should."""
    wanted = [clip for clip, captions in truth.captions.items() if captions and clip not in truth.optional]
    if not wanted:
        raise InputError("There are no references for these clips: the annotations list videos but no captions.")
    if ids is not None:
        subset = read_ids(ids)
        if (strange := [clip for clip in subset if clip not in truth.captions]) and not overlap:
            raise InputError(
                f"{len(strange)} of the {len(subset)} listed ids are not among the references: {some(strange)}."
            )
        listed = set(subset)
        wanted = [clip for clip in wanted if clip in listed]
    chosen = wanted
    for name, predicted in systems.items():
        absent = [clip for clip in wanted if clip not in predicted]
        strange = [clip for clip in predicted if clip not in truth.captions]
        if bare := [clip for clip in predicted if clip in truth.captions and not truth.captions[clip]]:
            log.warning("%d predicted clips have no reference, and are not scored: %s", len(bare), some(bare))
        if absent or strange:
            counts = f"{name}: {len(predicted)} predictions for {len(wanted)} clips with references"
            counts += f"; {len(absent)} clips have no prediction ({some(absent, 3)})" * bool(absent)
            counts += f"; {len(strange)} ids are unknown ({some(strange, 3)})" * bool(strange)
            if not overlap:
                raise InputError(f"{counts}. Use --overlap to score the clips in both.")
            log.warning("%s. Scores of a subset do not compare with those of the whole.", counts)
        chosen = [clip for clip in chosen if clip in predicted]
    if not chosen:
        raise InputError("No clip has both a prediction and a reference.")
    if len(chosen) == 1:
        log.warning("CIDEr needs a corpus: its weights come from the references of many clips, so one clip scores 0.")
    return chosen


def tokenized(truth: Truth, clips: list[str]) -> list[list[list[str]]]:
    return [[tokenize(caption) for caption in truth.captions[clip]] for clip in clips]
