"""The table of a store's clips or shots.

A few rows get their values from their own arrays. A whole column, as a condition needs it, comes from the catalogue.
"""

import functools
import itertools
import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from featurize.clip import DECIMALS, FIELDS, Clip
from featurize.columns import Column, Defect
from featurize.errors import InputError, counted, unknown
from featurize.features import ArrayRow
from featurize.files.documents import PathLike
from featurize.files.locations import is_url
from featurize.files.versions import local_status
from featurize.spans import row_moment, rows_in_span
from featurize.store.catalogue import sizes
from featurize.store.catalogue.entries import stamp_of
from featurize.store.decisions import Decision, Decisions
from featurize.store.scores import summed_up
from featurize.store.staleness import replaced_ids
from featurize.store.store import Store, open_store
from featurize.table.conditions import as_arrow, matching, named_in, sorted_numbers
from featurize.table.rows import Row, clip_rows, shot_rows
from featurize.table.scores import declared_columns

log = logging.getLogger(__name__)
Per = Literal["clip", "shot"]
CLIP_COLUMNS = ("id", "video", "start", "end", "duration", "split", "captions", "decision")
DECIDED_COLUMNS = ("captions", "decision")  # which a person may change while the table is in use
# The keys that a row may have in a manifest.
RESERVED = {*CLIP_COLUMNS, *FIELDS, "dropped", "duplicate_of", "label", "label_score", "own_label"}


