"""Put features on one clock, and side by side in one array.

A feature's value for a row of the clock is the mean of its own rows that overlap that row, each weighted by the seconds
that they share. So a faster feature is averaged, and a slower one is repeated. Where it has no such row, in a gap or in
a clip without sound, the value is zero and the mask is false. Nothing is carried over a gap.

A row with the very times of the clock's row is taken alone. Windows that overlap would be blurred otherwise.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from featurize.errors import InputError, some
from featurize.features import ArrayRow, Features, spread_rows
from featurize.store.reader import StoreReader

CHANNEL = "channel"
ROUNDING_SECONDS = 2e-6  # by which two stored times of one moment may differ
INSTANT_SECONDS = 1e-4  # how long a row counts that lasts no time
MIN_EVERY = 0.001
MAX_SEGMENTS = 1_000_000


@dataclass(frozen=True, eq=False)
class JoinedFeatures(Features):
    """Several features on one clock. `values` has their channels side by side, in the order of `channels`.

    `channels` gives each feature's slice of the last axis. `mask` is (rows, features), and is false where a feature had
    nothing for a row, whose values are then zeros.
    """

    mask: np.ndarray
    channels: Mapping[str, slice]

    def thinned(self, max_rows: int | None) -> "JoinedFeatures":
        """At most `max_rows` evenly spread rows. None keeps them all."""
        rows = spread_rows(len(self), max_rows)
        return JoinedFeatures(self.values[rows], self.times[rows], self.mask[rows], self.channels)


@dataclass(frozen=True)
class RowLayout:
    """Which rows a clip gets: those of the feature `align`, one for `every` so many seconds, or `segments` equal parts.

    `normalize` scales each feature's part of a row to length 1, after pooling. Raises InputError for a wrong value.
    """

    align: str | None = None
    every: float | None = None
    segments: int | None = None
    normalize: bool = False

    def __post_init__(self) -> None:
        if sum(clock is not None for clock in (self.align, self.every, self.segments)) > 1:
            raise InputError("Give one of `align=`, `every=` and `segments=`. Each says which rows a clip gets.")
        if self.every is not None and not (isinstance(self.every, Real) and MIN_EVERY <= self.every < math.inf):
            raise InputError(f"`every=` must be at least {MIN_EVERY} seconds, and is {self.every!r}.")
        is_count = isinstance(self.segments, Integral) and 1 <= self.segments <= MAX_SEGMENTS
        if self.segments is not None and not is_count:
            raise InputError(f"`segments=` must be a whole number from 1 to {MAX_SEGMENTS:,}, not {self.segments!r}.")

    @property
    def changes_rows(self) -> bool:
        return self != RowLayout()


class Joiner:
    """Joins these features of a store's clips, or lays out a single one. `name` is theirs, joined by `+`.

    `inputs` names the features that `join` needs. Without a clock in `layout`, the first feature's is taken.
    Raises InputError for an unknown feature, for text, and for rows whose shapes do not fit together.
    """

    def __init__(self, store: StoreReader, features: Sequence[str], layout: RowLayout) -> None:
        if not features or len(set(features)) < len(features):
            raise InputError(f"Name each feature to join once, and not: {some(features) or 'none'}.")
        self.features = list(features)
        self.name = "+".join(features)
        self.layout = layout
        has_grid = layout.every is not None or layout.segments is not None
        self.clock = None if has_grid else layout.align or features[0]
        self.inputs = list(dict.fromkeys([*features, self.clock or features[0]]))
        for name in self.inputs:
            store.written_recipe(name)
        self._store = store
        self._types = {name: _array_type(store, name) for name in features}
        self.row_type = _joined_type(self._types)
        self.channels = _channels(self._types)

    def read(self, clip_id: str) -> JoinedFeatures:
        """Raises as `Store.read` and `untimed` do."""
        rows = {name: self._store.read(name, clip_id) for name in self.inputs}
        return self.join(rows, self.untimed(clip_id))

    def untimed(self, clip_id: str) -> list[str]:
        """The clip's features whose times only count their rows. Raises InputError where real times are needed."""
        records = {name: self._store.record(name, clip_id) for name in self.inputs}
        untimed = [name for name, record in records.items() if record and not record.timed]
        if untimed and not self.layout.segments and self.inputs != [self.clock]:
            raise InputError(
                f"{untimed[0]} was imported without times for clip {clip_id!r}, so it has no clock."
                " Import it with `fps=`, or cut each clip into equal parts with `segments=`."
            )
        return untimed

    def join(self, rows: Mapping[str, Features], untimed: Collection[str] = ()) -> JoinedFeatures:
        """One clip's array, from its rows of each of `inputs`. Those that are `untimed` are spread over the clip."""
        times = rows[self.clock].times if self.clock else self._grid(rows, untimed)
        values = np.zeros((len(times), *self.row_type.shape), self.row_type.dtype)
        mask = np.ones((len(times), len(self.features)), bool)
        for place, name in enumerate(self.features):
            own = rows[name].values.astype(self.row_type.dtype, copy=False)
            own = own.reshape(len(own), *self._types[name].shape)
            if name != self.clock:
                own_times = _stretched(rows[name].times, times.max()) if name in untimed else rows[name].times
                own, mask[:, place] = pooled(own, own_times, times)
            if self.layout.normalize:
                own = _unit_length(own, self._types[name])
            if own.ndim < values.ndim:
                own = own[:, None]  # a vector goes with each crop
            values[..., self.channels[name]] = own
        return JoinedFeatures(values, times, mask, self.channels)

    def _grid(self, rows: Mapping[str, Features], untimed: Collection[str]) -> np.ndarray:
        """A clip lasts until the end of the first feature that has rows. Its sound often runs a little longer."""
        timed_first = sorted(self.features, key=lambda name: name in untimed)
        seconds = next((float(rows[name].times.max()) for name in timed_first if len(rows[name])), 0.0)
        if self.layout.every:
            count = math.ceil((seconds - INSTANT_SECONDS) / self.layout.every)
            edges = np.minimum(np.arange(count + 1) * self.layout.every, seconds)
        else:
            edges = np.linspace(0, seconds, (self.layout.segments or 0) + 1)
        return np.column_stack([edges[:-1], edges[1:]]).round(6)


