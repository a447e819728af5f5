"""A feature as a Parquet table, with a row for each of its rows: `clip`, `start`, `end`, and `vector` or `text`.

A vector is a fixed-size list, and a row with more axes is such lists within each other. A join adds `mask`. The file's
metadata holds the export's `Description`, under the key "featurize".
"""

import contextlib
import functools
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from featurize.errors import ClipError, InputError, first_line, some
from featurize.exchange.formats import Arrays, LazyArrays
from featurize.exchange.layout import Description, parse_description
from featurize.features import TEXT, ArrayRow, Features, RowType
from featurize.files.documents import parse_json
from featurize.inputs.annotations.columns import ColumnMap
from featurize.store.joining import JoinedFeatures
from featurize.store.names import escape

METADATA_KEY = "featurize"
EMPTY_KEY = "featurize.empty"  # lists the clips that have the feature, and no rows
ROW_GROUP_BYTES = 16 << 20  # what the writer holds at once, and a reader needs to
MAX_CLIPS_IN_GROUP = 2048  # each costs some memory until its group is written, however few rows it has


@contextlib.contextmanager
def parquet_saver(
    path: Path, row_type: RowType | None, description: Description
) -> Iterator[Callable[[str, Features], None]]:
    """Gives a function that adds a clip's rows to a new table. Raises OSError where the disk refuses."""
    facts = json.dumps(description.model_dump(exclude={"whole", "contents"}))
    schema = _schema(row_type, masks=len(description.channels)).with_metadata({METADATA_KEY: facts})
    waiting: list[pa.RecordBatch] = []
    waiting_bytes = 0
    empty = []

    def flush() -> None:
        nonlocal waiting_bytes
        if waiting:
            writer.write_table(pa.Table.from_batches(waiting))
        waiting.clear()
        waiting_bytes = 0

    def save(clip_id: str, rows: Features) -> None:
        nonlocal waiting_bytes
        if not len(rows):
            empty.append(clip_id)
            return
        batch = _as_batch(clip_id, rows, schema)
        rows_in_group = math.ceil(ROW_GROUP_BYTES / (batch.nbytes / len(batch)))
        for start in range(0, len(batch), rows_in_group):
            waiting.append(batch.slice(start, rows_in_group))
            waiting_bytes += waiting[-1].nbytes
            if waiting_bytes >= ROW_GROUP_BYTES or len(waiting) >= MAX_CLIPS_IN_GROUP:
                flush()

    # With Python's own file, a failed write keeps its cause.
    options = {"use_dictionary": ["clip"], "write_statistics": ["clip", "start", "end"], "write_page_checksum": True}
    with path.open("wb") as file, pq.ParquetWriter(file, schema, **options) as writer:
        yield save
        flush()
        writer.add_key_value_metadata({EMPTY_KEY: json.dumps(empty)})


def _schema(row_type: RowType | None, masks: int) -> pa.Schema:
    fields = [("clip", pa.string()), ("start", pa.float64()), ("end", pa.float64())]
    if isinstance(row_type, ArrayRow):
        vector = pa.from_numpy_dtype(np.dtype(row_type.dtype))
        for size in reversed(row_type.shape):
            vector = pa.list_(vector, size)
        fields.append(("vector", vector))
    else:
        fields.append(("text", pa.string()))
    if masks:
        fields.append(("mask", pa.list_(pa.bool_(), masks)))
    return pa.schema(fields)


def _as_batch(clip_id: str, rows: Features, schema: pa.Schema) -> pa.RecordBatch:
    columns = [pa.repeat(clip_id, len(rows)), _as_column(rows.times[:, 0]), _as_column(rows.times[:, 1])]
    columns.append(_as_column(rows.values))
    if isinstance(rows, JoinedFeatures):
        columns.append(_as_column(rows.mask))
    return pa.record_batch(columns, schema=schema)


