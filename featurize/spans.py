"""The rule for which of a video's rows belong to a span of it: those that were seen or heard in it.

A row's times say how long it stands for the video, which is not when it was seen. The frame at 2 s stands for all of
the next second, and a shot that begins at 2.5 s does not show it. So each row has one moment, and belongs to the span
that holds that moment. Spans that lie end to end share no row and lose none.
"""

import numpy as np

from featurize.features import Features
from featurize.recipe import Recipe
from featurize.traits import RowMoment, traits_of

MOMENT_NOTE = "row_moment"  # the key in a recipe's notes
TOLERANCE = 1e-6  # seconds, to which stored times are rounded


def row_moment(recipe: Recipe) -> RowMoment:
    """When, within its times, each row of this recipe was seen or heard."""
    return traits_of(recipe).row_moment


def rows_in_span(times: np.ndarray, start: float | None, end: float | None, moment: RowMoment) -> np.ndarray:
    """The indices of the rows that belong to a span, which may be none. `times` is (rows, 2), on the span's clock.

    A frame at the very moment of a cut shows what follows it. A window whose middle is there goes with what precedes.
    """
    first = start or -np.inf
    last = np.inf if end is None else end
    moments = times[:, 0] + TOLERANCE if moment == "start" else times.mean(axis=1) - TOLERANCE
    return np.flatnonzero((first <= moments) & (moments < last))


def span_of(whole: Features, start: float | None, end: float | None, moment: RowMoment) -> Features:
    """The rows that belong to a span, with times that count from its start and stay within it."""
    rows = rows_in_span(whole.times, start, end, moment)
    return Features(whole.values[rows], on_clock_of_span(whole.times[rows], start, end))


def on_clock_of_span(times: np.ndarray, start: float | None, end: float | None) -> np.ndarray:
    """These times, counted from the span's start and kept within it."""
    first = start or 0
    return times.clip(first, end) - first
