"""Stream one clip's rows into the store, with their checksums."""

import hashlib
import zlib
from collections.abc import Iterable

import google_crc32c
import numpy as np

from featurize.errors import ClipError, DamagedError
from featurize.store.backends.base import Draft
from featurize.store.record import DTYPES, Origin, Record

CRC_BYTES = 4


class Checksums:
    """Of a chunk, fed in blocks of any size. What is left over at the end is Zarr's own CRC-32C."""

    def __init__(self, row_bytes: int, rows: int | None = None) -> None:
        self.row_bytes, self.wanted = row_bytes, rows
        self.sha256, self.crc32c, self.rest = hashlib.sha256(), 0, b""
        self.rows: list[int] = []

    def update(self, block: bytes) -> None:
        block = self.rest + block
        count = len(block) // self.row_bytes
        if self.wanted is not None:
            count = min(count, self.wanted - len(self.rows))
        whole, self.rest = block[: count * self.row_bytes], block[count * self.row_bytes :]
        self.sha256.update(whole)
        self.crc32c = google_crc32c.extend(self.crc32c, whole)
        view = memoryview(whole)
        self.rows += [zlib.crc32(view[at : at + self.row_bytes]) for at in range(0, len(whole), self.row_bytes)]

    @property
    def trailer(self) -> bytes:
        return self.crc32c.to_bytes(CRC_BYTES, "little")

    @property
    def whole(self) -> bool:
        return len(self.rows) == self.wanted and self.rest == self.trailer


class ArrayWriter:
    def __init__(self, draft: Draft, clip_id: str, origin: Origin, width: int, dtype: str) -> None:
        self.draft, self.id, self.origin, self.width, self.dtype = draft, clip_id, origin, width, dtype
        self.checksums = Checksums(width * np.dtype(dtype).itemsize)
        self.times = [np.empty((0, 2))]

    def append(self, values: np.ndarray, times: np.ndarray) -> None:
        if values.shape != (len(times), self.width):
            raise ClipError(f"expected {len(times)} rows of {self.width} values, and got {values.shape}")
        with np.errstate(over="ignore"):
            stored = values.astype(DTYPES[self.dtype], copy=False)
        if not np.isfinite(stored).all():
            too_large = np.isfinite(values).all()
            raise ClipError(
                f"its values are too large for {self.dtype}" if too_large else "it has NaN or infinite values"
            )
        data = stored.tobytes()
        self.checksums.update(data)
        self.draft.write(data)
        self.times.append(np.round(times, 6))

    def commit(self, partial: bool = False) -> None:
        times = np.concatenate(self.times)

        def describe(theirs: Iterable[bytes] | None) -> bytes:
            sums = self.checksums
            if theirs is not None:
                sums = Checksums(sums.row_bytes, len(times))
                for block in theirs:
                    sums.update(block)
                if not sums.whole:
                    raise DamagedError(
                        f"a damaged chunk holds the place of {self.id!r}; run `featurize verify --repair`"
                    )
            rows = np.array(sums.rows, np.uint32)
            digest = sums.sha256.hexdigest()
            return Record(self.id, self.origin, self.width, self.dtype, times, digest, rows, partial).dump()

        self.draft.write(self.checksums.trailer)
        self.draft.publish(describe)

    def discard(self) -> None:
        self.draft.discard()
