"""The checksums of a chunk: Zarr's CRC-32C, a SHA-256 of all rows, and a CRC-32 of each."""

import hashlib
import zlib
from collections.abc import Iterable

import google_crc32c

from featurize.store.layout import CRC_BYTES


class Checksums:
    """Takes a chunk's values in blocks of any size. With `row_bytes`, it also sums each row by itself."""

    def __init__(self, row_bytes: int | None = None) -> None:
        self.row_bytes = row_bytes
        self.size = 0
        self.sha256 = hashlib.sha256()
        self.crc32c = 0
        self.row_crc32: list[int] = []
        self._unfinished_row = b""

    def update(self, block: bytes) -> None:
        self.size += len(block)
        self.sha256.update(block)
        self.crc32c = google_crc32c.extend(self.crc32c, block)
        if self.row_bytes is None:
            return
        data = memoryview(self._unfinished_row + block)
        end = len(data) - len(data) % self.row_bytes
        for start in range(0, end, self.row_bytes):
            self.row_crc32.append(zlib.crc32(data[start : start + self.row_bytes]))
        self._unfinished_row = bytes(data[end:])

    @property
    def trailer(self) -> bytes:
        """What Zarr's codec appends to the values."""
        return self.crc32c.to_bytes(CRC_BYTES, "little")


def of_chunk(blocks: Iterable[bytes], size: int, row_bytes: int | None = None) -> Checksums | None:
    """The checksums of a stored chunk. None unless it holds `size` bytes of values, and then their trailer."""
    checksums = Checksums(row_bytes)
    rest = b""
    for block in blocks:
        wanted = size - checksums.size
        checksums.update(block[:wanted])
        rest += block[wanted : wanted + CRC_BYTES + 1]
    is_whole = checksums.size == size and rest == checksums.trailer
    return checksums if is_whole else None


def match(blocks: Iterable[bytes], size: int, sha256: str) -> bool:
    """Whether a stored chunk is the one that its record describes."""
    checksums = of_chunk(blocks, size)
    return checksums is not None and checksums.sha256.hexdigest() == sha256


def with_trailer(data: bytes) -> bytes:
    """The bytes with their CRC-32C, as Zarr's codec writes them."""
    return data + google_crc32c.value(data).to_bytes(CRC_BYTES, "little")


def has_trailer(data: bytes) -> bool:
    return with_trailer(data[:-CRC_BYTES]) == data
