"""The rule for which of a video's rows belong to a span of it: those that were seen or heard in it.

A row's times say how long it stands for the video, which is not when it was seen. The frame at 2 s stands for all of
the next second, and a shot that begins at 2.5 s does not show it. So each row has one moment, and belongs to the span
that holds that moment. Spans that lie end to end share no row and lose none.
"""

from typing import Literal

import numpy as np

from featurize.features import Features
from featurize.recipe import Recipe

# "start" for a frame that was taken at the start of its row. "middle" for a window, a line of speech, or a frame that
# was taken from the centre of a part of the clip.
RowMoment = Literal["start", "middle"]
MOMENT_NOTE = "row_moment"  # the key in a recipe's notes
TOLERANCE = 1e-6  # seconds, to which stored times are rounded
# For recipes that were written before the note was.
EXTRACTORS_OF_SINGLE_FRAMES = ("timm", "vgg16", "hf-image", "vision-tokens")


def row_moment(recipe: Recipe) -> RowMoment:
    """When, within its times, each row of this recipe was seen or heard."""
    if MOMENT_NOTE in recipe.notes:
        return "start" if recipe.notes[MOMENT_NOTE] == "start" else "middle"
    has_single_frames = recipe.extractor in EXTRACTORS_OF_SINGLE_FRAMES
    return "start" if has_single_frames and not recipe.settings.get("count") else "middle"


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
    first = start or 0
    return Features(whole.values[rows], whole.times[rows].clip(first, end) - first)
