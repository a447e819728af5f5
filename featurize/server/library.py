"""The store that is served: kept loaded, and brought up to date in the background while an extraction adds to it."""

import contextlib
import functools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from featurize.errors import Error, InputError, error_message
from featurize.features import ArrayRow
from featurize.files.documents import PathLike
from featurize.files.locations import is_url
from featurize.redaction import without_secrets
from featurize.retrieval.examples import StoredSpan
from featurize.retrieval.searcher import Searcher
from featurize.retrieval.snapshot import Snapshot
from featurize.table.clip_table import RESERVED, Per, Row
from featurize.table.scores import declared_columns

log = logging.getLogger(__name__)
WATCH_SECONDS = 1.0
REMOTE_WATCH_SECONDS = 60.0
IDLE_TIMES_THE_WORK = 3  # so that following a large store leaves most of the time to the extraction
ROWS_AT_ONCE = 200  # of the scores that are read ahead; a page waits for no more than these
# What these say of a store's gaps is said at the start, and not again each time that an extraction has added a clip.
REPEATING_LOGS = ("featurize.table.rows", "featurize.curation.labels", "featurize.retrieval.segments")
Groups = list[list[Row]]  # in each, the copy to keep comes first


class Shelf:
    """One snapshot of the store, with what has been worked out from it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.store = snapshot.store
        self.pers: tuple[Per, ...] = ("clip", "shot") if snapshot.shots_feature else ("clip",)
        self.labels: list[str] = []

    def numbers(self, per: Per, where: str | None, sort: str | None, descending: bool) -> np.ndarray:
        """Those of the rows that meet a condition, in order. Raises InputError for a wrong condition or column."""
        table = self.snapshot.table(per)
        numbers = np.arange(len(table))
        if sort:
            numbers = table.order(sort, descending=descending)
        elif descending:
            numbers = numbers[::-1]
        return numbers[table.meeting(where, stored_ids=True)[numbers]] if where else numbers

    @functools.cached_property
    def facts(self) -> dict[str, Any]:
        store = self.store
        table = self.snapshot.table("clip")
        return {
            "store": without_secrets(store.location),
            "clips": len(table),
            "features": {feature: len(store.array_names(feature)) for feature in store.features},
            "has_shots": "shot" in self.pers,
            "splits": sorted(filter(None, table.array("split").unique().to_pylist())),
            "labels": self.labels,
            "columns": table.columns,
            "scores": self._scores(),
            "read_only": store.is_read_only,
        }

    def _scores(self) -> list[str]:
        """The columns of numbers."""
        scores = []
        for feature, columns in declared_columns(self.store, RESERVED).items():
            if isinstance(self.store.row_type(feature), ArrayRow):
                scores += [column.name for column in columns]
        return [*scores, "label_score"] if self.labels else scores


class Library:
    """`shelf` is replaced whole, so a request that holds it sees one state of the store."""

    def __init__(
        self,
        store: PathLike,
        features: str | Sequence[str] | None,
        text_models: Mapping[str, PathLike] | None,
        labels: PathLike | Sequence[str] | None,
        device: str,
    ) -> None:
        self.searcher = Searcher(
            store, features=features, text_models=text_models, device=device, recheck_seconds=math.inf
        )
        self._labelling = (labels, text_models, device)
        self.shelf = self._shelf_of(self.searcher.snapshot)
        self.is_loaded = False
        self.problem: str | None = None  # with following the store
        self._duplicates: dict[Per, tuple[Shelf, Future[Groups]]] = {}
        self._lock = threading.Lock()
        self._stopping = threading.Event()

    def _shelf_of(self, snapshot: Snapshot) -> Shelf:
        shelf = Shelf(snapshot)
        labels, text_models, device = self._labelling
        if labels is not None:
            from featurize.curation.labels import add_labels, read_labels  # imports torch

            shelf.labels = read_labels(labels)
            for per in shelf.pers:
                add_labels(snapshot.table(per), shelf.labels, text_models, device)
        shelf.facts  # noqa: B018 (so that no request waits for them)
        return shelf

    def start(self) -> None:
        threading.Thread(target=self._keep_up, name="featurize serve: store", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _keep_up(self) -> None:
        """Load what the first requests will need, and then follow the store."""
        pause = REMOTE_WATCH_SECONDS if is_url(self.shelf.store.location) else WATCH_SECONDS
        self._attempt(self._load)
        self.is_loaded = True
        seconds = 0.0
        while not self._stopping.wait(max(pause, IDLE_TIMES_THE_WORK * seconds)):
            began = time.monotonic()
            self._attempt(self._follow)
            seconds = time.monotonic() - began

    def _attempt(self, step: Callable[[], None]) -> None:
        """What fails now, as while a feature is being replaced, may work at the next look."""
        try:
            step()
            self.problem = None
        except (Error, OSError) as error:
            self.problem = error_message(error)

    def _load(self) -> None:
        self._read_ahead(self.shelf)
        try:
            self.searcher.search("a person", 1)
        except InputError as error:  # the page says it to whoever searches
            log.debug("Sentences cannot be searched for: %s", error)
        try:
            snapshot = self.shelf.snapshot
            for clip_id in snapshot.store.ids(snapshot.picture_features[0])[:1]:
                self.searcher.like(StoredSpan(clip_id), 1)
        except InputError as error:
            log.debug("Examples cannot be searched for: %s", error)

    def _follow(self) -> None:
        if self.shelf.snapshot.is_current():
            return
        with _silent_in_this_thread(REPEATING_LOGS):
            shelf = self._shelf_of(Snapshot(self.shelf.store.location))
            self._read_ahead(shelf)
            try:
                self.searcher.move_to(shelf.snapshot)
            finally:
                self.shelf = shelf

    def _read_ahead(self, shelf: Shelf) -> None:
        """Every column, so that sorting and filtering read nothing. The store's catalogue has no scores of shots."""
        for per in shelf.pers:
            table = shelf.snapshot.table(per)
            if per == "shot" and table.declared:
                for start in range(0, len(table), ROWS_AT_ONCE):
                    if self._stopping.is_set():
                        return
                    rows = table.rows[start : start + ROWS_AT_ONCE]
                    for column in table.declared:
                        table.values(column, rows)
            for column in table.columns:
                table.array(column)

    def duplicates(self, per: Per) -> tuple[Shelf, "Future[Groups]"]:
        """They are looked for in the background, once for each state of the store."""
        with self._lock:
            shelf, groups = self._duplicates.get(per, (None, None))
            if shelf is None or groups is None or (groups.done() and shelf.facts != self.shelf.facts):
                shelf, groups = self._duplicates[per] = self.shelf, Future()
                threading.Thread(target=_find_duplicates, args=(shelf, per, groups), daemon=True).start()
            return shelf, groups


@contextlib.contextmanager
def _silent_in_this_thread(log_names: Sequence[str]) -> Iterator[None]:
    thread = threading.get_ident()

    def is_of_another_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread

    with contextlib.ExitStack() as filters:
        for logger in map(logging.getLogger, log_names):
            logger.addFilter(is_of_another_thread)
            filters.callback(logger.removeFilter, is_of_another_thread)
        yield


def _find_duplicates(shelf: Shelf, per: Per, result: "Future[Groups]") -> None:
    from featurize.curation.duplicates import duplicate_groups

    try:
        table = shelf.snapshot.table(per)
        by_id = {row.clip.id: row for row in table.rows}
        groups = [
            sorted(group.ids, key=lambda name: name != group.keep) for group in duplicate_groups(table, table.rows)
        ]
        result.set_result([[by_id[name] for name in group] for group in groups])
    except Exception as error:  # noqa: BLE001  (it is raised again in the request that asks for the result)
        result.set_exception(error)
