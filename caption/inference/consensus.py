"""Minimum Bayes risk decoding: the sentence with the highest expected CIDEr against likely references."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from caption.text.metrics.pairwise_cider import Utility

Tokens = tuple[str, ...]


def rank_by_consensus(
    likely: Iterable[tuple[Tokens, float]], candidates: Iterable[Tokens], utility: Utility
) -> list[tuple[Tokens, float]]:
    """`likely` are sentences with their shares of belief, which stand in for the unknown references."""
    belief: Counter[Tokens] = Counter()
    for sentence, share in likely:
        belief[sentence] += share  # type: ignore[assignment]
    distinct, shares = list(dict.fromkeys(candidates)), np.array(list(belief.values()))
    expected = utility(distinct, list(belief)) @ (shares / shares.sum())
    return [(distinct[index], float(expected[index])) for index in np.argsort(-expected, kind="stable")]