def joiners_for(store: StoreReader, features: Sequence[str], layout: RowLayout, join: bool) -> list[Joiner]:
    """One for all features with `join`, else one for each. None of them where the rows stay as they are stored."""
    if join:
        return [Joiner(store, features, layout)]
    return [Joiner(store, [name], layout) for name in features if layout.changes_rows]


def pooled(values: np.ndarray, times: np.ndarray, clock: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of floats on another clock, and for each row of that clock whether any of them overlaps it."""
    import scipy.sparse

    targets, sources, seconds = _overlaps(_lasting(times), _lasting(clock))
    is_twin = np.abs(times[sources] - clock[targets]).max(axis=1) <= ROUNDING_SECONDS
    is_used = is_twin | ~np.isin(targets, targets[is_twin])
    targets, sources, seconds = targets[is_used], sources[is_used], seconds[is_used]
    totals = np.bincount(targets, seconds, minlength=len(clock))
    shares = (seconds / totals[targets]).astype(values.dtype)
    weights = scipy.sparse.csr_array((shares, (targets, sources)), shape=(len(clock), len(values)))
    means = weights @ values.reshape(len(values), math.prod(values.shape[1:]))
    return means.reshape(len(clock), *values.shape[1:]), totals > 0


def _overlaps(times: np.ndarray, clock: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pair of rows that overlap: the index in `clock`, the index in `times`, and the seconds they share."""
    by_start = np.argsort(times[:, 0], kind="stable")
    latest_ends = np.maximum.accumulate(times[by_start, 1])
    first = np.searchsorted(latest_ends, clock[:, 0], side="right")
    last = np.searchsorted(times[by_start, 0], clock[:, 1])
    counts = np.maximum(last - first, 0)
    targets = np.repeat(np.arange(len(clock)), counts)
    within_target = np.arange(len(targets)) - (np.cumsum(counts) - counts)[targets]
    sources = by_start[first[targets] + within_target]
    seconds = np.minimum(times[sources, 1], clock[targets, 1]) - np.maximum(times[sources, 0], clock[targets, 0])
    is_shared = seconds > ROUNDING_SECONDS
    return targets[is_shared], sources[is_shared], seconds[is_shared]


def _lasting(times: np.ndarray) -> np.ndarray:
    return np.column_stack([times[:, 0], np.maximum(times[:, 1], times[:, 0] + INSTANT_SECONDS)])


def _stretched(times: np.ndarray, seconds: float) -> np.ndarray:
    return times * (seconds / times.max()) if times.any() else times


def _unit_length(values: np.ndarray, row_type: ArrayRow) -> np.ndarray:
    """Along the channels. Zeros stay zeros."""
    axis = 1 + row_type.dimensions.index(CHANNEL) if CHANNEL in row_type.dimensions else -1
    lengths = np.sqrt(np.square(values, dtype=np.float64).sum(axis, keepdims=True))
    return values / np.where(lengths > 0, lengths, 1)


def _array_type(store: StoreReader, feature: str) -> ArrayRow:
    """A single number counts as a vector of one."""
    row_type = store.row_type(feature)
    if row_type is None:
        raise InputError(f"No clip of {store.location} has {feature} yet. Run `featurize extract` again.")
    if not isinstance(row_type, ArrayRow):
        raise InputError(f"{feature} holds text, which cannot be joined, pooled or normalised. Name other features.")
    return row_type if row_type.shape else ArrayRow((1,), row_type.dtype)


def _joined_type(types: Mapping[str, ArrayRow]) -> ArrayRow:
    """Vectors, or one further axis that the features share, such as their crops."""
    dtype = "float64" if any(own.dtype == "float64" for own in types.values()) else "float32"
    widest = max(types.values(), key=lambda own: len(own.shape))
    if len(types) == 1:
        return ArrayRow(widest.shape, dtype, widest.dimensions)
    for name, own in types.items():
        if len(own.shape) > 2 or own.shape[:-1] not in ((), widest.shape[:-1]):
            raise InputError(
                f"The rows of {name} have the shape {own.shape}. Only vectors can be joined, or rows of"
                " (crops, channels) with the same number of crops."
            )
    width = sum(own.shape[-1] for own in types.values())
    return ArrayRow((*widest.shape[:-1], width), dtype, widest.dimensions)


def _channels(types: Mapping[str, ArrayRow]) -> dict[str, slice]:
    channels = {}
    start = 0
    for name, own in types.items():
        channels[name] = slice(start, start + own.shape[-1])
        start += own.shape[-1]
    return channels
