"""The sizes from which the catalogue is worth its cost."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")

MIN_CLIPS = 256  # a smaller store has no catalogue
MIN_TRUSTED_ARRAYS = 10_000  # fewer are always compared with their table, even where their folder is unchanged
BATCH = 8192  # clips that are held as Python objects at one time


def longest_tail(clips: int) -> int:
    """How many changed clips a reader parses from the manifest's latest pieces, before it writes a new table."""
    return max(MIN_CLIPS, clips // 1000)


def is_few(count: int, clips: int) -> bool:
    """Whether reading this many records is quicker than comparing a feature of `clips` arrays with its table."""
    return count < max(MIN_CLIPS, clips // 20)


def in_batches(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))
