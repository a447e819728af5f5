"""Tables that are read by row or by column: in memory, or in a Parquet file of which only the needed bytes are fetched.

Parquet's own checksums leave out the headers of its pages, and its footer. So each block of a file has a checksum in
the footer, and the footer has one in the file's name. No byte reaches the Parquet reader unchecked.
"""

import abc
import base64
import io
import itertools
import json
import threading
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from featurize.errors import StorageError
from featurize.store.catalogue.folder import File, Folder, UnusableError, digest_of
from featurize.store.catalogue.keys import blank_bytes

BLOCK_BYTES = 1 << 14
METADATA_KEY = "featurize"
SCATTERED_GROUPS = 128
ROWS_AT_ONCE = 1 << 15  # that are decoded together, for rows from all over a table
FEW_ROWS = 16  # of a group, which are read value by value


def as_arrow(values: np.ndarray, is_null: np.ndarray | None = None) -> pa.Array:
    """For numbers. Unlike `pa.array`, it does not import pandas where that is installed, which takes 0.3 s."""
    validity = None if is_null is None else pa.py_buffer(np.packbits(~is_null, bitorder="little"))
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def as_numpy_chunks(column: pa.ChunkedArray) -> list[np.ndarray]:
    """The inverse of `as_arrow`, for a column of integers without nulls."""
    dtype = np.dtype(str(column.type))
    chunks = filter(len, column.chunks)
    return [np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize) for chunk in chunks]


def as_numpy(column: pa.ChunkedArray) -> np.ndarray:
    """Like `as_numpy_chunks`, as one array of its own."""
    return np.concatenate([np.empty(0, str(column.type)), *as_numpy_chunks(column)])


