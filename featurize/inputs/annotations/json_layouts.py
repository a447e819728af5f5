"""Find the records of a JSON or JSONL file, however its writer has arranged them."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from featurize.clip import SPLIT_NAMES
from featurize.errors import InputError, some
from featurize.files.documents import parse_json
from featurize.files.listing import VIDEO, suffix
from featurize.inputs.annotations.columns import Roles
from featurize.inputs.annotations.record import RawRecord

log = logging.getLogger(__name__)
RolesOf = Callable[[Iterable[str]], Roles]
# Keys that hold all of a file's records, beside others such as "version".
WRAPPERS = (
    "database",
    "annotations",
    "data",
    "records",
    "items",
    "rows",
    "clips",
    "videos",
    "captions",
    "sentences",
    "images",
    "splits",
)
# Keys beside the records that are about the dataset as a whole.
HEADERS = ("info", "licenses", "categories", "schema", "taxonomy", "meta", "metadata")
# COCO and MSR-VTT list the videos under one key, and the captions under another.
VIDEO_LISTS = ("images", "videos")
CAPTION_LISTS = ("annotations", "sentences", "captions")
LINKS = ("image_id", "video_id")


def read_json_records(
    lines: Iterable[str], path: object, roles_of: RolesOf, lines_expected: bool
) -> Iterator[RawRecord]:
    """The records of a JSON document, or of JSON lines. Raises InputError, naming `path`, for anything else.

    Either is taken under either extension. `lines_expected` settles which error a broken file gets.
    """
    rest = iter(lines)
    opening = []
    filled = []  # the first two lines that are not blank
    for line in rest:
        opening.append(line)
        if line.strip():
            filled.append(line.strip())
        if len(filled) == 2:
            break
    all_lines = itertools.chain(opening, rest)
    if not _is_json_lines(filled, lines_expected):
        yield from records_of(parse_json("".join(all_lines), path), str(path), roles_of)
        return
    for number, line in enumerate(all_lines, 1):
        if line.isspace():
            continue
        where = f"{path}, line {number}"
        value = parse_json(line, where)
        if len(filled) == 1 and not (isinstance(value, dict) and _is_one_record(value, roles_of)):
            yield from records_of(value, where, roles_of)
        else:
            yield _record(where, value)


def _is_json_lines(first_lines: list[str], lines_expected: bool) -> bool:
    if lines_expected:
        return not first_lines or (first_lines[0] != "{" and not first_lines[0].startswith("["))
    return len(first_lines) == 2 and all(line.startswith("{") and line.endswith("}") for line in first_lines)


def _record(where: str, value: Any, key: str | None = None) -> RawRecord:
    if not isinstance(value, dict):
        raise InputError(f'{where}: expected keys and values, such as {{"video": "a.mp4"}}, not {repr(value)[:60]}.')
    return RawRecord(where, value, key)


def _listed_record(where: str, entry: Any) -> RawRecord:
    """An object, or a pair such as `["dog.mp4", "a dog runs"]`."""
    if isinstance(entry, list) and len(entry) == 2 and isinstance(entry[1], str | list):
        name, captions = entry
        if _lists_sentences(captions if isinstance(captions, list) else [captions]):
            return RawRecord(where, {"video": name, "caption": captions})
    return _record(where, entry)


def _warn_of_other_keys(data: dict[str, Any], read: Iterable[str], where: str) -> None:
    known = {*read, *HEADERS}
    others = [key for key, value in data.items() if key not in known and isinstance(value, list | dict) and value]
    if others:
        log.warning("%s: what stands under %s is not read.", where, some(others))


def records_of(data: Any, where: str, roles_of: RolesOf) -> Iterator[RawRecord]:
    """The records of a parsed JSON document. Raises InputError if it has none of the known layouts."""
    if isinstance(data, list):
        return (_listed_record(f"{where}, entry {number}", entry) for number, entry in enumerate(data, 1))
    if not isinstance(data, dict):
        raise InputError(f"{where} must hold a list or an object, not {repr(data)[:60]}.")
    if isinstance(data.get("columns"), list) and isinstance(data.get("data"), list):
        return _from_rows(data, where)
    if _is_one_record(data, roles_of):
        return iter([RawRecord(where, data)])
    if any(_holds_objects(data.get(key)) for key in VIDEO_LISTS) and any(key in data for key in CAPTION_LISTS):
        return _from_two_lists(data, where)
    if _is_keyed_by_split(data):
        return _from_splits(data, where, roles_of)
    if _is_keyed_by_column(data, roles_of):
        return _from_columns(data, where)
    if wrapper := _wrapper(data, roles_of):
        _warn_of_other_keys(data, [wrapper], where)
        return records_of(data[wrapper], where, roles_of)
    return _from_names(data, where)


def _holds_objects(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value
    return isinstance(value, list | dict) and bool(value) and all(isinstance(item, dict) for item in items)


def _is_one_record(data: dict[str, Any], roles_of: RolesOf) -> bool:
    """Like `{"video": "a.mp4", "caption": "a dog"}`."""
    column = roles_of(data).column
    name = column.get("video", column.get("id"))
    if name is None or isinstance(data[name], list | dict):
        has_no_collection = not any(isinstance(value, list | dict) and value for value in data.values())
        return has_no_collection and roles_of(data).describes_video
    return "video" in column or not any(_holds_objects(data.get(key)) for key in ("database", "data", *VIDEO_LISTS))


def _from_rows(data: dict[str, Any], where: str) -> Iterator[RawRecord]:
    """pandas' orient="split": `{"columns": [...], "index": [...], "data": [[...], ...]}`."""
    names = [str(name) for name in data["columns"]]
    index = data.get("index")
    has_index = isinstance(index, list) and len(index) == len(data["data"])
    for place, row in enumerate(data["data"]):
        row_where = f"{where}, row {place + 1}"
        if not isinstance(row, list) or len(row) != len(names):
            raise InputError(f"{row_where} does not have one value for each of the columns {some(names)}.")
        yield RawRecord(row_where, dict(zip(names, row)), str(data["index"][place]) if has_index else None)


