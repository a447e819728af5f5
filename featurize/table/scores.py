"""Name the columns that a store's extractors have declared."""

import dataclasses
from collections import Counter
from collections.abc import Collection

from featurize.columns import Column, columns_of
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
