"""A list of what the store should hold, without which a deleted part could not be told from one never written.

A writer leaves a cheap marker after each array, and each command that writes ends by listing what is new in place
of the markers. A command that deletes says so first. A kill at any moment therefore leaves the list short of the store
by at most the array that was being committed, and never ahead of it.
"""

import json
import re
from collections.abc import Iterable, Iterator

from featurize.store.backends.base import Backend
from featurize.store.names import PRIVATE
from featurize.store.pieces import PieceLog

FOLDER = f"{PRIVATE}/inventory"
MARKERS = f"{PRIVATE}/published"
KEYS_IN_A_PIECE = 250_000  # a piece is parsed whole
# A repair deletes by these keys, and a store may be someone else's. So none may lead out of the store.
PLAIN_NAME = r"(?!\.\.?(/|$))[A-Za-z0-9_.%~-]+"
KEY = re.compile(rf"({PRIVATE}/manifest|(?!{PRIVATE}/){PLAIN_NAME})/{PLAIN_NAME}")


def mark(backend: Backend, key: str) -> None:
    """Note that an array, a recipe or a piece of the manifest has been written."""
    backend.mark(MARKERS, key)


def exists(backend: Backend) -> bool:
    return bool(PieceLog(backend, FOLDER).keys())


def list_marked(backend: Backend) -> set[str]:
    """List the marked keys in place of their markers, and return them. It reads nothing of the inventory."""
    marked = _marked(backend)
    _write(backend, "added", marked)
    if marked:
        backend.remove(MARKERS)
    return marked


def complete(backend: Backend, keys: Iterable[str], features: Iterable[str]) -> None:
    """List whatever is not listed of these keys, of the marked ones, and of the arrays that these features have."""
    marked = _marked(backend)
    new = marked.union(keys)
    new -= _listed_among(backend, new)
    for feature in features:  # one at a time, for the sake of memory
        arrays = {f"{feature}/{name}" for name in backend.arrays(feature)}
        new |= arrays - _listed_among(backend, arrays)
        if len(new) >= KEYS_IN_A_PIECE:
            _write(backend, "added", new)
            new = set()
    _write(backend, "added", new)
    if marked:
        backend.remove(MARKERS)


def forget(backend: Backend, keys: Iterable[str]) -> None:
    """Take these off the list. A feature's name stands for all that is in it."""
    removed = set(keys)
    if _named_by(removed, _marked(backend)):
        list_marked(backend)  # markers go only all together
    listed: set[str] = set()
    for line in _lines(backend):
        listed |= _named_by(removed, set(line.get("added", ())))
        listed -= _named_by(line.get("removed", ()), listed)
    if listed:
        _write(backend, "removed", removed)


def _marked(backend: Backend) -> set[str]:
    return set(filter(KEY.fullmatch, backend.marked(MARKERS)))


def _lines(backend: Backend) -> Iterator[dict[str, list[str]]]:
    log = PieceLog(backend, FOLDER)
    return map(json.loads, log.lines(log.keys()))


def _listed_among(backend: Backend, keys: set[str]) -> set[str]:
    listed: set[str] = set()
    for line in _lines(backend):
        listed |= keys.intersection(line.get("added", ()))
        listed -= _named_by(line.get("removed", ()), listed)
    return listed


def _write(backend: Backend, change: str, keys: set[str]) -> None:
    ordered = sorted(keys)
    for start in range(0, len(ordered), KEYS_IN_A_PIECE):
        PieceLog(backend, FOLDER).append(dump_change(change, ordered[start : start + KEYS_IN_A_PIECE]))


class Inventory:
    """All of it. `keys` holds arrays (`FEATURE/CLIP`), recipes (`FEATURE/zarr.json`) and pieces of the manifest."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        marked = _marked(backend)
        self.keys: set[str] = set()
        lines, self.damaged_pieces = PieceLog(backend, FOLDER).read()
        for line in map(json.loads, lines):
            self.keys |= set(filter(KEY.fullmatch, line.get("added", ())))
            self.keys -= _named_by(line.get("removed", ()), self.keys)
        self.keys |= marked

    def remove(self, keys: Iterable[str]) -> None:
        """As `forget` does."""
        removed = set(keys)
        forget(self.backend, removed)
        self.keys = self.keys - _named_by(removed, self.keys)


def dump_change(change: str, keys: Iterable[str]) -> bytes:
    """A piece of the inventory. `change` is "added" or "removed"."""
    return json.dumps({change: sorted(keys)}).encode() + b"\n"


def _named_by(names: Iterable[str], keys: set[str]) -> set[str]:
    """The keys that are among these names, or within a feature that is."""
    found = keys.intersection(names)
    if features := {name for name in names if "/" not in name}:
        found |= {key for key in keys if key.partition("/")[0] in features}
    return found
