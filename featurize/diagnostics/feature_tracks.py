"""A clip's features as the pages show them along its time: heat maps of numbers, and lines of text."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from featurize.columns import columns_of
from featurize.diagnostics.filmstrip import heat_map
from featurize.features import Features, TextRow
from featurize.store.record import Record
from featurize.store.store import Store
from featurize.traits import traits_of

MAX_MAP_ROWS = 480
MAX_READ_BYTES = 32 << 20  # for one heat map, since a row may be a whole flow field


@dataclass(frozen=True)
class FeatureTrack:
    """An `image` from `start` to `end`, or `lines` of text, each after its start and end.

    Rows that were imported without times are not `is_timed`, and `end` is then their number.
    """

    name: str
    role: str | None
    start: float
    end: float
    is_timed: bool
    image: str | None = None
    lines: list[tuple[float, float, str]] = field(default_factory=list)
    extent: tuple[float, float] | None = None  # the least and the greatest value of a score

    def shifted(self, seconds: float) -> "FeatureTrack":
        if not self.is_timed:
            return self
        lines = [(start + seconds, end + seconds, text) for start, end, text in self.lines]
        return replace(self, start=self.start + seconds, end=self.end + seconds, lines=lines)


def feature_tracks(store: Store, features: Iterable[str], clip_id: str) -> list[FeatureTrack]:
    """One for each of these features that has rows of the clip, or for each of its scores."""
    tracks = []
    for name in features:
        record = store.record(name, clip_id)
        if record and record.rows:
            tracks += _tracks_of(store, name, record)
    return tracks


def _tracks_of(store: Store, name: str, record: Record) -> list[FeatureTrack]:
    recipe = store.written_recipe(name)
    track = FeatureTrack(name, traits_of(recipe).role, 0, float(record.times.max()), record.timed)
    if isinstance(record.row_type, TextRow):
        rows = store.read(name, record.id)
        return [
            replace(track, lines=[(*times, text) for times, text in zip(rows.times.tolist(), rows.values.tolist())])
        ]
    rows_that_fit = max(1, MAX_READ_BYTES * record.rows // record.size)
    rows = store.read(name, record.id, min(MAX_MAP_ROWS, rows_that_fit))
    shown = _row_of_each_column(rows, record)
    values = rows.values.reshape(len(rows), -1)
    scores = {column.name: values[:, column.channel] for column in columns_of(recipe)}
    if not scores:
        return [replace(track, image=heat_map(values, shown))]
    return [
        replace(track, name=score, image=heat_map(own, shown), extent=(float(own.min()), float(own.max())))
        for score, own in scores.items()
    ]


def _row_of_each_column(rows: Features, record: Record) -> np.ndarray:
    """Rows may differ in length, and leave gaps, which are -1."""
    seconds = (np.arange(MAX_MAP_ROWS) + 0.5) * record.times.max() / MAX_MAP_ROWS
    shown = np.maximum(np.searchsorted(rows.times[:, 0], seconds, side="right") - 1, 0)
    if len(rows) == record.rows:
        shown[(seconds < rows.times[shown, 0]) | (seconds > rows.times[shown, 1])] = -1
    return shown
