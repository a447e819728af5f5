"""The paired permutation test of two systems on the same clips.

If the systems are alike, then which of them wrote which of a clip's two captions is chance. The p-value is the share of
the ways to swap captions between them that leave their scores at least as far apart as they are.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from caption.text.metrics.statistics import ClipStatistics

MAX_EXACT_CLIPS = 16  # with more, a random sample of the swaps stands for them all
RANDOM_SWAPS = 10_000
SWAPS_AT_ONCE = 1000
ROUNDING_ERROR = 1e-12
# One metric of one system: for each of its runs, the statistics of each round of references.
Runs = Sequence[Sequence[ClipStatistics]]


def _counts(runs: Runs) -> np.ndarray:
    """(clips, runs, rounds, statistics)"""
    by_run = [np.stack([statistics.counts for statistics in rounds], axis=1) for rounds in runs]
    return np.stack(by_run, axis=1)


def _swaps(clips: int) -> Iterator[np.ndarray]:
    """Batches of (swaps, clips), with 1 where a clip's captions change sides. The very first swaps none."""
    if clips <= MAX_EXACT_CLIPS:
        yield (np.arange(2**clips)[:, None] >> np.arange(clips)) & 1
        return
    random = np.random.default_rng(0)
    yield np.zeros((1, clips))
    for _ in range(RANDOM_SWAPS // SWAPS_AT_ONCE):
        yield random.integers(0, 2, (SWAPS_AT_ONCE, clips), dtype=np.uint8)


def p_value(system: Runs, baseline: Runs) -> float:
    """Two-sided. The gain is the mean over every pair of a run of each, and a clip is swapped in all pairs at once."""
    formula = system[0][0].formula
    own = _counts(system)
    other = _counts(baseline)
    own_sums = own.sum(0)
    other_sums = other.sum(0)
    # A clip that scores the same in all runs changes no gain, so it does not count against the exact test's limit.
    differs = (np.concatenate([own, other], axis=1) != own[:, :1]).any(axis=(1, 2, 3))
    own = own[differs]
    other = other[differs]

    def score(sums: np.ndarray) -> np.ndarray:
        """From (swaps, rounds, statistics) to (swaps,): the mean of the rounds."""
        return formula(sums.reshape(-1, sums.shape[-1])).reshape(sums.shape[:2]).mean(1)

    batches = []
    for swaps in _swaps(len(own)):
        own_moved = np.tensordot(swaps, own, 1)  # (swaps, runs, rounds, statistics)
        other_moved = np.tensordot(swaps, other, 1)
        pairs = []
        for run, other_run in itertools.product(range(len(system)), range(len(baseline))):
            exchanged = other_moved[:, other_run] - own_moved[:, run]
            pairs.append(score(own_sums[run] + exchanged) - score(other_sums[other_run] - exchanged))
        batches.append(np.mean(pairs, axis=0))
    gains = np.abs(np.concatenate(batches))
    return float(np.mean(gains >= gains[0] - ROUNDING_ERROR))
