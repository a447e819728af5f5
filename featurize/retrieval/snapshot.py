"""A store as it was at one time, with its tables of clips and shots, and a person's decisions as they are now."""

import functools
import threading
import time
from dataclasses import dataclass

import numpy as np

from featurize.retrieval import choosing
from featurize.retrieval.moments import Seconds
from featurize.store.decisions import Decisions
from featurize.store.store import open_store
from featurize.table.clip_table import ClipTable, Per, Row


@dataclass(frozen=True, eq=False)
class Narrowing:
    """The ids of the clips that meet a condition, and where it is one about shots, those shots with their clips."""

    ids: frozenset[str]
    shots: frozenset[tuple[str, Seconds]] | None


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
        self._narrowing = functools.lru_cache(2)(self._narrowed)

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

    def rows_where(self, per: Per, condition: str) -> list[Row]:
        """As in a hit, `id` is that of the stored clip. Raises InputError for a wrong condition."""
        from featurize.table.conditions import matching, named_in  # imports DuckDB

        table = self.table(per)
        columns = {name: table.values(name, table.rows) for name in named_in(condition, table.columns)}
        if "id" in columns:
            columns["id"] = [row.whole.id for row in table.rows]
        return [table.rows[number] for number in matching(columns, condition, rows=len(table), known=table.columns)]

    def narrowing(self, condition: str, per: Per | None) -> Narrowing:
        """Without `per`, the condition is about shots where the store has them."""
        return self._narrowing(condition, per or ("shot" if self.shots_feature else "clip"), self.decisions.version)

    def _narrowed(self, condition: str, per: Per, decisions_version: int) -> Narrowing:
        rows = self.rows_where(per, condition)
        shots = frozenset((row.whole.id, row.span) for row in rows if row.span)
        return Narrowing(frozenset(row.whole.id for row in rows), shots if per == "shot" else None)
