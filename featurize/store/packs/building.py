"""Write one pack into a folder on this machine.

Zarr's sharding codec finds each chunk of a shard by an index, and allows other bytes between them. Here a chunk is
one row, so clips of any length lie end to end, each as the very bytes of its two loose files. We read a clip's record
and rows in one piece, and Zarr reads the same rows as a slice of one long array.
"""

import json
import math
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from featurize.features import TEXT, ArrayRow, RowType, TextRow
from featurize.files.cache import key_of
from featurize.store import checksums, groups, layout
from featurize.store.names import METADATA
from featurize.store.packs.pack import (
    FRAME,
    FRAME_MARK,
    ROWS_METADATA,
    SLOT,
    PackFacts,
    bucket_bytes,
    bucket_of,
    slot_key,
)
from featurize.store.record import Record

CLIPS_PER_BUCKET = 128
ABSENT_CHUNK = b"\xff" * 16  # in a shard's index


def shard_name(row_type: RowType) -> str:
    return f"rows/{layout.chunk_name(row_type)}"


class PackBuilder:
    """Takes arrays of one type of row. `shard` is the new file `shard_name(row_type)` in `folder`."""

    def __init__(self, folder: Path, shard: BinaryIO, row_type: RowType) -> None:
        self.folder = folder
        self.shard = shard
        self.row_type = row_type
        self.names: list[str] = []
        self.rows = 0
        self._slots: list[tuple[bytes, int, int, int, int]] = []
        self._row_ranges: list[tuple[int, int]] = []
        self._times = bytearray()
        self._shard_index = bytearray()
        self._checksums: dict[str, int] = {}

    def add(self, name: str, metadata: bytes, record: Record, blocks: Iterable[bytes]) -> bool:
        """Add an array by its `zarr.json` and its chunk. False, with nothing added, unless the chunk is whole."""
        start = self.shard.tell()
        self.shard.write(FRAME.pack(FRAME_MARK, len(metadata)) + metadata)
        chunk_start = self.shard.tell()

        def written() -> Iterator[bytes]:
            for block in blocks:
                self.shard.write(block)
                yield block

        try:
            is_whole = checksums.match(written(), record.size, record.sha256)
        except FileNotFoundError:
            is_whole = False
        if not is_whole:
            self.shard.seek(start)
            self.shard.truncate()
            return False
        chunk_size = record.size + layout.CRC_BYTES
        self._slots.append((slot_key(name), start + FRAME.size, len(metadata), zlib.crc32(metadata), chunk_size))
        self._index_rows(chunk_start, record)
        self._row_ranges.append((self.rows, self.rows + record.rows))
        self._times += record.times.astype("<f8").tobytes()
        self.names.append(name)
        self.rows += record.rows
        return True

    def _index_rows(self, chunk_start: int, record: Record) -> None:
        """Note each row's offset and size. A text needs a chunk of its own, so it is written a second time."""
        places = np.empty((record.rows, 2), "<u8")
        row_bytes = layout.row_bytes(self.row_type)
        if row_bytes is not None:
            places[:, 0] = np.arange(chunk_start, chunk_start + record.size, row_bytes)
            places[:, 1] = row_bytes
        else:
            self.shard.seek(chunk_start)
            texts = layout.decode(self.shard.read()[: record.size], self.row_type)
            for row in range(record.rows):
                chunk = checksums.with_trailer(layout.encode(texts[row : row + 1], self.row_type))
                places[row] = self.shard.tell(), len(chunk)
                self.shard.write(chunk)
        self._shard_index += places.tobytes()

    def finish(self) -> None:
        self.shard.write(checksums.with_trailer(bytes(self._shard_index) or ABSENT_CHUNK))
        self._write(ROWS_METADATA, json.dumps(_sharded_metadata(self.row_type, self.rows)).encode())
        times = np.frombuffer(self._times, "<f8").reshape(-1, 2)
        self._write_array("times", times, ArrayRow((2,), "float64", ("edge",)), "row")
        self._write_array("names", np.array(self.names, TEXT), TextRow(), "clip")
        self._write_array("row_ranges", np.array(self._row_ranges), ArrayRow((2,), "int64", ("edge",)), "clip")
        index, slots = _hash_table(self._slots)
        self._write_array("index", index, ArrayRow(index.shape[1:], "uint8", ("byte",)), "bucket")
        facts = PackFacts(
            clips=len(self.names),
            rows=self.rows,
            bytes=self.shard.tell(),
            buckets=len(index),
            slots=slots,
            shard=shard_name(self.row_type),
            crc32=self._checksums,
        )._asdict()
        (self.folder / METADATA).write_bytes(groups.dump_group(facts | {"check": key_of(facts)}))

    def _write_array(self, name: str, values: np.ndarray, row_type: RowType, dimension: str) -> None:
        metadata = layout.zarr_metadata(row_type, len(values), name)
        metadata["dimension_names"][0] = dimension
        self._write(f"{name}/{METADATA}", json.dumps(metadata).encode())
        self._write(f"{name}/{layout.chunk_name(row_type)}", checksums.with_trailer(layout.encode(values, row_type)))

    def _write(self, name: str, data: bytes) -> None:
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
        self._checksums[name] = zlib.crc32(data)


def _sharded_metadata(row_type: RowType, rows: int) -> dict[str, Any]:
    metadata = layout.zarr_metadata(row_type, rows, "rows")
    serializer, checksum = metadata["codecs"]
    sharding = {
        "chunk_shape": [1, *layout.row_shape(row_type)],
        "codecs": [serializer, checksum] if isinstance(row_type, TextRow) else [serializer],
        "index_codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, checksum],
        "index_location": "end",
    }
    metadata["codecs"] = [{"name": "sharding_indexed", "configuration": sharding}]
    metadata["dimension_names"][0] = "row"
    return metadata


def _hash_table(used: list[tuple[bytes, int, int, int, int]]) -> tuple[np.ndarray, int]:
    """The index as (buckets, bytes), and the number of slots in each bucket."""
    count = math.ceil(len(used) / CLIPS_PER_BUCKET)
    buckets: list[list[tuple[bytes, int, int, int, int]]] = [[] for _ in range(count)]
    for slot in sorted(used):
        buckets[bucket_of(slot[0], count)].append(slot)
    slots = max(map(len, buckets))
    table = bytearray()
    for bucket in buckets:
        data = np.array(bucket, SLOT).tobytes().ljust(slots * SLOT.itemsize, b"\0")
        table += data + zlib.crc32(data).to_bytes(layout.CRC_BYTES, "little")
    return np.frombuffer(table, np.uint8).reshape(count, bucket_bytes(slots)), slots
