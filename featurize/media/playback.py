"""A clip as a player shows and plays it, for code that writes it into a new file."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc

from featurize.clip import Clip, Span
from featurize.files.locations import frame_files, size_of
from featurize.media.container import NeedsPillow
from featurize.media.decode import decode_items
from featurize.media.frame_folder import FrameFolder, read_picture
from featurize.media.image_files import ImageFile
from featurize.media.item import Item
from featurize.media.picture import UNSPECIFIED_MATRIX, EncoderView, Picture, Renderer
from featurize.media.sound_samplers import Side
from featurize.media.streams import DEFAULT_FPS
from featurize.media.timeline import Timeline
from featurize.needs import Frames, Sound

BT601_MATRICES = (UNSPECIFIED_MATRIX, 5, 6)


class MediaFacts(NamedTuple):
    """`height` and `width` are those of the upright, cropped picture in square pixels, and 0 without a picture.

    `frame_rate` is the average, and `bit_rate` is that of the picture, or else of the file. `matrix` is the one
    to give `shown_frames`: BT.601 where the video has that, because a change takes five times as long as scaling.
    """

    height: int
    width: int
    frame_rate: float
    bit_rate: float
    has_sound: bool
    matrix: Colorspace = Colorspace.ITU709


class Shown(NamedTuple):
    """A yuv420p frame with BT.709's colours, and the clip's seconds between which it is on screen."""

    frame: av.VideoFrame
    start: float
    end: float


def media_facts(span: Span) -> MediaFacts:
    """Of the span's whole file or folder. Raises ClipError if that cannot be used, and OSError if it cannot be read."""
    whole = Span(span.location, fps=span.fps)
    files = frame_files(span.location)
    if files is not None:
        seconds = FrameFolder(whole, files).duration
        return _facts_of_images(whole, files[0], len(files), seconds)
    try:
        return _facts_of_file(whole)
    except NeedsPillow:
        image = ImageFile(whole)
        return _facts_of_images(whole, span.location, len(image.ends), image.duration)


def shown_frames(
    clip: Clip, size: tuple[int, int], fps: float | None = None, matrix: Colorspace = Colorspace.ITU709
) -> Iterator[Shown]:
    """The clip's pictures, end to end, scaled to an even (height, width): each once, or one at each k/fps.

    Raises ClipError for a clip that is unusable, truncated or badly damaged, and OSError if it cannot be read.
    """
    need = Frames(EncoderView(size, interpolation="bicubic", matrix=matrix), fps=fps, every_frame=not fps)
    planes = np.empty(0, np.uint8)
    for _, item in decode_items(clip, {"picture": need}):
        if item.data is not None:
            planes = item.data
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        frame.colorspace = matrix
        frame.color_range = ColorRange.MPEG
        frame.color_primaries = ColorPrimaries.BT709
        frame.color_trc = ColorTrc.BT709
        yield Shown(frame, item.start, item.end)


def played_sound(clip: Clip, rate: int = 48_000, channels: int = 2) -> Iterator[np.ndarray]:
    """Blocks of up to a second, as (channels, samples) float32, from the clip's start. None for a silent clip.

    `channels` is 1 or 2. Raises as `shown_frames` does.
    """
    stereo: list[Sound] = [Side(rate, rate, rate, side=side) for side in (0, 1)]
    needs = stereo if channels == 2 else [Sound(rate, rate, rate)]
    needs_by_name = {f"channel {number}": need for number, need in enumerate(needs)}
    waiting: dict[str, deque[Item]] = {name: deque() for name in needs_by_name}  # one side may be ahead of the other
    for name, event in decode_items(clip, needs_by_name):
        waiting[name].append(event)
        if all(waiting.values()):
            items = [own.popleft() for own in waiting.values()]
            length = round((items[0].end - items[0].start) * rate)
            yield np.array([item.data for item in items])[:, :length].copy()


def _facts_of_images(whole: Span, first: str, count: int, seconds: float) -> MediaFacts:
    height, width = read_picture(first, Renderer()).shown_size
    bit_rate = 8 * (size_of(whole.location) or 0) / seconds
    return MediaFacts(round(height), round(width), whole.fps or count / seconds, bit_rate, has_sound=False)


def _facts_of_file(whole: Span) -> MediaFacts:
    with ExitStack() as files:
        timeline = Timeline(whole, files, pictures=True, sound=False)
        media = timeline.media
        file_bit_rate = 8 * (size_of(whole.location) or 0) / (media.declared_seconds or 1)
        if not timeline.has_picture:
            return MediaFacts(0, 0, 0.0, file_bit_rate, media.audio is not None)
        first = next(timeline.frames())
        height, width = Picture(first.frame, Renderer(), timeline.display, first.pixel_aspect).shown_size
        rate = float(media.video.average_rate or media.video.guessed_rate or DEFAULT_FPS)
        bit_rate = media.video.bit_rate or file_bit_rate
        matrix = Colorspace.ITU601 if first.frame.colorspace in BT601_MATRICES else Colorspace.ITU709
        return MediaFacts(round(height), round(width), rate, bit_rate, media.audio is not None, matrix)
