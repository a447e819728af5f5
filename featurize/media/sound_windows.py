"""Cut a clip's samples into an extractor's windows: those of the whole clip, or of each of its spans."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from featurize.media.item import Item
from featurize.needs import Sound


class Windows:
    """Cuts a run of samples into windows."""

    def __init__(self, needs: Sound) -> None:
        self.samples_seen = 0
        self._needs = needs
        self._windows_done = 0
        self._buffer = np.empty(0, np.float32)

    def push(self, samples: np.ndarray) -> Iterator[Item]:
        """The windows that these samples complete."""
        window_start = self._windows_done * self._needs.hop
        between_windows = max(0, window_start - self.samples_seen)  # where the hop is longer than the window
        self.samples_seen += len(samples)
        self._buffer = np.concatenate([self._buffer, samples[between_windows:]])
        while len(self._buffer) >= self._needs.window:
            yield self._item(self._buffer[: self._needs.window])
            self._buffer = self._buffer[self._needs.hop :]

    def finish(self) -> Iterator[Item]:
        """A last, padded window, if there are samples that no window has held. The only window is never dropped."""
        if self._windows_done and self._needs.last_window == "drop":
            return
        overlap = max(0, self._needs.window - self._needs.hop) if self._windows_done else 0
        if len(self._buffer) > overlap:
            yield self._item(self._buffer)

    def _item(self, samples: np.ndarray) -> Item:
        needs = self._needs
        start = self._windows_done * needs.hop
        self._windows_done += 1
        padded = np.zeros(needs.window, np.float32)
        padded[: len(samples)] = samples
        return Item(padded, start / needs.rate, needs.window / needs.rate, (start + len(samples)) / needs.rate)


class _Span:
    """The windows of one span. `first` and `stop` count samples from the clip's start."""

    def __init__(self, needs: Sound, start: float, end: float) -> None:
        self.first = round(start * needs.rate)
        self.stop = round(end * needs.rate)
        self._start = start
        self._end = end
        self._windows = Windows(needs)
        self._ready: list[Item] = []

    def add(self, samples: np.ndarray) -> None:
        self._ready += self._windows.push(samples)

    def finish(self) -> None:
        if not self._windows.samples_seen:
            self.add(np.zeros(1, np.float32))
        self._ready += self._windows.finish()

    def take(self) -> Iterator[Item]:
        """The windows that are ready, on the clip's clock."""
        for item in self._ready:
            yield item._replace(start=self._start + item.start, end=min(self._start + item.end, self._end))
        self._ready = []


class SpanWindows:
    """Cuts each of `needs.spans` as `Windows` cuts a clip, and gives the windows in the order of the spans.

    Each span has at least one window, unless the clip has no sound at all. Windows are held only while an earlier span
    overlaps theirs.
    """

    def __init__(self, needs: Sound) -> None:
        self.samples_seen = 0
        self._spans = deque(_Span(needs, start, end) for start, end in needs.spans or ())

    def push(self, samples: np.ndarray) -> Iterator[Item]:
        """The windows that these samples complete."""
        first = self.samples_seen
        self.samples_seen += len(samples)
        for span in self._spans:
            if span.first >= self.samples_seen:
                break
            span.add(samples[max(0, span.first - first) : max(0, span.stop - first)])
        return self._release(self.samples_seen)

    def finish(self) -> Iterator[Item]:
        """The windows of the spans that reach past the sound's end."""
        return self._release(math.inf) if self.samples_seen else iter(())

    def _release(self, reached: float) -> Iterator[Item]:
        while self._spans and self._spans[0].stop <= reached:
            span = self._spans.popleft()
            span.finish()
            yield from span.take()
        if self._spans:
            yield from self._spans[0].take()


def windows_for(needs: Sound) -> Windows | SpanWindows:
    """What cuts a clip's samples for this feature."""
    return SpanWindows(needs) if needs.spans else Windows(needs)
