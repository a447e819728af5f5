"""Turn decoded frames into upright RGB views."""

import math

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from featurize.errors import ClipError
from featurize.needs import View

MAX_ASPECT = 64
# Without these, swscale halves the colour resolution and mishandles the last column of an odd width.
PRECISE = Interpolation.FULL_CHR_H_INT | Interpolation.ACCURATE_RND


class Scaler:
    """Scales one stream's frames. Colour conversion and antialiased scaling are one pass of swscale."""

    def __init__(self, first: av.VideoFrame, pixel_aspect: float) -> None:
        self.pixel_aspect = pixel_aspect
        self.reformatters: dict[View, VideoReformatter] = {}
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        # The matrix sends (x, y) to (a x + c y, b x + d y), which covers the four turns and their mirrors.
        self.transposed = abs(b) > abs(a)
        down, across = (b, c) if self.transposed else (d, a)
        self.steps = (-1 if down < 0 else 1, -1 if across < 0 else 1)

    def _scaled_size(self, frame: av.VideoFrame, view: View) -> tuple[int, int]:
        if not isinstance(view.scale, int):
            return view.scale or view.size
        shown = (frame.height, frame.width * self.pixel_aspect)
        height, width = shown[::-1] if self.transposed else shown
        if max(shown) > MAX_ASPECT * min(shown):
            raise ClipError(f"one side of its picture is over {MAX_ASPECT} times the other, the limit for a crop")
        ratio = view.scale / min(shown)
        return max(view.size[0], math.floor(height * ratio + 1e-6)), max(view.size[1], math.floor(width * ratio + 1e-6))

    def __call__(self, frame: av.VideoFrame, view: View) -> np.ndarray:
        height, width = self._scaled_size(frame, view)
        if view not in self.reformatters:
            self.reformatters[view] = VideoReformatter()
        flags = Interpolation[view.interpolation.upper()] | PRECISE
        across, down = (height, width) if self.transposed else (width, height)
        rgb = (
            self.reformatters[view].reformat(frame, across, down, "rgb24", interpolation=flags, threads=1).to_ndarray()
        )
        upright = (rgb.transpose(1, 0, 2) if self.transposed else rgb)[:: self.steps[0], :: self.steps[1]]
        top, left = (height - view.size[0]) // 2, (width - view.size[1]) // 2
        return upright[top : top + view.size[0], left : left + view.size[1]]


class Picture:
    """A decoded frame, scaled at most once for each view, and only when a clock asks for it."""

    def __init__(self, frame: av.VideoFrame, scaler: Scaler) -> None:
        self.frame, self.scaler = frame, scaler
        self.views: dict[View, np.ndarray] = {}

    def __call__(self, view: View) -> np.ndarray:
        if view not in self.views:
            self.views[view] = self.scaler(self.frame, view)
        return self.views[view]
