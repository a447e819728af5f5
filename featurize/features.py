"""The rows of one feature for one clip."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Features:
    """`values` is (rows, width). `times` is (rows, 2): the start and end second that each row covers."""

    values: np.ndarray
    times: np.ndarray

    def __post_init__(self) -> None:
        if self.values.ndim != 2 or self.times.shape != (len(self.values), 2):
            raise ValueError(f"values {self.values.shape} and times {self.times.shape} do not fit together")

    def __len__(self) -> int:
        return len(self.values)

    def thinned(self, max_rows: int | None) -> "Features":
        rows = spread_rows(len(self), max_rows)
        return Features(self.values[rows], self.times[rows])


def spread_rows(rows: int, max_rows: int | None) -> np.ndarray:
    """The middle row of each of `max_rows` equal parts; every row where there are no more than that."""
    if max_rows is None or rows <= max_rows:
        return np.arange(rows)
    return (2 * np.arange(max_rows) + 1) * rows // (2 * max_rows)
