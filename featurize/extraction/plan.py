"""Work out what a store lacks, a batch of clips at a time."""

import dataclasses
import hashlib
import pickle
import threading
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from featurize.clip import Clip, values_of
from featurize.extraction.comparison import Comparison, Findings
from featurize.extraction.continuation import Continuation
from featurize.extraction.extraction_job import ExtractionJob
from featurize.extraction.job import Work
from featurize.extraction.misread import unchecked_features
from featurize.files.locations import is_numbered, is_url, may_be_any_file
from featurize.files.versions import is_remote
from featurize.inputs.clip_list import ClipList, clip_batches, in_batches
from featurize.redaction import without_secrets
from featurize.store.staleness import REMOTE_THREADS, had_same_query, recorded_places
from featurize.store.store import Store

Array = tuple[str, str]  # a feature, and a clip's id


class PlannedWork:
    """A batch of work. It is compressed until it is iterated over, since that of a million clips may be waiting."""

    def __init__(self, work: Sequence[Work] = ()) -> None:
        self.features: set[str] = set().union(*{item.features for item in work})  # those that some clip lacks
        self._count = len(work)
        rows = [(values_of(item.clip), item.features, item.size, item.checksummed) for item in work]
        self._compressed = zlib.compress(pickle.dumps(rows), level=1)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Work]:
        rows = pickle.loads(zlib.decompress(self._compressed))  # these bytes never leave the process
        return (Work(Clip.from_values(*values), *rest) for values, *rest in rows)


@dataclass
class Plan:
    """What is to be done for one batch of clips."""

    rows: np.ndarray  # the numbers of its clips, in the list that is planned for
    unlisted: ClipList  # the clips that the store's manifest does not have just so, as it is to have them
    work: PlannedWork = field(default_factory=PlannedWork)
    skipped: int = 0
    missing: list[str] = field(default_factory=list)
    stale: list[Array] = field(default_factory=list)  # of another file or span, or misread, and to be set aside
    displaced: list[Array] = field(default_factory=list)  # likewise, as their upstream has changed or is about to
    returned: list[Array] = field(default_factory=list)  # set aside earlier, and current again

    def note_arrays(self, clip: Clip, found: Findings) -> None:
        self.stale += [(feature, clip.id) for feature in found.stale]
        self.displaced += [(feature, clip.id) for feature in found.displaced]
        self.returned += [(feature, clip.id) for feature in found.returned]


class PlanningStopped(Exception):
    """Another thread has called `Planner.stop`."""


def in_shard(clips: ClipList, shard: tuple[int, int]) -> ClipList:
    """By a hash of the id, so that the shards need not list the clips in the same order."""
    index, count = shard

    def shard_of(clip: Clip) -> int:
        digest = hashlib.sha256(clip.id.encode(errors="surrogatepass")).digest()
        return int.from_bytes(digest[:8]) % count

    return clips.take(np.flatnonzero([shard_of(clip) == index for clip in clips]))