class ClipTable:
    """A row for each of a store's clips, or for each of their shots. It is safe to share between threads.

    `rows` lists them in the order of the store. `columns` names the columns, and `declared` holds those that come
    from features. `decisions` are a person's. They are looked up at each use, so they may be added to or replaced.
    With `trim`, shots lose their fades and dissolves, where the store has the feature `transitions`.

    Raises InputError for a `per` other than "clip" or "shot", and for shots where the store has none.
    """

    def __init__(self, store: Store, per: Per = "clip", *, trim: bool = False) -> None:
        if per not in ("clip", "shot"):
            raise InputError(f"`per=` is 'clip' or 'shot', not {per!r}.")
        self.store = store
        self.decisions: Decisions = store.decisions()
        self._manifest = store.manifest
        self._features = list(store.readable_recipes())
        self._shots = next(iter(store.features_with_role("shots")), None)
        self._arrays_of = functools.cache(functools.partial(store.array_table, manifest=self._manifest))
        self.rows = clip_rows(store, self._manifest, self._arrays_of)
        if per == "shot":
            self.rows = shot_rows(store, self.rows, self._arrays_of, self._shots, trim)
        self._columns_by_feature = declared_columns(store, RESERVED)
        self._feature_of: dict[str, str] = {}
        self.declared: dict[str, Column] = {}
        for feature, columns in self._columns_by_feature.items():
            for column in columns:
                self._feature_of[column.name] = feature
                self.declared[column.name] = column
        self._added: dict[str, Sequence[Any]] = {}
        self._scores: dict[str, dict[int, Any]] = {name: {} for name in self.declared}  # those read, by row number
        self._lengths: dict[str, float | None] = {}  # likewise, by the stored clip's id
        self._arrays: dict[str, Any] = {}  # whole columns, in Arrow
        self._seconds: dict[str, np.ndarray] = {}  # whole columns, with NaN for no value
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def columns(self) -> list[str]:
        return [*CLIP_COLUMNS, *self.declared, *self._added]

    @property
    def defects(self) -> dict[str, Defect]:
        """By the name of the column that tells each."""
        return {name: column.defect for name, column in self.declared.items() if column.defect}

    def replaced_ids(self, rows: Sequence[Row]) -> set[str]:
        """Those of these rows' stored clips whose video on this machine has changed since they were scored."""
        feature = self._shots or next(iter(self._columns_by_feature), None)
        if feature is None or not rows:
            return set()
        if not self.store.is_few(len(self._manifest)):
            rows = self._with_touched_videos(feature, rows)
        return set(replaced_ids(self.store, feature, (row.whole.id for row in rows)))

    def _with_touched_videos(self, feature: str, rows: Sequence[Row]) -> list[Row]:
        """Without the rows whose video plainly has the size and time that it had, for which no record need be read."""
        clip_numbers = self.rows.clip_numbers[[row.number for row in rows]]
        stamps = self._arrays_of(feature).by_clip("stamp").take(clip_numbers).to_pylist()
        touched = []
        for row, stamp in zip(rows, stamps):
            status = local_status(row.whole.video) if stamp and row.whole.video and not row.whole.audio else None
            if stamp is not None and (status is None or stamp != stamp_of(status.size, status.time)):
                touched.append(row)
        return touched

    def add_column(self, name: str, values: Sequence[Any]) -> None:
        """Give the table one more column, with a value for each row."""
        self._added[name] = values
        self._arrays.pop(name, None)

    @functools.cached_property
    def numbers_by_clip(self) -> dict[str, range]:
        """The numbers of each stored clip's rows, by its id, in the order of the rows."""
        clip_numbers, firsts = np.unique(self.rows.clip_numbers, return_index=True)
        ranges = itertools.starmap(range, itertools.pairwise([*firsts.tolist(), len(self)]))
        return dict(zip(self._manifest.ids_at(clip_numbers.tolist()), ranges))

    # Whole columns

    def where(self, condition: str) -> list[Row]:
        """The rows for which a SQL condition is true. Raises InputError for a wrong condition."""
        return self.rows.take(np.flatnonzero(self.meeting(condition)))

    def meeting(self, condition: str, *, stored_ids: bool = False) -> np.ndarray:
        """For each row, whether a SQL condition is true. With `stored_ids`, a shot's `id` is that of its clip."""
        columns = {}
        for name in named_in(condition, self.columns):
            columns[name] = self._stored_ids if name == "id" and stored_ids else self.array(name)
        is_meeting = np.zeros(len(self), bool)
        is_meeting[matching(columns, condition, rows=len(self), known=self.columns)] = True
        return is_meeting

    def order(self, column: str, *, descending: bool = False) -> np.ndarray:
        """The numbers of all rows, by their values in a column. Those without a value come last."""
        return sorted_numbers(self.array(column), descending=descending)

    def array(self, column: str) -> Any:
        """A whole column in Arrow. It is made once, and then only the rows that have decisions are looked at again."""
        import pyarrow as pa

        if column not in self._arrays:
            with self._lock:
                if column not in self._arrays:
                    self._arrays[column] = self._whole_column(column)
        undecided = self._arrays[column]
        if column not in DECIDED_COLUMNS:
            return undecided
        numbers = self.numbers_with_decisions()
        decided = as_arrow(self.values(column, self.rows.take(numbers)), undecided.type)
        places = np.arange(len(self))
        places[numbers] = len(self) + np.arange(len(numbers))
        return pa.chunked_array([*undecided.chunks, *decided.chunks], undecided.type).take(places)

    def numbers_with_decisions(self) -> np.ndarray:
        """Those of all rows on which a decision may bear, be it on their clip or on one that theirs is a part of."""
        spans = self._manifest.spans_of(self.decisions.ids)
        spans |= self._manifest.spans_of({clip.id for clip in spans.values()}.difference(self.decisions.ids))
        return self.rows.of_clips(spans)

    def _whole_column(self, column: str) -> Any:
        import pyarrow as pa

        is_of_clips = self.rows.shots is None
        match column:
            case "id":
                return self._stored_ids if is_of_clips else as_arrow([row.clip.id for row in self.rows], pa.string())
            case "video" | "split":
                return as_arrow(self._by_row(self._manifest.column(column)))
            case "start" | "end" | "duration":
                return as_arrow(self._whole_seconds(column))
            case "captions":
                captions = [row.clip.captions for row in self.rows] if is_of_clips else [()] * len(self)
                return as_arrow(captions, pa.list_(pa.string()))
            case "decision":
                return as_arrow(pa.nulls(len(self), pa.string()))
        if column in self._added:
            return as_arrow(self._added[column])
        if column not in self.declared:
            raise unknown("column", column, self.columns)
        if not is_of_clips:
            return as_arrow([score for rows in self.rows.batches() for score in self._read_column(column, rows)])
        return self._scores_of_clips(column)

    @functools.cached_property
    def _stored_ids(self) -> Any:
        return as_arrow(self._by_row(self._manifest.column("id")))

    def _by_row(self, by_clip: Any) -> Any:
        """For a column, in Arrow or NumPy, that has a value for each clip of the manifest."""
        is_same = self.rows.shots is None and len(self) == len(self._manifest)
        return by_clip if is_same else by_clip.take(self.rows.clip_numbers)

    def _scores_of_clips(self, column: str) -> Any:
        feature = self._feature_of[column]
        arrays = self._arrays_of(feature)
        scores = self._by_row(arrays.scores(self._columns_by_feature[feature].index(self.declared[column])))
        doubtful = self.rows.take(self.rows.of_clips(arrays.doubtful()))
        if not doubtful:
            return scores
        values = scores.to_pylist()
        for row, value in zip(doubtful, self._read_column(column, doubtful)):
            values[row.number] = value
        return as_arrow(values)

    def _whole_seconds(self, column: str) -> np.ndarray:
        """The same values as `_of_clips` gives."""
        with self._lock:
            if column not in self._seconds:
                if column == "duration" and self._are_whole_videos:
                    self._seconds[column] = self._whole_seconds("end")
                elif column == "duration":
                    duration = self._whole_seconds("end") - self._whole_seconds("start")
                    self._seconds[column] = duration.round(DECIMALS, out=duration)
                else:
                    self._seconds[column] = self._whole_starts() if column == "start" else self._whole_ends()
            return self._seconds[column]

    @functools.cached_property
    def _are_whole_videos(self) -> bool:
        return self.rows.shots is None and not self._manifest.has_spans

    @functools.cached_property
    def _clip_starts(self) -> np.ndarray:
        return self._by_row(self._manifest.column("start").fill_null(0).to_numpy())

    def _whole_starts(self) -> np.ndarray:
        if self.rows.shots is None:
            return self._clip_starts
        return _rounded_as_in_a_clip(self._clip_starts + self.rows.shots.spans[:, 0])

    def _whole_ends(self) -> np.ndarray:
        if self.rows.shots is not None:
            return _rounded_as_in_a_clip(self._clip_starts + self.rows.shots.spans[:, 1])
        if self._are_whole_videos:
            return self._whole_lengths().round(DECIMALS)
        listed = self._by_row(self._manifest.column("end"))
        if not listed.null_count:
            return listed.to_numpy()
        ends = self._clip_starts + self._whole_lengths()
        ends.round(DECIMALS, out=ends)
        return np.where(listed.is_null(), ends, listed.to_numpy())

    def _whole_lengths(self) -> np.ndarray:
        """As `_length` gives them."""
        read = [self._shots] if self._shots else []
        lengths = self._by_row(self._arrays_of(self._shots).last_seconds()) if self._shots else None
        if lengths is None or np.isnan(lengths).any():
            read = self._features
            tables = [table for table in map(self._arrays_of, read) if not table.is_text]
            ends = [self._by_row(table.last_seconds(timed_only=True)) for table in tables]
            longest = functools.reduce(np.fmax, ends) if ends else np.full(len(self), np.nan)
            lengths = longest if lengths is None else np.where(np.isnan(lengths), longest, lengths)
        doubtful = [number for feature in read for number in self._arrays_of(feature).doubtful().tolist()]
        if rows := [row for row in self.rows.take(self.rows.of_clips(doubtful)) if row.whole.end is None]:
            lengths = lengths.copy()
            lengths[[row.number for row in rows]] = np.array([self._length(row.whole) for row in rows], float)
        return lengths

    # The values of some rows

    def records(self, rows: Sequence[Row]) -> list[dict[str, Any]]:
        """Each of these rows as a dict with every column."""
        columns = {name: self.values(name, rows) for name in self.columns}
        return [dict(zip(columns, values)) for values in zip(*columns.values())]

    def values(self, column: str, rows: Sequence[Row]) -> list[Any]:
        """One column of these rows, with None where a row has no value. Raises InputError for a wrong name."""
        if column in self._added:
            return [self._added[column][row.number] for row in rows]
        if column not in self.columns:
            raise unknown("column", column, self.columns)
        is_many = self.rows.shots is None and self._are_many(len(rows))
        if column in ("end", "duration") and (is_many or "end" in self._seconds):
            seconds = self._whole_seconds(column)[[row.number for row in rows]]
            return np.where(np.isnan(seconds), None, seconds).tolist()  # type: ignore[call-overload]
        if column in CLIP_COLUMNS:
            return self._of_clips(rows, column)
        if is_many or column in self._arrays:
            return self.array(column).take(np.array([row.number for row in rows], np.int64)).to_pylist()
        return self._read_column(column, rows)

    def _are_many(self, rows: int) -> bool:
        """Whether a whole column is quicker than these rows' arrays. On a disk, it seldom needs a listing."""
        return not self.store.is_few(rows) if is_url(self.store.location) else rows >= sizes.MIN_CLIPS

    def decision(self, row: Row) -> Decision:
        """What a person has said of the clip or shot."""
        if row.found is None:
            return self.decisions.of_clip(row.whole)
        return self.decisions.of(row.whole.id, row.found.start, row.found.end)

    def decided_clip(self, row: Row) -> Clip:
        """The row's clip, with the captions that a person has corrected."""
        captions = self.decision(row).captions
        return row.clip if captions is None else replace(row.clip, captions=captions)

    def _of_clips(self, rows: Sequence[Row], column: str) -> list[Any]:
        match column:
            case "start":
                return [float(row.clip.start or 0) for row in rows]
            case "end":
                return list(map(self._end, rows))
            case "duration":
                return list(map(self._duration, rows))
            case "captions":
                return [list(self.decided_clip(row).captions) for row in rows]
            case "decision":
                return [self.decision(row).verdict for row in rows]
        return [getattr(row.clip, column) for row in rows]

    def _duration(self, row: Row) -> float | None:
        end = self._end(row)
        return None if end is None else _rounded(end - (row.clip.start or 0))

    def _end(self, row: Row) -> float | None:
        """A whole video has no end in the manifest, so its rows must tell."""
        if row.clip.end is not None:
            return float(row.clip.end)
        if row.whole.id not in self._lengths:
            self._lengths[row.whole.id] = self._length(row.whole)
        length = self._lengths[row.whole.id]
        return None if length is None else _rounded((row.clip.start or 0) + length)

    def _length(self, clip: Clip) -> float | None:
        """Shots reach the last frame. Other text, such as speech, may stop long before it."""
        if self._shots and (shots := self.store.record(self._shots, clip.id)) and shots.rows:
            return float(shots.times.max())
        ends = []
        for feature in self._features:
            record = self.store.record(feature, clip.id)
            if record and record.timed and record.rows and isinstance(record.row_type, ArrayRow):
                ends.append(float(record.times.max()))
        return max(ends, default=None)

    def _read_column(self, column: str, rows: Sequence[Row]) -> list[Any]:
        scores = self._scores[column]
        with self._lock:
            if unread := [row for row in rows if row.number not in scores]:
                self._read_scores(self._feature_of[column], unread)
        return [scores[row.number] for row in rows]

    def _read_scores(self, feature: str, rows: Sequence[Row]) -> None:
        """Each stored clip is read once, for all of its shots and all of the feature's columns."""
        columns = self._columns_by_feature[feature]
        moment = row_moment(self.store.written_recipe(feature))
        # A shot may have this feature as a clip of its own, as `describe` stores its caption.
        stored = self._manifest.numbers_of(shot.id for row in rows for shot in (row.trimmed, row.found) if shot)
        for clip_id, parts in itertools.groupby(sorted(rows, key=lambda row: row.number), lambda row: row.whole.id):
            whole = self.store.read_if_present(feature, clip_id)
            for row in parts:
                own_ids = [shot.id for shot in (row.trimmed, row.found) if shot and shot.id in stored]
                if own_id := next((own_id for own_id in own_ids if self.store.has(feature, own_id)), None):
                    scores = summed_up(self.store.read(feature, own_id).values, columns)
                elif whole is None:
                    scores = [None] * len(columns)
                elif row.span is None:
                    scores = summed_up(whole.values, columns)
                else:
                    scores = summed_up(whole.values[rows_in_span(whole.times, *row.span, moment)], columns)
                for column, score in zip(columns, scores):
                    self._scores[column.name][row.number] = score


def _rounded(seconds: float) -> float:
    """As NumPy rounds a whole column. Python's `round` differs from that halfway between two values."""
    return round(seconds * 10**DECIMALS) / 10**DECIMALS


def _rounded_as_in_a_clip(seconds: np.ndarray) -> np.ndarray:
    return np.array([round(value, DECIMALS) for value in seconds.tolist()])


def clips_where(store: Store | PathLike, where: str | None = None, per: Per = "clip") -> list[Clip]:
    """A store's clips or shots that meet a SQL condition, but for those that a person has dropped.

    Raises InputError where there is no store, and for a wrong condition.
    """
    table = ClipTable(store if isinstance(store, Store) else open_store(store), per, trim=True)
    rows = table.rows if where is None else table.where(where)
    kept = [table.decided_clip(row) for row in rows if table.decision(row).verdict != "drop"]
    if len(kept) < len(rows):
        log.info("Left out %s that a person has dropped", counted(len(rows) - len(kept), per))
    return kept
