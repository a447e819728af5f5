"""Choose the frames that are on screen at an extractor's moments."""

from collections.abc import Callable, Iterator

import numpy as np

from featurize.media.item import Item
from featurize.needs import Frames, View

TOLERANCE = 1e-3
Show = Callable[[View], np.ndarray]


class _Packer:
    """Makes an item's data from its frames, or None where they are the very frames of the item before."""

    def __init__(self, needs: Frames) -> None:
        self.windowed = needs.window is not None
        self.last: list[np.ndarray] = []

    def __call__(self, frames: list[np.ndarray]) -> np.ndarray | None:
        if self.last and all(new is old for new, old in zip(frames, self.last)):
            return None
        self.last = frames
        return np.stack(frames) if self.windowed else frames[0]


class RateSampler:
    """A frame at every k/fps seconds before the end, gathered into windows that do not overlap."""

    def __init__(self, needs: Frames, fps: float) -> None:
        self.view, self.fps, self.window = needs.view, fps, needs.window or 1
        self.pack = _Packer(needs)
        self.ticks = 0
        self.frames: list[np.ndarray] = []

    def show(self, picture: Show, until: float) -> Iterator[Item]:
        """`picture` is on screen from the previous call's `until` to this one's."""
        while self.ticks / self.fps + TOLERANCE < until:
            # A full window waits for the next tick, because the clip may end before its time is up.
            if len(self.frames) == self.window:
                yield self._item(np.inf)
            self.frames.append(picture(self.view))
            self.ticks += 1

    def finish(self, last: Show, end: float) -> Iterator[Item]:
        if not self.ticks:
            self.frames, self.ticks = [last(self.view)], 1
        yield self._item(end)

    def _item(self, end: float) -> Item:
        frames, self.frames = self.frames, []
        start, length = (self.ticks - len(frames)) / self.fps, self.window / self.fps
        return Item(
            self.pack(frames + frames[-1:] * (self.window - len(frames))),
            start,
            length,
            min(start + length, end),
        )


class CountSampler:
    """One frame or window at the centre of each of `count` equal parts of a clip of known duration."""

    def __init__(self, needs: Frames, count: int, duration: float) -> None:
        self.view, self.pack, window = needs.view, _Packer(needs), needs.window or 1
        part = duration / count
        centres = (np.arange(count) + 0.5) * part
        if needs.fps and needs.window:
            self.length = window / needs.fps
            self.starts = np.clip(centres - self.length / 2, 0, max(0, duration - self.length))
            self.moments = self.starts[:, None] + np.arange(window) / needs.fps
        else:
            self.length, self.starts = part, centres - part / 2
            self.moments = self.starts[:, None] + (np.arange(window) + 0.5) * part / window
        self.duration, self.done = duration, 0
        self.frames: list[list[np.ndarray]] = [[] for _ in range(count)]

    def show(self, picture: Show, until: float) -> Iterator[Item]:
        for index in range(self.done, len(self.frames)):
            due = int((self.moments[index] + TOLERANCE < until).sum())
            if not due:
                break
            if due > len(self.frames[index]):
                self.frames[index] += [picture(self.view)] * (due - len(self.frames[index]))
            if due == self.moments.shape[1]:
                frames, self.frames[index], self.done = self.frames[index], [], index + 1
                start = float(self.starts[index])
                yield Item(self.pack(frames), start, self.length, min(start + self.length, self.duration))

    def finish(self, last: Show, end: float) -> Iterator[Item]:
        return self.show(last, np.inf)
