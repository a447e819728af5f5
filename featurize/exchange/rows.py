"""Turn an array that was made elsewhere into a clip's rows, with their times."""

import numpy as np

from featurize.errors import ClipError
from featurize.features import Features
from featurize.spans import RowMoment, span_of

TOLERANCE = 1e-6  # seconds
SPAN_SLACK_SECONDS = 2  # published spans, and the last window of a network, often miss a video's end by this much


def as_vectors(array: np.ndarray) -> np.ndarray:
    """(rows, width) floats that hold the array's values exactly. Raises ClipError for any other kind of array.

    Above two axes, those of length one are dropped: (1, rows, width), (rows, width, 1, 1) and (width, 1, 1) all fit.
    """
    check_numbers(array)
    squeezed = array.squeeze() if array.ndim > 2 else array
    if array.ndim == 0 or squeezed.ndim > 2 or 0 in squeezed.shape[-1:]:
        raise ClipError(f"its shape is {array.shape}, and a feature is (rows, width) unless its times lie beside it")
    exact = np.result_type(array.dtype, np.float16)
    return np.atleast_2d(squeezed).astype(exact.name if exact.itemsize <= 8 else np.float64)


def as_stored(array: np.ndarray) -> np.ndarray:
    """An array whose first axis is known to be time, in its own shape and type. Raises ClipError if it has no rows."""
    if is_text(array) and array.ndim == 1:
        return array
    check_numbers(array)
    if array.ndim == 0 or 0 in array.shape[1:]:
        raise ClipError(f"its shape is {array.shape}, which has no rows")
    return array.astype(array.dtype.name if array.dtype.itemsize <= 8 else np.float64)


def is_text(array: np.ndarray) -> bool:
    """Whether the array holds strings, of a fixed length or not."""
    return array.dtype.kind in "UT"


def is_vectors(array: np.ndarray) -> bool:
    """Whether the array is numbers, in a shape that `as_vectors` takes."""
    return not is_text(array) and array.squeeze().ndim <= 2


def check_numbers(array: np.ndarray) -> None:
    """Raise ClipError unless the array holds real numbers."""
    if array.dtype.kind not in "fiub":
        raise ClipError(f"it holds {array.dtype}, not numbers")


def even_times(rows: int, rate: float) -> np.ndarray:
    """The start and end of rows that follow each other at this rate."""
    return (np.arange(rows)[:, None] + [0, 1]) / rate


def checked_times(times: np.ndarray, rows: int) -> np.ndarray:
    """Raises ClipError unless there is a finite start and end for each row."""
    if times.shape != (rows, 2) or times.dtype.kind not in "fiu" or not np.isfinite(times).all():
        raise ClipError(f"its times must be a finite start and end for each of its {rows} rows, and are {times.shape}")
    return times


def cut(whole: Features, start: float | None, end: float | None, moment: RowMoment) -> Features:
    """A span's rows, on a clock that starts with the span. Raises ClipError if the rows end too early for it."""
    last = whole.times.max() if len(whole) else np.inf
    if last <= (start or 0):
        raise ClipError(f"its rows end at {last:g} s, and the span starts at {start or 0:g} s; check `fps=`")
    if last + SPAN_SLACK_SECONDS < (end or 0):
        raise ClipError(f"its rows end at {last:g} s, and the span ends at {end:g} s; check `fps=`")
    return span_of(whole, start, end, moment)
