"""What later runs have seen of the videos, where a clip's own record does not say it.

A record has the version of its file at the time of extraction. This log has that of a copy, so that the copy is read
whole only once, and the first version that was seen of a file whose records have none.
"""

import functools
import json
from collections import defaultdict

from featurize.files.versions import FileVersion
from featurize.store.backends.base import Backend
from featurize.store.names import PRIVATE
from featurize.store.pieces import PieceLog

FOLDER = f"{PRIVATE}/sources"
READINGS_FOLDER = f"{PRIVATE}/readings"
Sighting = tuple[str, FileVersion]  # a fingerprint, and the version that had it


class SourceLog:
    """What is added stays in memory until `save`."""

    def __init__(self, backend: Backend) -> None:
        self._pieces = PieceLog(backend, FOLDER)
        self._by_place: dict[str, list[Sighting]] = defaultdict(list)
        self._unsaved: list[Sighting] = []
        lines, self.damaged_pieces = self._pieces.read()
        for source, *fields in map(json.loads, lines):
            version = FileVersion(*fields)
            self._by_place[version.place].append((source, version))

    def seen_at(self, place: str) -> list[Sighting]:
        """Oldest first."""
        return self._by_place.get(place, [])

    def add(self, source: str, version: FileVersion) -> None:
        self._by_place[version.place].append((source, version))
        self._unsaved.append((source, version))

    def save(self) -> None:
        text = "".join(json.dumps([source, *version]) + "\n" for source, version in self._unsaved)
        if text:
            self._pieces.append(text.encode())
        self._unsaved = []


class ReadingLog:
    """A line for each span that a later decoder has been seen to read as the earlier one did.

    It is read at the first question. What is added stays in memory until `save`.
    """

    def __init__(self, backend: Backend) -> None:
        self.pieces = PieceLog(backend, READINGS_FOLDER)
        self._unsaved: set[str] = set()

    @functools.cached_property
    def _saved(self) -> set[str]:
        return set(map(json.loads, self.pieces.read()[0]))

    def __contains__(self, entry: str) -> bool:
        return entry in self._saved or entry in self._unsaved

    def add(self, entry: str) -> None:
        self._unsaved.add(entry)

    def save(self) -> None:
        if self._unsaved:
            self.pieces.append("".join(json.dumps(entry) + "\n" for entry in sorted(self._unsaved)).encode())
