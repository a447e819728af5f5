"""Count the n-grams of a whole corpus at once."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from caption.text.metrics.statistics import Candidates, References, Sentence

MAX_ORDER = 4
NO_MATCH = -1


class NgramCounts(NamedTuple):
    """One entry for each distinct n-gram of each sentence."""

    sentence: np.ndarray
    ngram: np.ndarray
    occurrences: np.ndarray


class Order(NamedTuple):
    """The n-grams of one length, which are numbered from 0 to `distinct` - 1."""

    distinct: int
    candidates: NgramCounts
    references: NgramCounts
    match: np.ndarray  # for each reference entry, the entry of its clip's candidate with that n-gram, or NO_MATCH


def _numbered_words(sentences: Sequence[Sentence]) -> tuple[np.ndarray, int]:
    """The words of all sentences in a row, as numbers, and the number of distinct words."""
    words = list(itertools.chain.from_iterable(sentences))
    numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
    return np.fromiter(map(numbers.__getitem__, words), np.int64, len(words)), len(numbers)


class Corpus:
    """The lengths and n-gram counts of candidates and their references, which BLEU and CIDEr share."""

    def __init__(self, candidates: Candidates, references: References) -> None:
        self.clips = len(candidates)
        self.clip_of_reference = np.repeat(np.arange(self.clips), [len(group) for group in references])
        sentences = [*candidates, *itertools.chain.from_iterable(references)]
        lengths = np.array([len(sentence) for sentence in sentences])
        self.candidate_lengths = lengths[: self.clips]
        self.reference_lengths = lengths[self.clips :]

        words, vocabulary_size = _numbered_words(sentences)
        sentence_of_word = np.repeat(np.arange(len(sentences)), lengths)
        sentence_end = np.cumsum(lengths)[sentence_of_word]
        starts = np.arange(len(words))
        ngrams = np.zeros(len(words), np.int64)
        self.orders = []
        for last in range(MAX_ORDER):
            fits = starts + last < sentence_end[starts]
            starts = starts[fits]
            # An n-gram's number comes from the number of its first n - 1 words, and from its last word.
            keys = ngrams[fits] * vocabulary_size + words[starts + last]
            distinct, ngrams = np.unique(keys, return_inverse=True)
            self.orders.append(self._count(sentence_of_word[starts], ngrams, max(1, len(distinct))))

    def _count(self, sentences: np.ndarray, ngrams: np.ndarray, distinct: int) -> Order:
        keys, counts = np.unique(sentences * distinct + ngrams, return_counts=True)
        boundary = np.searchsorted(keys, self.clips * distinct)  # the candidates come first
        candidate_keys = keys[:boundary]
        reference_keys = keys[boundary:]
        candidates = NgramCounts(candidate_keys // distinct, candidate_keys % distinct, counts[:boundary])
        references = NgramCounts(reference_keys // distinct - self.clips, reference_keys % distinct, counts[boundary:])

        wanted_keys = self.clip_of_reference[references.sentence] * distinct + references.ngram
        places = np.searchsorted(candidate_keys, wanted_keys)
        found = np.append(candidate_keys, NO_MATCH)[places] == wanted_keys
        return Order(distinct, candidates, references, np.where(found, places, NO_MATCH))
