"""Decide from rows alone, where a video is absent, whether one clip is within another.

Rows that are near prove little: a network puts two football matches nearer than some copies. So the rows must also
change from one to the next in the same directions, which those of other footage do only by chance.
"""

import functools

import numpy as np

from featurize.features import spread_rows
from featurize.retrieval.same_pictures import is_nearly_all
from featurize.retrieval.vectors import unit_length

PROJECTED_WIDTH = 256
SEARCH_ROWS = 64
IDENTICAL = 5e-4  # a cosine distance, about the rounding of float16
# Chosen on altered copies of MSR-VTT clips.
MAX_DISTANCE = 0.2
MAX_TIMES_THE_USUAL_DISTANCE = 4
MIN_CHANGE_CORRELATION = 0.55
MIN_ROWS = 3  # fewer must be identical


@functools.cache
def _projection(width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((width, PROJECTED_WIDTH), np.float32)


def compact(vectors: np.ndarray) -> np.ndarray:
    """Unit rows whose cosines are the correlations of these. A fixed random projection shortens wide ones."""
    centred = vectors - vectors.mean(1, keepdims=True)
    if centred.shape[1] > PROJECTED_WIDTH:
        centred = centred @ _projection(centred.shape[1])
    return unit_length(centred).astype(np.float16)


def rows_are_within(part: np.ndarray, whole: np.ndarray) -> bool:
    """Whether the `compact` rows of `part` are a run of those of `whole`."""
    if len(part) > len(whole):
        return False
    ours = part.astype(np.float32)
    theirs = _nearest_run(ours, whole.astype(np.float32))
    distances = ((ours - theirs) ** 2).sum(1) / 2
    if distances.max() <= IDENTICAL:
        return True
    if len(ours) < MIN_ROWS or distances.mean() > MAX_DISTANCE:
        return False
    changes = unit_length(np.diff(ours, axis=0)) * unit_length(np.diff(theirs, axis=0))
    if changes.sum(1).mean() < MIN_CHANGE_CORRELATION:
        return False
    usual_distance = np.quantile(distances, 1 / 4) + IDENTICAL
    return is_nearly_all(distances <= MAX_TIMES_THE_USUAL_DISTANCE * usual_distance)


def _nearest_run(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    if len(part) == len(whole):
        return whole
    rows = spread_rows(len(part), SEARCH_ROWS)
    offsets = np.arange(len(whole) - len(part) + 1)
    cosines = part[rows] @ whole.T
    offset = cosines[np.arange(len(rows)), offsets[:, None] + rows].sum(1).argmax()
    return whole[offset : offset + len(part)]
