"""The ways in which a query is compared with a store, and how their scores make one.

All score on one scale, on which 0 is no better than chance and 3 is a clear match. A question is about what is seen or
about what is said, and seldom both. So the better of the two counts in full, and a poor other one takes nothing away.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from featurize.retrieval.hits import Kind
from featurize.retrieval.row_index import RowIndex
from featurize.retrieval.vectors import EPSILON

SEEN = ("picture", "example")
SHARE_OF_THE_WEAKER = 0.25


@dataclass(frozen=True, eq=False)
class Channel:
    """A query as one feature's index takes it. `weight` counts among the channels of pictures."""

    kind: Kind
    feature: str
    index: RowIndex
    query: np.ndarray
    weight: float = 1


def combined(channels: Sequence[Channel], scores: np.ndarray) -> np.ndarray:
    """From (channels, things) to (things,). A score is NaN where its channel says nothing of that thing."""
    kinds = np.array([channel.kind for channel in channels])
    weights = np.array([channel.weight for channel in channels]) * np.isin(kinds, SEEN)
    total_weights = weights @ ~np.isnan(scores)
    means = weights @ np.nan_to_num(scores) / np.maximum(total_weights, EPSILON)
    seen = np.where(total_weights > 0, means, np.nan)
    by_words = np.fmax.reduce(scores[kinds == "words"], initial=np.nan)
    by_meaning = np.fmax.reduce(scores[kinds == "meaning"], initial=np.nan)
    return _either(seen, _either(by_words, by_meaning))


def _either(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    weaker = np.nan_to_num(np.minimum(first, second))
    return np.fmax(first, second) + SHARE_OF_THE_WEAKER * weaker.clip(0)