def _as_column(values: np.ndarray) -> pa.Array:
    if values.dtype == TEXT:
        return pa.array(values.tolist(), pa.string())
    column = pa.array(values.reshape(-1))
    for size in reversed(values.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


class ParquetRows:
    """A table of rows to import: one of ours, or any with a column that names the clip and a column of lists.

    `shards` are its files, in order. `arrays` and `times` have a loader for each clip, under its escaped id. `key`
    names the column of values. Raises InputError for a file that cannot be read, or whose columns are not clear.
    """

    def __init__(self, shards: Sequence[Path], key: str | None) -> None:
        self._shards = shards
        self._footers = [_footer(shard) for shard in shards]
        self._schema = self._footers[0].schema.to_arrow_schema()
        roles = ColumnMap().roles(self._schema.names, "table").column
        self._clip_column = _clip_column(self._schema, roles, shards[0])
        self._value_column = _value_column(self._schema, key, shards[0])
        self._time_columns = [roles["start"], roles["end"]] if roles.keys() >= {"start", "end"} else []
        self._check_is_one_table()
        self._groups = [
            (shard, group) for shard, footer in enumerate(self._footers) for group in range(footer.num_row_groups)
        ]
        sizes = [self._footers[shard].row_group(group).num_rows for shard, group in self._groups]
        self._group_starts = np.cumsum([0, *sizes])
        clip_ids, self._rows_in_order, self._clip_starts = self._rows_by_clip()
        numbers: dict[str, int | None] = {}  # by escaped id. None for a clip without rows
        self.description = None
        metadata = self._footers[0].metadata or {}
        # A program that rewrites our table, perhaps in another order, may keep the schema's metadata, but not this key.
        self._is_as_exported = EMPTY_KEY.encode() in metadata
        if METADATA_KEY.encode() in metadata and self._value_column in ("vector", "text"):
            self.description = parse_description(_noted(metadata, METADATA_KEY, shards[0]), shards[0])
            empty = _noted(metadata, EMPTY_KEY, shards[0])
            empty_ids = map(str, empty) if isinstance(empty, list) else ()
            numbers = dict.fromkeys(map(escape, empty_ids))
        numbers.update(zip(map(escape, clip_ids), range(len(clip_ids))))
        # Where each clip's rows lie together, one group at a time is enough. A shuffled table is held whole.
        is_in_order = bool((np.diff(self._rows_in_order) == 1).all())
        self._group = functools.lru_cache(maxsize=2 if is_in_order else None)(self._read_group)
        self._rows = functools.lru_cache(maxsize=1)(self._rows_of_clip)
        self.arrays: Arrays = LazyArrays(numbers, lambda _, number: functools.partial(self._values, number))
        self.times: Arrays = {}
        if self._time_columns:
            self.times = LazyArrays(numbers, lambda _, number: functools.partial(self._times, number))

    def _check_is_one_table(self) -> None:
        for shard, footer in zip(self._shards, self._footers):
            if not footer.schema.equals(self._footers[0].schema):
                raise InputError(
                    f"{self._shards[0]} and {shard} differ in their columns, so they are not shards of one table."
                    " Name one file, or a pattern such as 'data/train-*.parquet'."
                )

    def _open(self, shard: int) -> pq.ParquetFile:
        return pq.ParquetFile(self._shards[shard], metadata=self._footers[shard], page_checksum_verification=True)

    def _rows_by_clip(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The clips in the order in which they first appear, the numbers of their rows, and where each one's start."""
        clip_numbers: dict[str, int] = {}
        clip_of_row = [np.empty(0, np.int32)]
        for shard, group in self._groups:
            with _reading(self._shards[shard]), self._open(shard) as file:
                column = file.read_row_group(group, [self._clip_column]).column(0)
                names, codes = _encoded(column, self._shards[shard])
            numbers = [clip_numbers.setdefault(name, len(clip_numbers)) for name in names]
            clip_of_row.append(np.array(numbers, np.int32)[codes])
        clips = np.concatenate(clip_of_row)
        return list(clip_numbers), np.argsort(clips, kind="stable"), np.cumsum(np.append(0, np.bincount(clips)))

    def _rows_of_clip(self, number: int | None) -> pa.Table:
        start, end = (0, 0) if number is None else self._clip_starts[number : number + 2]
        return self._read_rows(self._rows_in_order[start:end])

    def _read_group(self, number: int) -> pa.Table:
        shard, group = self._groups[number]
        with self._open(shard) as file:
            return file.read_row_group(group, [self._value_column, *self._time_columns])

    def _read_rows(self, rows: np.ndarray) -> pa.Table:
        group_of_row = np.searchsorted(self._group_starts, rows, side="right") - 1
        groups = np.unique(group_of_row).tolist()
        try:
            pieces = [
                self._group(group).take(rows[group_of_row == group] - self._group_starts[group]) for group in groups
            ]
            table = pa.concat_tables(pieces) if pieces else self._schema.empty_table()
        except pa.ArrowException as error:
            raise ClipError(f"its rows cannot be read: {first_line(error)}") from error
        shards = sorted({self._shards[self._groups[group][0]].name for group in groups})
        if len(shards) > 1 and not self._is_one_sequence(table, rows):
            raise ClipError(f"it has rows in each of {some(shards)}, which seem to be different features")
        return table.sort_by(self._time_columns[0]) if self._time_columns and not self._is_as_exported else table

    def _is_one_sequence(self, table: pa.Table, rows: np.ndarray) -> bool:
        """`rgb.parquet` and `flow.parquet` may lie in one folder, with the same columns."""
        if self._time_columns:
            return len(table.column(self._time_columns[0]).unique()) == len(table)
        return _lie_together(rows)

    def _values(self, number: int | None) -> np.ndarray:
        return _as_array(self._rows(number).column(self._value_column).combine_chunks())

    def _times(self, number: int | None) -> np.ndarray:
        return np.column_stack([self._rows(number).column(name).to_numpy() for name in self._time_columns])


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {first_line(error)}.") from error


def _footer(path: Path) -> pq.FileMetaData:
    with _reading(path):
        return pq.read_metadata(path)


def _lie_together(rows: np.ndarray) -> bool:
    return not len(rows) or rows[-1] - rows[0] < len(rows)


def _noted(metadata: dict[bytes, bytes], key: str, path: Path) -> Any:
    return parse_json(metadata.get(key.encode(), b"null").decode(errors="replace"), f"The metadata of {path}")


def _clip_column(schema: pa.Schema, roles: Mapping[str, str], path: Path) -> str:
    name = "clip" if "clip" in schema.names else roles.get("video") or roles.get("id")
    if name is None:
        raise InputError(f"{path} needs a column `clip`, `video` or `id`. It has: {some(schema.names, 12)}.")
    return name


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _holds_vectors(kind: pa.DataType) -> bool:
    inner = kind
    while _is_list(inner):
        inner = inner.value_type
    return _is_list(kind) and (pa.types.is_floating(inner) or pa.types.is_integer(inner))


def _value_column(schema: pa.Schema, key: str | None, path: Path) -> str:
    if key is not None:
        names = [key] if key in schema.names else []
    elif "vector" in schema.names:
        names = ["vector"]
    else:
        names = [field.name for field in schema if _holds_vectors(field.type)]
        names = names or [name for name in schema.names if name == "text"]
    if len(names) != 1:
        raise InputError(f"Say with `key=` which column of {path} holds the values. It has: {some(schema.names, 12)}.")
    return names[0]


def _encoded(column: pa.ChunkedArray, path: Path) -> tuple[list[str], np.ndarray]:
    """The distinct names, and for each row the number of its own among them."""
    names = column.cast(pa.large_string())
    if names.null_count or pc.any(pc.equal(names, "")).as_py():
        raise InputError(f"{path} has a row that names no clip.")
    encoded = names.combine_chunks().dictionary_encode()
    return encoded.dictionary.to_numpy(zero_copy_only=False).tolist(), encoded.indices.to_numpy()


def _as_array(column: pa.Array) -> np.ndarray:
    """(rows, *shape), or (rows,) strings. Raises ClipError for a null, and for lists that differ in length."""
    shape = [len(column)]
    while _is_list(column.type) and not column.null_count:
        if isinstance(column.type, pa.FixedSizeListType):
            lengths = [column.type.list_size]
        else:
            lengths = pc.list_value_length(column).unique().to_pylist()
        if len(lengths) != 1:
            raise ClipError(f"its vectors differ in length: {some(lengths)}")
        shape.append(lengths[0])
        column = column.flatten()
    if column.null_count:
        raise ClipError("some of its values are null")
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return np.array(column.to_pylist(), TEXT).reshape(shape)
    return np.asarray(column.to_numpy(zero_copy_only=False)).reshape(shape)
