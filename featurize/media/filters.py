"""Deinterlace and crop frames, put them over black, and tone-map HDR pictures, with FFmpeg's filters."""

import functools
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc, Interpolation, VideoReformatter

from featurize.media.track_headers import NO_CROP, Crop

PACKED_ALPHA = ("rgba", "bgra", "argb", "abgr")
OPAQUE = 255
# Without these, swscale halves the colour resolution and mishandles the last column of an odd width.
PRECISE = Interpolation.FULL_CHR_H_INT | Interpolation.ACCURATE_RND
WHITE_NITS = 203  # the white of a sheet of paper in HDR, by ITU-R BT.2408
PEAK_NITS = 1000
HLG_SYSTEM_GAMMA = 1.2  # for a display of PEAK_NITS
SDR_GAMMA = 2.4
# Light up to half of white is kept as it is. From there to the peak it is compressed, so highlights keep their detail.
TONE_CURVE = f"tonemap=mobius:param=0.5:peak={PEAK_NITS / WHITE_NITS}:desat=0"
BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
# From linear RGB with these primaries to BT.709's. Any others are taken for BT.2020, which HDR nearly always has.
BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], "f4")
TO_BT709 = {
    ColorPrimaries.BT709: np.eye(3, dtype="f4"),
    ColorPrimaries.SMPTE432: np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]], "f4"),
}


def _form(frame: av.VideoFrame) -> tuple[Any, ...]:
    return frame.width, frame.height, frame.format.name, int(frame.colorspace), int(frame.color_range)


@functools.cache
def may_be_transparent(pixel_format: str) -> bool:
    """Whether frames of this format have an alpha channel, or a palette that may."""
    described = av.VideoFormat(pixel_format)
    return described.has_palette or any(component.is_alpha for component in described.components)


def without_profile(frame: av.VideoFrame) -> av.VideoFrame:
    """The frame with all its side data but its ICC profile."""
    result = _Filter("sidedata", "mode=delete:type=ICC_PROFILE", frame).push(frame)
    assert result is not None
    return result


class _Filter:
    """One of FFmpeg's video filters, set up for frames of one size and format."""

    def __init__(self, name: str, arguments: str, like: av.VideoFrame) -> None:
        self.form = _form(like)
        source = "video_size={}x{}:pix_fmt={}:colorspace={}:range={}:time_base=1/1".format(*self.form)
        self._graph = av.filter.Graph()
        self._graph.threads = 1
        nodes = [self._graph.add("buffer", source), self._graph.add(name, arguments), self._graph.add("buffersink")]
        self._graph.link_nodes(*nodes).configure()

    def push(self, frame: av.VideoFrame) -> av.VideoFrame | None:
        """The frame that comes out in return, if one does."""
        self._graph.vpush(frame)
        try:
            return self._graph.vpull()
        except av.error.BlockingIOError:
            return None


class Deinterlacer:
    """Runs `yadif` on the frames that are asked for, and on no others.

    Its result depends only on a frame and its two neighbours, so it is the same after a seek.
    """

    def __init__(self) -> None:
        self._filter: _Filter | None = None
        self._last_two: list[av.VideoFrame] = []

    def __call__(self, before: av.VideoFrame | None, frame: av.VideoFrame, after: av.VideoFrame | None) -> Any:
        """The whole picture at the time of the frame's first field."""
        form = _form(frame)
        if before is None or _form(before) != form:
            before = frame
        if after is None or _form(after) != form:
            after = frame
        if self._filter is None or self._filter.form != form:
            self._filter = _Filter("yadif", "mode=send_frame", frame)
            self._last_two = []
        # The filter gives each frame when it gets the next. In a run of wanted frames it has two of the three already.
        if self._last_two != [before, frame]:
            self._filter.push(before)
            self._filter.push(frame)
        self._last_two = [frame, after]
        return self._filter.push(after)


