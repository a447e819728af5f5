"""What a file says about how its frames are shown: their crop, orientation and colour profile."""

import functools
import io
import itertools
from typing import TYPE_CHECKING, NamedTuple

import av
import numpy as np

from featurize.media.container import Media
from featurize.media.filters import without_profile
from featurize.media.structure import bytes_of
from featurize.media.track_headers import NO_CROP, Crop, crop_of

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

REMEMBERED_PROFILES = 16
SAME_COLOUR_LEVELS = 1  # the many editions of the sRGB profile differ by less, on average
PROBED_LEVELS = range(0, 256, 51)


class Orientation(NamedTuple):
    """How to make a frame upright: swap its axes or not, then step through its rows and columns by 1 or -1."""

    transposed: bool = False
    row_step: int = 1
    column_step: int = 1

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        """Reads a frame's display matrix. It sends (x, y) to (a x + c y, b x + d y): four turns and their mirrors."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if not matrix:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            return cls(True, _sign(b), _sign(c))
        return cls(False, _sign(d), _sign(a))

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        """A view of an array whose first axes are a frame's rows and columns."""
        if self == UPRIGHT:
            return pixels
        turned = pixels.swapaxes(0, 1) if self.transposed else pixels
        return turned[:: self.row_step, :: self.column_step]


UPRIGHT = Orientation()


class Display(NamedTuple):
    """How all frames of a stream are shown. `to_srgb` is None where their colours need no change."""

    orientation: Orientation = UPRIGHT
    crop: Crop = NO_CROP
    to_srgb: "ImageCmsTransform | None" = None

    @classmethod
    def of(cls, media: Media, frame: av.VideoFrame) -> "Display":
        """From a file and its first frame, which may be the only one that states it."""
        if media.video.name in ("png", "apng"):
            # PNG's profile has a name, which PyAV frees twice once the frame's side data has been looked at.
            frame = without_profile(frame)
            profile = _png_profile(media)
        else:
            profile = bytes(frame.side_data.get("ICC_PROFILE") or b"")
        return cls(Orientation.of(frame), crop_of(media), profile_to_srgb(profile) if profile else None)

    def crop_within(self, frame: av.VideoFrame) -> Crop:
        """A crop that would leave nothing of a frame is ignored."""
        top, bottom, left, right = self.crop
        return self.crop if top + bottom < frame.height and left + right < frame.width else NO_CROP


def _png_profile(media: Media) -> bytes:
    """Empty if there is none, and for PNG pictures in a video file."""
    from PIL import PngImagePlugin

    with bytes_of(media) as data:
        data.file.seek(0)
        try:
            return PngImagePlugin.PngImageFile(data.file).info.get("icc_profile") or b""
        except (SyntaxError, OSError, ValueError):
            return b""


def _sign(number: int) -> int:
    return -1 if number < 0 else 1


@functools.lru_cache(maxsize=REMEMBERED_PROFILES)
def profile_to_srgb(profile: bytes) -> "ImageCmsTransform | None":
    """None for an ICC profile that is sRGB's, is not for RGB, or is damaged. Viewers ignore those too."""
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        flags = ImageCms.Flags.NOCACHE  # so that threads can share it
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), "RGB", "RGB", flags=flags)
    except (OSError, ImageCms.PyCMSError):
        return None
    colours = np.array([list(itertools.product(PROBED_LEVELS, repeat=3))], np.uint8)
    change = np.abs(in_srgb(colours, transform).astype(int) - colours)
    return transform if change.mean() > SAME_COLOUR_LEVELS else None


def in_srgb(rgb: np.ndarray, transform: "ImageCmsTransform") -> np.ndarray:
    """Takes and gives (height, width, 3) uint8."""
    from PIL import Image

    return np.array(transform.apply(Image.fromarray(np.ascontiguousarray(rgb))))
