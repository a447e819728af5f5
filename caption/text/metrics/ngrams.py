"""Count the n-grams of a whole corpus at once."""

import itertools
from typing import NamedTuple

import numpy as np

from caption.text.metrics.statistics import Candidates, References

ORDERS = 4


class Counts(NamedTuple):
    """One entry for each distinct n-gram of each sentence."""

    sentence: np.ndarray
    gram: np.ndarray
    times: np.ndarray


class Order(NamedTuple):
    grams: int
    candidates: Counts
    references: Counts
    shared: np.ndarray  # for each reference entry, the entry of its clip's candidate with that n-gram, or -1


class Corpus:
    def __init__(self, candidates: Candidates, references: References) -> None:
        self.clips = len(candidates)
        self.clip_of = np.repeat(np.arange(self.clips), [len(group) for group in references])  # for each reference
        sentences = [*candidates, *itertools.chain.from_iterable(references)]
        lengths = np.array([len(sentence) for sentence in sentences])
        self.candidate_lengths, self.reference_lengths = lengths[: self.clips], lengths[self.clips :]
        flat = list(itertools.chain.from_iterable(sentences))
        numbers = {word: number for number, word in enumerate(dict.fromkeys(flat))}
        words = np.fromiter(map(numbers.__getitem__, flat), np.int64, len(flat))
        sentence = np.repeat(np.arange(len(sentences)), lengths)
        ends, starts = np.cumsum(lengths)[sentence], np.arange(len(words))
        grams = np.zeros(len(words), np.int64)
        self.orders = []
        for extra in range(ORDERS):  # an n-gram's number comes from its first n - 1 words' number and its last word
            fits = starts + extra < ends[starts]
            starts = starts[fits]
            distinct, grams = np.unique(grams[fits] * len(numbers) + words[starts + extra], return_inverse=True)
            self.orders.append(self._order(sentence[starts], grams, max(1, len(distinct))))

    def _order(self, sentence: np.ndarray, grams: np.ndarray, size: int) -> Order:
        keys, counts = np.unique(sentence * size + grams, return_counts=True)
        split = np.searchsorted(keys, self.clips * size)
        candidates = Counts(keys[:split] // size, keys[:split] % size, counts[:split])
        references = Counts(keys[split:] // size - self.clips, keys[split:] % size, counts[split:])
        wanted = self.clip_of[references.sentence] * size + references.gram
        place = np.searchsorted(keys[:split], wanted)
        return Order(size, candidates, references, np.where(np.append(keys[:split], -1)[place] == wanted, place, -1))
