"""The work that an executor takes, while a planner in another thread may still be finding more."""

import threading
from collections import deque
from collections.abc import Iterator
from typing import Protocol

from featurize.extraction.job import Work


class Batch(Protocol):
    """A list of work, or what stands in for one."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Work]: ...


class WorkQueue:
    """Batches of work, each of which has all the spans of its videos. `total` counts all clips so far."""

    def __init__(self) -> None:
        self.total = 0
        self.is_closed = False
        self._batches: deque[Batch] = deque()
        self._error: BaseException | None = None
        self._changed = threading.Condition()

    @classmethod
    def of(cls, work: Batch) -> "WorkQueue":
        """For work that is all known."""
        queue = cls()
        queue.put(work)
        queue.close()
        return queue

    def __bool__(self) -> bool:
        """Whether `take` may still give something."""
        with self._changed:
            return bool(self._batches or self._error or not self.is_closed)

    def put(self, batch: Batch) -> None:
        with self._changed:
            if batch:
                self._batches.append(batch)
                self.total += len(batch)
                self._changed.notify_all()

    def close(self, error: BaseException | None = None) -> None:
        """Say that no more will come, and why if that is an error."""
        with self._changed:
            self.is_closed = True
            self._error = error
            self._changed.notify_all()

    def take(self, wait_seconds: float = 0) -> list[Work]:
        """The next batch, or nothing if none comes in that time. Raises the error with which the queue was closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._batches or self.is_closed, wait_seconds)
            if self._error:
                raise self._error
            return list(self._batches.popleft()) if self._batches else []
