"""Remember which arrays have been imported from files that are still as they were, so that a rerun reads none of them.

A receipt is a hash of all that a clip's rows were made from, together with the digest that the store has of those rows.
So it is void once either has changed, and a lost or damaged one only costs the reading of its array.
"""

import array
import hashlib
import os
from collections.abc import Iterable, Sequence

import numpy as np

from featurize.files.cache import key_of
from featurize.store.backends.base import file_version
from featurize.store.store import Store

RECEIPT = np.dtype("<i8")


def version_of_files(paths: Iterable[str | os.PathLike[str]]) -> str | None:
    """A text that changes whenever one of the files does. None where one cannot be reached."""
    try:
        return " ".join([file_version(os.stat(path)) for path in paths])  # noqa: PTH116 (pathlib is slow)
    except (OSError, ValueError):
        return None


class Receipts:
    """Those of one source in one feature, for about `expected` clips. `settings` has all that holds for every clip."""

    def __init__(self, store: Store, feature: str, source: str, settings: object, expected: int) -> None:
        self._store = store
        self._feature = feature
        self._mark = f"imported-{key_of(source)}"
        self._salt = key_of(settings)
        self._saved = store.read_mark(feature, self._mark) or b""
        self._earlier = np.frombuffer(self._saved, RECEIPT, len(self._saved) // RECEIPT.itemsize)
        self._entries = store.entries(feature, expected=expected) if len(self._earlier) else None
        self._valid = array.array("q")

    def still_hold(self, clip_ids: Sequence[str], inputs: Sequence[str | None]) -> list[bool]:
        """For each clip, whether the store has the rows that this input gave. An input of None is not known."""
        if self._entries is None:
            return [False] * len(clip_ids)
        hashes = [
            self._hash(clip_id, described, entry.source) if described and entry else bytes(RECEIPT.itemsize)
            for clip_id, described, entry in zip(clip_ids, inputs, self._entries.of(clip_ids))
        ]
        wanted = np.frombuffer(b"".join(hashes), RECEIPT)
        places = np.searchsorted(self._earlier, wanted).clip(max=len(self._earlier) - 1)
        holds = (self._earlier[places] == wanted) & (wanted != 0)
        self._valid.extend(wanted[holds].tolist())
        return list(holds.tolist())

    def add(self, clip_id: str, described: str, source: str) -> None:
        """Note that the input, as it was described before it was read, gives rows whose origin has this source."""
        self._valid.append(int.from_bytes(self._hash(clip_id, described, source), "little", signed=True))

    def save(self) -> None:
        """Keep those that have been added or found to hold, in the place of the earlier ones."""
        data = np.sort(np.array(self._valid, RECEIPT)).tobytes()
        if data != self._saved:
            self._store.add_mark(self._feature, self._mark, data)

    def _hash(self, clip_id: str, described: str, source: str) -> bytes:
        text = f"{self._salt}\0{clip_id}\0{described}\0{source}".encode(errors="surrogatepass")
        return hashlib.blake2b(text, digest_size=RECEIPT.itemsize).digest()
