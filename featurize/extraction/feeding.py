"""Decode a group of clips: in turn on a CPU, or on several threads that keep one GPU busy."""

import contextlib
import queue
import threading
from collections.abc import Iterator, Sequence

from featurize.clip import Clip
from featurize.media.decode import Needs, decode
from featurize.media.item import Item

# For each clip: its items by feature, then None or the error that ended it.
Event = tuple[int, tuple[str, Item] | Exception | None]
BUNDLE = 8  # events that cross the queue together, which spares the threads most of their waking
QUEUED_BUNDLES = 64


def default_decoders(device: str, workers: int = 1) -> int:
    """For each of so many workers on this machine. One core of a GPU's share is left to drive it."""
    from dask.system import CPU_COUNT  # unlike the standard library's, it heeds a container's quota

    return max(2, min(16, CPU_COUNT // workers - 1)) if device == "cuda" else 1


def _events(index: int, clip: Clip, needs: Needs) -> Iterator[Event]:
    try:
        for event in decode(clip, needs):
            yield index, event
    except Exception as error:  # noqa: BLE001  (the boundary around one clip)
        yield index, error
    else:
        yield index, None


def feed(jobs: Sequence[tuple[Clip, Needs]], threads: int) -> Iterator[Event]:
    if threads <= 1:
        for index, job in enumerate(jobs):
            yield from _events(index, *job)
        return
    todo = iter(list(enumerate(jobs)))
    bundles: queue.Queue[list[Event] | None] = queue.Queue(QUEUED_BUNDLES)
    stop = threading.Event()

    def put(bundle: list[Event] | None) -> None:
        while not stop.is_set():
            with contextlib.suppress(queue.Full):
                return bundles.put(bundle, timeout=0.1)

    def work() -> None:
        for index, job in todo:
            bundle: list[Event] = []
            for event in _events(index, *job):
                if stop.is_set():
                    return
                bundle.append(event)
                if len(bundle) == BUNDLE:
                    put(bundle)
                    bundle = []
            put(bundle)
        put(None)

    running = min(threads, len(jobs))
    for _ in range(running):
        threading.Thread(target=work, daemon=True).start()
    try:
        while running:
            bundle = bundles.get()
            running -= bundle is None
            yield from bundle or ()
    finally:
        stop.set()
