"""Decode a group of clips: in turn on a CPU, or on several threads that keep one GPU busy."""

import contextlib
import math
import queue
import threading
from collections.abc import Iterator, Sequence

from featurize.media.decode import ClipEvent, Finished, Request, decode_together, passes
from featurize.media.reopening import KeptOpen

__all__ = ["Finished", "default_decoders", "feed"]

BUNDLE_EVENTS = 32  # events that cross the queue together, which spares the threads most of their waking
QUEUED_BUNDLES = 16
MAX_DECODERS = 16


def default_decoders(device: str, workers: int = 1) -> int:
    """For each of so many workers on this machine. One core of a GPU's share is left to drive it."""
    if device != "cuda":
        return 1
    from dask.system import CPU_COUNT  # unlike the standard library's, it heeds a container's quota

    return max(2, min(MAX_DECODERS, CPU_COUNT // workers - 1))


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


class _DecodingThreads:
    def __init__(self, requests: Sequence[Request], threads: int) -> None:
        self.requests = requests
        self.to_do = iter(_passes_for_threads(requests, threads))  # shared: taking the next of a list is atomic
        self.threads = min(threads, len(requests))
        self.bundles: queue.Queue[list[ClipEvent] | None] = queue.Queue(QUEUED_BUNDLES)  # None: a thread has ended
        self.stop = threading.Event()

    def events(self) -> Iterator[ClipEvent]:
        for _ in range(self.threads):
            threading.Thread(target=self._decode, daemon=True).start()
        running = self.threads
        try:
            while running:
                bundle = self.bundles.get()
                if bundle is None:
                    running -= 1
                else:
                    yield from bundle
        finally:
            self.stop.set()

    def _decode(self) -> None:
        with contextlib.closing(KeptOpen()) as files:
            self._decode_passes(files)

    def _decode_passes(self, files: KeptOpen) -> None:
        for indices in self.to_do:
            bundle: list[ClipEvent] = []
            for event in _events_of(self.requests, indices, files):
                if self.stop.is_set():
                    return
                bundle.append(event)
                if len(bundle) == BUNDLE_EVENTS:
                    self._put(bundle)
                    bundle = []
            self._put(bundle)
        self._put(None)

    def _put(self, bundle: list[ClipEvent] | None) -> None:
        while not self.stop.is_set():
            with contextlib.suppress(queue.Full):
                self.bundles.put(bundle, timeout=0.1)
                return
