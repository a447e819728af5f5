"""Spoil a few seconds of a research clip in a known way, at one of several sizes."""

from collections.abc import Callable
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIZES = [(320, 240), (480, 360), (640, 360), (854, 480), (1280, 720), (360, 640)]  # (width, height)
FONTS = ["DejaVuSans.ttf", "DejaVuSans-Bold.ttf", "DejaVuSerif.ttf", "DejaVuSansCondensed.ttf", "DejaVuSansMono.ttf"]
SENTENCES = [
    "I told you not to come back here",
    "Where did you put the keys?",
    "Nobody knows what happened that night",
    "Add two cups of flour and stir",
    "We leave at dawn",
    "Prices rose again last month",
    "It was never about the money",
    "Thank you.",
]
NAMES = ["TV5", "NEWS 24", "clipz.tv", "Channel 9", "HD Live"]
SIGNS = ["MAIN ST", "STOP", "EXIT 12", "Oak Avenue", "ONE WAY"]

Frames = list[np.ndarray]  # RGB
Random = np.random.Generator


def _drawn_on(frames: Frames, draw: Callable[[ImageDraw.ImageDraw], None]) -> Frames:
    images = [Image.fromarray(frame) for frame in frames]
    for image in images:
        draw(ImageDraw.Draw(image))
    return [np.asarray(image) for image in images]


def _font(random: Random, pixels: float) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(random.choice(FONTS)), max(9, round(pixels)))


def _with_grain(frames: Frames, random: Random) -> Frames:
    """Half of the time."""
    if random.random() < 0.5:
        return frames
    sigma = random.uniform(1, 4)
    grains = (sigma * random.standard_normal((*frame.shape[:2], 1), np.float32) for frame in frames)
    return [(frame + grain).clip(0, 255).astype(np.uint8) for frame, grain in zip(frames, grains)]


def clean(frames: Frames, random: Random) -> Frames:
    return frames


def dim(frames: Frames, random: Random) -> Frames:
    """A scene at dusk, which is no defect."""
    gain = random.uniform(0.3, 0.5)
    return [cv2.convertScaleAbs(frame, alpha=gain) for frame in frames]


def blank(frames: Frames, random: Random) -> Frames:
    colours = [(0, 0, 0), (255, 255, 255), (16, 16, 16), random.integers(0, 256, 3)]
    flat = [np.full_like(frames[0], colours[random.integers(len(colours))])] * len(frames)
    return _with_grain(logo(flat, random) if random.random() < 0.25 else flat, random)


def still(frames: Frames, random: Random) -> Frames:
    return _with_grain([frames[len(frames) // 2]] * len(frames), random)


def blurry(frames: Frames, random: Random) -> Frames:
    """A Gaussian or a box, with a standard deviation of 0.7% to 2.5% of the shorter side."""
    sigma = min(frames[0].shape[:2]) * np.exp(random.uniform(np.log(0.007), np.log(0.025)))
    side = round(sigma * np.sqrt(12)) | 1
    if random.random() < 0.5:
        return _with_grain([cv2.blur(frame, (side, side)) for frame in frames], random)
    return _with_grain([cv2.GaussianBlur(frame, (0, 0), sigma) for frame in frames], random)


def text(frames: Frames, random: Random) -> Frames:
    """A subtitle of one or two lines, a banner or a title. A third of them begin in the middle of the clip."""
    height, width = frames[0].shape[:2]
    kind = random.choice(["subtitle", "subtitle", "subtitle", "banner", "title"])
    words = "\n".join(random.choice(SENTENCES[: None if kind == "subtitle" else -1], random.integers(1, 3)))
    font = _font(random, min(min(height, width) * random.uniform(0.04, 0.08), width / 22))
    colour = str(random.choice(["white", "white", "yellow"]))
    outline = {"stroke_width": max(1, font.size // 12), "stroke_fill": "black"}
    bottom = height * random.uniform(0.88, 0.97)
    middle = height * random.uniform(0.1, 0.6)

    def draw(canvas: ImageDraw.ImageDraw) -> None:
        if kind == "banner":
            canvas.rectangle(canvas.textbbox((width / 20, bottom), words, font, "ld", stroke_width=6), "navy")
            canvas.text((width / 20, bottom), words, colour, font, "ld")
        else:
            y = bottom if kind == "subtitle" else middle + font.size
            canvas.text((width / 2, y), words, colour, font, "md", align="center", **outline)

    first = len(frames) // 2 if random.random() < 1 / 3 else 0
    return frames[:first] + _drawn_on(frames[first:], draw)


def logo(frames: Frames, random: Random) -> Frames:
    """A channel's name in a corner, which is no defect."""
    height, width = frames[0].shape[:2]
    font = _font(random, min(height, width) * random.uniform(0.035, 0.06))
    name = str(random.choice(NAMES))
    x, side = [(0.03, "l"), (0.97, "r")][random.integers(2)]
    y, edge = [(0.03, "a"), (0.97, "d")][random.integers(2)]
    return _drawn_on(frames, lambda canvas: canvas.text((x * width, y * height), name, "white", font, side + edge))


def sign(frames: Frames, random: Random) -> Frames:
    """A street sign anywhere in the scene, which is no defect."""
    height, width = frames[0].shape[:2]
    font = _font(random, min(height, width) * random.uniform(0.035, 0.07))
    words = str(random.choice(SIGNS))
    place = (width * random.uniform(0.15, 0.85), height * random.uniform(0.1, 0.7))

    def draw(canvas: ImageDraw.ImageDraw) -> None:
        canvas.rectangle(canvas.textbbox(place, words, font, "mm", stroke_width=font.size // 3), "darkgreen")
        canvas.text(place, words, "white", font, "mm")

    return _drawn_on(frames, draw)


def bars(frames: Frames, random: Random) -> Frames:
    """Above and below, or at the sides. Together they take 12% to 45% of the frame."""
    height, width = frames[0].shape[:2]
    share = random.uniform(0.06, 0.225)
    rows, columns = (round(share * height), 0) if random.random() < 0.6 else (0, round(share * width))
    smaller = (cv2.resize(frame, (width - 2 * columns, height - 2 * rows)) for frame in frames)
    return [np.pad(frame, [(rows, rows), (columns, columns), (0, 0)]) for frame in smaller]


WAYS = {way.__name__: way for way in (clean, dim, logo, sign, blank, still, blurry, text, bars)}


def save(frames: Frames, path: Path, rate: int, random: Random) -> None:
    """As H.264, with a key frame every second or two, so that even a still picture flickers."""
    options = {"preset": "superfast", "crf": str(random.integers(18, 29)), "threads": "1"}
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate, options | {"g": str(rate * random.integers(1, 3))})
        stream.height, stream.width = frames[0].shape[:2]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode(None))
