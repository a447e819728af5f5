"""Keep a copy of a feature's rows in the cache, in a few large files, and in step with the store.

A segment holds the rows of some clips, and the version that each had in the store. It is never changed. Once one of
its clips has changed or gone, its other clips move to a new segment. So no stale row is ever searched, writers need
no lock, and a build that is killed keeps the segments that it has finished.
"""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from featurize.engines.threads import process_wide
from featurize.errors import counted
from featurize.features import Features
from featurize.files.cache import key_of
from featurize.files.cache_folders import CacheFolder
from featurize.retrieval.reading import read_clips
from featurize.store.store import Store

log = logging.getLogger(__name__)
FORMAT = 2
INDEXES = "indexes"
SEGMENT_BYTES = 128 << 20
MIN_CLIPS_TO_MENTION = 1000  # which take about a second

# From a clip's rows in the store to those that are indexed, one for each.
Prepare = Callable[[Features], np.ndarray]


@process_wide
def _one_blas_thread() -> Iterator[None]:
    """A clip's product is small. Where the cores are busy, threads wait for each other 30 times as long as it takes."""
    with threadpool_limits(1, "blas"):
        yield


class Segment:
    """`clips` gives each id's version and number of rows, in the order of the rows. A clip may have none."""

    def __init__(self, folder: CacheFolder, listed: list[tuple[str, str, int]], arrays: dict[str, np.ndarray]) -> None:
        self.folder = folder
        self.clips = {clip_id: (version, rows) for clip_id, version, rows in listed}
        self.values = arrays["values"]
        self.times = arrays["times"]

    @classmethod
    def read(cls, folder: CacheFolder) -> "Segment | None":
        """None unless the segment is whole."""
        saved = folder.read()
        return None if saved is None else cls(folder, saved.facts, saved.arrays)

    @classmethod
    def write(cls, index: CacheFolder, clips: list[tuple[str, str, Features]]) -> "Segment":
        """From each clip's id, version and rows. Where the cache cannot be written, the segment stays in memory."""
        listed = [(clip_id, version, len(rows)) for clip_id, version, rows in clips]
        folder = index.child(key_of(listed))
        values = np.concatenate([rows.values for _, _, rows in clips])
        times = np.concatenate([rows.times for _, _, rows in clips])
        arrays = {"values": values, "times": times}
        try:
            folder.save(listed, arrays)
        except OSError as error:
            log.warning("Cannot keep the index in %s (%s). $FEATURIZE_CACHE names another place.", index.path, error)
        return cls.read(folder) or cls(folder, listed, arrays)

    @property
    def is_full(self) -> bool:
        return self.values.nbytes >= SEGMENT_BYTES

    def each_clip(self) -> Iterator[tuple[str, str, Features]]:
        """Each clip's id, version and rows."""
        start = 0
        for clip_id, (version, rows) in self.clips.items():
            end = start + rows
            yield clip_id, version, Features(self.values[start:end], self.times[start:end])
            start = end

    def derived(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """An array that follows from the rows. It is computed once, and deleted with the segment."""
        folder = self.folder.child(name)
        if saved := folder.read():
            return saved.arrays["array"]
        array = compute()
        with contextlib.suppress(OSError):
            folder.save(None, {"array": array})
        return array


class Segments:
    """The segments of one feature of one store. `kind` identifies `prepare`, and is fit for JSON."""

    def __init__(self, store: Store, feature: str, kind: object, prepare: Prepare) -> None:
        self.feature = feature
        self.prepare = prepare
        key = key_of(FORMAT, store.location, feature, store.written_recipe(feature).id, kind)
        self.folder = CacheFolder.named(INDEXES, key)
        self._loaded: list[Segment] = []

    def update(self, store: Store) -> list[Segment]:
        """Segments that hold exactly the store's present rows. Only clips that are new or changed are read from it."""
        lacking = store.versions(self.feature)
        kept = []
        outdated = []
        for segment in self._on_hand():
            if all(lacking.get(clip_id) == version for clip_id, (version, _) in segment.clips.items()):
                kept.append(segment)
                for clip_id in segment.clips:
                    del lacking[clip_id]
            else:
                outdated.append(segment)
        if lacking:  # so that small additions do not pile up small segments
            for segment in [segment for segment in kept if not segment.is_full]:
                kept.remove(segment)
                outdated.append(segment)
                lacking |= {clip_id: version for clip_id, (version, _) in segment.clips.items()}
            with _one_blas_thread():
                kept += self._write(self._gather(store, lacking, outdated))
        self._loaded = kept
        self._tidy()
        return kept

    def _on_hand(self) -> list[Segment]:
        """Those in memory, then those that an earlier or another process has left in the cache."""
        others = map(Segment.read, self._folders_not_loaded())
        return [*self._loaded, *filter(None, others)]

    def _gather(
        self, store: Store, wanted: dict[str, str], outdated: list[Segment]
    ) -> Iterator[tuple[str, str, Features]]:
        """The wanted versions of clips: from outdated segments where these have them, or else from the store."""
        unread = dict(wanted)
        for segment in outdated:
            for clip_id, version, rows in segment.each_clip():
                if unread.get(clip_id) == version:
                    del unread[clip_id]
                    yield clip_id, version, rows
        if len(unread) >= MIN_CLIPS_TO_MENTION:
            log.info("Indexing %s of %s", self.feature, counted(len(unread), "clip"))
        for clip_id, rows in read_clips(store, self.feature, list(unread), partial(store.read, self.feature)):
            yield clip_id, unread[clip_id], Features(self.prepare(rows), rows.times)

    def _write(self, clips: Iterable[tuple[str, str, Features]]) -> Iterator[Segment]:
        gathered = []
        size = 0
        for clip_id, version, rows in clips:
            gathered.append((clip_id, version, rows))
            size += rows.values.nbytes
            if size >= SEGMENT_BYTES:
                yield Segment.write(self.folder, gathered)
                gathered = []
                size = 0
        if gathered:
            yield Segment.write(self.folder, gathered)

    def _folders_not_loaded(self) -> list[CacheFolder]:
        loaded = {segment.folder.path for segment in self._loaded}
        return [folder for folder in self.folder.children() if folder.path not in loaded]

    def _tidy(self) -> None:
        """Delete this index's other segments, and the indexes that nobody has used for a long time."""
        for folder in self._folders_not_loaded():
            folder.delete()
        self.folder.mark_used()
        CacheFolder.named(INDEXES).prune()
