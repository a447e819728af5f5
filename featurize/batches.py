"""Go through many items a few at a time."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Lists of `size` items, and then the rest. Python has `itertools.batched` only from 3.12 on."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch
