"""Take the frames of one or more spans of a file in one pass, and decode only what those frames need.

This gives the very items that a full decode of each span gives, or raises NoShortcut. It never judges damage.
"""

import functools
import math
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack

import numpy as np

from featurize.clip import Span
from featurize.media.display import Display
from featurize.media.frame_samplers import FrameSamplers
from featurize.media.full_decode import duration, end_on_screen, picture_notes
from featurize.media.item import ROUNDING_SECONDS, Event
from featurize.media.on_demand import NoShortcut
from featurize.media.picture import Picture, Renderer
from featurize.media.streams import Timed
from featurize.media.timeline import Timeline
from featurize.needs import Frames

# At this rate little can be left out. So every frame is decoded, and all damage is seen.
DENSE_FPS = 20
SEEK_OVER_SECONDS = 10  # for a shorter stretch, reading the packets costs about as much
STEP_SECONDS = 0.5  # in which the next wanted picture is looked for
# The index of a span, and an event for one of its features. None says that the span is finished.
SpanEvent = tuple[int, tuple[str, Event] | None]


def is_dense(needs: Mapping[str, Frames]) -> bool:
    """Whether some feature takes nearly all frames."""
    return any(_frames_per_second(need) >= DENSE_FPS for need in needs.values())


def _frames_per_second(need: Frames) -> float:
    """What a feature takes throughout a clip of any length."""
    if need.every_frame:
        return math.inf
    if need.count or not need.fps:
        return 0
    window = need.window or 1
    return need.fps * min(1, window / (need.hop or window))


class _LazyPicture:
    """Is decoded when a sampler first takes it."""

    def __init__(self, timed: Timed, renderer: Renderer, display: Display) -> None:
        self.timed = timed
        self._renderer = renderer
        self._display = display
        self._picture: Picture | None = None

    def decoded(self) -> Picture:
        if self._picture is None:
            frame = self.timed.frame.decode()
            self._picture = Picture(frame, self._renderer, self._display, self.timed.pixel_aspect)
        return self._picture

    def __call__(self, needs: Frames) -> np.ndarray:
        return self.decoded()(needs)


class _SpanFeatures:
    """The features of one span. Seconds are on the file's clock."""

    def __init__(self, index: int, span: Span, needs: Mapping[str, Frames]) -> None:
        self.index = index
        self.span = span
        self.start = span.start or 0.0
        self.end = span.end or math.inf
        self.needs = needs
        self._is_dense = is_dense(needs)
        self._samplers = FrameSamplers(needs, functools.partial(duration, span))

    def may_take(self, second: float, until: float) -> bool:
        if until <= self.start or second >= self.end:
            return False
        is_last = until >= self.end - ROUNDING_SECONDS  # which fills up a window that reaches past the end
        return self._is_dense or is_last or self._samplers.may_take(second - self.start, until - self.start)

    def push(self, picture: _LazyPicture, until: float, *, is_last: bool = False) -> Iterator[SpanEvent]:
        if self._is_dense:
            picture.decoded()
        for event in self._samplers.push(picture, until - self.start, is_last=is_last):
            yield self.index, event

    def finish(self, picture: _LazyPicture, end: float, renderer: Renderer) -> Iterator[SpanEvent]:
        yield from self.push(picture, end, is_last=True)
        for event in picture_notes(self.needs, self._samplers, renderer, fault=None):
            yield self.index, event
        yield self.index, None


class SharedPass:
    """One pass over spans of one file, each with its features' needs. Raises ClipError and OSError as decoding does."""

    def __init__(self, spans: Sequence[tuple[Span, Mapping[str, Frames]]]) -> None:
        features = [_SpanFeatures(index, span, needs) for index, (span, needs) in enumerate(spans)]
        features.sort(key=lambda span: span.start)
        end = max(span.end for span in features)
        self._whole = Span(features[0].span.location, features[0].start, end if math.isfinite(end) else None)
        self._upcoming = deque(features)
        self._begun: list[_SpanFeatures] = []
        self._renderer = Renderer()

    def events(self) -> Generator[SpanEvent, None, None]:
        """Each span's events are in order. Raises NoShortcut, before any event that may be wrong."""
        with ExitStack() as files:
            timeline = Timeline(self._whole, files, pictures=True, sound=False, is_wanted=self._is_wanted)
            start = yield from self._read(timeline, timeline.frames(), self._whole.start or 0)
            while start is not None:
                start = yield from self._read(timeline, timeline.frames_from(start), start)

    def _read(
        self, timeline: Timeline, frames: Iterator[Timed], start: float
    ) -> Generator[SpanEvent, None, float | None]:
        """Returns the second to go on from after a seek, or None when all spans are finished."""
        may_seek = timeline.has_whole_index
        on_screen = None
        for timed in frames:
            if on_screen is not None:
                yield from self._show(on_screen, timed.second)
            if not (self._begun or self._upcoming):
                return None
            if may_seek and timed.frame.key_frame and timed.second >= start:
                # A first picture that comes late is on screen from the start.
                needed_from = self._next_needed(timed.second if on_screen else start)
                if needed_from > timed.second + SEEK_OVER_SECONDS:
                    return needed_from
            on_screen = _LazyPicture(timed, self._renderer, timeline.display)
        if on_screen is None or timeline.fault(picture=True):
            raise NoShortcut("it has no picture, or is truncated")
        yield from self._show_last(on_screen, timeline.end_of_last(on_screen.timed), timeline.reached)
        return None

    def _next_needed(self, second: float) -> float:
        """A second shortly before the next wanted picture, or the last one. No picture from here to there is wanted."""
        while second + STEP_SECONDS < self._picture_seconds and not self._is_wanted(second, second + STEP_SECONDS):
            second += STEP_SECONDS
        return second

    @functools.cached_property
    def _picture_seconds(self) -> float:
        return duration(Span(self._whole.location))

    def _is_wanted(self, second: float, until: float) -> bool:
        if any(span.may_take(second, until) for span in self._begun):
            return True
        for span in self._upcoming:
            if span.start >= until:
                break
            if span.may_take(second, until):
                return True
        return False

    def _show(self, picture: _LazyPicture, until: float) -> Iterator[SpanEvent]:
        while self._upcoming and self._upcoming[0].start < until:
            self._begun.append(self._upcoming.popleft())
        for span in tuple(self._begun):
            if until < span.end - ROUNDING_SECONDS:
                yield from span.push(picture, until)
            else:
                self._begun.remove(span)
                yield from span.finish(picture, span.end, self._renderer)

    def _show_last(self, picture: _LazyPicture, picture_end: float, file_end: float) -> Iterator[SpanEvent]:
        for span in (*self._begun, *self._upcoming):
            end = end_on_screen(span.span, picture_end, file_end)
            if min(end, file_end) <= span.start:
                raise NoShortcut("a span starts after the end")
            if picture_end < end < span.end:
                raise NoShortcut("a span ends where the sound does, which only decoding that shows exactly")
            if not all(need.count for need in span.needs.values()):
                picture.decoded()  # the rows end where this picture does, so make sure that it is one
            yield from span.finish(picture, end, self._renderer)
