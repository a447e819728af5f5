"""Read any file of captions, or a manifest, into Lines."""

import dataclasses
import functools
import io
import itertools
import logging
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from featurize.clip import SPLITS, Clip, split_name
from featurize.errors import InputError, some
from featurize.files.documents import PathLike, read_text
from featurize.files.listing import suffix
from featurize.files.locations import open_location, pure_path
from featurize.inputs.annotations import cells, table
from featurize.inputs.annotations.columns import ColumnMap, FileKind, Roles, plain
from featurize.inputs.annotations.json_layouts import read_json_records
from featurize.inputs.annotations.own_manifests import (
    MANIFEST_FORMAT,
    MANIFEST_KEYS,
    is_own_manifest,
    with_names_of_cells,
    without_extra_columns,
)
from featurize.inputs.annotations.parquet import PARQUET, read_parquet_records
from featurize.inputs.annotations.record import NamesNoVideo, RawRecord
from featurize.inputs.annotations.subtitles import SUBTITLES, read_cues
from featurize.inputs.annotations.unread import SHOWN_COLUMNS, UnreadColumns
from featurize.redaction import without_secrets

log = logging.getLogger(__name__)
Value = TypeVar("Value")
SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
BINARY_TABLES = (".arrow", ".feather", ".pkl", ".pickle")
JSON_LINES = (".jsonl", ".ndjson")
JSON_OPENING = re.compile(r"\s*(\{|\[[{\n])")
# Of Hugging Face's VideoFolder. They may hold only labels.
METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
FOOTERS = ("total", "totals", "sum", "```")  # under a spreadsheet, and under a table copied from Markdown
FILE_NAME = re.compile(r"\S+\.[A-Za-z0-9]{2,5}")
WANTED_HEADER = "a `video` (or `id`) column and a `caption` column, or those that `columns=` names"


@dataclass(slots=True)
class Line:
    """What one record says about one clip. It has a `video`, an `id` or both. `where` is its place, for messages."""

    where: str
    video: str | None = None
    id: str | None = None
    split: str | None = None
    captions: tuple[str, ...] = ()
    start: float | None = None
    end: float | None = None
    audio: str | None = None
    audio_start: float | None = None
    audio_end: float | None = None
    fps: Any = None  # as written: it has a meaning only for a folder of frames
    label: str | None = None
    made_up_id: str | None = None
    made_up_split: str | None = None
    split_seed: int | None = None
    split_in_file_name: bool = False  # the file is a dataset's that has one for each split

    @property
    def name(self) -> str:
        """What the file calls the video."""
        return self.video or self.id or ""

    @property
    def has_span(self) -> bool:
        """Whether the line is about a part of its video."""
        return self.start is not None or self.end is not None

    def with_mark_of_split(self, clip: Clip) -> Clip:
        """The line's clip. A split that we made up is the user's own once they have changed it."""
        is_made_up = self.split is not None and self.split == self.made_up_split
        return clip.with_made_up_split(self.split, self.split_seed) if is_made_up else clip


def read_lines(path: PathLike, columns: ColumnMap, *, is_manifest: bool = False, quiet: bool = False) -> list[Line]:
    """The lines of a CSV, Parquet, JSON or JSONL file, or of subtitles. Unless `quiet`, unread columns are logged.

    Raises InputError, with the place and the cause, for what cannot be read or could be meant in two ways.
    """
    return list(each_line(path, columns, is_manifest=is_manifest, quiet=quiet))


def each_line(path: PathLike, columns: ColumnMap, *, is_manifest: bool = False, quiet: bool = False) -> Iterator[Line]:
    """What `read_lines` gives, one at a time. Some errors are of the whole file, and come after its last line."""
    extension = suffix(os.fspath(path))
    is_metadata = pure_path(os.fspath(path)).name.lower() in METADATA_FILES
    if extension in SPREADSHEETS:
        raise InputError(f'{path} is a spreadsheet. Save it as "CSV UTF-8".')
    if extension in BINARY_TABLES:
        raise InputError(f"{path} is in a format that is not read. Write its table as CSV, JSON or Parquet.")
    location = os.fspath(path)
    path = without_secrets(location)  # from here on it serves for messages
    if extension in SUBTITLES:
        video = pure_path(path).stem
        cues = read_cues(read_text(location), path)
        yield from (Line(cue.where, video, captions=(cue.text,), start=cue.start, end=cue.end) for cue in cues)
        return
    records, kind = read_records(location, columns, is_manifest)
    is_manifest = kind == "manifest"
    reader = LineReader(path, columns, kind)
    has_lines = has_captions = False
    for record in records:
        for line in reader.read(record):
            has_lines = True
            has_captions |= bool(line.captions)
            yield line
    reader.unread.check_chosen_columns()
    if not is_manifest:  # a manifest may have keys of the user's own, so text under them gets only a warning
        reader.unread.check_lost_captions(must_tell_something=not is_metadata)
    if columns.chosen.get("caption") and has_lines and not has_captions:
        log.warning("%s has no text under %s.", path, some(columns.chosen["caption"]))
    if not quiet:
        reader.unread.report(captions_expected=not is_manifest)


