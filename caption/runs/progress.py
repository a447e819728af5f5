"""Show how far a long loop is: with a bar in a terminal, and with a line now and then where output goes to a file."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)
LOG_SECONDS = 30
Item = TypeVar("Item")


def with_progress(items: Iterable[Item], label: str, total: int, units: str, done: int = 0) -> Iterator[Item]:
    """`done` of the `total` came before these items."""
    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        yield from tqdm(items, label, total, leave=False, initial=done, unit=f" {units}", delay=1)
        return
    started = time.monotonic()
    last_logged = started
    for count, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now - last_logged >= LOG_SECONDS:
            last_logged = now
            left = tqdm.format_interval((total - done - count) * (now - started) / count)
            log.info("%s: %s of %s %s, %s left", label, f"{done + count:,}", f"{total:,}", units, left)
