"""CIDEr-D (Vedantam et al., 2015), with document frequencies from the references that are scored."""

import numpy as np

from caption.text.metrics.ngrams import MAX_ORDER, Corpus, Order
from caption.text.metrics.statistics import ClipStatistics

SIGMA = 6
SCALE = 10


def length_penalty(candidate_lengths: np.ndarray, reference_lengths: np.ndarray) -> np.ndarray:
    """COCO measures a sentence by its bigrams."""
    difference = np.maximum(candidate_lengths - 1, 0) - np.maximum(reference_lengths - 1, 0)
    return np.exp(-(difference**2) / (2 * SIGMA**2))


def _inverse_document_frequencies(corpus: Corpus, order: Order) -> np.ndarray:
    """For each n-gram. A document is the references of one clip."""
    clips = corpus.clip_of_reference[order.references.sentence]
    keys = np.sort(clips * order.distinct + order.references.ngram)
    once_for_each_clip = keys[np.diff(keys, prepend=-1) > 0]
    frequencies = np.bincount(once_for_each_clip % order.distinct, minlength=order.distinct)
    return np.log(corpus.clips) - np.log(np.maximum(1, frequencies))


def _similarities(corpus: Corpus, order: Order) -> np.ndarray:
    """For each reference, the clipped cosine between its TF-IDF vector and its candidate's."""
    idf = _inverse_document_frequencies(corpus, order)
    candidate_weights = order.candidates.occurrences * idf[order.candidates.ngram]
    reference_weights = order.references.occurrences * idf[order.references.ngram]
    matched_weights = np.append(candidate_weights, 0)[order.match]  # NO_MATCH takes the appended zero

    reference_count = len(corpus.clip_of_reference)
    products = np.minimum(matched_weights, reference_weights) * reference_weights
    overlaps = np.bincount(order.references.sentence, products, reference_count)
    candidate_squares = np.bincount(order.candidates.sentence, candidate_weights**2, corpus.clips)
    reference_squares = np.bincount(order.references.sentence, reference_weights**2, reference_count)
    squares = candidate_squares[corpus.clip_of_reference] * reference_squares
    return overlaps / np.sqrt(np.where(squares > 0, squares, 1))


def cider(corpus: Corpus) -> ClipStatistics:
    clips = corpus.clip_of_reference
    similarities = np.zeros(len(clips))
    for order in corpus.orders:
        similarities += _similarities(corpus, order)
    similarities *= length_penalty(corpus.candidate_lengths[clips], corpus.reference_lengths)
    return ClipStatistics.mean_of(SCALE / MAX_ORDER * np.bincount(clips, similarities) / np.bincount(clips))
