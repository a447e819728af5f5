"""End a worker's process when a clip hangs it."""

import contextlib
import faulthandler
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

BEAT_SECONDS = 1.0


@contextlib.contextmanager
def watchdog(timeout: float, on_beat: Callable[[], None]) -> Iterator[Callable[[], None]]:
    """Gives a function to call at each sign of progress. After `timeout` seconds without one, the process ends.

    faulthandler's thread needs no GIL to end it, so this works while C code holds the GIL.
    """
    last_beat = time.monotonic() - BEAT_SECONDS
    with Path(os.devnull).open("w") as nowhere:

        def heartbeat() -> None:
            nonlocal last_beat
            if time.monotonic() - last_beat >= BEAT_SECONDS:
                last_beat = time.monotonic()
                faulthandler.dump_traceback_later(timeout + BEAT_SECONDS, exit=True, file=nowhere)
                on_beat()

        try:
            heartbeat()
            yield heartbeat
        finally:
            faulthandler.cancel_dump_traceback_later()
