"""BLEU (Papineni et al., 2002), with COCO's smoothing constants and its closest reference length."""

import functools

import numpy as np

from caption.text.metrics.ngrams import MAX_ORDER, NO_MATCH, Corpus, Order
from caption.text.metrics.statistics import ClipStatistics

NUMERATOR_SMOOTHING = 1e-15
DENOMINATOR_SMOOTHING = 1e-9


def _formula(order: int, sums: np.ndarray) -> np.ndarray:
    """The columns are the matched n-grams of each order, all n-grams of each order, and the reference length."""
    matches = sums[:, :order]
    totals = sums[:, MAX_ORDER : MAX_ORDER + order]
    precisions = (matches + NUMERATOR_SMOOTHING) / (totals + DENOMINATOR_SMOOTHING)
    length_ratio = (totals[:, 0] + NUMERATOR_SMOOTHING) / (sums[:, -1] + DENOMINATOR_SMOOTHING)
    brevity_penalty = np.exp(np.minimum(0, 1 - 1 / length_ratio))
    return precisions.prod(1) ** (1 / order) * brevity_penalty


def _clipped_matches(order: Order, clips: int) -> np.ndarray:
    """An n-gram counts at most as often as one reference has it."""
    matched = order.match != NO_MATCH
    most_in_a_reference = np.zeros(len(order.candidates.occurrences), np.int64)
    np.maximum.at(most_in_a_reference, order.match[matched], order.references.occurrences[matched])
    clipped = np.minimum(most_in_a_reference, order.candidates.occurrences)
    return np.bincount(order.candidates.sentence, clipped, clips)


def _closest_reference_lengths(corpus: Corpus) -> np.ndarray:
    """Of two that are as close, the shorter."""
    distances = np.abs(corpus.reference_lengths - corpus.candidate_lengths[corpus.clip_of_reference])
    closest_first = np.lexsort((corpus.reference_lengths, distances, corpus.clip_of_reference))
    first_of_each_clip = np.searchsorted(corpus.clip_of_reference, np.arange(corpus.clips))
    return corpus.reference_lengths[closest_first[first_of_each_clip]]


def bleu(corpus: Corpus) -> dict[str, ClipStatistics]:
    """BLEU-1 to BLEU-4, by name."""
    orders = range(1, MAX_ORDER + 1)
    matches = [_clipped_matches(order, corpus.clips) for order in corpus.orders]
    totals = [np.maximum(0, corpus.candidate_lengths - order + 1) for order in orders]
    counts = np.stack([*matches, *totals, _closest_reference_lengths(corpus)], axis=1).astype(float)
    return {f"BLEU-{order}": ClipStatistics(counts, functools.partial(_formula, order)) for order in orders}
