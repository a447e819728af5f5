"""One clip's rows of an upstream feature, and the inputs that are made of them."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from featurize.features import Features
from featurize.media.item import Item
from featurize.needs import AllRows, EachRow
from featurize.spans import on_clock_of_span, row_moment, rows_in_span
from featurize.store.record import Record
from featurize.store.store import Store
from featurize.traits import RowMoment

KEPT_BYTES = 4 << 20  # a smaller array is read once, and a larger one piece by piece
ROWS_PER_READ = 32


@dataclass(frozen=True, eq=False)
class UpstreamRows:
    """`values_of` gives the values of the rows with these indices. `damage` is that of a clip stored as partial."""

    times: np.ndarray
    moment: RowMoment
    values_of: Callable[[np.ndarray], np.ndarray]
    damage: str | None = None

    @classmethod
    def in_store(cls, store: Store, feature: str, record: Record) -> "UpstreamRows":
        """Values are read when they are asked for, and raise DamagedError unless they are those of `record`."""

        def read(rows: np.ndarray) -> np.ndarray:
            return store.read_rows(feature, record, rows).values

        whole = functools.cache(lambda: read(np.arange(record.rows)))
        values_of = read if record.size > KEPT_BYTES else lambda rows: whole()[rows]
        return cls(record.times, row_moment(store.written_recipe(feature)), values_of, record.damage)

    def whole(self) -> Features:
        return Features(self.values_of(np.arange(len(self.times))), self.times.copy())

    def within(self, start: float, end: float) -> Features:
        """By the rule for spans, with times that count from `start`."""
        rows = rows_in_span(self.times, start, end, self.moment)
        return Features(self.values_of(rows), on_clock_of_span(self.times[rows], start, end))

    def spans(self) -> tuple[tuple[float, float], ...]:
        """The rows' times, in order."""
        return tuple(sorted((start, end) for start, end in self.times.tolist()))


def items_of(need: EachRow | AllRows, upstream: Mapping[str, UpstreamRows]) -> Iterator[Item]:
    """The inputs of an extractor that opens no file, in the form in which the decoder gives its own."""
    if isinstance(need, EachRow):
        yield from _each_row(upstream[need.feature])
    elif need.per:
        for start, end in upstream[need.per].spans():
            yield _item(np.array({name: upstream[name].within(start, end) for name in need.features}), start, end)
    elif any(len(upstream[name].times) for name in need.features):
        end = max(float(upstream[name].times.max(initial=0)) for name in need.features)
        yield _item(np.array({name: upstream[name].whole() for name in need.features}), 0.0, end)


def _each_row(rows: UpstreamRows) -> Iterator[Item]:
    for first in range(0, len(rows.times), ROWS_PER_READ):
        indices = np.arange(first, min(first + ROWS_PER_READ, len(rows.times)))
        values = rows.values_of(indices)
        for position, (start, end) in enumerate(rows.times[indices].tolist()):
            yield _item(values[position, ...], start, end)  # with the dots, a string or a number stays an array


def _item(data: np.ndarray, start: float, end: float) -> Item:
    return Item(data, start, end - start, end)
