"""Read one pack. docs/formats.md describes its files, and `building.py` writes them."""

import functools
import hashlib
import json
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from featurize.features import TextRow
from featurize.files.cache import key_of
from featurize.store import checksums, layout
from featurize.store.backends.base import Backend
from featurize.store.names import METADATA, PACKS

NAMES_FILE = "names/c.0"
INDEX_FILE = "index/c.0.0"
ROWS_METADATA = f"rows/{METADATA}"
# Before each clip in the shard: a mark, and the size of its record. With it, a pack that lost its index is saved.
FRAME = struct.Struct("<8sI")
FRAME_MARK = b"\xffclip\x00\x01\xfe"
# The index is a hash table. Each bucket has the same number of slots, and then their CRC-32.
SLOT = np.dtype(
    [("key", "S16"), ("offset", "<u8"), ("record_size", "<u4"), ("record_crc32", "<u4"), ("chunk_size", "<u8")]
)
SHARD_INDEX_BYTES_PER_ROW = 16
TEXTS_CHECKED_AT_ONCE = 4096
VLEN_UTF8 = b'"vlen-utf8"'  # the codec, as the metadata of rows of text names it
# Arrays are read and deleted by the names that a pack gives, and a store may be someone else's.
NAME_CHARACTERS = re.compile(r"[A-Za-z0-9_.%~-]*")
NO_CLIP_NAMES = {"", ".", "..", METADATA, PACKS}


class PackDamageError(ValueError):
    """A pack, or a note of what was removed from the packs, fails its check. `key` is its path within the store."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(cause)
        self.key = key


class Member(NamedTuple):
    """Where one clip's array lies in a pack's shard: its record, and straight after it its chunk."""

    pack: "Pack"
    offset: int
    record_size: int
    record_crc32: int
    chunk_size: int

    def read(self, with_chunk: bool) -> bytes:
        size = self.record_size + self.chunk_size if with_chunk else self.record_size
        (data,) = self.pack.backend.ranges(self.pack.shard_key, [self.offset], size)
        return data

    def chunk_ranges(self, starts: Sequence[int], size: int) -> Iterator[bytes]:
        """Like `Backend.ranges`, as if the chunk were a file."""
        first = self.offset + self.record_size
        size = min(size, self.chunk_size)
        blocks = self.pack.backend.ranges(self.pack.shard_key, [first + start for start in starts], size)
        for start, block in zip(starts, blocks):
            yield block[: max(0, self.chunk_size - start)]


class PackFacts(NamedTuple):
    """The attributes of a pack's group."""

    clips: int
    rows: int
    bytes: int  # of the shard
    buckets: int
    slots: int  # in each bucket
    shard: str  # its path within the pack
    crc32: dict[str, int]  # of every other file, by its path

    def are_possible(self) -> bool:
        """A checksum does not show that: a store may be someone else's. No path may lead out of the pack."""
        counts = (self.clips, self.rows, self.bytes, self.buckets, self.slots)
        return (
            all(isinstance(count, int) and count >= 0 for count in counts)
            and min(self.buckets, self.slots) > 0
            and self.bytes >= self.shard_index_bytes
            and self.crc32.keys() >= {NAMES_FILE, INDEX_FILE, ROWS_METADATA}
            and not any(".." in path for path in (self.shard, *self.crc32))
        )

    @property
    def shard_index_bytes(self) -> int:
        return max(self.rows, 1) * SHARD_INDEX_BYTES_PER_ROW + layout.CRC_BYTES


def slot_key(name: str) -> bytes:
    return hashlib.blake2b(name.encode(), digest_size=16).digest()


def bucket_of(key: bytes, buckets: int) -> int:
    """It rises with the key, so the buckets in turn hold the keys in order."""
    return int.from_bytes(key[:4]) * buckets >> 32


def bucket_bytes(slots: int) -> int:
    return slots * SLOT.itemsize + layout.CRC_BYTES


