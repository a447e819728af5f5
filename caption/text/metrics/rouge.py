"""ROUGE-L (Lin, 2004), with COCO's beta, and precision and recall each maximised over the references."""

from collections.abc import Sequence

import numpy as np

from caption.text.metrics.statistics import Candidates, ClipStatistics, References, Sentence

BETA = 1.2
EMPTY_SENTENCE = [""]  # as COCO splits an empty string


def _common_subsequence_lengths(candidate: Sentence, references: Sequence[Sentence]) -> list[int]:
    """The bit-parallel algorithm: a row of the usual table is one integer, with a zero bit for each common word."""
    positions: dict[str, int] = {}
    for position, word in enumerate(candidate):
        positions[word] = positions.get(word, 0) | 1 << position
    all_ones = (1 << len(candidate)) - 1
    lengths = []
    for reference in references:
        row = all_ones
        for word in reference:
            if match := row & positions.get(word, 0):
                row = ((row + match) | (row - match)) & all_ones
        lengths.append(len(candidate) - row.bit_count())
    return lengths


def _clip_score(candidate: Sentence, references: Sequence[Sentence]) -> float:
    candidate = candidate or EMPTY_SENTENCE
    references = [reference or EMPTY_SENTENCE for reference in references]
    common_lengths = _common_subsequence_lengths(candidate, references)
    if not any(common_lengths):
        return 0
    precision = max(common_lengths) / len(candidate)
    recall = max(common / len(reference) for common, reference in zip(common_lengths, references))
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)


def rouge_l(candidates: Candidates, references: References) -> ClipStatistics:
    scores = [_clip_score(candidate, group) for candidate, group in zip(candidates, references)]
    return ClipStatistics.mean_of(np.array(scores, float))
