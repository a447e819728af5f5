"""Decode a group of clips: in turn on a CPU, or on several threads that keep one GPU busy."""

import contextlib
import queue
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from featurize.clip import Clip
from featurize.media.decode import Needs, decode
from featurize.media.item import Item, StreamFault, Untreated

BUNDLE_EVENTS = 8  # events that cross the queue together, which spares the threads most of their waking
QUEUED_BUNDLES = 64
MAX_DECODERS = 16


@dataclass(frozen=True)
class Finished:
    """A clip's last event. `error` is what ended it early."""

    error: Exception | None = None


Request = tuple[Clip, Needs]
# The index of a request, and what the decoder has made of it for one feature.
Event = tuple[int, tuple[str, Item | StreamFault | Untreated] | Finished]


def default_decoders(device: str, workers: int = 1) -> int:
    """For each of so many workers on this machine. One core of a GPU's share is left to drive it."""
    if device != "cuda":
        return 1
    from dask.system import CPU_COUNT  # unlike the standard library's, it heeds a container's quota

    return max(2, min(MAX_DECODERS, CPU_COUNT // workers - 1))


def feed(requests: Sequence[Request], threads: int) -> Iterator[Event]:
    """Each clip's events are in order. With several threads, those of different clips are interleaved."""
    if threads > 1:
        yield from _DecodingThreads(requests, threads).events()
        return
    for index, request in enumerate(requests):
        yield from _events_of(index, request)


def _events_of(index: int, request: Request) -> Iterator[Event]:
    try:
        for event in decode(*request):
            yield index, event
    except Exception as error:  # noqa: BLE001  (the boundary around one clip)
        yield index, Finished(error)
    else:
        yield index, Finished()


class _DecodingThreads:
    def __init__(self, requests: Sequence[Request], threads: int) -> None:
        self.to_do = iter(list(enumerate(requests)))  # shared: taking the next of a list is atomic
        self.threads = min(threads, len(requests))
        self.bundles: queue.Queue[list[Event] | None] = queue.Queue(QUEUED_BUNDLES)  # None: a thread has ended
        self.stop = threading.Event()

    def events(self) -> Iterator[Event]:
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
        for index, request in self.to_do:
            bundle: list[Event] = []
            for event in _events_of(index, request):
                if self.stop.is_set():
                    return
                bundle.append(event)
                if len(bundle) == BUNDLE_EVENTS:
                    self._put(bundle)
                    bundle = []
            self._put(bundle)
        self._put(None)

    def _put(self, bundle: list[Event] | None) -> None:
        while not self.stop.is_set():
            with contextlib.suppress(queue.Full):
                self.bundles.put(bundle, timeout=0.1)
                return
