"""A list of what the store should hold, without which a deleted part could not be told from one never written.

A writer leaves a cheap marker after each array, and each command that writes ends by listing what is new in place
of the markers. A command that deletes says so first. A kill at any moment therefore leaves the list short of the store
by at most the array that was being committed, and never ahead of it.
"""

import json
import re
from collections.abc import Iterable

from featurize.store.backends.base import Backend
from featurize.store.names import PRIVATE
from featurize.store.pieces import PieceLog

FOLDER = f"{PRIVATE}/inventory"
MARKERS = f"{PRIVATE}/published"
# A repair deletes by these keys, and a store may be someone else's. So none may lead out of the store.
PLAIN_NAME = r"(?!\.\.?(/|$))[A-Za-z0-9_.%~-]+"
KEY = re.compile(rf"({PRIVATE}/manifest|(?!{PRIVATE}/){PLAIN_NAME})/{PLAIN_NAME}")


def mark(backend: Backend, key: str) -> None:
    """Note that the array `FEATURE/CLIP` has been published."""
    backend.mark(MARKERS, key)


class Inventory:
    """`keys` holds arrays (`FEATURE/CLIP`), recipes (`FEATURE/zarr.json`) and pieces of the manifest."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.log = PieceLog(backend, FOLDER)
        self._marked: set[str] = set(filter(KEY.fullmatch, backend.marked(MARKERS)))
        self._listed: set[str] = set()
        lines, self.damaged_pieces = self.log.read()
        for line in map(json.loads, lines):
            self._listed |= set(filter(KEY.fullmatch, line.get("added", ())))
            self._listed -= _named_by(line.get("removed", ()), self._listed)

    @property
    def keys(self) -> set[str]:
        return self._listed | self._marked

    def add(self, keys: Iterable[str]) -> None:
        """List these keys, and the marked ones in place of their markers."""
        new = self._marked.union(keys) - self._listed
        if new:
            self._write("added", new)
            self._listed |= new
        if self._marked:
            self.backend.remove(MARKERS)
            self._marked = set()

    def remove(self, keys: Iterable[str]) -> None:
        """A feature's name stands for all that is in it."""
        removed = set(keys)
        if _named_by(removed, self._marked):
            self.add([])  # markers go only all together
        if listed := _named_by(removed, self._listed):
            self._write("removed", removed)
            self._listed -= listed

    def _write(self, change: str, keys: set[str]) -> None:
        self.log.append(dump_change(change, keys))


def dump_change(change: str, keys: Iterable[str]) -> bytes:
    """A piece of the inventory. `change` is "added" or "removed"."""
    return json.dumps({change: sorted(keys)}).encode() + b"\n"


def _named_by(names: Iterable[str], keys: set[str]) -> set[str]:
    """The keys that are among these names, or within a feature that is."""
    found = keys.intersection(names)
    if features := {name for name in names if "/" not in name}:
        found |= {key for key in keys if key.partition("/")[0] in features}
    return found
