"""The one writer of manifests: JSONL, JSON, CSV or Parquet, by the file's ending, with any extra columns."""

import io
import json
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from featurize.clip import FIELDS, Clip
from featurize.errors import InputError, first_line
from featurize.files import spreadsheet
from featurize.files.documents import PathLike
from featurize.files.listing import MEDIA, suffix
from featurize.files.outputs import Inputs, Output
from featurize.inputs.annotations.lines import BINARY_TABLES, SPREADSHEETS
from featurize.inputs.annotations.own_manifests import (
    EXTRA_COLUMNS,
    MANIFEST_FORMAT,
    MANIFEST_KEYS,
    NAME_KEYS,
    name_as_cell,
)
from featurize.inputs.annotations.subtitles import SUBTITLES
from featurize.inputs.identity import has_made_up_id
from featurize.redaction import hide_secrets

log = logging.getLogger(__name__)
Extra = Sequence[Mapping[str, Any]]
Lines = list[dict[str, Any]]
KIND = "manifest"
TABLE_COLUMNS = ("id", "video", "split", "captions", "start", "end")  # a table has these even where they are empty
OTHER_KINDS = {*MEDIA, *SUBTITLES, *SPREADSHEETS, *BINARY_TABLES, ".tsv", ".html", ".zarr", ".zip", ".gz"}
BYTE_ORDER_MARK = "\ufeff"  # by which a spreadsheet knows UTF-8


class ManifestOutput(Output):
    """A manifest that a command will write. Make it before the work, and call `write_clips` after.

    Raises InputError as `Output` does, and for the ending of another kind of file. A name such as `clips.txt` gets
    JSONL.
    """

    def __init__(self, path: PathLike, *, inputs: Inputs = (), overwrite: bool = False) -> None:
        ending = suffix(str(path))
        self._encode = ENCODERS.get(ending, _json_lines)
        if ending in OTHER_KINDS:
            raise InputError(f"{path} is not the name of a manifest. Name a .jsonl, .csv or .parquet file.")
        super().__init__(path, KIND, inputs=inputs, overwrite=overwrite)

    def write_clips(self, clips: Iterable[Clip], extra: Extra | None = None, *, keep_secrets: bool = False) -> None:
        """Write a line for each clip, with that clip's dict of `extra` as further columns. No clip's video is replaced.

        With `keep_secrets`, signed URLs stay whole, so that the videos can be read. Only its owner may then read the
        file. That is for a list of the videos that the user has just named, and never for results.
        """
        listed = list(clips)
        self.protect(listed)
        public = [clip.without_secrets() for clip in listed]
        self.is_private = keep_secrets and public != listed
        self.write(self._encode(_lines(listed if keep_secrets else public, extra)))
        if self.is_private:
            log.warning("%s holds your URLs' passwords or tokens, so only you can read it. Do not share it.", self.name)


def write_manifest(clips: Iterable[Clip], path: PathLike, *, overwrite: bool = False) -> None:
    """Write the clips as a `.jsonl`, `.csv` or `.parquet` manifest, whole or not at all.

    A signed URL is written as it is, so that its video can be read, and the file is then readable by its owner alone.
    It replaces an earlier manifest that nobody has edited, and with `overwrite` any file but the clips' own. Raises
    InputError for another file, or a folder.
    """
    listed = list(clips)
    ManifestOutput(path, inputs=listed, overwrite=overwrite).write_clips(listed, keep_secrets=True)


def manifest_bytes(clips: Iterable[Clip], ending: str = ".jsonl", extra: Extra | None = None) -> bytes:
    """The content of a manifest with this ending. Its URLs have no secrets."""
    return ENCODERS[ending](_lines([clip.without_secrets() for clip in clips], extra))


def _lines(clips: list[Clip], extra: Extra | None) -> Lines:
    lines = [clip.as_line() for clip in clips]
    if extra is not None:
        for line, columns in zip(lines, extra, strict=True):
            line |= {name: _plain(value) for name, value in columns.items() if name not in (*FIELDS, *MANIFEST_KEYS)}
    extra_names = [name for name in _names_in(lines) if name not in (*FIELDS, *MANIFEST_KEYS)]
    for line, clip in zip(lines, clips):
        if has_made_up_id(clip):
            line["made_up_id"] = clip.id
        if extra_names:
            line[EXTRA_COLUMNS] = extra_names
        line["format"] = MANIFEST_FORMAT
    return lines


def _plain(value: Any) -> Any:
    """An extra value as JSON can hold it."""
    if isinstance(value, np.generic | np.ndarray):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return hide_secrets(value) if isinstance(value, str) else value


def _names_in(lines: Lines) -> list[str]:
    return list(dict.fromkeys(name for line in lines for name in line))


def _table_columns(lines: Lines) -> list[str]:
    """The clip's own columns first, then the extra ones, and our marks last."""
    names = dict.fromkeys([*TABLE_COLUMNS, *_names_in(lines), "format"])
    return sorted(names, key=lambda name: (name not in FIELDS, name in MANIFEST_KEYS))


def _json_lines(lines: Lines) -> bytes:
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def _json_list(lines: Lines) -> bytes:
    return ("[\n" + ",\n".join(map(json.dumps, lines)) + "\n]\n").encode()


def _csv(lines: Lines) -> bytes:
    names = _table_columns(lines)
    rows = [[_cell(name, line.get(name)) for name in names] for line in lines]
    # A lone surrogate becomes its escape, which is also JSON's.
    return (BYTE_ORDER_MARK + spreadsheet.to_csv([names, *rows])).encode(errors="backslashreplace")


def _cell(column: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return json.dumps(value, ensure_ascii=False)
    return name_as_cell(value) if value and column in NAME_KEYS else value


def _parquet(lines: Lines) -> bytes:
    import pyarrow.parquet

    types = dict.fromkeys((*NAME_KEYS, "split"), pyarrow.string())
    types |= dict.fromkeys(("start", "end", "audio_start", "audio_end", "fps"), pyarrow.float64())
    types["captions"] = pyarrow.list_(pyarrow.string())
    columns = {}
    for name in _table_columns(lines):
        values = [line.get(name, [] if name == "captions" else None) for line in lines]
        try:
            columns[name] = pyarrow.array(values, types.get(name))
        except (pyarrow.ArrowException, UnicodeError, OverflowError) as error:
            raise InputError(
                f"Parquet cannot hold the column {name}: {first_line(error)}. Choose another format."
            ) from error
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), content, write_page_checksum=True)
    return content.getvalue()


ENCODERS: dict[str, Callable[[Lines], bytes]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json_list,
    ".csv": _csv,
    ".parquet": _parquet,
}
