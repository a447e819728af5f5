"""Work out what a store lacks, and in what order to compute it."""

import contextlib
import dataclasses
import hashlib
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from featurize.clip import Clip
from featurize.errors import DamagedError, InputError
from featurize.extraction.job import Job, Work
from featurize.files.locations import is_numbered, is_url, may_be_any_file
from featurize.files.versions import is_remote
from featurize.media.probe import declared_seconds
from featurize.recipe import IMPORTED, Recipe
from featurize.redaction import without_secrets
from featurize.store.record import Origin
from featurize.store.staleness import REMOTE_THREADS, Sources, had_same_query, recorded_places
from featurize.store.store import Store

PROBED_CLIPS = 64
PROBE_SECONDS = 5
USUAL_BYTES_PER_SECOND = 100_000


Array = tuple[str, str]  # a feature, and a clip's id


@dataclass
class Plan:
    sources: Sources
    work: list[Work] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    vanished: set[str] = field(default_factory=set)  # whatever they are counted as, their video is not there
    stale: list[Array] = field(default_factory=list)  # of another file or span, and to be set aside
    returned: list[Array] = field(default_factory=list)  # set aside earlier, and their file is back


@dataclass
class _Findings:
    """What the store has and lacks of one clip, by feature."""

    file_size: int | None  # None where the video is not there
    lacking: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    returned: list[str] = field(default_factory=list)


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
    """`kept` names the job's features whose stored rows count. Changes nothing.

    Stale rows are looked for in all of the store's features, and in its other clips of the same files too.
    """
    relatives = _stored_relatives(clips, store)
    plan = Plan(Sources(clips, store))
    comparison = _Comparison(job, store, kept, plan.sources)
    waits_for_servers = is_url(store.location) or any(is_url(clip.video or "") for clip in clips[:1])
    all_clips = [*clips, *relatives]
    pool = ThreadPoolExecutor(REMOTE_THREADS)
    try:
        findings = list(pool.map(comparison.of, all_clips) if waits_for_servers else map(comparison.of, all_clips))
    finally:
        pool.shutdown(cancel_futures=True)
    for clip, found in zip(all_clips, findings):
        plan.stale += [(feature, clip.id) for feature in found.stale]
        plan.returned += [(feature, clip.id) for feature in found.returned]
    for clip, found in zip(clips, findings):
        if found.file_size is None:
            plan.vanished.add(clip.id)
        if not found.lacking:
            plan.skipped.append(clip.id)
        elif found.file_size is None:
            plan.missing.append(clip.id)
        else:
            checksummed = tuple(filter(plan.sources.is_worth_reading_whole, filter(None, [clip.video, clip.audio])))
            bare = dataclasses.replace(clip, captions=())
            plan.work.append(Work(bare, tuple(found.lacking), found.file_size, checksummed))
    return plan


def _stored_relatives(clips: list[Clip], store: Store) -> list[Clip]:
    """The store's other clips of these clips' videos, such as their shots, with the locations to read them by."""
    own_ids = {clip.id for clip in clips}
    videos = {without_secrets(clip.video): clip.video for clip in clips if clip.video}
    features = store.features
    relatives = []
    for clip in store.clips():
        if clip.video not in videos or clip.id in own_ids or may_be_any_file(clip.video) or is_numbered(clip.id):
            continue
        location = videos[clip.video]
        if not is_remote(location) or had_same_query(recorded_places(store, features, clip.id), location):
            relatives.append(dataclasses.replace(clip, video=location))
    return relatives


class _Comparison:
    def __init__(self, job: Job, store: Store, kept: list[str], sources: Sources) -> None:
        self.job = job
        self.store = store
        self.sources = sources
        # What each other feature reads, where its recipe says so.
        self.reads = {name: recipe.notes.get("input") for name, recipe in _other_recipes(store, job).items()}
        compared = [*kept, *self.reads]
        self.arrays = {name: store.backend.arrays(name) for name in compared}
        self.outdated = {name: store.outdated_arrays(name) for name in compared}

    def of(self, clip: Clip) -> _Findings:
        found = _Findings(None if clip.video is None else self.sources.size_of(clip.video))
        array_name = self.store.array_name(clip.id)
        usable = set()
        for feature, arrays in self.arrays.items():
            if array_name in arrays:
                # A video that has vanished keeps its features.
                is_stale = found.file_size is not None and self._is_stale(feature, clip)
                if is_stale:
                    found.stale.append(feature)
                elif is_stale is not None:
                    usable.add(feature)
            elif array_name in self.outdated[feature] and self._has_returned(feature, clip):
                found.returned.append(feature)
                usable.add(feature)
        found.lacking = [feature for feature in self.job.pipeline if feature not in usable]
        return found

    def _is_stale(self, feature: str, clip: Clip) -> bool | None:
        """None where the record or the file cannot be read. A worker then mends the one, or reports the other."""
        try:
            record = self.store.record(feature, clip.id)
            return self._has_changed(feature, clip, record.origin) if record else None
        except (DamagedError, OSError):
            return None

    def _has_returned(self, feature: str, clip: Clip) -> bool:
        origin = self.store.outdated_origin(feature, clip.id)
        try:
            return origin is not None and self.sources.is_present(clip) and not self._has_changed(feature, clip, origin)
        except OSError:
            return False

    def _has_changed(self, feature: str, clip: Clip, origin: Origin) -> bool:
        if feature in self.job.pipeline:
            return self.sources.has_changed(origin, *self.job.spans(clip, feature))
        return self.sources.is_stale(origin, clip, self.reads[feature])


def _other_recipes(store: Store, job: Job) -> dict[str, Recipe]:
    """Those of the store's features that were computed from videos, and that the job leaves alone."""
    recipes = {}
    for name in store.features:
        if name not in job.pipeline:
            with contextlib.suppress(DamagedError):  # for `verify` to report
                recipes[name] = store.written_recipe(name)
    return {name: recipe for name, recipe in recipes.items() if recipe.extractor != IMPORTED}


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
