"""The table of a store's clips or shots. A score is read only when a condition or a page needs it."""

import functools
import itertools
import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from featurize.clip import DECIMALS, FIELDS, Clip, part_of, seconds_label
from featurize.columns import Column, Defect
from featurize.errors import InputError, counted, some, unknown
from featurize.features import ArrayRow
from featurize.files.documents import PathLike
from featurize.spans import row_moment, rows_in_span
from featurize.store.decisions import Decision, Decisions, whole_id_of
from featurize.store.store import Store, open_store
from featurize.table.conditions import as_arrow, matching, named_in, sorted_numbers
from featurize.table.scores import declared_columns, summed_up
from featurize.table.trimming import transitions_feature, trimmed_times
from featurize.traits import traits_of

log = logging.getLogger(__name__)
Per = Literal["clip", "shot"]
CLIP_COLUMNS = ("id", "video", "start", "end", "duration", "split", "captions", "decision")
DECIDED_COLUMNS = ("captions", "decision")  # which a person may change while the table is in use
# The keys that a row may have in a manifest.
RESERVED = {*CLIP_COLUMNS, *FIELDS, "dropped", "duplicate_of", "label", "label_score", "own_label"}


@dataclass(frozen=True, slots=True)
class Row:
    """A clip or a shot. `whole` is the stored clip that it is, or is a part of.

    `span` is a shot's start and end, counted from the start of `whole`. It is None for a clip. `found` is the shot as
    it was found, and `trimmed` is the same without its fades and dissolves. A shot's `clip` is one of the two.
    """

    number: int
    clip: Clip
    whole: Clip
    span: tuple[float, float] | None = None
    found: Clip | None = None
    trimmed: Clip | None = None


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
        self._features = list(store.readable_recipes())
        self._shots = next(iter(store.features_with_role("shots")), None)
        clips = [clip for clip in store.clips() if not self._only_holds_captions(clip)]
        self.rows = _shot_rows(store, clips, self._shots, trim) if per == "shot" else _clip_rows(clips)
        self._columns_by_feature = declared_columns(store, RESERVED)
        self._feature_of: dict[str, str] = {}
        self.declared: dict[str, Column] = {}
        for feature, columns in self._columns_by_feature.items():
            for column in columns:
                self._feature_of[column.name] = feature
                self.declared[column.name] = column
        self._values: dict[str, dict[int, Any]] = {name: {} for name in self.declared}  # by the row's number
        self._lengths: dict[str, float | None] = {}  # by the stored clip's id
        self._arrays: dict[str, Any] = {}  # whole columns, in Arrow
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def columns(self) -> list[str]:
        return [*CLIP_COLUMNS, *self._values]

    @property
    def defects(self) -> dict[str, Defect]:
        """By the name of the column that tells each."""
        return {name: column.defect for name, column in self.declared.items() if column.defect}

    def replaced_ids(self) -> set[str]:
        """The stored clips whose video on this machine has changed since their shots or scores were computed."""
        feature = self._shots or next(iter(self._columns_by_feature), None)
        if feature is None:
            return set()
        return set(self.store.ids(feature)) - set(self.store.current_ids(feature))

    def add_column(self, name: str, values: Sequence[Any]) -> None:
        """Give the table one more column, with a value for each row."""
        self._values[name] = dict(enumerate(values))
        self._arrays.pop(name, None)

    @functools.cached_property
    def numbers_by_clip(self) -> dict[str, range]:
        """The numbers of each stored clip's rows, by its id, in the order of the rows."""
        numbers = {}
        for clip_id, rows in itertools.groupby(self.rows, lambda row: row.whole.id):
            own = list(rows)
            numbers[clip_id] = range(own[0].number, own[-1].number + 1)
        return numbers

    def where(self, condition: str) -> list[Row]:
        """The rows for which a SQL condition is true. Raises InputError for a wrong condition."""
        return list(itertools.compress(self.rows, self.meeting(condition)))

    def meeting(self, condition: str, *, stored_ids: bool = False) -> np.ndarray:
        """For each row, whether a SQL condition is true. With `stored_ids`, a shot's `id` is that of its clip."""
        columns = {}
        for name in named_in(condition, self.columns):
            columns[name] = self._stored_ids if name == "id" and stored_ids else self.array(name)
        is_meeting = np.zeros(len(self), bool)
        is_meeting[matching(columns, condition, rows=len(self), known=self.columns)] = True
        return is_meeting

    def ordered(self, rows: Sequence[Row], column: str, *, descending: bool = False) -> list[Row]:
        numbers = {row.number for row in rows}
        return [self.rows[number] for number in self.order(column, descending=descending) if number in numbers]

    def order(self, column: str, *, descending: bool = False) -> np.ndarray:
        """The numbers of all rows, by their values in a column. Those without a value come last."""
        return sorted_numbers(self.array(column), descending=descending)

    def array(self, column: str) -> Any:
        """A whole column in Arrow. It is made once, and then only the rows that have decisions are looked at again."""
        import pyarrow as pa

        if column not in DECIDED_COLUMNS:
            if column not in self._arrays:
                self._arrays[column] = as_arrow(self.values(column, self.rows))
            return self._arrays[column]
        kind = pa.list_(pa.string()) if column == "captions" else pa.string()
        if column not in self._arrays:
            undecided = [row.clip.captions if column == "captions" else None for row in self.rows]
            self._arrays[column] = pa.array(undecided, kind)
        numbers = self._numbers_with_decisions()
        decided = pa.array(self.values(column, [self.rows[number] for number in numbers]), kind)
        places = np.arange(len(self))
        places[numbers] = len(self) + np.arange(len(numbers))
        return pa.concat_arrays([self._arrays[column], decided]).take(places)

    @functools.cached_property
    def _stored_ids(self) -> Any:
        return as_arrow([row.whole.id for row in self.rows])

    @functools.cached_property
    def _stored_shots(self) -> dict[str, list[str]]:
        """By a clip's id, the ids of those of its shots that are stored as clips of their own."""
        shots: dict[str, list[str]] = {}
        for clip_id, numbers in self.numbers_by_clip.items():
            whole_id = whole_id_of(self.rows[numbers[0]].whole)
            if whole_id != clip_id:
                shots.setdefault(whole_id, []).append(clip_id)
        return shots

    def _numbers_with_decisions(self) -> list[int]:
        numbers: list[int] = []
        for decided_id in self.decisions.ids:
            for clip_id in (decided_id, *self._stored_shots.get(decided_id, ())):
                numbers += self.numbers_by_clip.get(clip_id, ())
        return numbers

    def records(self, rows: Sequence[Row]) -> list[dict[str, Any]]:
        """Each of these rows as a dict with every column."""
        columns = {name: self.values(name, rows) for name in self.columns}
        return [dict(zip(columns, values)) for values in zip(*columns.values())]

    def values(self, column: str, rows: Sequence[Row]) -> list[Any]:
        """One column of these rows, with None where a row has no value. Raises InputError for a wrong name."""
        if column in CLIP_COLUMNS:
            return [self._of_clip(row, column) for row in rows]
        if column not in self._values:
            raise unknown("column", column, self.columns)
        values = self._values[column]
        with self._lock:
            if unread := [row for row in rows if row.number not in values]:
                self._read_scores(self._feature_of[column], unread)
        return [values[row.number] for row in rows]

    def decision(self, row: Row) -> Decision:
        """What a person has said of the clip or shot."""
        if row.found is None:
            return self.decisions.of_clip(row.whole)
        return self.decisions.of(row.whole.id, row.found.start, row.found.end)

    def decided_clip(self, row: Row) -> Clip:
        """The row's clip, with the captions that a person has corrected."""
        captions = self.decision(row).captions
        return row.clip if captions is None else replace(row.clip, captions=captions)

    def _only_holds_captions(self, clip: Clip) -> bool:
        """Whether this is a shot of another stored clip, which `describe` has stored to give it a caption."""
        label = seconds_label(clip.start, clip.end)
        whole = self.store.manifest.get(clip.id.removesuffix(label))
        if whole is None or whole is clip or whole.video != clip.video:
            return False
        held = {feature for feature in self._features if self.store.has(feature, clip.id)}
        for_captions = set()
        for feature in held:
            recipe = self.store.written_recipe(feature)
            if traits_of(recipe).role in ("caption", "speech"):
                for_captions |= {feature, *recipe.upstream}  # a run writes its caption from features
        return held <= for_captions

    def _of_clip(self, row: Row, column: str) -> Any:
        start = float(row.clip.start or 0)
        match column:
            case "start":
                return start
            case "end":
                return self._end(row)
            case "duration":
                end = self._end(row)
                return None if end is None else round(end - start, DECIMALS)
            case "captions":
                return list(self.decided_clip(row).captions)
            case "decision":
                return self.decision(row).verdict
        return getattr(row.clip, column)

    def _end(self, row: Row) -> float | None:
        """A whole video has no end in the manifest, so its rows must tell."""
        if row.clip.end is not None:
            return float(row.clip.end)
        if row.whole.id not in self._lengths:
            self._lengths[row.whole.id] = self._length(row.whole)
        length = self._lengths[row.whole.id]
        return None if length is None else round((row.clip.start or 0) + length, DECIMALS)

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

    def _id_as_stored_clip(self, row: Row, feature: str) -> str | None:
        """For a shot that has this feature as a clip of its own, as `describe` stores its caption."""
        for shot in (row.trimmed, row.found):
            if shot and shot.id in self.store.manifest and self.store.has(feature, shot.id):
                return shot.id
        return None

    def _read_scores(self, feature: str, rows: Sequence[Row]) -> None:
        """Each stored clip is read once, for all of its shots and all of the feature's columns."""
        columns = self._columns_by_feature[feature]
        moment = row_moment(self.store.written_recipe(feature))
        for clip_id, parts in itertools.groupby(sorted(rows, key=lambda row: row.number), lambda row: row.whole.id):
            whole = self.store.read(feature, clip_id) if self.store.has(feature, clip_id) else None
            for row in parts:
                if own_id := self._id_as_stored_clip(row, feature):
                    scores = summed_up(self.store.read(feature, own_id).values, columns)
                elif whole is None:
                    scores = [None] * len(columns)
                elif row.span is None:
                    scores = summed_up(whole.values, columns)
                else:
                    scores = summed_up(whole.values[rows_in_span(whole.times, *row.span, moment)], columns)
                for column, score in zip(columns, scores):
                    self._values[column.name][row.number] = score


