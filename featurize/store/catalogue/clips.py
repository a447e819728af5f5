"""The manifest's clips as a table, in the store's order.

It has two parts, each a file. The texts are in small groups, so that one clip is quick to read. The numbers are in
large groups, so that a column is.
"""

import functools
import json
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import pyarrow as pa

from featurize.clip import NOTHING_MADE_UP, SPLITS, Clip, DerivedNames, SplitRank
from featurize.store.catalogue.folder import File, Folder, UnusableError
from featurize.store.catalogue.keys import KEYS, HashIndex, Key, decoded, encoded, hashes_of
from featurize.store.catalogue.tables import (
    MemoryTable,
    SavedTable,
    Table,
    TableWriter,
    as_arrow,
    as_numpy,
    as_numpy_chunks,
)
from featurize.store.decisions import whole_id_of

SCHEMAS = {
    # `rest` is a JSON list of the clip's other fields, which keeps them exactly.
    "texts": pa.schema([("id", pa.binary()), ("video", pa.binary()), ("rest", pa.binary())]),
    "numbers": pa.schema(
        [
            ("split", pa.int8()),  # its place in SPLITS
            ("start", pa.float64()),
            ("end", pa.float64()),
            ("has_label", pa.bool_()),  # whether its id ends with the label of its span
            *(pa.field(f"{key}_hash", pa.uint32(), nullable=False) for key in KEYS),
        ]
    ),
}
TEXTS = tuple(SCHEMAS["texts"].names)
GROUP_ROWS = {"texts": 256, "numbers": 1 << 17}
PATCHED_ROWS = 1 << 14  # that are copied for the sake of one that changes
SPLIT_CODES = {split: code for code, split in enumerate(SPLITS)}
_encode_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _texts_of(clip: Clip) -> tuple[bytes, bytes | None, bytes]:
    """Its row of the texts."""
    is_made_up = clip.split_rank in (SplitRank.RANDOM, SplitRank.DERIVED)
    seed = clip.made_up.split_seed if is_made_up else None
    spans = (clip.start, clip.end, clip.audio, clip.audio_start, clip.audio_end, clip.fps)
    rest = (clip.split, is_made_up, seed, clip.captions, clip.given_label, *spans)
    return encoded(clip.id), None if clip.video is None else encoded(clip.video), _encode_json(rest).encode()


def _clips_of(rows: list[tuple[Any, ...]]) -> list[Clip]:
    rests = json.loads(b"[%b]" % b",".join([rest for _, _, rest in rows]))
    clips = []
    for (clip_id, video, _), (split, is_made_up, seed, captions, label, *spans) in zip(rows, rests):
        made_up = DerivedNames(None, split, seed) if is_made_up else NOTHING_MADE_UP
        location = None if video is None else decoded(video)
        clips.append(Clip.from_values(decoded(clip_id), location, split, tuple(captions), *spans, label, made_up))
    return clips


def _as_table(clips: Sequence[Clip], part: str) -> pa.Table:
    if not clips:
        return SCHEMAS[part].empty_table()
    if part == "texts":
        return pa.table(list(zip(*map(_texts_of, clips))), schema=SCHEMAS[part])
    columns = [
        [SPLIT_CODES.get(clip.split or "") for clip in clips],
        [None if clip.start is None else float(clip.start) for clip in clips],
        [None if clip.end is None else float(clip.end) for clip in clips],
        [whole_id_of(clip) != clip.id for clip in clips],
        *(hashes_of(map(key_of, clips)) for key_of in KEYS.values()),
    ]
    return pa.table(columns, schema=SCHEMAS[part])


