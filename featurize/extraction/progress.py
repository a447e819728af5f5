"""Count a run's clips as they finish, and show how far it is."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Mapping

from tqdm import tqdm

from featurize.errors import counted
from featurize.extraction.job import Position
from featurize.extraction.summary import EngineFacts, Outcome, Summary
from featurize.extraction.work_queue import WorkQueue

log = logging.getLogger(__name__)
LOG_SECONDS = 30
LONG_CLIP_SECONDS = 30  # the position within a shorter clip is not worth showing


class Progress:
    """Fills in a Summary. It shows a progress bar in a terminal, and plain log lines elsewhere."""

    def __init__(
        self, summary: Summary, total: int | WorkQueue, on_outcome: Callable[[Outcome], object] | None = None
    ) -> None:
        self.on_outcome = on_outcome
        self.summary = summary
        self._total = total
        self.position: Position | None = None  # the latest that a worker has told
        self.started = time.monotonic()
        self.last_logged = self.started
        is_shown = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
        self.bar = tqdm(total=self.total, unit="clip", disable=not is_shown, smoothing=0, leave=False)

    @property
    def total(self) -> int:
        return self._total if isinstance(self._total, int) else self._total.total

    @property
    def _is_total_final(self) -> bool:
        return isinstance(self._total, int) or self._total.is_closed

    def add(self, outcome: Outcome) -> None:
        summary = self.summary
        self.position = None
        if outcome.cause:
            summary.failed += 1
            summary.failures[outcome.id] = outcome.cause
        else:
            summary.done += 1
            summary.video_seconds += outcome.seconds
        if outcome.damage:
            summary.partial_ids.append(outcome.id)
            summary.damage[outcome.id] = outcome.damage
        _count_each(summary.empty, outcome.empty)
        _count_each(summary.untreated, outcome.untreated)
        if not self.bar.disable:
            self.bar.total = self.total
            self.bar.set_postfix_str(", ".join(self._status()), refresh=False)
            self.bar.update()
        if self.on_outcome:
            self.on_outcome(outcome)

    def add_seconds(self, steps: Mapping[str, float]) -> None:
        for step, seconds in steps.items():
            self.summary.seconds[step] = self.summary.seconds.get(step, 0) + seconds

    def add_engines(self, engines: Mapping[str, list[EngineFacts]]) -> None:
        """Those of one worker. Workers on different machines may differ."""
        for feature, uses in engines.items():
            known = self.summary.engines.setdefault(feature, [])
            for use in uses:
                if use not in known:
                    known.append(use)

    def total_in_words(self) -> str:
        """It grows while clips are still being checked."""
        total = counted(self.total, "clip")
        return total if self._is_total_final else f"at least {total}"

    def _status(self) -> list[str]:
        parts = []
        if self.summary.video_seconds:
            speed = self.summary.video_seconds / max(time.monotonic() - self.started, 1e-9)
            parts.append(f"{speed:.1f}x real time")
        if self.summary.failed:
            parts.append(f"{self.summary.failed:,} failed")
        if self.position and self.position.seconds >= LONG_CLIP_SECONDS:
            parts.append(f"at {tqdm.format_interval(self.position.seconds)} of {self.position.id!r}")
        return parts

    def _log_line(self, elapsed: float) -> str:
        finished = self.summary.done + self.summary.failed
        parts = [f"{finished:,} of {self.total_in_words()}"]
        if finished:
            parts.append(f"{finished / elapsed:.2f} clips/s")
        parts += self._status()
        if finished and self._is_total_final:
            parts.append(f"{tqdm.format_interval((self.total - finished) * elapsed / finished)} left")
        return ", ".join(parts)

    def refresh(self) -> None:
        now = time.monotonic()
        if not self.bar.disable:
            self.bar.set_postfix_str(", ".join(self._status()))
        elif now - self.last_logged > LOG_SECONDS:
            self.last_logged = now
            log.info("%s", self._log_line(now - self.started))

    def close(self) -> None:
        self.bar.close()


def _count_each(counts: dict[str, int], features: Iterable[str]) -> None:
    for feature in features:
        counts[feature] = counts.get(feature, 0) + 1
