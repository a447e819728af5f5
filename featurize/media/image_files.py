"""Read with Pillow what FFmpeg reads in part or not at all: WebP animations, and HEIC and AVIF with tiles or alpha."""

import functools
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import av
import numpy as np

from featurize.clip import Span
from featurize.errors import ClipError
from featurize.files.locations import fingerprint, open_location
from featurize.media.container import HEAD_BYTES, MAX_PIXELS, MAX_SIDE, check_length
from featurize.media.display import Display, profile_to_srgb
from featurize.media.frame_samplers import Render
from featurize.media.image_formats import is_avif, is_heif
from featurize.media.item import ROUNDING_SECONDS
from featurize.media.picture import Picture, Renderer
from featurize.needs import Frames

STILL_SECONDS = 0.04  # as FFmpeg gives to a lone picture
# Browsers show a frame whose duration is this short or shorter for DEFAULT_MILLISECONDS.
UNSET_MILLISECONDS = 10
DEFAULT_MILLISECONDS = 100
REMEMBERED_FILES = 64


class ImageFile:
    """A span of a picture or an animation, which is played once. It is read as a FrameFolder is.

    `duration` is the span's seconds. Raises ClipError if the file is damaged or ends before the span, and OSError if it
    cannot be read.
    """

    def __init__(self, span: Span) -> None:
        self.ends = _frame_ends(span.location, fingerprint(span.location))
        self._start = span.start or 0.0
        if self._start >= self.ends[-1]:
            raise ClipError(f"its span starts at {self._start:g} s, and the file ends at {self.ends[-1]:.2f} s")
        self.duration = min(self.ends[-1], span.end or math.inf) - self._start
        self.renderer = Renderer()
        self._location = span.location
        self._latest: tuple[int, Picture] | None = None

    def pictures(self) -> Iterator[tuple[Render, float]]:
        """Each picture of the span, not yet decoded, and the span's second until which it is on screen."""
        with _opened(self._location) as image:
            for index, end in enumerate(self.ends):
                until = end - self._start
                if until >= self.duration - ROUNDING_SECONDS:
                    yield functools.partial(self._render, image, index), self.duration
                    return
                if until > 0:
                    yield functools.partial(self._render, image, index), until

    def fault(self) -> None:
        """A damaged file is refused as a whole."""

    def _render(self, image: Any, index: int, needs: Frames) -> np.ndarray:
        if self._latest is None or self._latest[0] != index:
            if len(self.ends) > 1:
                image.seek(index)
            self._latest = (index, _picture_of(image, self.renderer))
        return self._latest[1](needs)


def first_image(location: str, renderer: Renderer) -> Picture:
    """The picture, or an animation's first. Raises as ImageFile does."""
    with _opened(location) as image, _as_damage():
        return _picture_of(image, renderer)


@functools.lru_cache(maxsize=REMEMBERED_FILES)
def _frame_ends(location: str, content: str) -> tuple[float, ...]:
    """Pillow knows a frame's duration once it has decoded the frame. So this finds any damage too."""
    with _opened(location) as image, _as_damage():
        image.load()
        if image.format == "HEIF" or image.n_frames == 1:  # the other pictures of a HEIC file are no animation
            return (STILL_SECONDS,)
        milliseconds = []
        for index in range(image.n_frames):
            image.seek(index)
            image.load()
            stated = image.info.get("duration", 0)
            milliseconds.append(stated if stated > UNSET_MILLISECONDS else DEFAULT_MILLISECONDS)
    check_length(sum(milliseconds) / 1000)
    return tuple(end / 1000 for end in itertools.accumulate(milliseconds))


@contextmanager
def _opened(location: str) -> Iterator[Any]:
    from PIL import AvifImagePlugin, WebPImagePlugin

    with open_location(location) as file:
        head = file.read(HEAD_BYTES)
        file.seek(0)
        with _as_damage():
            if not is_heif(head):
                image: Any = WebPImagePlugin.WebPImageFile(file)
            elif is_avif(head):
                image = AvifImagePlugin.AvifImageFile(file)
            else:
                import pi_heif

                image = pi_heif.HeifImageFile(file)
        if image.width * image.height > MAX_PIXELS:
            raise ClipError(f"its frames are {image.width}x{image.height} pixels; the limit is {MAX_SIDE}x{MAX_SIDE}")
        yield image


@contextmanager
def _as_damage() -> Iterator[None]:
    """Each of Pillow's readers has its own kinds of error."""
    from PIL import Image

    try:
        yield
    except Image.DecompressionBombError as error:
        raise ClipError(f"its frames are too large; the limit is {MAX_SIDE}x{MAX_SIDE}") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise ClipError(f"it is damaged or truncated ({str(error).strip()})") from error


def _picture_of(image: Any, renderer: Renderer) -> Picture:
    from PIL import ImageOps

    rgba = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))
    profile = image.info.get("icc_profile")
    display = Display(to_srgb=profile_to_srgb(profile) if profile else None)
    return Picture(av.VideoFrame.from_ndarray(rgba, "rgba"), renderer, display, pixel_aspect=1)
