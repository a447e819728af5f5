"""A progress bar that also shows how far the work is where the output goes to a file."""

import io
import logging
import sys
import time
from collections.abc import Iterable
from typing import Any, TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)
LOG_SECONDS = 30.0
DELAY_SECONDS = 1.0  # quick work shows no bar
Item = TypeVar("Item")


class ProgressBar(tqdm):
    """A bar on a terminal, and elsewhere a line of the log now and then. It takes tqdm's arguments."""

    def __init__(self, *arguments: Any, name: str | None = None, **options: Any) -> None:
        """The Hub's client may give a `name`, which tqdm does not take."""
        self._is_logged = not (sys.stderr and sys.stderr.isatty())
        self._logged_at = time.monotonic()
        options |= {"leave": False, "disable": False, "delay": DELAY_SECONDS}
        if self._is_logged:
            counts = "{n_fmt} of {total_fmt}{unit}" if "unit" in options else "{n_fmt} of {total_fmt}"
            line = "{desc}: " + counts + ", {remaining} left"
            options |= {"file": io.StringIO(), "bar_format": line, "mininterval": 0}  # `display` keeps its own pace
        super().__init__(*arguments, **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if not self._is_logged:
            super().display(msg, pos)
        elif msg is None and time.monotonic() - self._logged_at >= LOG_SECONDS:
            self._logged_at = time.monotonic()
            log.info("%s", str(self))


def with_progress(items: Iterable[Item], label: str, total: int, units: str, done: int = 0) -> Iterable[Item]:
    """Shown wherever the log is, as in a command. `done` of the `total` came before these items."""
    if not log.isEnabledFor(logging.INFO):
        return items
    return ProgressBar(items, label, total, initial=done, unit=f" {units}")
