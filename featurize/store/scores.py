"""Sum up a feature's rows into the columns that its extractor declared."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from featurize.columns import Column
from featurize.errors import InputError


def summed_up(values: np.ndarray, columns: Sequence[Column]) -> list[Any]:
    """The value of each column, for the rows of one span. Raises InputError for a channel that the rows lack."""
    if len(values) == 0:
        return [None] * len(columns)
    if values.dtype.kind not in "fiub":
        lines = "\n".join(values.tolist()).splitlines()
        return ["\n".join(dict.fromkeys(filter(None, lines)))] * len(columns)
    ordered = np.sort(values.reshape(len(values), -1), axis=0)
    return [_quantile(ordered, column) for column in columns]


def _quantile(ordered: np.ndarray, column: Column) -> float:
    rows, channels = ordered.shape
    if column.channel >= channels:
        raise InputError(f"The column {column.name} is of channel {column.channel}, and its rows have {channels}.")
    value = ordered[int(column.quantile * (rows - 1)), column.channel]
    # By way of its text, float32's 0.1 is 0.1, and not 0.10000000149.
    return float(str(value)) if ordered.dtype.kind == "f" else value.item()
