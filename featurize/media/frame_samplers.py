"""Choose the frames that are on screen at an extractor's moments, and gather them into windows.

A sampler is pushed each picture in turn, with the second until which it stays on screen, and yields the items that are
complete. Its seconds count from the start of the clip. It renders only the pictures that it takes.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from featurize.errors import ClipError
from featurize.media.item import ROUNDING_SECONDS, Item
from featurize.needs import Frames

TOLERANCE = 1e-3  # seconds; many containers round their timestamps to milliseconds
Render = Callable[[Frames], np.ndarray]


class _Stacker:
    """Makes an item's data from its frames, or None where they are the very frames of the item before."""

    def __init__(self, needs: Frames) -> None:
        self._is_windowed = needs.window is not None
        self._previous: list[np.ndarray] = []

    def __call__(self, frames: list[np.ndarray]) -> np.ndarray | None:
        if self._previous and all(new is old for new, old in zip(frames, self._previous)):
            return None
        self._previous = frames
        return np.stack(frames) if self._is_windowed else frames[0]


class RateSampler:
    """Takes a frame at every tick, k/fps seconds, before the end. A window starts at every `hop` ticks.

    A last short window is filled up with its last frame, or dropped unless it is the only one. There is no window that
    adds no frame to the one before it.
    """

    def __init__(self, needs: Frames) -> None:
        assert needs.fps
        self._needs = needs
        self._fps = needs.fps
        self._window = needs.window or 1
        self._hop = needs.hop or self._window
        self._stack = _Stacker(needs)
        self._tick = 0
        self._window_start = 0  # the tick at which the window that is being gathered starts
        self._frames: list[np.ndarray] = []

    def push(self, picture: Render, until: float) -> Iterator[Item]:
        """`picture` is on screen from the previous call's `until` to this one's."""
        while self._tick / self._fps + TOLERANCE < until:
            # A full window waits for the next tick, because the clip may end before its time is up.
            if len(self._frames) == self._window:
                yield self._take_window(math.inf)
            if self._tick >= self._window_start:  # otherwise the tick lies between two windows
                self._frames.append(picture(self._needs))
            self._tick += 1

    def finish(self, last_picture: Render, end: float) -> Iterator[Item]:
        """The last item of a clip that ends at second `end`. Even the shortest clip has one."""
        if not self._tick:
            self._frames.append(last_picture(self._needs))
        keeps_short_window = self._needs.last_window == "pad" or not self._window_start
        if len(self._frames) == self._window or (self._frames and keeps_short_window):
            yield self._take_window(end)

    def takes_between(self, first: float, last: float) -> bool:
        """Whether a frame is taken at some moment between these two."""
        ticks = range(max(0, math.ceil(first * self._fps)), math.floor(last * self._fps) + 1)
        return any(tick % self._hop < self._window for tick in ticks)

    def _take_window(self, clip_end: float) -> Item:
        padding = self._frames[-1:] * (self._window - len(self._frames))
        data = self._stack(self._frames + padding)
        start = self._window_start / self._fps
        length = self._window / self._fps
        self._frames = self._frames[self._hop :]
        self._window_start += self._hop
        return Item(data, start, length, min(start + length, clip_end))


