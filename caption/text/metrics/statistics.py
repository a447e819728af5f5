"""A metric's counts for each clip, from which any resampling of the clips can be scored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

Sentence = Sequence[str]
Candidates = Sequence[Sentence]
References = Sequence[Sequence[Sentence]]


@dataclass(frozen=True)
class Tally:
    counts: np.ndarray  # (clips, k)
    formula: Callable[[np.ndarray], np.ndarray]  # from rows of summed counts to scores

    @classmethod
    def mean_of(cls, scores: np.ndarray) -> "Tally":
        return cls(np.stack([scores, np.ones(len(scores))], 1), lambda sums: sums[:, 0] / sums[:, 1])

    def score(self) -> float:
        return float(self.formula(self.counts.sum(0, keepdims=True))[0])

    def by_clip(self) -> np.ndarray:
        return self.formula(self.counts)

    def resampled(self, draws: int, seed: int = 0) -> np.ndarray:
        """Bootstrap scores. Tallies of the same clips and seed are resampled alike, which pairs them."""
        random, clips = np.random.default_rng(seed), len(self.counts)
        sums = [np.bincount(random.integers(0, clips, clips), minlength=clips) @ self.counts for _ in range(draws)]
        return self.formula(np.array(sums))
