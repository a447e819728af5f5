"""Turn decoded frames into upright RGB views."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from featurize.errors import ClipError
from featurize.media.container import HDR_TRANSFERS
from featurize.media.display import Display, in_srgb
from featurize.media.filters import PRECISE, Deinterlacer, ToneMapper, VisiblePart
from featurize.media.item import VideoFilter
from featurize.needs import Frames, View

MAX_ASPECT = 64
ROUNDING_PIXELS = 1e-6
REMEMBERED_SIZES = 64
# Colour matrices, as ITU-T H.273 numbers them. Tags that swscale refuses, such as YCgCo, are mostly set by mistake.
UNSPECIFIED_MATRIX = 2
BT2020_MATRIX = 9
SUPPORTED_MATRICES = {0, 1, UNSPECIFIED_MATRIX, 4, 5, 6, 7, BT2020_MATRIX}
NEAREST_MATRICES = {10: BT2020_MATRIX, 14: BT2020_MATRIX}  # for BT.2020 with constant luminance, and ICtCp


@dataclass(frozen=True)
class EncoderView(View):
    """The whole frame for a video encoder: yuv420p with this `matrix` and limited range, as (height * 3 / 2, width).

    Both sides of `size` are even.
    """

    matrix: Colorspace = Colorspace.ITU709


@functools.cache
def _scaler_flags(interpolation: str) -> int:
    method = Interpolation[interpolation.upper()]
    return int(method if method == Interpolation.AREA else method | PRECISE)


@functools.lru_cache(maxsize=REMEMBERED_SIZES)
def _scaled_to_shorter_side(shown: tuple[float, float], side: int, least: tuple[int, int]) -> tuple[int, int]:
    """All pairs are (height, width)."""
    if max(shown) > MAX_ASPECT * min(shown):
        raise ClipError(f"one side of its picture is over {MAX_ASPECT} times the other, the limit for a crop")
    ratio = side / min(shown)
    height = math.floor(shown[0] * ratio + ROUNDING_PIXELS)
    width = math.floor(shown[1] * ratio + ROUNDING_PIXELS)
    return max(least[0], height), max(least[1], width)


class Renderer:
    """What the pictures of one stream share: FFmpeg's scalers and filters. It serves one thread.

    `filters_asked` gathers the video filters that the rendered frames said they need.
    """

    def __init__(self) -> None:
        self.deinterlace = Deinterlacer()
        self.visible_part = VisiblePart()
        self.tone_map = ToneMapper()
        self.filters_asked: set[VideoFilter] = set()
        self._reformatters: dict[tuple[View, str], VideoReformatter] = defaultdict(VideoReformatter)

    def scale(self, frame: av.VideoFrame, width: int, height: int, view: View, pixel_format: str) -> np.ndarray:
        """Colour conversion and antialiased scaling, in one pass of swscale."""
        reformatter = self._reformatters[view, pixel_format]
        flags = _scaler_flags(view.interpolation)
        scaled = reformatter.reformat(frame, width, height, pixel_format, interpolation=flags, threads=1)
        if pixel_format != "rgb24" or scaled is frame:
            return scaled.to_ndarray()
        # The same view as to_ndarray's, which holds Python's lock several times as long.
        (plane,) = scaled.planes
        return np.ndarray((height, width, 3), np.uint8, plane, strides=(plane.line_size, 3, 1))  # type: ignore[arg-type]

    def yuv_planes(self, frame: av.VideoFrame, width: int, height: int, view: EncoderView) -> list[np.ndarray]:
        """Like `scale`, to the three planes of an EncoderView."""
        colours = {"dst_colorspace": view.matrix, "dst_color_range": ColorRange.MPEG}
        flags = _scaler_flags(view.interpolation)
        reformatter = self._reformatters[view, "yuv420p"]
        scaled = reformatter.reformat(frame, width, height, "yuv420p", interpolation=flags, threads=1, **colours)
        planes: Sequence[Any] = scaled.planes
        return [np.ndarray((own.height, own.width), np.uint8, own, strides=(own.line_size, 1)) for own in planes]


class Picture:
    """A decoded frame. It is rendered only when a sampler asks for it, and at most once in each way.

    `before` and `after` are its neighbours in the stream, which deinterlacing needs.
    """

    def __init__(self, frame: av.VideoFrame, renderer: Renderer, display: Display, pixel_aspect: float) -> None:
        if frame.colorspace not in SUPPORTED_MATRICES:
            frame.colorspace = NEAREST_MATRICES.get(frame.colorspace, UNSPECIFIED_MATRIX)
        self.frame = frame
        self.before: av.VideoFrame | None = None
        self.after: av.VideoFrame | None = None
        self._renderer = renderer
        self.display = display
        self._pixel_aspect = pixel_aspect
        self._visible: dict[bool, av.VideoFrame] = {}  # by whether it is deinterlaced
        self._rendered: dict[tuple[View, bool, bool], np.ndarray] = {}

    def __call__(self, needs: Frames) -> np.ndarray:
        """The view that a feature needs, as (height, width, 3) uint8. Raises ClipError if it cannot be made."""
        is_hdr = self.frame.color_trc in HDR_TRANSFERS
        is_interlaced = bool(self.frame.interlaced_frame)
        if is_hdr:
            self._renderer.filters_asked.add("tone_map")
        if is_interlaced:
            self._renderer.filters_asked.add("deinterlace")
        key = (needs.view, is_hdr and needs.tone_map, is_interlaced and needs.deinterlace)
        rendered = self._rendered.get(key)
        if rendered is None:
            try:
                rendered = self._render(*key)
            except av.FFmpegError as error:
                cause = f"its {self.frame.format.name} pictures cannot be turned into RGB ({error.strerror})"
                raise ClipError(cause) from error
            self._rendered[key] = rendered
        return rendered

    @property
    def shown_size(self) -> tuple[float, float]:
        """The (height, width) of the upright, cropped frame, in square pixels."""
        top, bottom, left, right = self.display.crop_within(self.frame)
        size = (self.frame.height - top - bottom, (self.frame.width - left - right) * self._pixel_aspect)
        return size[::-1] if self.display.orientation.transposed else size

    def _render(self, view: View, tone_map: bool, deinterlace: bool) -> np.ndarray:
        frame = self._visible_frame(deinterlace)
        if not isinstance(view, EncoderView):
            return self._rgb(frame, view, tone_map)
        height, width = view.size
        if tone_map or self.display.to_srgb:
            rgb = av.VideoFrame.from_ndarray(np.ascontiguousarray(self._rgb(frame, view, tone_map)), "rgb24")
            planes = self._renderer.yuv_planes(rgb, width, height, view)
        else:
            coded_size = (height, width) if self.display.orientation.transposed else (width, height)
            coded = self._renderer.yuv_planes(frame, *coded_size, view)
            planes = [self.display.orientation.upright(plane) for plane in coded]
        return np.concatenate([plane.ravel() for plane in planes]).reshape(-1, width)

    def _visible_frame(self, deinterlace: bool) -> av.VideoFrame:
        if deinterlace not in self._visible:
            frame = self._renderer.deinterlace(self.before, self.frame, self.after) if deinterlace else self.frame
            self._visible[deinterlace] = self._renderer.visible_part(frame, self.display.crop_within(frame))
        return self._visible[deinterlace]

    def _rgb(self, frame: av.VideoFrame, view: View, tone_map: bool) -> np.ndarray:
        if tone_map:
            rgb = self._upright_view(frame, view, "gbrp16le")  # swscale gets the colours of packed rgb48 wrong
            return self._renderer.tone_map(rgb, self.frame.color_trc, self.frame.color_primaries)
        rgb = self._upright_view(frame, view, "rgb24")
        return in_srgb(rgb, self.display.to_srgb) if self.display.to_srgb else rgb

    def _upright_view(self, frame: av.VideoFrame, view: View, pixel_format: str) -> np.ndarray:
        height, width = self._scaled_size(view)
        orientation = self.display.orientation
        coded_size = (height, width) if orientation.transposed else (width, height)
        rgb = orientation.upright(self._renderer.scale(frame, *coded_size, view, pixel_format))
        view_height, view_width = view.size
        top = (height - view_height) // 2
        left = (width - view_width) // 2
        return rgb[top : top + view_height, left : left + view_width]

    def _scaled_size(self, view: View) -> tuple[int, int]:
        """The (height, width) of the upright frame before the view is cut from its centre."""
        if not isinstance(view.scale, int):
            return view.scale or view.size
        return _scaled_to_shorter_side(self.shown_size, view.scale, view.size)