def _mending(
    method: Callable[Concatenate["ClipRows", Arguments], Result],
) -> Callable[Concatenate["ClipRows", Arguments], Result]:
    """A file may turn out to be damaged, or be deleted, long after it was opened. The same rows are then made anew."""

    @functools.wraps(method)
    def mended(self: "ClipRows", /, *arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        parts = self._parts
        try:
            return method(self, *arguments, **named)
        except UnusableError:
            with self._lock:
                if self._parts is parts and self._rebuild:
                    self._parts = self._rebuild()._parts
            return method(self, *arguments, **named)

    return mended


class ClipRows:
    """It never changes, and is safe for threads. `rebuild` gives the same rows from the manifest's pieces."""

    def __init__(self, parts: Mapping[str, Table], rebuild: Callable[[], "ClipRows"] | None = None) -> None:
        self._parts = parts
        self._rebuild = rebuild
        self._indexes: dict[Key, HashIndex] = {}
        self._lock = threading.Lock()

    @classmethod
    def empty(cls) -> "ClipRows":
        return cls({part: MemoryTable(schema.empty_table(), GROUP_ROWS[part]) for part, schema in SCHEMAS.items()})

    @classmethod
    def open(cls, folder: Folder, files: Iterable[File], rebuild: Callable[[], "ClipRows"]) -> "ClipRows":
        """`files` have one label. Raises UnusableError unless they hold both parts."""
        by_part = {file.part: file for file in files}
        if not by_part.keys() >= SCHEMAS.keys():
            raise UnusableError
        return cls({part: SavedTable(folder, by_part[part]) for part in SCHEMAS}, rebuild)

    def __len__(self) -> int:
        return self._parts["texts"].length

    @_mending
    def candidates(self, key: Key, values: Iterable[str | None]) -> list[int]:
        """The rising numbers of the rows that may have one of these values."""
        if key not in self._indexes:
            self._indexes[key] = HashIndex(as_numpy_chunks(self._parts["numbers"].columns([f"{key}_hash"])[0]))
        return self._indexes[key].rows(hashes_of(values)).tolist()

    @_mending
    def clips(self, numbers: Sequence[int]) -> list[Clip]:
        """Those of the rows with these rising numbers."""
        return _clips_of(self._parts["texts"].rows(numbers, TEXTS))

    @_mending
    def ids(self, numbers: Sequence[int]) -> list[str]:
        """Like `clips`."""
        return [decoded(clip_id) for (clip_id,) in self._parts["texts"].rows(numbers, ("id",))]

    @_mending
    def with_ids_like(self, prefixes: Iterable[str], min_bytes: int) -> list[int]:
        """The rising numbers of the rows whose id starts with one of these, and is at least this long."""
        import pyarrow.compute as pc

        pattern = "|".join("".join(f"\\x{byte:02x}" for byte in encoded(prefix)) for prefix in prefixes)
        ids = self._parts["texts"].columns(["id"])[0]
        matches = pc.match_substring_regex(ids, f"(?s)^({pattern})")  # which reads a binary column as Latin-1
        is_long = as_numpy(pc.binary_length(ids)) >= min_bytes
        return np.flatnonzero(as_numpy(matches.cast(pa.uint8())) & is_long).tolist()

    def is_null(self, name: str) -> bool:
        """For one of the numbers."""
        return self._parts["numbers"].is_null(name)

    @_mending
    def column(self, name: str, changed: Mapping[int, Clip], added: Sequence[Clip]) -> pa.ChunkedArray:
        """As it would be in `with_changes`."""
        part = "texts" if name in TEXTS else "numbers"
        column = self._patched(part, [name], changed, added, ())[0]
        if name != "split":
            return column
        splits = pa.array(SPLITS)
        chunks = [pa.DictionaryArray.from_arrays(codes, splits, safe=False) for codes in column.chunks]
        return pa.chunked_array(chunks, pa.dictionary(pa.int8(), pa.string()))

    @_mending
    def with_changes(self, changed: Mapping[int, Clip], added: Sequence[Clip], removed: Iterable[int]) -> "ClipRows":
        """In memory. `changed` and `removed` name rows by their numbers."""
        tables = {part: self._patched(part, SCHEMAS[part].names, changed, added, removed) for part in SCHEMAS}
        return ClipRows({part: MemoryTable(table, GROUP_ROWS[part]) for part, table in tables.items()})

    def _patched(
        self, part: str, names: list[str], changed: Mapping[int, Clip], added: Sequence[Clip], removed: Iterable[int]
    ) -> pa.Table:
        table = self._parts[part].columns(names)
        changed_rows = np.array(sorted(changed), np.int64)
        removed_rows = np.array(sorted(removed), np.int64)
        if len(changed_rows) or len(removed_rows):
            replacements = _as_table([changed[row] for row in changed_rows.tolist()], part).select(names)
            table = _with_rows_replaced(table, changed_rows, replacements, removed_rows)
        return pa.concat_tables([table, _as_table(added, part).select(names)]) if added else table

    def save(self, folder: Folder, number: int, label: str) -> tuple["ClipRows", list[File]]:
        """For rows in memory. Gives the same rows, which take less of it, and the files that could be written."""
        parts = {}
        saved = []
        for part, schema in SCHEMAS.items():
            writer = TableWriter(schema, GROUP_ROWS[part], "lz4", repetitive=["split"])
            table = self._parts[part].columns(schema.names)
            for start in range(0, len(table), PATCHED_ROWS):
                writer.write(table.slice(start, PATCHED_ROWS))
            file, data = writer.finish(number, label, part, {})
            parts[part] = SavedTable(folder, file, data)
            if folder.save(file.name, data):
                saved.append(file)
        return ClipRows(parts), saved


def _with_rows_replaced(table: pa.Table, changed: np.ndarray, replacements: pa.Table, removed: np.ndarray) -> pa.Table:
    slices = []
    for start in range(0, len(table), PATCHED_ROWS):
        rows = table.slice(start, PATCHED_ROWS)
        first, last = changed.searchsorted([start, start + PATCHED_ROWS])
        gone = removed[slice(*removed.searchsorted([start, start + PATCHED_ROWS]))]
        if last > first or len(gone):
            order = np.arange(len(rows))
            order[changed[first:last] - start] = len(rows) + np.arange(last - first)
            both = pa.concat_tables([rows, replacements.slice(first, last - first)])
            rows = both.take(as_arrow(np.delete(order, gone - start)))
        slices.append(rows)
    return pa.concat_tables(slices)
