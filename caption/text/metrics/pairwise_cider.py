"""CIDEr-D between single sentences, with document frequencies from a training set.

It is the reward of self-critical training and the utility of consensus decoding. The end of a sentence counts as
a word, or a caption could gain by stopping at "a man is playing a".
"""

import functools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from caption.text.metrics.cider import length_penalty
from caption.text.metrics.ngrams import ORDERS
from caption.text.metrics.statistics import References, Sentence

Gram = tuple[str, ...]


class Utility:
    def __init__(self, references: References, end: tuple[str, ...] = ("<END>",)) -> None:
        self.end, self.log_clips = end, math.log(max(2, len(references)))
        self.frequency = Counter(gram for group in references for gram in {g for s in group for g in self._grams(s)})
        self._vector = functools.lru_cache(maxsize=1 << 14)(self._weigh)

    def _grams(self, sentence: Sentence) -> list[Gram]:
        words = (*sentence, *self.end)
        return [words[at : at + n] for n in range(1, ORDERS + 1) for at in range(len(words) - n + 1)]

    def _weigh(self, sentence: Gram) -> tuple[list[tuple[Gram, int]], list[float], list[float]]:
        """With an entry for each occurrence of an n-gram, CIDEr-D's clipped overlap is a plain dot product."""
        counts = Counter(self._grams(sentence))
        idf = {gram: self.log_clips - math.log(self.frequency.get(gram, 1)) for gram in counts}
        squares = [1e-24] * (ORDERS + 1)
        for gram, count in counts.items():
            squares[len(gram)] += (count * idf[gram]) ** 2
        keys = [(gram, occurrence) for gram, count in counts.items() for occurrence in range(count)]
        as_candidate = [idf[gram] / math.sqrt(squares[len(gram)]) for gram, _ in keys]
        return keys, as_candidate, [weight * counts[gram] for weight, (gram, _) in zip(as_candidate, keys)]

    def __call__(self, candidates: Sequence[Sentence], references: Sequence[Sentence]) -> np.ndarray:
        """(candidates, references): each candidate's score against each single reference."""
        columns: dict[tuple[Gram, int], int] = {}
        parts = []
        for side, sentences in ((1, candidates), (2, references)):
            vectors = [self._vector(tuple(sentence)) for sentence in sentences]
            indices = [columns.setdefault(key, len(columns)) for vector in vectors for key in vector[0]]
            weights = [weight for vector in vectors for weight in vector[side]]
            parts.append((weights, indices, np.cumsum([0, *(len(vector[0]) for vector in vectors)])))
        left, right = (sparse.csr_array(part, shape=(len(part[2]) - 1, len(columns))) for part in parts)
        a, b = (np.array([len(sentence) for sentence in sentences]) for sentences in (candidates, references))
        return 10 / ORDERS * (left @ right.T).toarray() * length_penalty(a[:, None], b[None])
