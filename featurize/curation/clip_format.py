"""The size, frame rate and number of frames of the clips to write."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from featurize.errors import InputError
from featurize.media.bars import Box

MAX_FPS = 240
MAX_SIDE = 8192
ROUNDING_FRAMES = 0.1  # by which a span's seconds may misstate its number of frames


class FrameCount(NamedTuple):
    """The numbers of frames that a clip may have: `least`, and if `step` is not 0, any number of steps more."""

    least: int = 1
    step: int = 1

    def allows(self, frames: int) -> bool:
        if self.step == 0:
            return frames == self.least
        return frames >= self.least and (frames - self.least) % self.step == 0


class Framing(NamedTuple):
    """The picture is scaled to `scaled`, (height, width), and `box` is cut from it. All numbers are even."""

    scaled: tuple[int, int]
    box: Box


@dataclass(frozen=True)
class ClipFormat:
    """What is left out stays as it is in the video. `size` is (width, height), and `preset` is x264's.

    `max_height` scales down a picture that is taller, where there is no `size`.
    """

    fps: float | None = None
    size: tuple[int, int] | None = None
    frames: FrameCount = FrameCount()  # noqa: RUF009  (a tuple)
    crop_bars: bool = False
    max_height: int | None = None
    preset: str = "veryfast"

    @classmethod
    def from_arguments(
        cls, fps: float | None, size: str | tuple[int, int] | None, frames: int | str | None, crop_bars: bool
    ) -> "ClipFormat":
        """Those of `cut`. Raises InputError for a wrong one."""
        if fps is not None and not (isinstance(fps, int | float) and 0.01 <= fps <= MAX_FPS):
            raise InputError(f"`fps=` must be a number from 0.01 to {MAX_FPS}, and is {fps!r}.")
        return cls(fps and float(fps), None if size is None else _size_of(size), _frame_count(frames), bool(crop_bars))

    def is_too_short(self, seconds: float) -> bool:
        """Whether it is known, without decoding, that a span has too few frames."""
        return self.fps is not None and math.ceil(seconds * self.fps + ROUNDING_FRAMES) < self.frames.least

    def framing(self, height: int, width: int, picture: Box | None = None) -> Framing:
        """For frames of this size, of which `picture` is the part within the bars.

        The picture is scaled until it fills `size`, and what is left over is cut off both ends. It is never stretched.
        """
        top, bottom, left, right = picture or Box(0, height, 0, width)
        if self.size:
            scale = max(self.size[0] / (right - left), self.size[1] / (bottom - top))
            new_width, new_height = self.size
        else:
            scale = min(1, (self.max_height or height) / (bottom - top))
            new_width = _even_below(scale * (right - left))
            new_height = _even_below(scale * (bottom - top))
        scaled_height, new_top = _placed(scale * height, scale * (top + bottom) / 2, new_height)
        scaled_width, new_left = _placed(scale * width, scale * (left + right) / 2, new_width)
        return Framing(
            (scaled_height, scaled_width), Box(new_top, new_top + new_height, new_left, new_left + new_width)
        )


def _even_below(pixels: float) -> int:
    return max(2, round(pixels) // 2 * 2)


def _placed(side: float, centre: float, length: int) -> tuple[int, int]:
    """Along one side: its even number of pixels, and where a part of this length begins that lies around `centre`."""
    even_side = max(length, _even_below(side))
    first = 2 * round((centre - length / 2) / 2)
    return even_side, min(max(first, 0), even_side - length)


def _size_of(size: str | tuple[int, int]) -> tuple[int, int]:
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    sides = re.fullmatch(r"(\d+)x(\d+)", text.strip().lower())
    if not sides:
        raise InputError(f"`size=` is a width and a height, such as 832x480, not {size!r}.")
    width, height = map(int, sides.groups())
    if width % 2 or height % 2 or not (0 < min(width, height) <= max(width, height) <= MAX_SIDE):
        raise InputError(f"`size=` needs even sides from 2 to {MAX_SIDE}, as browsers do, and is {text}.")
    return width, height


def _frame_count(frames: int | str | None) -> FrameCount:
    if frames is None:
        return FrameCount()
    rule = re.fullmatch(r"([1-9]\d*)(n\+1)?", str(frames).replace(" ", "").lower())
    if not rule:
        raise InputError(f"`frames=` is a number such as 81, or a rule such as 4n+1 or 8n+1, not {frames!r}.")
    number = int(rule[1])
    return FrameCount(number + 1, number) if rule[2] else FrameCount(number, 0)
