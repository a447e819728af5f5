"""Read a folder of numbered pictures as a video. Only the pictures that a sampler takes are decoded."""

import functools
import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from featurize.clip import Span
from featurize.errors import ClipError, counted, error_message
from featurize.media.container import NeedsPillow, check_length, open_media, why_undecodable
from featurize.media.damage import is_concealed
from featurize.media.display import Display
from featurize.media.frame_samplers import TOLERANCE, Render
from featurize.media.image_files import first_image
from featurize.media.item import ROUNDING_SECONDS, StreamFault
from featurize.media.picture import Picture, Renderer
from featurize.needs import Frames


class FrameFolder:
    """A span of the pictures in `files`, each of which is on screen for 1/fps seconds.

    `duration` is the span's seconds. Raises ClipError if there is no picture, no rate, or nothing in the span.
    """

    def __init__(self, span: Span, files: list[str]) -> None:
        if not files:
            raise ClipError("it is a folder, and holds no numbered pictures such as 0001.jpg")
        if not span.fps:
            raise ClipError(
                'it is a folder of frames, and their rate is not known; give `frame_rate=`, or "fps" in the manifest'
            )
        whole_seconds = len(files) / span.fps
        check_length(whole_seconds)
        self._start = span.start or 0.0
        if self._start >= whole_seconds:
            raise ClipError(f"its span starts at {self._start:g} s, and its frames end at {whole_seconds:.2f} s")
        self.duration = min(whole_seconds, span.end or math.inf) - self._start
        self.renderer = Renderer()
        self._files = files
        self._fps = span.fps
        self._causes: dict[int, str] = {}  # why a picture cannot be read, by its index
        self._shown: set[int] = set()
        self._latest: tuple[int, Picture] | None = None

    def pictures(self) -> Iterator[tuple[Render, float]]:
        """Each picture of the span, not yet decoded, and the span's second until which it is on screen."""
        first = min(math.floor((self._start + TOLERANCE) * self._fps), len(self._files) - 1)
        for index in range(first, len(self._files)):
            until = min((index + 1) / self._fps - self._start, self.duration)
            if until >= self.duration - ROUNDING_SECONDS:
                until = self.duration
            yield functools.partial(self._render, index), until
            if until >= self.duration:
                return

    def fault(self) -> StreamFault | None:
        """After the last picture: those that were wanted and could not be read."""
        lost = sorted(self._shown & self._causes.keys())
        if not lost:
            return None
        cause = f"{len(lost):,} of the {counted(len(self._shown), 'frame')} wanted cannot be read: {self._why(lost[0])}"
        seconds_each = self.duration / len(self._shown)
        is_little = is_concealed([seconds_each] * len(lost), self.duration)
        return StreamFault(cause, "concealed" if is_little else "incomplete")

    def _why(self, index: int) -> str:
        return f"{Path(self._files[index]).name}: {self._causes[index]}"

    def _render(self, index: int, needs: Frames) -> np.ndarray:
        """The nearest earlier picture stands in for one that cannot be read, or else the nearest later one."""
        self._shown.add(index)
        for candidate in itertools.chain(range(index, -1, -1), range(index + 1, len(self._files))):
            if picture := self._load(candidate):
                return picture(needs)
        raise ClipError(f"none of its frames can be read: {self._why(index)}")

    def _load(self, index: int) -> Picture | None:
        if index in self._causes:
            return None
        if self._latest is None or self._latest[0] != index:
            try:
                self._latest = (index, read_picture(self._files[index], self.renderer))
            except (ClipError, OSError) as error:
                self._causes[index] = error_message(error)
                return None
        return self._latest[1]


def read_picture(location: str, renderer: Renderer) -> Picture:
    """A file's first picture. Raises ClipError if it has none, and OSError if it cannot be read."""
    try:
        with open_media(location) as media:
            if media.video is None:
                raise ClipError("it is not a picture")
            if cause := why_undecodable(media.video):
                raise ClipError(cause)
            try:
                frame = next(media.container.decode(media.video), None)
            except av.FFmpegError as error:
                raise ClipError(f"it is damaged or truncated ({error.strerror})") from error
            if frame is None:
                raise ClipError("it is damaged or truncated")
            return Picture(frame, renderer, Display.of(media, frame), float(media.video.sample_aspect_ratio or 1))
    except NeedsPillow:
        return first_image(location, renderer)