def read_records(location: str, columns: ColumnMap, is_manifest: bool) -> tuple[Iterable[RawRecord], FileKind]:
    """The records of a file, and the kind of file by which their columns are understood."""
    extension = suffix(location)
    path = without_secrets(location)
    if extension == PARQUET:
        records, is_own = _with_verdict_on_first(read_parquet_records(location))
        return records, "manifest" if is_manifest or is_own else "table"
    text = "" if extension in JSON_LINES else read_text(location)
    is_json = extension == ".json" or extension in JSON_LINES or JSON_OPENING.match(text)
    kind: FileKind = "manifest" if is_manifest else "json" if is_json else "table"
    roles_of = functools.partial(columns.roles, kind=kind)
    if is_json or not text.strip():
        lines = _text_lines(location) if extension in JSON_LINES else io.StringIO(text, newline=None)
        return read_json_records(lines, path, roles_of, lines_expected=extension != ".json"), kind
    rows = table.read_table(text, path, lambda names: _rate_header(roles_of(names)), WANTED_HEADER)
    records, is_own = _with_verdict_on_first(_without_footer(rows, LineReader(path, columns, kind)))
    return (map(with_names_of_cells, records), "manifest") if is_own else (records, kind)


def _text_lines(location: str) -> Iterator[str]:
    """The lines of a file that may be too large to hold. Raises InputError as `read_text` does."""
    try:
        with open_location(location) as file, io.TextIOWrapper(file, "utf-8-sig") as text:
            for line in text:
                if "\0" in line:
                    raise UnicodeError("it holds zero bytes")
                yield line
    except (OSError, UnicodeError, zipfile.BadZipFile, zlib.error) as error:
        read_text(location)  # which says what is wrong, and where
        raise InputError(f"Cannot read {without_secrets(location)}: {error}.") from error


def _with_verdict_on_first(records: Iterator[RawRecord]) -> tuple[Iterator[RawRecord], bool]:
    """The same records, and whether they are those of a manifest of ours."""
    first = list(itertools.islice(records, 1))
    return itertools.chain(first, records), any(map(is_own_manifest, first))


def _without_footer(records: Iterator[RawRecord], reader: "LineReader") -> Iterator[RawRecord]:
    """A table's only row is no footer."""
    yield from itertools.islice(records, 1)
    last = next(records, None)
    if last is None:
        return
    for record in records:
        yield last
        last = record
    if _is_footer(last, reader):
        log.info("%s is taken for the table's footer, and not for a video.", last.where)
    else:
        yield last


def _is_footer(record: RawRecord, reader: "LineReader") -> bool:
    if is_own_manifest(record):  # a row of totals has also summed up the column `format`
        fields = with_names_of_cells(record).fields
        return fields["id"].lower() in FOOTERS and float(fields["format"]) > MANIFEST_FORMAT
    lines = reader.read(record)
    return any(not line.captions and not line.split and line.name.lower() in FOOTERS for line in lines)


def _rate_header(roles: Roles) -> int:
    if roles.names_video and roles.describes_video:
        return table.SURELY_A_HEADER
    return table.MAYBE_A_HEADER if roles.names_video or roles.captions else table.NOT_A_HEADER