class Pack:
    """A pack never changes. Its methods raise FileNotFoundError once it is gone, and PackDamageError."""

    def __init__(self, backend: Backend, feature: str, name: str) -> None:
        self.backend = backend
        self.name = name
        self.number = int(name.partition("-")[0])
        self.key = f"{feature}/{PACKS}/{name}"

    def _file(self, name: str) -> bytes:
        data = self.backend.get(f"{self.key}/{name}")
        if data is None:
            raise FileNotFoundError(f"{self.key}/{name}")
        return data

    def _checked_file(self, name: str) -> bytes:
        data = self._file(name)
        if zlib.crc32(data) != self.facts.crc32[name]:
            raise PackDamageError(self.key, f"its file {name} does not match its checksum")
        return data

    @functools.cached_property
    def facts(self) -> PackFacts:
        try:
            fields = dict(json.loads(self._file(METADATA))["attributes"]["featurize"])
            check = fields.pop("check")
            facts = PackFacts(**fields)
            is_whole = check == key_of(fields) and facts.are_possible()
        except (ValueError, KeyError, TypeError, AttributeError):
            is_whole = False
        if not is_whole:
            raise PackDamageError(self.key, f"its {METADATA} does not match its checksum")
        return facts

    @functools.cached_property
    def shard_key(self) -> str:
        return f"{self.key}/{self.facts.shard}"

    def names(self) -> list[str]:
        """Of its arrays, in the order in which they lie in the shard."""
        data = self._checked_file(NAMES_FILE)
        try:
            names = list(layout.decode(data[: -layout.CRC_BYTES], TextRow()).tolist())
        except ValueError as error:
            raise PackDamageError(self.key, f"its file {NAMES_FILE} cannot be read") from error
        if not NAME_CHARACTERS.fullmatch("".join(names)) or not NO_CLIP_NAMES.isdisjoint(names):
            raise PackDamageError(self.key, f"its file {NAMES_FILE} has a name that no clip's array can have")
        return names

    def slots(self) -> np.ndarray:
        """The index's slots that are in use, in the order of their keys."""
        buckets = np.frombuffer(self._checked_file(INDEX_FILE)[: -layout.CRC_BYTES], np.uint8)
        if len(buckets) != self.facts.buckets * bucket_bytes(self.facts.slots):
            raise PackDamageError(self.key, f"its file {INDEX_FILE} has the wrong size")
        without_checksums = buckets.reshape(self.facts.buckets, -1)[:, : -layout.CRC_BYTES]
        slots = np.ascontiguousarray(without_checksums).view(SLOT).ravel()
        return slots[slots["record_size"] > 0]

    def find(self, key: bytes) -> Member | None:
        """By reading one bucket of the index."""
        size = bucket_bytes(self.facts.slots)
        start = bucket_of(key, self.facts.buckets) * size
        (bucket,) = self.backend.ranges(f"{self.key}/{INDEX_FILE}", [start], size)
        data, checksum = bucket[: -layout.CRC_BYTES], bucket[-layout.CRC_BYTES :]
        if len(bucket) != size or zlib.crc32(data) != int.from_bytes(checksum, "little"):
            raise PackDamageError(self.key, f"its file {INDEX_FILE} does not match its checksum")
        slots = np.frombuffer(data, SLOT)
        found = slots[slots["key"] == key].tolist()
        return Member(self, *found[0][1:]) if found else None

    def check(self) -> None:
        """Read all but the clips themselves, which have checksums of their own."""
        for name in self.facts.crc32.keys() - {NAMES_FILE, INDEX_FILE}:
            self._checked_file(name)
        if not len(self.names()) == len(self.slots()) == self.facts.clips:
            raise PackDamageError(self.key, "its names do not match its index")
        size = self.facts.shard_index_bytes
        (shard_index,) = self.backend.ranges(self.shard_key, [self.facts.bytes - size], size + 1)
        if len(shard_index) != size or not checksums.has_trailer(shard_index):
            raise PackDamageError(self.key, "the end of its rows does not match its checksum")
        if VLEN_UTF8 in self._checked_file(ROWS_METADATA):
            self._check_texts(np.frombuffer(shard_index, "<u8", count=2 * self.facts.rows).reshape(-1, 2))

    def _check_texts(self, places: np.ndarray) -> None:
        """The second copy of each text, which Zarr alone reads. `places` has each one's offset and size."""
        for first in range(0, len(places), TEXTS_CHECKED_AT_ONCE):
            batch = places[first : first + TEXTS_CHECKED_AT_ONCE].tolist()
            start = batch[0][0]
            (data,) = self.backend.ranges(self.shard_key, [start], sum(batch[-1]) - start)
            for offset, size in batch:
                if not checksums.has_trailer(data[offset - start : offset - start + size]):
                    raise PackDamageError(self.key, "one of its texts does not match its checksum")

    def fullness(self, limits: "Limits") -> float:
        """The share of the limit that it comes nearest to."""
        return limits.fullness(self.facts.clips, self.facts.rows, self.facts.bytes)


class Limits(NamedTuple):
    """A pack is closed once it reaches one of these. A clip is never divided."""

    clips: int = 250_000
    rows: int = 2_000_000  # Zarr reads a shard's whole index, of 16 bytes a row, for each slice
    bytes: int = 2 << 30

    def fullness(self, clips: int, rows: int, size: int) -> float:
        return max(clips / self.clips, rows / self.rows, size / self.bytes)