def _from_two_lists(data: dict[str, Any], where: str) -> Iterator[RawRecord]:
    """COCO's `{"images": [{"id"}], "annotations": [{"image_id", "caption"}]}`, and MSR-VTT's like it."""
    videos = next(data[key] for key in VIDEO_LISTS if _holds_objects(data.get(key)))
    list_name = next(key for key in CAPTION_LISTS if key in data)
    if not isinstance(videos, list) or not isinstance(data[list_name], list):
        raise InputError(f'{where}: its videos and its "{list_name}" must be lists.')
    notes = [_record(f"{where}, {list_name} entry {number}", note) for number, note in enumerate(data[list_name], 1)]
    sample = notes[0].fields if notes else videos[0]
    link = next((key for key in LINKS if key in sample), LINKS[0])
    notes_by_video = defaultdict(list)
    for note in notes:
        if link not in note.fields:
            raise InputError(f'{note.where} has no "{link}".')
        notes_by_video[str(note.fields[link])].append(note)
    for number, video in enumerate(videos, 1):
        video = {link: video.get("id"), **video}
        own_notes = notes_by_video.pop(str(video[link]), [RawRecord(f"{where}, video {number}", {})])
        yield from (RawRecord(note.where, video | note.fields) for note in own_notes)
    for unlisted in notes_by_video.values():
        yield from unlisted


def _is_keyed_by_split(data: dict[str, Any]) -> bool:
    """Like `{"train": [...], "test": [...]}`, unless those are the captions of a video that is named so."""
    splits = [value for key, value in data.items() if key.lower() in SPLIT_NAMES]
    others = [value for key, value in data.items() if key.lower() not in SPLIT_NAMES]
    if not splits or not all(isinstance(value, list | dict) for value in splits):
        return False
    if any(isinstance(value, list) and value and _lists_sentences(value) for value in splits):
        return False
    return len(splits) > 1 or not any(isinstance(value, list | dict) for value in others) or _holds_objects(splits[0])


def _lists_sentences(values: Iterable[Any]) -> bool:
    return any(isinstance(value, str) and " " in value and suffix(value) not in VIDEO for value in values)


def _from_splits(data: dict[str, Any], where: str, roles_of: RolesOf) -> Iterator[RawRecord]:
    """The splits may list only names, beside a key such as "captions" that has the rest.

    RawRecords under any other key are passed on with it as their split, so that the user hears of that name.
    """
    read = []
    for key, value in data.items():
        key_where = f"{where}, {key}"
        if key in WRAPPERS and isinstance(value, list | dict):
            yield from records_of(value, key_where, roles_of)
        elif key.lower() in SPLIT_NAMES or (isinstance(value, list) and _holds_objects(value)):
            yield from (record._replace(split=key) for record in _of_one_split(value, key_where, roles_of))
        else:
            continue
        read.append(key)
    _warn_of_other_keys(data, read, where)


def _of_one_split(value: Any, where: str, roles_of: RolesOf) -> Iterator[RawRecord]:
    if isinstance(value, list) and not any(isinstance(name, dict | list) for name in value):
        return (RawRecord(where, {"video": name}) for name in value)
    return records_of(value, where, roles_of)


def _is_keyed_by_column(data: dict[str, Any], roles_of: RolesOf) -> bool:
    """pandas' orient="columns", `{"video": {"0": ...}, "caption": {"0": ...}}`, or the same with lists."""
    roles = roles_of(data)
    columns = list(data.values())
    if columns and all(isinstance(column, dict) for column in columns):
        if not (roles.names_video or roles.captions):
            return all("0" in column for column in columns)  # pandas' row numbers
        rows_as_columns = roles_of(columns[0])
        holds_records = rows_as_columns.names_video or rows_as_columns.describes_video
        return not holds_records and not any(map(_holds_objects, columns))
    if roles.names_video and all(isinstance(column, list) for column in columns):
        names = data[roles.column.get("video") or roles.column["id"]]
        return roles.describes_video or not _lists_sentences(names)
    return False


def _from_columns(data: dict[str, Any], where: str) -> Iterator[RawRecord]:
    if all(isinstance(column, list) for column in data.values()):
        if len(set(map(len, data.values()))) > 1:
            raise InputError(f"{where}: the columns {some(data)} differ in length.")
        data = {name: dict(enumerate(column)) for name, column in data.items()}
    labels = dict.fromkeys(label for column in data.values() for label in column)
    for label in labels:
        yield RawRecord(
            f"{where}, row {label!r}", {name: column.get(label) for name, column in data.items()}, str(label)
        )


def _wrapper(data: dict[str, Any], roles_of: RolesOf) -> str | None:
    for key in WRAPPERS:
        value = data.get(key)
        if _holds_objects(value) or (value == [] and key in CAPTION_LISTS):
            return key
        if isinstance(value, dict) and value and not roles_of(value).describes_video:
            return key
    return None


def _from_names(data: dict[str, Any], where: str) -> Iterator[RawRecord]:
    """Like `{"dog": ["a dog runs"]}` or `{"dog": {"caption": "a dog runs"}}`, which is also pandas' orient="index"."""
    for key, value in data.items():
        key_where = f"{where}, under {key!r}"
        if isinstance(value, dict):
            yield RawRecord(key_where, value, key)
        elif _holds_objects(value):
            yield from (RawRecord(key_where, entry, key) for entry in value)
        else:
            yield RawRecord(key_where, {"id": key, "caption": value})