class Planner:
    """Changes nothing. It compares with the store as that was when the planner was made.

    Stale rows are looked for in all of the store's features, and in its other clips of the same files too. Before a
    feature of an earlier decoder goes on, they are looked for in all clips, so that it never mixes the two readings.
    `checked` names the features for which that is done.
    """

    def __init__(self, clips: ClipList, job: ExtractionJob, store: Store, fitted: Continuation) -> None:
        self._clips = clips
        self._store = store
        self._manifest = store.manifest
        self._unchecked = unchecked_features(store, fitted.kept)
        self._reads_sound = "sound" in job.input_kinds.values() or bool(job.may_read_sound_file)
        self._has_other_clips = len(self._manifest) > clips.columns["is_listed"].sum()
        self._relatives: set[str] = set()  # noted only where all other clips are looked at too
        self._stopping = threading.Event()
        self.checked = [] if job.options.shard else self._unchecked  # the other shards look at their own clips
        expected = max(len(clips), len(self._manifest)) if self.checked else len(clips)
        self.comparison = Comparison(job, store, fitted, expected)

    def plans(self) -> Iterator[Plan]:
        """One for each batch. All the clips of a video are in the same one."""
        for rows in in_batches(np.arange(len(self._clips)), self._clips.families()):
            yield self._plan_for(rows)
        for others in clip_batches(self._other_local_clips()) if self.checked else ():
            plan = Plan(np.arange(0), ClipList())
            for clip, found in zip(others, self._compare([], [], others)):
                plan.note_arrays(clip, found)
            yield plan

    def stop(self) -> None:
        """Have `plans` raise PlanningStopped soon."""
        self._stopping.set()

    def close(self) -> None:
        """Free the tables that it has compared with."""
        self.comparison.entries.clear()
        del self._manifest

    def _plan_for(self, rows: np.ndarray) -> Plan:
        clips = self._clips.at(rows)
        is_listed = self._clips.columns["is_listed"][rows].tolist()
        unlisted = [place for place, listed in enumerate(is_listed) if not listed]
        lines = self._manifest.find([clips[place].id for place in unlisted])
        for place in unlisted:
            line = lines.get(clips[place].id)
            if line and not self._reads_sound and _lacks_stored_sound(clips[place], line):
                clips[place] = self._clips[rows[place]] = _with_sound_of(clips[place], line)
        relatives = self._stored_relatives(clips, listed_count=len(clips) - len(unlisted))
        findings = self._compare(clips, is_listed, relatives)

        plan = Plan(rows, self._clips.take(rows[unlisted]))
        for clip, found in zip([*clips, *relatives], findings):
            if found.stale or found.displaced or found.returned:
                plan.note_arrays(clip, found)
        work = []
        for clip, found in zip(clips, findings):
            if not found.lacking:
                plan.skipped += 1
            elif found.needs_file and found.file_size is None:
                plan.missing.append(clip.id)
            else:
                work.append(self._work_on(clip, found))
        plan.work = PlannedWork(work)
        for number, place in enumerate(unlisted):
            if clips[place].id in lines and findings[place].file_size is None:
                # A clip whose video is not there keeps the place and span that its features came from.
                plan.unlisted[number] = clips[place].without_files()
        return plan

    def _work_on(self, clip: Clip, found: Findings) -> Work:
        bare = dataclasses.replace(clip, captions=()) if clip.captions else clip
        if not found.needs_file:
            return Work(bare, found.lacking)
        files = filter(None, [clip.video, clip.audio])
        checksummed = tuple(filter(self.comparison.sources.is_worth_reading_whole, files))
        return Work(bare, found.lacking, found.file_size or 0, checksummed)

    def _compare(self, own: list[Clip], is_listed: list[bool], others: list[Clip]) -> list[Findings]:
        """The findings for the clips that are asked for, and then for others of the store."""
        clips = [*own, *others]
        entries = self.comparison.begin_batch(own, clips)
        flags = [*is_listed, *[True] * len(others)]

        def compare(place: int) -> Findings:
            if self._stopping.is_set():
                raise PlanningStopped
            return self.comparison.of(clips[place], entries[place], flags[place], is_asked_for=place < len(own))

        if not (is_url(self._store.location) or is_url(clips[0].video or "") or self._unchecked):
            return list(map(compare, range(len(clips))))
        pool = ThreadPoolExecutor(REMOTE_THREADS)
        try:
            return list(pool.map(compare, range(len(clips))))
        finally:
            pool.shutdown(cancel_futures=True)

    def _stored_relatives(self, clips: list[Clip], listed_count: int) -> list[Clip]:
        """The store's other clips of these clips' videos, such as their shots, with the locations to read them by."""
        if not self._has_other_clips:
            return []
        videos = {without_secrets(clip.video): clip.video for clip in clips if clip.video}
        if self._manifest.count_having("video", videos) <= listed_count and all(clip.video for clip in clips):
            return []
        found = self._clips.others_among(self._manifest.having("video", videos))
        features = self._store.features if found else []
        relatives = []
        for clip in found:
            if not clip.video or may_be_any_file(clip.video) or is_numbered(clip.id):
                continue
            location = videos[clip.video]
            if not is_remote(location) or had_same_query(recorded_places(self._store, features, clip.id), location):
                relatives.append(dataclasses.replace(clip, video=location))
        if self.checked:
            self._relatives.update(clip.id for clip in relatives)
        return relatives

    def _other_local_clips(self) -> Iterator[Clip]:
        """The store's remaining clips whose files can be read without a secret."""
        for batch in self._manifest.batches():
            for clip in self._clips.others_among(batch):
                is_local = clip.video and not (is_remote(clip.video) or is_remote(clip.audio or ""))
                if is_local and clip.id not in self._relatives:
                    yield clip


def _lacks_stored_sound(clip: Clip, line: Clip) -> bool:
    """A run that reads no sound has no say in which file that comes from."""
    return bool(line.audio) and not clip.audio and line.span() == clip.without_secrets().span()


def _with_sound_of(clip: Clip, line: Clip) -> Clip:
    return dataclasses.replace(clip, audio=line.audio, audio_start=line.audio_start, audio_end=line.audio_end)
