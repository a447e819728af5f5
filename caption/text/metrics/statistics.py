"""A metric's sufficient statistics for each clip, from which any resampling of the clips can be scored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

Sentence = Sequence[str]
Candidates = Sequence[Sentence]  # one for each clip
References = Sequence[Sequence[Sentence]]  # several for each clip


@dataclass(frozen=True)
class ClipStatistics:
    """The score of a set of clips is `formula` of the sum of their `counts`."""

    counts: np.ndarray  # (clips, statistics)
    formula: Callable[[np.ndarray], np.ndarray]  # from (sets, statistics) to (sets,)

    @classmethod
    def mean_of(cls, scores: np.ndarray) -> "ClipStatistics":
        """For a metric that is the mean of the clips' own scores."""
        counts = np.stack([scores, np.ones(len(scores))], axis=1)
        return cls(counts, lambda sums: sums[:, 0] / sums[:, 1])

    def score(self) -> float:
        return float(self.formula(self.counts.sum(0, keepdims=True))[0])

    def by_clip(self) -> np.ndarray:
        return self.formula(self.counts)

    def bootstrap(self, resamples: int, seed: int = 0) -> np.ndarray:
        """A score for each resample. Statistics of the same clips and seed are resampled alike, which pairs them."""
        random = np.random.default_rng(seed)
        clips = len(self.counts)
        sums = []
        for _ in range(resamples):
            times_drawn = np.bincount(random.integers(0, clips, clips), minlength=clips)
            sums.append(times_drawn @ self.counts)
        return self.formula(np.array(sums))
