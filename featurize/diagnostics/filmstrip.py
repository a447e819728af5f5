"""Small pictures for the HTML pages, as data URLs."""

import base64

import cv2
import numpy as np

from featurize.clip import Clip
from featurize.errors import ClipError
from featurize.media.decode import decode
from featurize.needs import Frames, View

SIZE = (90, 120)


def data_url(bgr: np.ndarray, kind: str) -> str:
    options = [cv2.IMWRITE_JPEG_QUALITY, 70] if kind == "jpeg" else []
    return f"data:image/{kind};base64," + base64.b64encode(cv2.imencode(f".{kind}", bgr, options)[1]).decode()


def filmstrip(clip: Clip, frames: int) -> list[str]:
    """The middle frame of each of so many equal parts. Empty where the video is absent or unreadable."""
    found: list[str] = []
    try:
        for _, item in decode(clip, {"strip": Frames(View(SIZE, max(SIZE)), count=frames)}) if clip.video else ():
            found.append(found[-1] if item.data is None else data_url(item.data[..., ::-1], "jpeg"))
    except (ClipError, OSError):
        return []
    return found


def heat_map(values: np.ndarray, height: int = 96) -> str:
    """Time runs across. The values that vary most run down, each on its own scale."""
    values = values.astype(np.float64)
    shown = values[:, np.sort(np.argsort(-values.std(0), kind="stable")[:height])].T
    levels = (shown - shown.min(1, keepdims=True)) / np.maximum(np.ptp(shown, axis=1, keepdims=True), 1e-12)
    return data_url(cv2.applyColorMap((255 * levels).astype(np.uint8), cv2.COLORMAP_VIRIDIS), "png")
