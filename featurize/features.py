"""A feature is rows with start and end times. A row is an array or a text."""

from dataclasses import dataclass, replace

import numpy as np

from featurize.errors import ClipError, InputError

NUMBER_TYPES = "float16 float32 float64 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()
TEXT = np.dtypes.StringDType()
TIME_DIMENSION = "time"


@dataclass(frozen=True)
class ArrayRow:
    """Says that each row of a feature is an array: an embedding, a spatial map or a flow field.

    `shape` is that of one row, and `dtype` names a NumPy type. A run with `--dtype float16` stores float32 rows as
    float16, and leaves other types alone. `dimensions` names the row's axes for xarray, such as
    `("channel", "y", "x")`. Left out, a vector's axis is "channel", and other axes are "dim_1", "dim_2" and so on.

    Raises InputError for an empty axis, a type that cannot be stored, or names that do not fit the shape.
    """

    shape: tuple[int, ...]
    dtype: str = "float32"
    dimensions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        shape = tuple(int(size) for size in self.shape)
        dtype = np.dtype(self.dtype).name
        dimensions = tuple(self.dimensions) or _default_dimensions(len(shape))
        if any(size < 1 for size in shape):
            raise InputError(f"A row cannot have the shape {shape}: each axis needs at least one value.")
        if dtype not in NUMBER_TYPES:
            raise InputError(f"A row cannot have the type {dtype}. Choose from: {', '.join(NUMBER_TYPES)}.")
        if len(dimensions) != len(shape) or len({TIME_DIMENSION, *dimensions}) != len(shape) + 1:
            raise InputError(f"A row of shape {shape} needs one distinct name for each axis, other than 'time'.")
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "dtype", dtype)
        object.__setattr__(self, "dimensions", dimensions)


def _default_dimensions(axes: int) -> tuple[str, ...]:
    if axes == 1:
        return ("channel",)
    return tuple(f"dim_{axis}" for axis in range(1, axes + 1))


@dataclass(frozen=True)
class TextRow:
    """Says that each row of a feature is a string: a line of a transcript, or a caption."""


RowType = ArrayRow | TextRow


@dataclass(frozen=True, eq=False)
class Features:
    """The rows of one feature for one clip.

    `values` is (rows, width) for vectors, (rows, *shape) for other arrays, and (rows,) strings for text.
    `times` is (rows, 2): the start and end second that each row covers. Lists are taken for either.

    Raises ValueError unless there is a start and an end for each row.
    """

    values: np.ndarray
    times: np.ndarray

    def __post_init__(self) -> None:
        values = np.asarray(self.values)
        times = np.asarray(self.times)
        if times.size == 0:
            times = times.reshape(0, 2)
        if values.ndim == 0 or times.shape != (len(values), 2):
            raise ValueError(f"values {values.shape} and times {times.shape} do not fit together")
        object.__setattr__(self, "values", values)
        object.__setattr__(self, "times", times)

    def __len__(self) -> int:
        return len(self.values)

    def thinned(self, max_rows: int | None) -> "Features":
        """At most `max_rows` evenly spread rows. None keeps them all."""
        rows = spread_rows(len(self), max_rows)
        return Features(self.values[rows], self.times[rows])


def spread_rows(rows: int, max_rows: int | None) -> np.ndarray:
    """The middle row of each of `max_rows` equal parts; every row where there are no more than that."""
    if max_rows is None or rows <= max_rows:
        return np.arange(rows)
    return (2 * np.arange(max_rows) + 1) * rows // (2 * max_rows)


def stored_type(row_type: RowType, dtype: str) -> RowType:
    """`--dtype` applies to rows of float32. Other types are the extractor's own choice."""
    if isinstance(row_type, ArrayRow) and row_type.dtype == "float32":
        return replace(row_type, dtype=dtype)
    return row_type


def no_rows(row_type: RowType) -> Features:
    """The feature of a clip that lacks its picture or its sound."""
    if isinstance(row_type, TextRow):
        return Features(np.empty(0, TEXT), np.empty((0, 2)))
    return Features(np.empty((0, *row_type.shape), row_type.dtype), np.empty((0, 2)))


def checked_rows(values: np.ndarray, times: np.ndarray, row_type: RowType) -> Features:
    """Rows in the type that was declared for them, with times rounded to microseconds.

    Raises ClipError for rows of another shape, for values that the type cannot hold, and for times out of order.
    """
    shape = () if isinstance(row_type, TextRow) else row_type.shape
    if len(times) == 0 and len(values) == 0:
        return no_rows(row_type)
    if values.shape != (len(times), *shape):
        raise ClipError(f"expected the shape {(len(times), *shape)}, and got {values.shape}")
    if not (np.isfinite(times).all() and (times[:, 0] <= times[:, 1]).all()):
        raise ClipError("each of its rows needs a finite start, and an end that is no earlier")
    converted = _as_text(values) if isinstance(row_type, TextRow) else _as_numbers(values, np.dtype(row_type.dtype))
    return Features(converted, times.astype(np.float64).round(6))


def _as_text(values: np.ndarray) -> np.ndarray:
    if not all(isinstance(value, str) for value in values.tolist()):
        raise ClipError(f"expected text, and got {values.dtype} values")
    try:
        return np.array(values.tolist(), TEXT)
    except (UnicodeError, TypeError) as error:
        raise ClipError("its text is not valid Unicode") from error


def _as_numbers(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if values.dtype.kind not in "fiub":
        raise ClipError(f"expected numbers, and got {values.dtype} values")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = values.astype(dtype, copy=False)
    if dtype.kind != "f":
        if not np.array_equal(converted, values):
            raise ClipError(f"{dtype} cannot hold its values")
    elif not np.isfinite(converted).all():
        if np.isfinite(values).all():
            raise ClipError(f"its values are too large for {dtype}")
        raise ClipError("it has NaN or infinite values")
    return converted
