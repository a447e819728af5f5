"""Sum up a feature's rows into the columns that its extractor declared."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from featurize.columns import Column, columns_of
from featurize.errors import InputError
from featurize.store.store import Store


def declared_columns(store: Store, reserved: Collection[str]) -> dict[str, list[Column]]:
    """By feature. A name that is reserved, or that two features share, gets its feature's name in front."""
    declared = {feature: columns_of(recipe) for feature, recipe in store.readable_recipes().items()}
    uses = Counter(reserved)
    for columns in declared.values():
        uses.update(column.name for column in columns)
    return {
        feature: [column if uses[column.name] == 1 else _named_after(feature, column) for column in columns]
        for feature, columns in declared.items()
        if columns
    }


def _named_after(feature: str, column: Column) -> Column:
    prefix = "".join(letter if letter.isalnum() else "_" for letter in feature.lower())
    if not prefix[0].isalpha():
        prefix = f"feature_{prefix}"
    return dataclasses.replace(column, name=f"{prefix}_{column.name}")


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
