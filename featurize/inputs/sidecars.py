"""Read the caption that lies beside a video, in a folder or a WebDataset shard: `dog.txt` or `dog.json`."""

import logging
from collections.abc import Iterable

from featurize.clip import MAX_CAPTION_CHARACTERS
from featurize.errors import InputError, counted
from featurize.files.documents import parse_json, read_text
from featurize.files.listing import folder_of, suffix
from featurize.files.locations import is_in_archive, pure_path
from featurize.inputs.annotations.cells import composed
from featurize.inputs.annotations.columns import ColumnMap
from featurize.inputs.annotations.lines import LineReader
from featurize.inputs.annotations.record import Record

log = logging.getLogger(__name__)


def sidecar_captions(videos: Iterable[str], files: Iterable[str], columns: ColumnMap) -> dict[str, tuple[str, ...]]:
    """The captions of those videos that have some among `files`. The whole of a text file is one caption.

    A text file wins over a JSON file, unless the user has named the caption's key. Raises InputError for a file that
    is not UTF-8, and for a shard's JSON files whose sentences stand under a key that is not known.
    """
    by_name = {(folder_of(file), pure_path(file).stem, suffix(file)): file for file in files}
    if not by_name:
        return {}
    extensions = (".json", ".txt") if columns.chosen.get("caption") else (".txt", ".json")
    json_reader = LineReader("The JSON beside the videos", columns, "json")
    captions = {}
    for video in videos:
        wanted = [(folder_of(video), stem, extension) for extension in extensions for stem in _stems(video)]
        for file in (by_name[name] for name in wanted if name in by_name):
            found = _text_caption(file) if suffix(file) == ".txt" else _json_captions(file, json_reader)
            if found:
                captions[video] = found
                break
    if any(map(is_in_archive, by_name.values())):  # in a folder, they may be any tool's notes, and get a warning
        json_reader.unread.check()
    json_reader.unread.report(captions_expected=False)
    if captions:
        log.info("Captions of %s from the files beside them", counted(len(captions), "video"))
    return captions


def _stems(video: str) -> list[str]:
    """`dog.txt` and `dog.mp4.txt` both go with `dog.mp4`. WebDataset's key ends at the first dot."""
    path = pure_path(video)
    key = [path.name.partition(".")[0]] if is_in_archive(video) else []
    return list(dict.fromkeys([path.stem, path.name, *key]))


def _text_caption(file: str) -> tuple[str, ...]:
    caption = " ".join(composed(read_text(file)).split())
    if len(caption) > MAX_CAPTION_CHARACTERS:
        log.warning("%s is not taken as a caption: it has over %s characters.", file, f"{MAX_CAPTION_CHARACTERS:,}")
        return ()
    return (caption,) if caption else ()


def _json_captions(file: str, reader: LineReader) -> tuple[str, ...]:
    """Other tools keep all sorts of JSON beside a video, so a file that cannot be read stops nothing."""
    try:
        data = parse_json(read_text(file), file)
        captions = reader.captions(Record(file, data)) if isinstance(data, dict) else ()
    except InputError as error:
        log.warning("No caption is taken from a JSON file. %s", error)
        return ()
    return tuple(caption.strip() for caption in captions)
