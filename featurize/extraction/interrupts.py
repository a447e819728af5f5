"""Let Ctrl-C wait for the batch of captions that is being written.

A language model writes the captions of a batch side by side, and returns them together. A stop in the middle would lose
those that have ended. Other batches are quick, or are only a part of their clips, and are not waited for.
"""

import contextlib
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

from featurize.extractors.base import Extractor

log = logging.getLogger(__name__)
NOTICE = "Finishing the captions that are being written. Press Ctrl-C again to stop without them."


def writes_captions(extractor: Extractor) -> bool:
    return extractor.role == "caption"


class BatchGuard:
    """Knows whether a batch of captions has begun and is not yet stored, and puts off a stop until it is."""

    def __init__(self) -> None:
        self._is_busy = False
        self._stop: Callable[[], object] | None = None

    def begin(self) -> None:
        self._is_busy = True

    def end(self) -> None:
        """Calls the function that was put off, which is expected to raise."""
        self._is_busy = False
        stop = self._stop
        self._stop = None
        if stop:
            stop()

    def put_off(self, stop: Callable[[], object]) -> bool:
        """Have `stop` called at the end of the batch. False if there is no batch, or a stop waits already."""
        if not self._is_busy or self._stop:
            return False
        self._stop = stop
        return True


@contextlib.contextmanager
def guarded_signals(guard: BatchGuard) -> Iterator[None]:
    """The first SIGINT or SIGTERM during a batch is handled at its end. Signals that Python ignores are left alone."""
    if threading.current_thread() is not threading.main_thread():  # no other thread is interrupted
        yield
        return
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT.value, signal.SIGTERM.value)}
    earlier = {number: handler for number, handler in handlers.items() if callable(handler)}

    def handle(number: int, frame: FrameType | None) -> None:
        if guard.put_off(lambda: earlier[number](number, None)):
            log.info(NOTICE)
        else:
            earlier[number](number, frame)

    try:
        for number in earlier:
            signal.signal(number, handle)
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
