"""Small pictures for the pages: frames of a clip, and heat maps of its rows."""

import base64
import contextlib
import dataclasses

import cv2
import numpy as np

from featurize.clip import Clip
from featurize.errors import ClipError
from featurize.media.decode import decode_items
from featurize.media.playback import media_facts
from featurize.needs import Frames, View

FRAME_SIZE = (90, 120)
THUMBNAIL_SIZE = (216, 384)  # within which it fits
JPEG_QUALITY = 70
HEAT_MAP_HEIGHT = 96


def _encoded(bgr: np.ndarray, kind: str) -> bytes:
    """`kind` is "jpeg" or "png"."""
    options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY] if kind == "jpeg" else []
    return bytes(cv2.imencode(f".{kind}", bgr, options)[1])


def data_url(bgr: np.ndarray, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(_encoded(bgr, kind)).decode()}"


def thumbnail(clip: Clip, second: float | None) -> bytes:
    """A JPEG of the whole frame at a second of the clip's file, or else at its start. Raises ClipError and OSError."""
    facts = media_facts(clip.span())
    if facts.height:
        scale = min(THUMBNAIL_SIZE[0] / facts.height, THUMBNAIL_SIZE[1] / facts.width)
        view = View((max(1, round(scale * facts.height)), max(1, round(scale * facts.width))), interpolation="area")
        start = (clip.start or 0) if second is None else second
        moment = dataclasses.replace(clip, start=start, end=start + 0.01)
        with contextlib.closing(decode_items(moment, {"frame": Frames(view, fps=1)})) as items:  # type: ignore[type-var]
            for _, item in items:
                if item.data is not None:
                    return _encoded(item.data[..., ::-1], "jpeg")
    raise ClipError("it has no picture")


def filmstrip(clip: Clip, frames: int) -> list[str]:
    """The middle frame of each of so many equal parts. Empty where the video is absent or unreadable."""
    if not clip.video:
        return []
    needs = Frames(View(FRAME_SIZE, max(FRAME_SIZE)), count=frames)
    pictures: list[str] = []
    try:
        for _, item in decode_items(clip, {"strip": needs}):
            pictures.append(pictures[-1] if item.data is None else data_url(item.data[..., ::-1], "jpeg"))
    except (ClipError, OSError):
        return []
    return pictures


def heat_map(values: np.ndarray, columns: np.ndarray) -> str:
    """Time runs across. The values that vary most run down, each on its own scale.

    `columns` has the row that each shows, or -1 for none. Where no value changes with time, they share one scale.
    """
    rows = values.reshape(len(values), -1).astype(np.float64)
    most_varied = np.argsort(-rows.std(0), kind="stable")[:HEAT_MAP_HEIGHT]
    lines = rows[:, np.sort(most_varied)].T
    scaled_along = 1 if np.ptp(lines, axis=1).any() else None
    lowest = lines.min(scaled_along, keepdims=True)
    extent = np.maximum(np.ptp(lines, axis=scaled_along, keepdims=True), 1e-12)
    levels = (255 * (lines - lowest) / extent).astype(np.uint8)
    picture = cv2.cvtColor(_in_colour(levels[:, columns]), cv2.COLOR_BGR2BGRA)
    picture[:, columns < 0] = 0
    return data_url(picture, "png")


def heat_map_key() -> str:
    """The colours of a heat map, from the lowest value to the highest."""
    return data_url(_in_colour(np.arange(256, dtype=np.uint8)[None]), "png")


def _in_colour(levels: np.ndarray) -> np.ndarray:
    return cv2.applyColorMap(np.ascontiguousarray(levels), cv2.COLORMAP_VIRIDIS)
