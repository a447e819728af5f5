"""ROUGE-L (Lin, 2004), with COCO's beta, and precision and recall each maximised over the references."""

from collections.abc import Sequence

import numpy as np

from caption.text.metrics.statistics import Candidates, References, Sentence, Tally

BETA = 1.2


def _clip_score(candidate: Sentence, references: Sequence[Sentence]) -> float:
    candidate = candidate or [""]  # as COCO splits an empty string
    places: dict[str, int] = {}
    for position, word in enumerate(candidate):
        places[word] = places.get(word, 0) | 1 << position
    every, longest, recall = (1 << len(candidate)) - 1, 0, 0.0
    for reference in references:
        # The longest common subsequence, a whole row of its table at a time: each zero bit is one more word of it.
        row = every
        for word in reference or [""]:
            if match := row & places.get(word, 0):
                row = ((row + match) | (row - match)) & every
        common = len(candidate) - row.bit_count()
        longest, recall = max(longest, common), max(recall, common / (len(reference) or 1))
    precision = longest / len(candidate)
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision) if longest else 0


def rouge_l(candidates: Candidates, references: References) -> Tally:
    return Tally.mean_of(np.array(list(map(_clip_score, candidates, references)), float))
