"""How long clips are before they are decoded, and so in what order to compute them."""

import math

from featurize.extraction.job import Work
from featurize.media.probe import declared_seconds

PROBED_CLIPS = 64
PROBE_SECONDS = 5
USUAL_BYTES_PER_SECOND = 100_000


def declared_lengths(work: list[Work], timeout: float) -> list[float | None]:
    """Each clip's seconds, by what its file declares. None where that is not known in time."""
    videos = list(dict.fromkeys(item.clip.video or "" for item in work))
    declared = declared_seconds(videos, timeout)
    lengths = []
    for item in work:
        end = min(item.clip.end or math.inf, declared.get(item.clip.video or "", math.inf))
        lengths.append(max(0, end - (item.clip.start or 0)) if math.isfinite(end) else None)
    return lengths


def longest_first(work: list[Work], workers: int = 1) -> list[Work]:
    """So that every core is busy to the end. In a long run, file size is a good enough guide, and costs nothing."""
    is_worth_probing = 1 < workers < len(work) <= PROBED_CLIPS
    lengths = declared_lengths(work, PROBE_SECONDS) if is_worth_probing else [None] * len(work)
    costs = []
    for item, seconds in zip(work, lengths):
        if seconds is None:
            seconds = _guessed_length(item)
        costs.append(seconds * max(1, len(item.features)))
    order = sorted(range(len(work)), key=lambda index: -costs[index])
    return [work[index] for index in order]


def _guessed_length(item: Work) -> float:
    if item.clip.end:
        return item.clip.end - (item.clip.start or 0)
    return item.size / USUAL_BYTES_PER_SECOND
