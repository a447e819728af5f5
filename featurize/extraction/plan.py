"""Work out what a store lacks, and in what order to compute it."""

import dataclasses
import hashlib
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from featurize.clip import Clip
from featurize.extraction.comparison import Comparison
from featurize.extraction.continuation import Continuation
from featurize.extraction.extraction_job import ExtractionJob
from featurize.extraction.job import Work
from featurize.extraction.misread import Misreadings, unchecked_features
from featurize.files.locations import is_numbered, is_url, may_be_any_file
from featurize.files.versions import is_remote
from featurize.media.probe import declared_seconds
from featurize.redaction import without_secrets
from featurize.store.staleness import REMOTE_THREADS, Sources, had_same_query, recorded_places
from featurize.store.store import Store

PROBED_CLIPS = 64
PROBE_SECONDS = 5
USUAL_BYTES_PER_SECOND = 100_000


Array = tuple[str, str]  # a feature, and a clip's id


@dataclass
class Plan:
    sources: Sources
    misreadings: Misreadings
    checked: list[str]  # the features of an earlier decoder, all of whose clips have now been looked at
    work: list[Work] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    vanished: set[str] = field(default_factory=set)  # whatever they are counted as, their video is not there
    stale: list[Array] = field(default_factory=list)  # of another file or span, or misread, and to be set aside
    displaced: list[Array] = field(default_factory=list)  # likewise, as their upstream has changed or is about to
    returned: list[Array] = field(default_factory=list)  # set aside earlier, and current again

    @property
    def features(self) -> set[str]:
        """Those that some clip lacks."""
        return set().union(*(item.features for item in self.work))


def in_shard(clips: list[Clip], shard: tuple[int, int]) -> list[Clip]:
    """By a hash of the id, so that the shards need not list the clips in the same order."""
    index, count = shard

    def shard_of(clip: Clip) -> int:
        digest = hashlib.sha256(clip.id.encode(errors="surrogatepass")).digest()
        return int.from_bytes(digest[:8]) % count

    return [clip for clip in clips if shard_of(clip) == index]


def make_plan(clips: list[Clip], job: ExtractionJob, store: Store, fitted: Continuation) -> Plan:
    """Changes nothing.

    Stale rows are looked for in all of the store's features, and in its other clips of the same files too. Before a
    feature of an earlier decoder goes on, they are looked for in all clips, so that it never mixes the two readings.
    """
    unchecked = unchecked_features(store, fitted.kept)
    checked = [] if job.options.shard else unchecked  # the other shards look at their own clips
    relatives = _stored_relatives(clips, store)
    if checked:
        relatives += _other_local_clips([*clips, *relatives], store)
    comparison = Comparison(job, store, fitted, Sources(clips, store))
    plan = Plan(comparison.sources, comparison.misreadings, checked)
    waits_for_servers = is_url(store.location) or any(is_url(clip.video or "") for clip in clips[:1])
    all_clips = [*clips, *relatives]
    pool = ThreadPoolExecutor(REMOTE_THREADS)
    try:
        each = pool.map if waits_for_servers or unchecked else map
        findings = list(each(comparison.of, all_clips, [True] * len(clips) + [False] * len(relatives)))
    finally:
        pool.shutdown(cancel_futures=True)
    for clip, found in zip(all_clips, findings):
        plan.stale += [(feature, clip.id) for feature in found.stale]
        plan.displaced += [(feature, clip.id) for feature in found.displaced]
        plan.returned += [(feature, clip.id) for feature in found.returned]
    for clip, found in zip(clips, findings):
        if found.file_size is None:
            plan.vanished.add(clip.id)
        if not found.lacking:
            plan.skipped.append(clip.id)
        elif not found.needs_file:
            plan.work.append(Work(dataclasses.replace(clip, captions=()), found.lacking))
        elif found.file_size is None:
            plan.missing.append(clip.id)
        else:
            checksummed = tuple(filter(plan.sources.is_worth_reading_whole, filter(None, [clip.video, clip.audio])))
            bare = dataclasses.replace(clip, captions=())
            plan.work.append(Work(bare, found.lacking, found.file_size, checksummed))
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


def _other_local_clips(clips: list[Clip], store: Store) -> list[Clip]:
    """The store's other clips whose files can be read without a secret."""
    own_ids = {clip.id for clip in clips}
    others = [clip for clip in store.clips() if clip.video and clip.id not in own_ids]
    return [clip for clip in others if not (is_remote(clip.video or "") or is_remote(clip.audio or ""))]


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