class LineReader:
    """Turns the records of one file into Lines, and notes in `unread` what it leaves out."""

    def __init__(self, path: object, columns: ColumnMap, kind: FileKind) -> None:
        self._columns = columns
        self._kind = kind
        self._chosen_names = frozenset().union(*columns.chosen.values())
        self._read_otherwise: tuple[str, ...] = MANIFEST_KEYS if kind == "manifest" else ("made_up_split",)
        self.unread = UnreadColumns(path, columns)

    def read(self, record: RawRecord) -> list[Line]:
        """One line, or one for each span that the record holds. Raises InputError if it names no video."""
        if record.key is None and record.fields and all(map(cells.is_missing, record.fields.values())):
            return []
        record = _flattened(without_extra_columns(record, self._chosen_names))
        roles = self._roles(record)
        line = self._named(self._own_line(record, roles), record, roles)
        parts = self._parts(record, roles)
        self.unread.add(record.fields, roles, self._read_otherwise + parts)
        if not parts:
            return self._cut_at_spans(line, record, roles)
        inner_lines = [inner for name in parts for inner in self._inner_lines(record, name)]
        wholes = _with_inner_lines(line, inner_lines)
        return [cut for whole in wholes for cut in self._cut_at_spans(whole, record, roles)]

    def captions(self, record: RawRecord) -> tuple[str, ...]:
        """The captions of a record whose video is already known."""
        record = _flattened(record)
        roles = self._columns.roles(record.fields, self._kind)
        self.unread.add(record.fields, roles)
        return _captions(record, roles)

    def _roles(self, record: RawRecord) -> Roles:
        """In a manifest, a key such as `text` or `raw` is the user's own unless it holds words."""
        roles = self._columns.roles(record.fields, self._kind)
        if not roles.captions or self._kind != "manifest" or "caption" in self._columns.chosen:
            return roles
        own_keys: list[str] = []
        while found := [name for name in roles.captions if not _may_be_captions(name, record.fields[name])]:
            own_keys += found
            roles = self._columns.roles((name for name in record.fields if name not in own_keys), self._kind)
        return dataclasses.replace(roles, unread=(*roles.unread, *own_keys)) if own_keys else roles

    def _own_line(self, record: RawRecord, roles: Roles) -> Line:
        line = Line(record.where)
        duration = None
        for role, column in roles.column.items():
            if role == "duration":
                duration = _converted(record, column, cells.as_seconds)
            elif role in CONVERTERS:
                setattr(line, role, _converted(record, column, CONVERTERS[role]))
        if line.end is None and duration is not None:
            line.end = (line.start or 0) + duration
        if self._kind == "manifest" and "format" in record.fields:
            _check_format(record)
        if record.split and not line.split:
            line.split = _split_of_place(record)
        if roles.captions:
            line.captions = _captions(record, roles)
        line.made_up_id = record.fields.get("made_up_id")
        if "split" in roles.column:
            line.made_up_split = _mark(record, "made_up_split")
            line.split_seed = _seed_of(record) if line.made_up_split else None
        line.split_in_file_name = roles.layout.split_in_file_name
        return line

    def _named(self, line: Line, record: RawRecord, roles: Roles) -> Line:
        """The line with its video's name in the right place: a table's id, or a record's key, names a video."""
        if line.video:
            return line if roles.id_names_clip else dataclasses.replace(line, id=None)
        is_row_number = record.key is not None and record.key.isdecimal()
        if record.key and not (is_row_number and roles.names_video):
            return dataclasses.replace(line, video=record.key, id=None)
        if line.id:
            return dataclasses.replace(line, video=line.id, id=None) if self._kind == "table" else line
        if roles.names_video:
            raise InputError(f"{record.where} names no video.")
        raise NamesNoVideo(
            f'{record.where} has no "video" and no "id". It has: {some(record.fields, SHOWN_COLUMNS) or "nothing"}.'
            " Say which one names the video with `columns={'video': 'NAME'}`."
        )

    def _parts(self, record: RawRecord, roles: Roles) -> tuple[str, ...]:
        """The keys that hold a list of records of their own, as YouCook2's `annotations` does."""
        may_nest = roles.captions or (roles.unread if self._kind == "json" else ())
        return tuple(name for name in may_nest if _is_list_of_objects(record.fields[name])) if may_nest else ()

    def _inner_lines(self, record: RawRecord, name: str) -> Iterator[Line]:
        for number, fields in enumerate(record.fields[name], 1):
            inner = RawRecord(f"{record.where}, {name} entry {number}", fields)
            roles = self._columns.roles(fields, self._kind)
            self.unread.add(fields, roles)
            yield from self._cut_at_spans(self._own_line(inner, roles), inner, roles)

    def _cut_at_spans(self, line: Line, record: RawRecord, roles: Roles) -> list[Line]:
        """Apply a column of `[start, end]`, or of one such pair for each caption."""
        if "span" not in roles.column or line.has_span:
            return [line]
        column = roles.column["span"]
        spans = _converted(record, column, cells.as_spans)
        if spans is None:
            self.unread.add_unread_span(column, record.fields[column])
            return [line]
        if len(spans) == 1:
            captions = [line.captions]
        elif len(line.captions) in (0, len(spans)):
            captions = [line.captions[place : place + 1] for place in range(len(spans))]
        else:
            raise InputError(f"{record.where} has {len(spans)} spans and {len(line.captions)} captions.")
        return [
            dataclasses.replace(line, captions=texts, start=start, end=end)
            for (start, end), texts in zip(spans, captions)
        ]