def _clip_rows(clips: list[Clip]) -> list[Row]:
    return [Row(number, clip, clip) for number, clip in enumerate(clips)]


def _shot_rows(store: Store, clips: list[Clip], feature: str | None, trim: bool) -> list[Row]:
    if feature is None:
        raise InputError(
            f"{store.location} has no shots, which `per='shot'` needs."
            " Add them with: featurize extract VIDEOS --model shots --out STORE"
        )
    rows: list[Row] = []
    lacking = []
    blended = []
    transitions = transitions_feature(store)
    for clip in clips:
        record = store.record(feature, clip.id)
        if record is None:
            lacking.append(clip.id)
            continue
        clear_times = trimmed_times(store, feature, transitions, clip.id)
        for number, (start, end) in enumerate(record.times.tolist()):
            found = part_of(clip, start, end)
            first, last = (start, end) if clear_times is None else clear_times[number].tolist()
            trimmed: Clip | None = found
            if (first, last) != (start, end):
                trimmed = part_of(clip, first, last) if first < last else None
            if not trim:
                rows.append(Row(len(rows), found, clip, (start, end), found, trimmed))
            elif trimmed:
                rows.append(Row(len(rows), trimmed, clip, (first, last), found, trimmed))
            else:
                blended.append(found.id)
    if blended:
        log.warning("Left out %s with no frame clear of a transition: %s", counted(len(blended), "shot"), some(blended))
    if lacking:
        log.warning("Left out %s whose shots have not been found: %s", counted(len(lacking), "clip"), some(lacking))
    return rows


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
