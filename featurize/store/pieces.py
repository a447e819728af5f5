"""A log that many writers can add to without a lock: a folder of numbered files, none of which is ever changed."""

import hashlib
import re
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
            data = self.backend.get(key) or b""
            if key.endswith(f"-{_digest(data)}.jsonl"):
                lines += data.splitlines()
            else:
                damaged.append(key)
        return lines, damaged

    def has_empty_piece(self) -> bool:
        """Only a repair writes one, in place of a piece that was deleted."""
        return any(key.endswith(f"-{_digest(b'')}.jsonl") for key in self.keys())

    def append(self, data: bytes) -> None:
        # A counter rather than a time, because the clocks of a cluster's machines differ.
        self.put(1 + max(map(number_of, self.keys()), default=0), data)

    def put(self, number: int, data: bytes) -> None:
        self.backend.put(piece_key(self.folder, number, data), data)


def piece_key(folder: str, number: int, data: bytes) -> str:
    return f"{folder}/{number:08d}-{_digest(data)}.jsonl"


def number_of(key: str) -> int:
    return int(key.rpartition("/")[2].partition("-")[0])


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