def _may_be_captions(name: str, value: Any) -> bool:
    """Whether the key is named `caption`, or else holds text that is no file's name."""
    if plain(name).startswith("caption"):
        return True
    items = value if isinstance(value, list) else [value]
    return all(isinstance(item, str) and not FILE_NAME.fullmatch(item) for item in items)


def _flattened(record: RawRecord) -> RawRecord:
    """`{"meta": {"text": ...}}` as `{"meta.text": ...}`, so that the user can name that column."""
    if dict not in map(type, record.fields.values()):
        return record
    fields: dict[str, Any] = {}
    for name, value in record.fields.items():
        if isinstance(value, dict):
            fields |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            fields[name] = value
    return record._replace(fields=fields)


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _converted(record: RawRecord, column: str, convert: Callable[[Any], Value]) -> Value:
    try:
        return convert(record.fields[column])
    except InputError as error:
        raise InputError(f"{record.where}, {column}: {error}") from error


def _as_split(value: Any) -> str | None:
    return None if cells.is_missing(value) else split_name(str(value))


# For each role that is a field of a Line, what makes that of a cell.
CONVERTERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["video", "id", "audio"], cells.as_name),
    **dict.fromkeys(["start", "end", "audio_start", "audio_end"], cells.as_seconds),
    "split": _as_split,
    "label": cells.as_label,
    "fps": lambda written: written,
}


def _mark(record: RawRecord, key: str) -> str | None:
    """The text under one of our own keys, in any spelling: a manifest may have been through a spreadsheet."""
    name = _spelling_among(tuple(record.fields), key)
    if name is None or cells.is_missing(record.fields[name]):
        return None
    return str(record.fields[name]).strip().lower()


@functools.lru_cache(maxsize=64)  # the lines of a file have the same few
def _spelling_among(names: tuple[str, ...], key: str) -> str | None:
    return key if key in names else next((name for name in names if plain(name) == plain(key)), None)


def _seed_of(record: RawRecord) -> int | None:
    """Any seed says that the split is random, even one that cannot be read."""
    written = _mark(record, "split_seed")
    if written is None:
        return None
    digits = cells.without_float_ending(written)
    return int(digits) if re.fullmatch(r"-?[0-9]{1,100}", digits) else 0


def _split_of_place(record: RawRecord) -> str | None:
    try:
        return record.split and split_name(record.split)
    except InputError as error:
        raise InputError(
            f"{record.where} stands under {record.split!r}. Rename it to one of {some(SPLITS)}."
        ) from error


def _captions(record: RawRecord, roles: Roles) -> tuple[str, ...]:
    captions = []
    for column in roles.captions:
        if not _is_list_of_objects(record.fields[column]):
            captions += _converted(record, column, cells.as_captions)
    if separator := roles.layout.caption_separator:
        captions = [part for caption in captions for part in caption.split(separator) if part.strip()]
    return tuple(captions)


def _check_format(record: RawRecord) -> None:
    version = str(record.fields.get("format", ""))
    if version.isdecimal() and float(version) > MANIFEST_FORMAT:
        raise InputError(f"{record.where} has manifest format {version}, from a newer release. Upgrade to read it.")


def _with_inner_lines(line: Line, inner_lines: Iterable[Line]) -> list[Line]:
    """An inner line with a span is a clip of its own. One without adds its captions to the outer line."""
    spans = []
    captions = list(line.captions)
    for inner in inner_lines:
        if inner.has_span:
            spans.append(dataclasses.replace(inner, video=line.name, id=None, split=inner.split or line.split))
        else:
            captions += inner.captions
    if len(captions) > len(line.captions):
        line = dataclasses.replace(line, captions=tuple(captions))
    return [line, *spans] if captions or not spans else spans