class VisiblePart:
    """Takes from frames what a player does not show: their crop, and the colours under transparent pixels."""

    def __init__(self) -> None:
        self._filters: dict[tuple[str, str], _Filter] = {}
        self._reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame, crop: Crop) -> av.VideoFrame:
        """The frame itself, if all of it is shown."""
        if crop != NO_CROP:
            size = f"w=iw-{crop.left + crop.right}:h=ih-{crop.top + crop.bottom}"
            frame = self._run("crop", f"{size}:x={crop.left}:y={crop.top}:exact=1", frame)
        if self.is_transparent(frame):
            # Each colour times its alpha is what it adds to a black background. The scaler then drops the alpha.
            planar = "gbrap16le" if frame.format.components[0].bits > 8 else "gbrap"
            flags = int(Interpolation.BILINEAR | PRECISE)
            planes = self._reformatter.reformat(frame, format=planar, interpolation=flags, threads=1)
            planes.color_range = ColorRange.JPEG  # or the filter would take 16 for black
            frame = self._run("premultiply", "inplace=1", planes)
        return frame

    def is_transparent(self, frame: av.VideoFrame) -> bool:
        """Whether any pixel is not wholly opaque."""
        name = frame.format.name
        if not may_be_transparent(name):
            return False
        if name in PACKED_ALPHA:
            return bool(frame.to_ndarray()[..., name.index("a")].min() < OPAQUE)
        if frame.format.has_palette:
            indices, palette = frame.to_ndarray()
            is_clear = palette[:, 0] < OPAQUE
            return bool(is_clear.any() and is_clear[indices].any())
        alpha = self._run("alphaextract", "", frame)
        bits = alpha.format.components[0].bits
        return bool(alpha.to_ndarray().min() >> max(0, bits - 8) < OPAQUE)

    def _run(self, name: str, arguments: str, frame: av.VideoFrame) -> av.VideoFrame:
        known = self._filters.get((name, arguments))
        if known is None or known.form != _form(frame):
            known = self._filters[name, arguments] = _Filter(name, arguments, frame)
        result = known.push(frame)
        assert result is not None
        return result


class ToneMapper:
    """Turns HDR pictures into SDR ones with BT.709's colours.

    FFmpeg's `tonemap` filter takes linear light, and PyAV's build has no `zscale` to make that, so it is made here.
    The `scale` filter's own conversion is no way out: it takes seconds to set up, and clips all that is above white.
    """

    def __init__(self) -> None:
        self._filters: dict[tuple[int, ...], _Filter] = {}

    def __call__(self, rgb: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
        """Takes (height, width, 3) as uint16, with the frame's colour tags, and returns uint8."""
        light = _display_light(rgb, transfer) @ TO_BT709.get(primaries, BT2020_TO_BT709).T  # type: ignore[call-overload]
        frame = av.VideoFrame.from_ndarray(light.clip(min=0), "gbrpf32le")
        frame.color_trc = ColorTrc.LINEAR
        if rgb.shape not in self._filters:
            self._filters[rgb.shape] = _Filter("tonemap", TONE_CURVE, frame)
        mapped = self._filters[rgb.shape].push(frame)
        assert mapped is not None
        signal = mapped.to_ndarray().clip(0, 1) ** np.float32(1 / SDR_GAMMA)
        return np.rint(255 * signal).astype(np.uint8)


def _display_light(rgb: np.ndarray, transfer: int) -> np.ndarray:
    """The light that a display would give, with white at 1. The equations are those of ITU-R BT.2100."""
    if transfer == ColorTrc.SMPTE2084:
        return _pq_nits()[rgb] / np.float32(WHITE_NITS)
    scene = _hlg_scene_light()[rgb]
    gain = (scene @ BT2020_LUMINANCE) ** np.float32(HLG_SYSTEM_GAMMA - 1)
    return scene * gain[..., None] * np.float32(PEAK_NITS / WHITE_NITS)


@functools.cache
def _pq_nits() -> np.ndarray:
    """PQ's EOTF, for each 16-bit value."""
    m1 = 2610 / 16384
    m2 = 2523 / 32
    c1 = 107 / 128
    c2 = 2413 / 128
    c3 = 2392 / 128
    root = np.linspace(0, 1, 1 << 16) ** (1 / m2)
    return (10_000 * (np.maximum(root - c1, 0) / (c2 - c3 * root)) ** (1 / m1)).astype(np.float32)


@functools.cache
def _hlg_scene_light() -> np.ndarray:
    """The inverse of HLG's OETF, for each 16-bit value."""
    a = 0.17883277
    b = 1 - 4 * a
    c = 0.5 - a * np.log(4 * a)
    signal = np.linspace(0, 1, 1 << 16)
    return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12).astype(np.float32)