class Table(abc.ABC):
    """Rows in groups of `group_rows`. It keeps the last `kept_groups` of which a few rows were read, or all of them."""

    def __init__(self, length: int, group_rows: int, kept_groups: int | None = None) -> None:
        self.length = length
        self.group_rows = group_rows
        self._kept_groups = kept_groups
        self._kept: dict[tuple[int, tuple[str, ...]], pa.Table] = {}  # the last that was used comes last
        self._lock = threading.RLock()

    @property
    def groups(self) -> range:
        return range(-(-self.length // self.group_rows))

    def group(self, number: int, columns: tuple[str, ...]) -> pa.Table:
        self.fetch([number], columns)
        return self._read([number], columns)

    @abc.abstractmethod
    def _read(self, groups: list[int], columns: Sequence[str]) -> pa.Table:
        """For groups that have been fetched."""

    @abc.abstractmethod
    def columns(self, names: Sequence[str]) -> pa.Table: ...

    @abc.abstractmethod
    def is_null(self, name: str) -> bool:
        """Whether no row has a value in this column. It reads none."""

    def fetch(self, groups: Iterable[int], columns: Sequence[str]) -> None:  # noqa: B027
        """Get these parts ready, in as few requests as can be."""

    def rows(self, numbers: Sequence[int], columns: tuple[str, ...]) -> list[tuple[Any, ...]]:
        """The rows with these rising numbers, as Python values."""
        by_group = [(group, list(own)) for group, own in itertools.groupby(numbers, lambda row: row // self.group_rows)]
        if len(by_group) > SCATTERED_GROUPS:
            return self._scattered_rows(np.asarray(numbers), np.array([group for group, _ in by_group]), columns)
        if unread := [group for group, _ in by_group if (group, columns) not in self._kept]:
            self.fetch(unread, columns)
        rows: list[tuple[Any, ...]] = []
        for number, own in by_group:
            first = number * self.group_rows
            is_scan = len(own) > self.group_rows // 2  # which will not come back to this group
            group = self._kept_group(number, columns, keep=not is_scan)
            if len(own) <= FEW_ROWS:
                cells = group.columns
                rows += [tuple([column[row - first].as_py() for column in cells]) for row in own]
                continue
            is_run = own[-1] - own[0] == len(own) - 1
            taken = group.slice(own[0] - first, len(own)) if is_run else group.take(as_arrow(np.array(own) - first))
            rows += zip(*(column.to_pylist() for column in taken.columns))
        return rows

    def _scattered_rows(
        self, numbers: np.ndarray, groups: np.ndarray, columns: tuple[str, ...]
    ) -> list[tuple[Any, ...]]:
        """Many groups are decoded in one call, and none is kept."""
        self.fetch(groups.tolist(), columns)
        # Each row's place among the rows of `groups` alone.
        places = groups.searchsorted(numbers // self.group_rows) * self.group_rows + numbers % self.group_rows
        groups_at_once = max(1, ROWS_AT_ONCE // self.group_rows)
        rows: list[tuple[Any, ...]] = []
        for first in range(0, len(groups), groups_at_once):
            decoded = self._read(groups[first : first + groups_at_once].tolist(), columns)
            offset = first * self.group_rows
            start, end = places.searchsorted([offset, offset + len(decoded)])
            taken = decoded.take(as_arrow(places[start:end] - offset))
            rows += zip(*(column.to_pylist() for column in taken.columns))
        return rows

    def _kept_group(self, number: int, columns: tuple[str, ...], keep: bool) -> pa.Table:
        with self._lock:
            group = self._kept.pop((number, columns), None)
            if group is None:
                group = self._read([number], columns)
                if not keep:
                    return group
            self._kept[number, columns] = group
            if self._kept_groups and len(self._kept) > self._kept_groups:
                del self._kept[next(iter(self._kept))]
            return group


class MemoryTable(Table):
    def __init__(self, table: pa.Table, group_rows: int) -> None:
        super().__init__(len(table), group_rows)
        self._table = table

    def _read(self, groups: list[int], columns: Sequence[str]) -> pa.Table:
        table = self.columns(columns)
        return pa.concat_tables([table.slice(number * self.group_rows, self.group_rows) for number in groups])

    def columns(self, names: Sequence[str]) -> pa.Table:
        return self._table.select(list(names))

    def is_null(self, name: str) -> bool:
        return self._table[name].null_count == self.length


class SavedTable(Table):
    """`facts` is what its writer noted. With `data`, the file's bytes, nothing is fetched. It is safe for threads.

    It, and each of its methods, raises UnusableError for a file that has vanished or is damaged.
    """

    def __init__(self, folder: Folder, file: File, data: bytes | None = None, kept_groups: int | None = None) -> None:
        self.file = file
        self._folder = folder
        if data is None:
            self._bytes = self._with_footer_alone()
        else:
            self._bytes = memoryview(data)
        self._is_fetched = np.full(-(-file.footer // BLOCK_BYTES), data is not None)
        self._parquet = pq.ParquetFile(pa.BufferReader(self._bytes), pre_buffer=False)
        self._metadata = self._parquet.metadata
        noted = json.loads(self._metadata.metadata[METADATA_KEY.encode()])
        self.facts: dict[str, Any] = noted["facts"]
        self._null_columns: list[str] = noted["null_columns"]
        self._checksums = np.frombuffer(base64.b64decode(noted["checksums"]), "<u4")
        self._column_numbers = {name: number for number, name in enumerate(self._parquet.schema_arrow.names)}
        super().__init__(self._metadata.num_rows, noted["group_rows"], kept_groups)

    def _with_footer_alone(self) -> memoryview:
        file = self.file
        (footer,) = self._ranges([file.footer], max(0, min(file.size - file.footer, 1 << 30)))
        if digest_of(footer) != file.digest or file.footer + len(footer) != file.size:
            raise UnusableError
        sparse = blank_bytes(file.size)
        sparse[file.footer :] = footer
        return sparse

    def _ranges(self, starts: list[int], size: int) -> Iterable[bytes]:
        try:
            yield from self._folder.backend.ranges(f"{self._folder.path}/{self.file.name}", starts, size)
        except (OSError, StorageError) as error:
            raise UnusableError from error

    def fetch(self, groups: Iterable[int], columns: Sequence[str]) -> None:
        if self._is_fetched.all():
            return
        blocks: set[int] = set()
        for group in map(self._metadata.row_group, groups):
            for name in columns:
                chunk = group.column(self._column_numbers[name])
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                end = min(start + chunk.total_compressed_size, self.file.footer)
                blocks.update(range(start // BLOCK_BYTES, -(-end // BLOCK_BYTES)))
        self._fetch_blocks(np.array(sorted(blocks), np.int64))

    def fetch_all(self) -> None:
        """After this, nothing can fail."""
        self._fetch_blocks(np.arange(len(self._is_fetched)))

    def _fetch_blocks(self, blocks: np.ndarray) -> None:
        with self._lock:
            lacking = blocks[~self._is_fetched[blocks]]
            if not len(lacking):
                return
            starts = (lacking * BLOCK_BYTES).tolist()
            checksums = self._checksums[lacking].tolist()
            for data, start, checksum in zip(self._ranges(starts, BLOCK_BYTES), starts, checksums, strict=True):
                end = min(start + BLOCK_BYTES, self.file.footer)
                block = data[: end - start]
                if len(block) != end - start or zlib.crc32(block) != checksum:
                    raise UnusableError
                self._bytes[start:end] = block
            self._is_fetched[lacking] = True

    def columns(self, names: Sequence[str]) -> pa.Table:
        self.fetch(self.groups, names)
        return self._read(list(self.groups), names)

    def is_null(self, name: str) -> bool:
        return name in self._null_columns

    def _read(self, groups: list[int], columns: Sequence[str]) -> pa.Table:
        with self._lock:
            return self._parquet.read_row_groups(groups, list(columns), use_threads=False)


class TableWriter:
    """Makes a file's bytes, and holds no more than one group of its rows besides."""

    def __init__(self, schema: pa.Schema, group_rows: int, codec: str, repetitive: Sequence[str]) -> None:
        """The `repetitive` columns have few distinct values."""
        self._group_rows = group_rows
        self._null_columns = schema.names
        self._waiting = pa.Table.from_batches([], schema)
        self._sink = io.BytesIO()
        self._writer = pq.ParquetWriter(
            self._sink, schema, compression=codec, use_dictionary=list(repetitive), write_statistics=False
        )

    def write(self, rows: pa.Table) -> None:
        self._null_columns = [name for name in self._null_columns if rows[name].null_count == len(rows)]
        waiting = pa.concat_tables([self._waiting, rows])
        whole = len(waiting) // self._group_rows * self._group_rows
        if whole:
            self._writer.write_table(waiting.slice(0, whole), self._group_rows)
        self._waiting = waiting.slice(whole)

    def finish(self, number: int, label: str, part: str, facts: Mapping[str, Any]) -> tuple[File, bytes]:
        if len(self._waiting):
            self._writer.write_table(self._waiting, self._group_rows)
        footer = self._sink.tell()
        with self._sink.getbuffer() as body:
            checksums = [zlib.crc32(body[start : start + BLOCK_BYTES]) for start in range(0, footer, BLOCK_BYTES)]
        noted = {
            "facts": facts,
            "group_rows": self._group_rows,
            "null_columns": self._null_columns,
            "checksums": base64.b64encode(np.array(checksums, "<u4").tobytes()).decode(),
        }
        self._writer.add_key_value_metadata({METADATA_KEY: json.dumps(noted)})
        self._writer.close()
        data = self._sink.getvalue()
        return File(number, label, part, footer, len(data), digest_of(data[footer:])), data
