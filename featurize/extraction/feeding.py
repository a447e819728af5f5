"""Decode a group of clips: in turn with the networks, or on several threads that keep them busy."""

import collections
import contextlib
import math
import threading
from collections.abc import Iterator, Sequence

from featurize.extraction.worker_count import cores
from featurize.media.decode import ClipEvent, Finished, Request, decode_together, passes
from featurize.media.item import Item
from featurize.media.reopening import KeptOpen

__all__ = ["Finished", "default_decoders", "feed"]

# Events cross the queue in bundles, which spares the threads most of their waking. A bundle ends at either limit.
BUNDLE_EVENTS = 32
BUNDLE_BYTES = 8 << 20
QUEUED_BUNDLES = 16
QUEUED_BYTES = 256 << 20  # one window of Inception I3D is 10 MB
MAX_DECODERS = 16


def default_decoders(device: str, workers: int = 1, machine_cores: int | None = None) -> int:
    """For each of so many workers on a machine, by default this one. One core of a GPU's share is left to drive it."""
    if device == "cpu":
        return 1
    return max(2, min(MAX_DECODERS, (machine_cores or cores()) // workers - 1))


def feed(requests: Sequence[Request], threads: int) -> Iterator[ClipEvent]:
    """Each clip's events are in order. Those of different clips may be interleaved."""
    if threads > 1:
        yield from _DecodingThreads(requests, threads).events()
        return
    with contextlib.closing(KeptOpen()) as files:
        for indices in passes(requests):
            yield from _events_of(requests, indices, files)


def _events_of(requests: Sequence[Request], indices: list[int], files: KeptOpen) -> Iterator[ClipEvent]:
    for position, event in decode_together([requests[index] for index in indices], files.open):
        yield indices[position], event


def _passes_for_threads(requests: Sequence[Request], threads: int) -> list[list[int]]:
    """Cuts up a pass that has more than one thread's share of the clips."""
    share = math.ceil(len(requests) / threads)
    found = []
    for indices in passes(requests):
        found += [indices[first : first + share] for first in range(0, len(indices), share)]
    return found


def _bytes_of(clip_event: ClipEvent) -> int:
    _, event = clip_event
    if isinstance(event, Finished):
        return 0
    _, part = event
    return part.data.nbytes if isinstance(part, Item) and part.data is not None else 0


class _DecodingThreads:
    def __init__(self, requests: Sequence[Request], threads: int) -> None:
        self.requests = requests
        self.to_do = iter(_passes_for_threads(requests, threads))  # shared: taking the next of a list is atomic
        self.threads = min(threads, len(requests))
        self.changed = threading.Condition()  # guards the three below
        self.bundles: collections.deque[list[ClipEvent] | None] = collections.deque()  # None: a thread has ended
        self.queued_bytes = 0
        self.is_stopped = False

    def events(self) -> Iterator[ClipEvent]:
        for _ in range(self.threads):
            threading.Thread(target=self._decode, daemon=True).start()
        running = self.threads
        try:
            while running:
                bundle = self._take()
                if bundle is None:
                    running -= 1
                else:
                    yield from bundle
        finally:
            with self.changed:
                self.is_stopped = True
                self.changed.notify_all()

    def _decode(self) -> None:
        with contextlib.closing(KeptOpen()) as files:
            self._decode_passes(files)

    def _decode_passes(self, files: KeptOpen) -> None:
        for indices in self.to_do:
            bundle: list[ClipEvent] = []
            bundle_bytes = 0
            for event in _events_of(self.requests, indices, files):
                if self.is_stopped:
                    return
                bundle.append(event)
                bundle_bytes += _bytes_of(event)
                if len(bundle) == BUNDLE_EVENTS or bundle_bytes >= BUNDLE_BYTES:
                    self._put(bundle)
                    bundle = []
                    bundle_bytes = 0
            self._put(bundle)
        self._put(None)

    def _has_room(self) -> bool:
        return len(self.bundles) < QUEUED_BUNDLES and self.queued_bytes < QUEUED_BYTES

    def _put(self, bundle: list[ClipEvent] | None) -> None:
        with self.changed:
            self.changed.wait_for(lambda: self.is_stopped or self._has_room())
            self.bundles.append(bundle)
            self.queued_bytes += sum(map(_bytes_of, bundle or []))
            self.changed.notify_all()

    def _take(self) -> list[ClipEvent] | None:
        with self.changed:
            self.changed.wait_for(lambda: self.bundles)
            bundle = self.bundles.popleft()
            self.queued_bytes -= sum(map(_bytes_of, bundle or []))
            self.changed.notify_all()
        return bundle
