"""BLEU (Papineni et al., 2002), with COCO's smoothing constants and its closest reference length."""

import functools

import numpy as np

from caption.text.metrics.ngrams import ORDERS, Corpus
from caption.text.metrics.statistics import Tally

TINY, SMALL = 1e-15, 1e-9


def _formula(n: int, sums: np.ndarray) -> np.ndarray:
    precisions = (sums[:, :n] + TINY) / (sums[:, ORDERS : ORDERS + n] + SMALL)
    ratio = (sums[:, ORDERS] + TINY) / (sums[:, -1] + SMALL)
    return precisions.prod(1) ** (1 / n) * np.exp(np.minimum(0, 1 - 1 / ratio))


def bleu(corpus: Corpus) -> dict[str, Tally]:
    matches = []
    for _, candidates, references, shared in corpus.orders:
        most = np.zeros(len(candidates.times), np.int64)
        np.maximum.at(most, shared[shared >= 0], references.times[shared >= 0])
        matches.append(np.bincount(candidates.sentence, np.minimum(most, candidates.times), corpus.clips))
    guesses = [np.maximum(0, corpus.candidate_lengths - extra) for extra in range(ORDERS)]
    distance = np.abs(corpus.reference_lengths - corpus.candidate_lengths[corpus.clip_of])
    closest_first = np.lexsort((corpus.reference_lengths, distance, corpus.clip_of))
    closest = corpus.reference_lengths[closest_first[np.searchsorted(corpus.clip_of, np.arange(corpus.clips))]]
    counts = np.stack([*matches, *guesses, closest], 1).astype(float)
    return {f"BLEU-{n}": Tally(counts, functools.partial(_formula, n)) for n in range(1, ORDERS + 1)}
