"""The keys by which clips are looked up, and the index that finds a key's rows by its hash."""

import mmap
import unicodedata
import zlib
from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np

from featurize.clip import Clip
from featurize.files.locations import stem_of
from featurize.store.decisions import whole_id_of

Key = Literal["folded_id", "folded_name", "video", "stem"]
KEYS: dict[Key, Callable[[Clip], str | None]] = {
    "folded_id": lambda clip: folded(clip.id),
    "folded_name": lambda clip: folded(whole_id_of(clip)),
    "video": lambda clip: clip.video or None,
    "stem": lambda clip: folded(stem_of(clip.video)) if clip.video else None,
}
ROW_BITS = np.uint64(32)
LAST_ROW = np.uint64(2**32 - 1)


def folded(name: str) -> str:
    """A name without what file systems may ignore: letter case, and how its accents are composed."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name.casefold())


def encoded(text: str) -> bytes:
    """A file's name that is not UTF-8 has lone surrogates, which Parquet's strings cannot hold."""
    return text.encode("utf-8", "surrogatepass")


def decoded(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def hashes_of(values: Iterable[str | None]) -> np.ndarray:
    return np.array([zlib.crc32(value.encode("utf-8", "surrogatepass")) if value else 0 for value in values], np.uint32)


def blank_bytes(size: int) -> memoryview:
    """They take memory only once they are written, and give it back.

    An index is made anew as its table grows. On the heap, each would leave a hole too small for the next.
    """
    return memoryview(mmap.mmap(-1, size or 1, access=mmap.ACCESS_COPY))[:size]


class HashIndex:
    """Different keys may have one hash, so whoever reads the rows compares the keys."""

    def __init__(self, chunks: list[np.ndarray]) -> None:
        # A hash and its row in one number, since sorting numbers is several times quicker than `argsort`.
        self._sorted = np.frombuffer(blank_bytes(8 * sum(map(len, chunks))), np.uint64)
        start = 0
        for hashes in chunks:
            rows = np.arange(start, start + len(hashes), dtype=np.uint64)
            self._sorted[start : start + len(hashes)] = hashes.astype(np.uint64) << ROW_BITS | rows
            start += len(hashes)
        self._sorted.sort()

    def rows(self, hashes: np.ndarray) -> np.ndarray:
        """The rising numbers of the rows that have one of these hashes."""
        lowest = _distinct(hashes).astype(np.uint64) << ROW_BITS
        starts = self._sorted.searchsorted(lowest)
        ends = self._sorted.searchsorted(lowest | LAST_ROW, "right")
        if len(lowest) == 1:
            return (self._sorted[starts[0] : ends[0]] & LAST_ROW).astype(np.int64)
        counts = ends - starts
        places = np.repeat(ends - counts.cumsum(), counts) + np.arange(counts.sum())
        return np.sort(self._sorted[places] & LAST_ROW).astype(np.int64)


def _distinct(hashes: np.ndarray) -> np.ndarray:
    """Several times quicker than `np.unique`."""
    if len(hashes) < 2:
        return hashes
    ordered = np.sort(hashes)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])]
