"""Read a clip's video as thumbnails, with the facts that make one copy better than another."""

import contextlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from featurize.clip import Clip
from featurize.errors import ClipError
from featurize.media.bars import Box, picture_box
from featurize.media.decode import decode_items, duration
from featurize.media.playback import media_facts
from featurize.needs import Frames, Sound, View

THUMBNAIL = View((48, 48), interpolation="area")
PREVIEW = View((192, 192), interpolation="area")  # so that a picture between wide bars still fills a thumbnail
PREVIEW_FRAMES = 4
DETAIL_QUANTILE = 0.8
WHOLE_PREVIEW = Box(0, PREVIEW.size[0], 0, PREVIEW.size[1])
EVERY_FRAME_SECONDS = 60  # a longer clip is read at LONG_CLIP_FPS, which takes 100 MB for each hour
LONG_CLIP_FPS = 4
SOUND = Sound(rate=8000, window=4000, hop=1000)
SOUND_BANDS = 50


@dataclass(frozen=True, eq=False)
class Footage:
    """`pictures` is (frames, 48, 48, 3), and `starts` has the second at which each appears.

    `size` is the height and width of the video's frames, and `bit_rate` is that of the picture, or else of the file.
    """

    clip: Clip
    pictures: np.ndarray
    starts: np.ndarray
    seconds: float
    size: tuple[int, int]
    bit_rate: float
    has_sound: bool

    @property
    def frame_seconds(self) -> float:
        return self.seconds / len(self.starts)

    def frames_at(self, seconds: np.ndarray) -> np.ndarray:
        """The number of the frame that is shown at each of these moments."""
        return np.maximum(np.searchsorted(self.starts, seconds, side="right") - 1, 0)


class Preview(NamedTuple):
    """The box of a clip's picture between any bars, a few thumbnails of that, and how much fine detail it has."""

    box: Box
    thumbnails: np.ndarray
    detail: float


def read_preview(clip: Clip) -> Preview | None:
    """None as for `read_footage`."""
    if not clip.video:
        return None
    frames: list[np.ndarray] = []
    with contextlib.suppress(ClipError, OSError):
        for _, item in decode_items(clip, {"preview": Frames(PREVIEW, count=PREVIEW_FRAMES)}):
            frames.append(frames[-1] if item.data is None else item.data)
    if not frames:
        return None
    stacked = np.stack(frames)
    # Bars may be white, or have been brightened with the picture. The corner has their colour.
    from_corner = np.abs(stacked.astype(np.int16) - stacked[0, 0, 0]).astype(np.uint8)
    box = min(picture_box(stacked), picture_box(from_corner), key=lambda box: box.pixels)
    return Preview(box, np.stack([_thumbnail(frame, box) for frame in frames]), _detail(stacked, box))


def _detail(previews: np.ndarray, box: Box) -> float:
    """A quantile of the second derivative, which added text or a logo hardly moves."""
    pictures = previews[:, box.top : box.bottom, box.left : box.right].mean(-1)
    return float(np.quantile(np.abs(np.diff(pictures, 2, axis=1)), DETAIL_QUANTILE))


def _thumbnail(preview: np.ndarray, box: Box) -> np.ndarray:
    return cv2.resize(preview[box.top : box.bottom, box.left : box.right], THUMBNAIL.size, interpolation=cv2.INTER_AREA)


def read_footage(clip: Clip, box: Box = WHOLE_PREVIEW) -> Footage | None:
    """What a box of its preview shows. None where the video is absent or has no picture.

    Of a damaged video, it is the part that can be read.
    """
    view = THUMBNAIL if box == WHOLE_PREVIEW else PREVIEW
    if not clip.video:
        return None
    pictures: list[np.ndarray] = []
    starts = []
    end = 0.0
    facts = None
    with contextlib.suppress(ClipError, OSError):
        facts = media_facts(clip.span())
        is_short = duration(clip.span()) <= EVERY_FRAME_SECONDS
        frames = Frames(view, every_frame=True) if is_short else Frames(view, fps=LONG_CLIP_FPS)
        for _, item in decode_items(clip, {"thumbnails": frames}):
            if item.data is None:
                pictures.append(pictures[-1])
            else:
                pictures.append(item.data if view is THUMBNAIL else _thumbnail(item.data, box))
            starts.append(item.start)
            end = min(item.start + item.length, item.end)
    if facts is None or end <= 0:
        return None
    size = (facts.height, facts.width)
    has_sound = facts.has_sound or bool(clip.audio)
    return Footage(clip, np.stack(pictures), np.array(starts), end, size, facts.bit_rate, has_sound)


def time_of_file(clip: Clip) -> float:
    """When the clip's video was last written. Infinite where that is not known, as for a URL."""
    try:
        return Path(clip.video).stat().st_mtime if clip.video else math.inf
    except OSError:
        return math.inf


def read_spectrum(clip: Clip) -> np.ndarray:
    """(windows, bands): how loud each pitch is, with a window every `SOUND.hop` samples. Empty without sound."""
    bands: list[np.ndarray] = []
    with contextlib.suppress(ClipError, OSError):
        for _, item in decode_items(clip, {"sound": SOUND}):
            if item.data is None:
                bands.append(bands[-1])
            else:
                power = np.abs(np.fft.rfft(item.data * np.hanning(SOUND.window))[1:]) ** 2
                bands.append(np.sqrt(power.reshape(SOUND_BANDS, -1).sum(1)))
    return np.array(bands).reshape(-1, SOUND_BANDS)