class CountSampler:
    """Takes one frame or window at the centre of each of `count` equal parts of each span, in the spans' order.

    Without `needs.spans`, the one span is the whole clip, which lasts `duration` seconds. Only the frames of windows
    that have begun are held, and of those that wait for an earlier span which overlaps theirs.
    """

    def __init__(self, needs: Frames, duration: float = 0.0) -> None:
        assert needs.count
        self._needs = needs
        self._window = needs.window or 1
        spans = np.array(needs.spans or [(0.0, duration)], float)
        firsts, ends = np.repeat(spans, needs.count, axis=0).T  # of each item's span
        parts = (ends - firsts) / needs.count
        centres = firsts + (np.tile(np.arange(needs.count), len(spans)) + 0.5) * parts
        if needs.fps and needs.window:
            lengths = np.full_like(parts, self._window / needs.fps)
            starts = np.clip(centres - lengths / 2, firsts, np.maximum(firsts, ends - lengths))
            offsets = np.arange(self._window) / needs.fps
        else:
            lengths = parts
            starts = centres - parts / 2
            offsets = (np.arange(self._window) + 0.5) * parts[:, None] / self._window
        moments = starts[:, None] + offsets  # (items, window)
        if needs.spans:  # the picture that starts at a span's end is the next span's
            starts = np.maximum(starts, firsts)
            moments = np.minimum(moments, np.maximum(firsts, ends - 2 * TOLERANCE)[:, None])
        self._times = np.column_stack([starts, lengths, np.minimum(starts + lengths, ends)])

        order = np.argsort(moments, axis=None, kind="stable")
        self._moments: list[float] = moments.ravel()[order].tolist()
        self._item_of_moment: list[int] = (order // self._window).tolist()
        self._moments_done = 0
        self._items_done = 0
        self._frames: defaultdict[int, list[np.ndarray]] = defaultdict(list)  # by item
        self._stack = _Stacker(needs)

    def push(self, picture: Render, until: float) -> Iterator[Item]:
        """`picture` is on screen from the previous call's `until` to this one's."""
        while self._moments_done < len(self._moments) and self._moments[self._moments_done] + TOLERANCE < until:
            self._frames[self._item_of_moment[self._moments_done]].append(picture(self._needs))
            self._moments_done += 1
            while len(self._frames[self._items_done]) == self._window:
                data = self._stack(self._frames.pop(self._items_done))
                yield Item(data, *self._times[self._items_done].tolist())
                self._items_done += 1

    def finish(self, last_picture: Render, end: float) -> Iterator[Item]:
        """The items that are still due, from the last picture."""
        return self.push(last_picture, math.inf)

    def takes_between(self, first: float, last: float) -> bool:
        """Whether a frame is taken at some moment between these two."""
        return bisect.bisect_left(self._moments, first) < bisect.bisect_right(self._moments, last)


class EveryFrameSampler:
    """Takes each picture once, for as long as it is on screen. With a window, an item has the next picture too."""

    def __init__(self, needs: Frames) -> None:
        self._needs = needs
        self._latest: np.ndarray | None = None
        self._start = 0.0  # of the latest picture
        self._end = 0.0

    def push(self, picture: Render, until: float) -> Iterator[Item]:
        """`picture` is on screen from the previous call's `until` to this one's."""
        if until <= max(self._end, TOLERANCE):
            return
        frame = picture(self._needs)
        if not self._needs.window:
            yield Item(frame, self._end, until - self._end, until)
        elif self._latest is not None:
            yield Item(np.stack([self._latest, frame]), self._start, self._end - self._start, self._end)
        self._latest = frame
        self._start = self._end
        self._end = until

    def finish(self, last_picture: Render, end: float) -> Iterator[Item]:
        """Even the shortest clip has one item. A lone picture is paired with itself."""
        if self._needs.window and not self._start:
            frame = last_picture(self._needs) if self._latest is None else self._latest
            yield Item(np.stack([frame, frame]), 0.0, end, end)
        elif self._latest is None:
            yield Item(last_picture(self._needs), 0.0, end, end)

    def takes_between(self, first: float, last: float) -> bool:
        """Whether a frame is taken at some moment between these two."""
        return True


class FrameSamplers:
    """The samplers of several features, by name. `duration` gives the clip's seconds, and is called only for a `count`.

    A feature whose view cannot be made is dropped, with its cause in `failures`, and the others go on.
    """

    def __init__(self, needs: Mapping[str, Frames], duration: Callable[[], float]) -> None:
        self.failures: dict[str, str] = {}
        self._samplers: dict[str, RateSampler | CountSampler | EveryFrameSampler] = {}
        for name, need in needs.items():
            if need.every_frame:
                self._samplers[name] = EveryFrameSampler(need)
            elif need.spans:
                self._samplers[name] = CountSampler(need)
            elif need.count:
                self._samplers[name] = CountSampler(need, max(TOLERANCE, duration()))
            else:
                self._samplers[name] = RateSampler(need)

    def may_take(self, second: float, until: float) -> bool:
        """False if no feature takes a picture that is on screen between these seconds, unless it is the clip's last."""
        first = second - TOLERANCE - ROUNDING_SECONDS
        last = until - TOLERANCE + ROUNDING_SECONDS
        return any(sampler.takes_between(first, last) for sampler in self._samplers.values())

    def push(self, picture: Render, until: float, *, is_last: bool = False) -> Iterator[tuple[str, Item]]:
        """Each feature's items that are complete once `picture` has been on screen until this second."""
        for name, sampler in self._samplers.items():
            if name in self.failures:
                continue
            try:
                for item in sampler.push(picture, until):
                    yield name, item
                if is_last:
                    for item in sampler.finish(picture, until):
                        yield name, item
            except ClipError as error:
                self.failures[name] = str(error)
