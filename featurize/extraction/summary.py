"""Count a run's clips as they finish, show its progress, and sum it up."""

import logging
import sys
import time
from dataclasses import dataclass, field
from typing import Any

from tqdm import tqdm

log = logging.getLogger(__name__)
LOG_SECONDS = 30


@dataclass(frozen=True)
class Outcome:
    id: str
    cause: str | None = None  # of its failure
    seconds: float = 0
    partial: bool = False
    empty: tuple[str, ...] = ()  # the features that got no rows


@dataclass
class Summary:
    """The counts are of clips. `seconds` adds up each stage over all workers; "wall" is the whole run."""

    store: str
    done: int = 0
    skipped: int = 0
    missing: int = 0
    failed: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    missing_ids: list[str] = field(default_factory=list)
    partial_ids: list[str] = field(default_factory=list)
    empty: dict[str, int] = field(default_factory=dict)  # by feature: the clips without its picture or sound
    video_seconds: float = 0
    seconds: dict[str, float] = field(default_factory=dict)
    estimate: dict[str, Any] | None = None  # of a dry run


class Progress:
    """A progress bar in a terminal, and plain log lines elsewhere."""

    def __init__(self, summary: Summary, total: int) -> None:
        self.summary, self.total = summary, total
        self.start = self.logged = time.monotonic()
        shown = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
        self.bar = tqdm(total=total, unit="clip", disable=not shown, smoothing=0, leave=False)

    def add(self, outcome: Outcome) -> None:
        summary = self.summary
        if outcome.cause:
            summary.failed += 1
            summary.failures[outcome.id] = outcome.cause
        else:
            summary.done += 1
            summary.video_seconds += outcome.seconds
            summary.partial_ids += [outcome.id] * outcome.partial
            for name in outcome.empty:
                summary.empty[name] = summary.empty.get(name, 0) + 1
        self.bar.set_postfix_str(self._note(), refresh=False)
        self.bar.update()

    def add_seconds(self, stages: dict[str, float]) -> None:
        for stage, seconds in stages.items():
            self.summary.seconds[stage] = self.summary.seconds.get(stage, 0) + seconds

    def _note(self) -> str:
        speed = self.summary.video_seconds / (time.monotonic() - self.start)
        return f"{speed:.1f}x real time, {self.summary.failed} failed"

    def refresh(self) -> None:
        now, finished = time.monotonic(), self.summary.done + self.summary.failed
        if not self.bar.disable:
            self.bar.refresh()
        elif now - self.logged > LOG_SECONDS:
            self.logged, rate = now, finished / (now - self.start)
            left = tqdm.format_interval((self.total - finished) / rate) if rate else "unknown time"
            log.info("%d of %d clips, %.2f clips/s, %s, %s left", finished, self.total, rate, self._note(), left)

    def close(self) -> None:
        self.bar.close()
