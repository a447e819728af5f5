"""A list of what the store should hold, without which a deleted part could not be told from one never written.

Each command that writes ends by listing what is new. A command that deletes says so first. A kill at any moment
therefore leaves the list short of the store, and never ahead of it.
"""

import json
import re
from collections.abc import Iterable

from featurize.store.backends.base import Backend
from featurize.store.names import PRIVATE
from featurize.store.pieces import PieceLog

FOLDER = f"{PRIVATE}/inventory"
# A repair deletes by these keys, and a store may be someone else's. So none may lead out of the store.
PLAIN_NAME = r"(?!\.\.?(/|$))[A-Za-z0-9_.%~-]+"
KEY = re.compile(rf"({PRIVATE}/manifest|(?!{PRIVATE}/){PLAIN_NAME})/{PLAIN_NAME}")


class Inventory:
    """`keys` holds arrays (`FEATURE/CLIP`), recipes (`FEATURE/zarr.json`) and pieces of the manifest."""

    def __init__(self, backend: Backend) -> None:
        self.log = PieceLog(backend, FOLDER)
        self.keys: set[str] = set()
        lines, self.damaged_pieces = self.log.read()
        for line in map(json.loads, lines):
            self.keys |= set(filter(KEY.fullmatch, line.get("added", ())))
            self._drop(set(line.get("removed", ())))

    def add(self, keys: Iterable[str]) -> None:
        new = set(keys) - self.keys
        if new:
            self._write("added", new)
            self.keys |= new

    def remove(self, keys: Iterable[str]) -> None:
        """A feature's name stands for all that is in it."""
        removed = set(keys)
        count = len(self.keys)
        self._drop(removed)
        if len(self.keys) < count:
            self._write("removed", removed)

    def _drop(self, removed: set[str]) -> None:
        self.keys -= removed
        features = {key for key in removed if "/" not in key}
        if features:
            self.keys = {key for key in self.keys if key.partition("/")[0] not in features}

    def _write(self, change: str, keys: set[str]) -> None:
        self.log.append(json.dumps({change: sorted(keys)}).encode() + b"\n")
