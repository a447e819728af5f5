"""Work out what a store lacks, and in what order to compute it."""

import dataclasses
import functools
import hashlib
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from featurize.clip import Clip
from featurize.errors import InputError
from featurize.extraction.job import Job, Work
from featurize.files.locations import fingerprint, is_url, size_of
from featurize.media.probe import declared_seconds
from featurize.store.names import escape
from featurize.store.store import Store

REMOTE_THREADS = 16
PROBED_CLIPS = 64
PROBE_SECONDS = 5
USUAL_BYTES_PER_SECOND = 100_000


@dataclass
class Plan:
    work: list[Work] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    vanished: set[str] = field(default_factory=set)  # whatever they are counted as, their video is not there
    changed: list[Clip] = field(default_factory=list)  # they have rows, but of another file or span


@dataclass(frozen=True)
class _Lack:
    """What the store lacks of one clip."""

    features: tuple[str, ...]
    file_size: int | None  # None where the video is not there
    has_changed: bool = False


def in_shard(clips: list[Clip], shard: tuple[int, int]) -> list[Clip]:
    """By a hash of the id, so that the shards need not list the clips in the same order."""
    index, count = shard
    if not 0 <= index < count:
        raise InputError(f"--shard {index}/{count}: shards count from 0, so I must be below N.")

    def shard_of(clip: Clip) -> int:
        digest = hashlib.sha256(clip.id.encode(errors="surrogatepass")).digest()
        return int.from_bytes(digest[:8]) % count

    return [clip for clip in clips if shard_of(clip) == index]


def make_plan(clips: list[Clip], job: Job, store: Store, kept: list[str]) -> Plan:
    """`kept` names the features whose stored rows count."""
    comparison = _Comparison(job, store, kept)
    is_remote = is_url(store.location) or any(is_url(clip.video or "") for clip in clips[:1])
    plan = Plan()
    pool = ThreadPoolExecutor(REMOTE_THREADS)
    try:
        lacks = pool.map(comparison.lack_of, clips) if is_remote else map(comparison.lack_of, clips)
        for clip, lack in zip(clips, lacks):
            if lack.file_size is None:
                plan.vanished.add(clip.id)
            if lack.has_changed:
                plan.changed.append(clip)
            if not lack.features:
                plan.skipped.append(clip.id)
            elif lack.file_size is None:
                plan.missing.append(clip.id)
            else:
                plan.work.append(Work(dataclasses.replace(clip, captions=()), lack.features, lack.file_size))
    finally:
        pool.shutdown(cancel_futures=True)
    return plan


class _Comparison:
    def __init__(self, job: Job, store: Store, kept: list[str]) -> None:
        self.job = job
        self.store = store
        self.arrays = {name: store.backend.arrays(name) if name in kept else set() for name in job.pipeline}
        self.size_of = functools.cache(size_of)  # a long video has many spans
        self.fingerprint_of = functools.cache(fingerprint)

    def lack_of(self, clip: Clip) -> _Lack:
        array_name = escape(clip.id)
        present = [name for name, arrays in self.arrays.items() if array_name in arrays]
        file_size = None if clip.video is None else self.size_of(clip.video)
        # A video that has vanished keeps its features.
        outdated = [] if file_size is None else self._outdated(clip, present)
        lacking = tuple(name for name in self.arrays if name in outdated or name not in present)
        return _Lack(lacking, file_size, has_changed=bool(outdated))

    def _outdated(self, clip: Clip, present: list[str]) -> list[str]:
        if clip.audio and self.size_of(clip.audio) is None:  # and so does a sound file
            present = [name for name in present if name not in self.job.sound_features]
        try:
            origins = self.job.origins(clip, present, self.fingerprint_of)
        except OSError:
            return present  # the worker meets the same error, and reports it for this clip
        return [name for name, origin in origins.items() if not self.store.is_current(name, clip.id, origin)]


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
        costs.append(seconds * len(item.features))
    order = sorted(range(len(work)), key=lambda index: -costs[index])
    return [work[index] for index in order]


def _guessed_length(item: Work) -> float:
    if item.clip.end:
        return item.clip.end - (item.clip.start or 0)
    return item.size / USUAL_BYTES_PER_SECOND
