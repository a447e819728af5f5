"""A store as it was at one time, with its tables of clips and shots, and a person's decisions as they are now."""

import functools
import itertools
import threading
import time
from dataclasses import dataclass

import numpy as np

from featurize.retrieval import choosing
from featurize.retrieval.moments import Seconds
from featurize.store.decisions import Decisions
from featurize.store.store import open_store
from featurize.table.clip_table import ClipTable, Per


@dataclass(frozen=True, eq=False)
class Narrowing:
    """Whether each row of a table of clips or shots meets a condition."""

    table: ClipTable
    is_meeting: np.ndarray

    @functools.cached_property
    def ids(self) -> list[str]:
        """Those of the stored clips that meet it, or have a shot that does."""
        numbers = self.table.numbers_by_clip
        starts = np.array([own.start for own in numbers.values()], int)
        return list(itertools.compress(numbers, np.logical_or.reduceat(self.is_meeting, starts).tolist()))

    def refused_shots(self, clip_id: str) -> set[Seconds | None]:
        """A condition about whole clips refuses none."""
        numbers = self.table.numbers_by_clip.get(clip_id, ())
        refused = [number for number in numbers if not self.is_meeting[number]]
        return {row.span for row in self.table.rows.take(refused)}


class Snapshot:
    """It may be shared between threads."""

    def __init__(self, location: str) -> None:
        self.store = open_store(location)
        self.mark = self.store.change_mark()
        self.checked = time.monotonic()
        self.decisions = self.store.decisions()
        self.shots_feature = next(iter(self.store.features_with_role("shots")), None)
        self.tables: dict[Per, ClipTable] = {}  # those that have been asked for
        self._lock = threading.Lock()

    def is_current(self) -> bool:
        return self.mark is not None and self.mark == self.store.change_mark()

    def current_decisions(self) -> Decisions:
        self.decisions.refresh()
        return self.decisions

    @functools.cached_property
    def picture_features(self) -> list[str]:
        return choosing.picture_features(self.store)

    def shots(self, clip_id: str) -> np.ndarray:
        """(shots, 2), in seconds from the clip's start. There are none where they have not been found."""
        record = self.store.record(self.shots_feature, clip_id) if self.shots_feature else None
        return np.empty((0, 2)) if record is None else record.times

    def table(self, per: Per) -> ClipTable:
        if per not in self.tables:
            with self._lock:
                if per not in self.tables:
                    table = ClipTable(self.store, per)
                    table.decisions = self.decisions
                    self.tables[per] = table
        return self.tables[per]

    def narrowing(self, condition: str | None, per: Per | None) -> Narrowing | None:
        """Without `per`, the condition is about shots where the store has them. As in a hit, `id` is the clip's.

        Raises InputError for a wrong condition.
        """
        if condition is None:
            return None
        table = self.table(per or ("shot" if self.shots_feature else "clip"))
        return Narrowing(table, table.meeting(condition, stored_ids=True))
