"""Work out what a store lacks, and in what order to compute it."""

import dataclasses
import functools
import hashlib
import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from featurize.clip import Clip
from featurize.errors import InputError
from featurize.extraction.job import Job, Work
from featurize.files.locations import is_url, size_of
from featurize.media.probe import declared_seconds
from featurize.needs import Sound
from featurize.pipeline import Pipeline
from featurize.store.names import escape
from featurize.store.store import Store

PROBED_CLIPS = 64


@dataclass
class Plan:
    work: list[Work] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    vanished: set[str] = field(default_factory=set)  # whatever they are counted as, their video is not there


def in_shard(clips: list[Clip], shard: tuple[int, int]) -> list[Clip]:
    index, count = shard
    if not 0 <= index < count:
        raise InputError(f"--shard {index}/{count}: shards count from 0, so I must be below N.")
    hashes = (hashlib.sha256(clip.id.encode(errors="surrogatepass")).digest() for clip in clips)
    return [clip for clip, digest in zip(clips, hashes) if int.from_bytes(digest[:8]) % count == index]


def make_plan(clips: list[Clip], job: Job, store: Store, kept: list[str]) -> Plan:
    """`kept` names the features whose stored rows count."""
    stored = {name: store.backend.arrays(name) if name in kept else set() for name in job.pipeline}
    size = functools.cache(size_of)

    def lacks(clip: Clip) -> tuple[int | None, tuple[str, ...]]:
        name = escape(clip.id)
        present = tuple(feature for feature in stored if name in stored[feature])
        if clip.video is None or size(clip.video) is None:
            return None, tuple(feature for feature in stored if feature not in present)
        # A sound file that has vanished keeps its features, as a video does.
        current = {feature for feature in present if feature in job.sound and clip.audio and size(clip.audio) is None}
        try:
            origins = job.origins(clip, tuple(feature for feature in present if feature not in current))
        except OSError:
            origins = {}  # the worker meets the same error, and reports it for this clip
        current |= {feature for feature, origin in origins.items() if store.is_current(feature, clip.id, origin)}
        return size(clip.video), tuple(feature for feature in stored if feature not in current)

    plan = Plan()
    remote = is_url(store.location) or any(is_url(clip.video or "") for clip in clips[:1])
    pool = ThreadPoolExecutor(16)
    try:
        for clip, (file_size, features) in zip(clips, pool.map(lacks, clips) if remote else map(lacks, clips)):
            if file_size is None:
                plan.vanished.add(clip.id)
            if not features:
                plan.skipped.append(clip.id)
            elif file_size is None:
                plan.missing.append(clip.id)
            else:
                plan.work.append(Work(dataclasses.replace(clip, captions=()), features, file_size))
    finally:
        pool.shutdown(cancel_futures=True)
    return plan


def _seconds(work: list[Work], timeout: float) -> list[float | None]:
    declared = declared_seconds(list(dict.fromkeys(item.clip.video or "" for item in work)), timeout)
    ends = [min(item.clip.end or math.inf, declared.get(item.clip.video or "", math.inf)) for item in work]
    return [max(0, end - (item.clip.start or 0)) if math.isfinite(end) else None for item, end in zip(work, ends)]


def longest_first(work: list[Work], workers: int = 1) -> list[Work]:
    """So that every core is busy to the end. In a long run, file size is a good enough guide, and costs nothing."""
    known = _seconds(work, 5) if 1 < workers < len(work) <= PROBED_CLIPS else [None] * len(work)
    usual_bytes_per_second = 100_000

    def cost(item: Work, seconds: float | None) -> float:
        if seconds is None:
            seconds = item.clip.end - (item.clip.start or 0) if item.clip.end else item.size / usual_bytes_per_second
        return seconds * len(item.features)

    return [item for item, _ in sorted(zip(work, known), key=lambda pair: -cost(*pair))]


def estimate(plan: Plan, pipeline: Pipeline, store: Store, value_bytes: int) -> dict[str, Any]:
    """What a run would add to the store, from the durations that the files declare."""
    seconds = _seconds(plan.work, 60 + len(plan.work) / 20)
    known = [value for value in seconds if value is not None]
    lengths = [sum(known) / max(1, len(known)) if value is None else value for value in seconds]
    total = 0.0
    for name, extractor in pipeline.items():
        needs, row_bytes = extractor.needs(), extractor.width() * value_bytes + 30
        for length in (length for item, length in zip(plan.work, lengths) if name in item.features):
            if isinstance(needs, Sound):
                rows = length * needs.rate / needs.hop * extractor.rows_per_input()
            else:
                rows = (needs.count or length * (needs.fps or 0) / (needs.window or 1)) * extractor.rows_per_input()
            total += math.ceil(rows) * row_bytes + 700
    place = next((path for path in (Path(store.location), *Path(store.location).parents) if path.exists()), Path())
    return {
        "to_do": len(plan.work),
        "hours": sum(lengths) / 3600,
        "bytes": round(total),
        "files": 2 * sum(len(item.features) for item in plan.work),
        "free_bytes": None if is_url(store.location) else shutil.disk_usage(place).free,
    }
