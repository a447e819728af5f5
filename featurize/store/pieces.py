"""A log that many writers can add to without a lock: a folder of numbered files, none of which is ever changed."""

import hashlib
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from featurize.store.backends.base import Backend

PIECE_NAME = re.compile(r"(?P<number>\d{8})-[0-9a-f]{16}\.jsonl")


@dataclass(frozen=True)
class PieceLog:
    """Each piece is named by its number and its digest."""

    backend: Backend
    folder: str

    def keys(self) -> list[str]:
        """The pieces' keys, oldest first."""
        return [f"{self.folder}/{name}" for name in self.backend.list(self.folder) if PIECE_NAME.fullmatch(name)]

    def read(self) -> tuple[list[bytes], list[str]]:
        """The lines of all whole pieces, and the keys of the pieces that do not match their digest."""
        lines = []
        damaged = []
        for key in self.keys():
            data = self.get(key)
            if data is None:
                damaged.append(key)
            else:
                lines += data.splitlines()
        return lines, damaged

    def get(self, key: str) -> bytes | None:
        """None for a piece that does not match its digest."""
        data = self.backend.get(key) or b""
        return data if key.endswith(f"-{digest_of(data)}.jsonl") else None

    def lines(self, keys: Iterable[str]) -> Iterator[bytes]:
        """Those of the whole pieces among these. It holds one piece at a time."""
        for key in keys:
            yield from io.BytesIO(self.get(key) or b"")

    def has_empty_piece(self) -> bool:
        """Only a repair writes one, in place of a piece that was deleted."""
        return any(key.endswith(f"-{digest_of(b'')}.jsonl") for key in self.keys())

    def append(self, data: bytes) -> str:
        """Returns the new piece's key."""
        # A counter rather than a time, because the clocks of a cluster's machines differ.
        return self.put(1 + max(map(number_of, self.keys()), default=0), data)

    def put(self, number: int, data: bytes) -> str:
        key = piece_key(self.folder, number, data)
        self.backend.put(key, data)
        return key


def piece_key(folder: str, number: int, data: bytes) -> str:
    return f"{folder}/{number:08d}-{digest_of(data)}.jsonl"


def number_of(key: str) -> int:
    return int(key.rpartition("/")[2].partition("-")[0])


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
