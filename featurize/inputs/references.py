"""Read reference captions from any file that holds them."""

from collections.abc import Collection
from typing import Any, NamedTuple

from featurize.clip import Clip, SplitRank, split_name
from featurize.errors import InputError
from featurize.files.documents import PathLike, read_json, read_text
from featurize.files.listing import suffix, walk
from featurize.files.locations import absolute, is_folder, size_of
from featurize.inputs.annotations.columns import ColumnChoices, ColumnMap, language_code
from featurize.inputs.annotations.lines import JSON_LINES, read_lines
from featurize.inputs.captions import CaptionFile, gather
from featurize.inputs.datasets import read_annotations
from featurize.inputs.manifest import read_manifest
from featurize.inputs.names import plain_name

SNIFFED_CHARACTERS = 1000


class _Reference(NamedTuple):
    clip: Clip
    alias: str | None = None  # the other name that people know the clip by


def read_references(
    path: PathLike,
    split: str | None = None,
    like: Collection[str] = (),
    *,
    language: str | None = None,
    columns: ColumnChoices | None = None,
) -> dict[str, list[str]]:
    """Captions by clip id, from a manifest, a COCO file, a table, or a dataset's own file (zipped or not).

    `split` chooses among the clips of a file that has splits. MSVD's clips have two names, and MSR-VTT's COCO files
    number theirs: those that match the ids in `like` are used. `language` ("en" or "zh") chooses VATEX's captions, and
    `columns` says which column holds what, as in `{"caption": "desc"}`. Raises InputError if the file cannot be read.
    """
    location = absolute(path)
    if is_folder(location) or size_of(location) is None:
        raise InputError(f"There is no file of references at {path}.")
    files = [location]
    if suffix(location) == ".zip":
        files = [member for member in walk(location, archives=True) if suffix(member) == ".json"]
    references = [reference for file in files for reference in _read(file, language_code(language), columns)]
    if split and any(clip.split for clip, _ in references):
        references = [reference for reference in references if _may_be_in(reference.clip, split_name(split), like)]
    ids_matched = sum(clip.id in like for clip, _ in references)
    aliases_matched = sum((alias or clip.id) in like for clip, alias in references)
    if aliases_matched > ids_matched:
        return {alias or clip.id: list(clip.captions) for clip, alias in references}
    return {clip.id: list(clip.captions) for clip, _ in references}


def _may_be_in(clip: Clip, split: str, predicted: Collection[str]) -> bool:
    """A split that was drawn at random does not keep a clip from being scored."""
    return clip.split == split or (clip.split_rank == SplitRank.RANDOM and clip.id in predicted)


def _read(location: str, language: str, columns: ColumnChoices | None) -> list[_Reference]:
    dataset = None if columns else _dataset_of(location)
    if dataset:
        entries = read_annotations(dataset, [location], language=language)
        return [_Reference(entry.clip, entry.alias) for entry in entries]
    listed = _manifest_clips(location, columns)
    if any(clip.captions for clip in listed):
        return [_Reference(clip) for clip in listed]
    try:
        references = _read_captions(location, language, columns)
    except InputError:
        if not listed:
            raise
        references = []
    has_captions = any(reference.clip.captions for reference in references)
    return [_Reference(clip) for clip in listed] if listed and not has_captions else references


def _manifest_clips(location: str, columns: ColumnChoices | None) -> list[Clip]:
    """No clips if the file is no manifest. JSON lines may have a line for each caption instead."""
    if suffix(location) not in JSON_LINES:
        return []
    try:
        return read_manifest(location, columns=columns)
    except InputError:
        return []


def _read_captions(location: str, language: str, columns: ColumnChoices | None) -> list[_Reference]:
    # Without its location, the file's name gives its clips no split.
    clips = gather([CaptionFile("", read_lines(location, ColumnMap.of(columns, language)))])
    return [_Reference(clip, f"video{clip.id}" if clip.id.isdecimal() else plain_name(clip.id)) for clip in clips]


def _dataset_of(location: str) -> str | None:
    """The dataset whose own file this is, if any."""
    extension = suffix(location)
    if extension == ".json":
        try:
            dataset = _dataset_of_json(read_json(location))
        except InputError:
            return None  # it may hold JSON lines; if not, the general reader gives the same error
        return dataset or ("msvd" if location.endswith("_label.json") else None)
    if extension not in (".txt", ".csv"):
        return None
    beginning = read_text(location)[:SNIFFED_CHARACTERS].lower()
    first_line = beginning.lstrip().partition("\n")[0]
    is_table = "caption" in first_line and any(delimiter in first_line for delimiter in ",;\t")
    return "msvd" if "workerid" in beginning or (extension == ".txt" and not is_table) else None


def _dataset_of_json(data: Any) -> str | None:
    if isinstance(data, dict) and isinstance(data.get("videos"), list):
        first = next(iter(data["videos"]), None)
        return "msrvtt" if isinstance(first, dict) and {"video_id", "split"} <= first.keys() else None
    if not isinstance(data, dict | list):
        return None
    first = next(iter(data.values() if isinstance(data, dict) else data), None)
    if not isinstance(first, dict):
        return None
    if "videoID" in first and ("enCap" in first or "chCap" in first or len(first) == 1):
        return "vatex"
    return "activitynet" if isinstance(data, dict) and {"timestamps", "sentences"} <= first.keys() else None
