"""CIDEr-D (Vedantam et al., 2015), with document frequencies from the references that are scored."""

import numpy as np

from caption.text.metrics.ngrams import ORDERS, Corpus
from caption.text.metrics.statistics import Tally

SIGMA = 6


def length_penalty(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """COCO measures a sentence by its bigrams."""
    return np.exp(-((np.maximum(a - 1, 0) - np.maximum(b - 1, 0)) ** 2) / (2 * SIGMA**2))


def cider(corpus: Corpus) -> Tally:
    count = len(corpus.clip_of)
    similarity = np.zeros(count)
    for size, candidates, references, shared in corpus.orders:
        in_clips = np.sort(corpus.clip_of[references.sentence] * size + references.gram)
        frequency = np.bincount(in_clips[np.diff(in_clips, prepend=-1) > 0] % size, minlength=size)
        idf = np.log(corpus.clips) - np.log(np.maximum(1, frequency))
        ours, theirs = candidates.times * idf[candidates.gram], references.times * idf[references.gram]
        overlap = np.bincount(references.sentence, np.minimum(np.append(ours, 0)[shared], theirs) * theirs, count)
        squares = np.bincount(candidates.sentence, ours**2, corpus.clips)[corpus.clip_of]
        squares = squares * np.bincount(references.sentence, theirs**2, count)
        similarity += overlap / np.sqrt(np.where(squares > 0, squares, 1))
    similarity *= length_penalty(corpus.candidate_lengths[corpus.clip_of], corpus.reference_lengths)
    return Tally.mean_of(10 / ORDERS * np.bincount(corpus.clip_of, similarity) / np.bincount(corpus.clip_of))
