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
from featurize.inputs.annotations.record import RawRecord
from featurize.redaction import without_secrets

log = logging.getLogger(__name__)
TEXT_EXTENSIONS = (".txt", ".text", ".caption")
# In a shard, a word may stand between the key and the extension: `0001.caption.txt`.
FIELD_NAMES = ("caption", "captions", "text", "meta", "metadata", "info")

FileKey = tuple[str, str, str]  # folder, stem and extension


def sidecar_captions(videos: Iterable[str], files: Iterable[str], columns: ColumnMap) -> dict[str, tuple[str, ...]]:
    """The captions of those videos that have some among `files`. The whole of a text file is one caption.

    A text file wins over a JSON file, unless the user has named the caption's key. Raises InputError for a file that
    is not UTF-8, and for a shard's JSON files whose sentences stand under a key that is not known.
    """
    by_name = {(folder_of(file), pure_path(file).stem, suffix(file)): file for file in files}
    if not by_name:
        return {}
    videos = list(videos)
    by_loose_name = _in_any_spelling(by_name, videos)
    extensions = (".json", *TEXT_EXTENSIONS) if columns.chosen.get("caption") else (*TEXT_EXTENSIONS, ".json")
    json_reader = LineReader("The JSON beside the videos", columns, "json")
    captions = {}
    for video in videos:
        stems = _stems(video)
        folder = folder_of(video)
        wanted = [(folder, stem, extension) for extension in extensions for stem in stems]
        exact = [by_name.get(name) for name in wanted]
        loose = [by_loose_name.get((folder, _folded(stems[0]), extension)) for extension in extensions]
        for file in dict.fromkeys(filter(None, exact + loose)):
            found = _json_captions(file, json_reader) if suffix(file) == ".json" else _text_caption(file)
            if found:
                captions[video] = found
                break
    if any(map(is_in_archive, by_name.values())):  # in a folder, they may be any tool's notes, and get a warning
        json_reader.unread.check_chosen_columns()
        json_reader.unread.check_lost_captions()
    json_reader.unread.report(captions_expected=False)
    if captions:
        log.info("Captions of %s from the files beside them", counted(len(captions), "video"))
    return captions


def sidecar_files(videos: Iterable[str], files: Iterable[str]) -> list[str]:
    """Those of `files` that bear a video's name, in any spelling, and so may hold its caption."""
    names = {(folder_of(video), _folded(stem)) for video in videos for stem in _stems(video)}
    with_captions = (file for file in files if suffix(file) in (*TEXT_EXTENSIONS, ".json"))
    return [file for file in with_captions if (folder_of(file), _folded(pure_path(file).stem)) in names]


def _folded(stem: str) -> str:
    return composed(stem).casefold()


def _in_any_spelling(by_name: dict[FileKey, str], videos: list[str]) -> dict[FileKey, str]:
    """The files that bear no video's exact name, under names without letter case, and with accents composed."""
    exact = {(folder_of(video), pure_path(video).stem) for video in videos}
    return {
        (folder, _folded(stem), extension): file
        for (folder, stem, extension), file in by_name.items()
        if (folder, stem) not in exact
    }


def _stems(video: str) -> list[str]:
    """`dog.txt` and `dog.mp4.txt` both go with `dog.mp4`. WebDataset's key ends at the first dot."""
    path = pure_path(video)
    stems = [path.stem, path.name]
    if is_in_archive(video):
        key = path.name.partition(".")[0]
        stems += [key, *(f"{key}.{field}" for field in FIELD_NAMES)]
    return list(dict.fromkeys(stems))


def _text_caption(file: str) -> tuple[str, ...]:
    caption = " ".join(composed(read_text(file)).split())
    if len(caption) > MAX_CAPTION_CHARACTERS:
        limit = f"{MAX_CAPTION_CHARACTERS:,}"
        log.warning("%s is not taken as a caption: it has over %s characters.", without_secrets(file), limit)
        return ()
    return (caption,) if caption else ()


def _json_captions(file: str, reader: LineReader) -> tuple[str, ...]:
    """Other tools keep all sorts of JSON beside a video, so a file that cannot be read stops nothing."""
    try:
        data = parse_json(read_text(file), file)
        captions = reader.captions(RawRecord(file, data)) if isinstance(data, dict) else ()
    except InputError as error:
        log.warning("No caption is taken from a JSON file. %s", error)
        return ()
    return tuple(caption.strip() for caption in captions)
