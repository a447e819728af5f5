"""Draw and sound tiny clips whose captions need picture, motion and sound. Usage: draw.py FOLDER [CLIPS]"""

import itertools
import json
import sys
from pathlib import Path

import av
import cv2
import numpy as np

SIZE, FPS, SECONDS, RATE = 112, 8, 2, 16_000
COLOURS = {"red": (225, 40, 40), "green": (40, 190, 70), "blue": (50, 90, 240), "yellow": (245, 215, 40)}
SHAPES = {"circle": 40, "square": 4, "triangle": 3}  # corners
DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
SOUNDS = ("hum", "whistle", "beep", "hiss")


def frames(colour: str, shape: str, direction: str, random: np.random.Generator) -> list[np.ndarray]:
    """The shape starts near the middle and half leaves the picture."""
    radius, start = random.uniform(19, 24), SIZE / 2 + random.uniform(-6, 6, 2)
    angles = 2 * np.pi * (np.arange(SHAPES[shape]) + 0.5) / SHAPES[shape]
    outline = radius * (1 if shape == "circle" else 1.25) * np.stack([np.sin(angles), np.cos(angles)], 1)
    drawn, grey = [], random.integers(20, 50)
    for share in np.linspace(0, 1, FPS * SECONDS):
        frame = np.full((SIZE, SIZE, 3), grey, np.uint8)
        corners = outline + start + share * SIZE / 2 * np.array(DIRECTIONS[direction])
        drawn.append(cv2.fillPoly(frame, [corners.round().astype(np.int32)], COLOURS[colour], cv2.LINE_AA))
    return drawn


def samples(sound: str, random: np.random.Generator) -> np.ndarray:
    time, pitch = np.arange(RATE * SECONDS) / RATE, random.uniform(0.85, 1.15)
    tone = np.sin(2 * np.pi * pitch * {"hum": 130, "whistle": 2400}.get(sound, 800) * time)
    wave = {"beep": tone * (time * 4 % 1 < 0.5), "hiss": random.uniform(-1, 1, len(time))}.get(sound, tone)
    return (random.uniform(0.15, 0.5) * wave + random.normal(0, 0.003, len(time))).astype(np.float32)


def write_clip(path: Path, pictures: list[np.ndarray], sound: np.ndarray) -> None:
    with av.open(path, "w") as container:
        video = container.add_stream("mpeg4", FPS, width=SIZE, height=SIZE, bit_rate=300_000)
        audio = container.add_stream("aac", RATE, layout="mono")
        block = av.AudioFrame.from_ndarray(sound[None], "fltp", "mono")
        block.sample_rate, block.pts = RATE, 0
        for frame in (*(av.VideoFrame.from_ndarray(picture, "rgb24") for picture in pictures), None):
            container.mux(video.encode(frame))
        container.mux([*audio.encode(block), *audio.encode(None)])


def draw(folder: Path, clips: int) -> None:
    """Validation and test clips show combinations that no training clip has."""
    (folder / "videos").mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    kinds = list(itertools.product(COLOURS, SHAPES, DIRECTIONS, SOUNDS))
    kinds, held, lines = [kinds[index] for index in random.permutation(len(kinds))], min(30, clips // 8), []
    for number, (colour, shape, direction, sound) in zip(
        range(clips), itertools.chain(kinds[: 2 * held], itertools.cycle(kinds[2 * held :]))
    ):
        video = f"videos/clip{number:03d}.mp4"
        write_clip(folder / video, frames(colour, shape, direction, random), samples(sound, random))
        split = "test" if number < held else "val" if number < 2 * held else "train"
        lines.append(
            {
                "video": video,
                "split": split,
                "captions": [f"a {colour} {shape} moves {direction} with a {sound}"],
            }
        )
    (folder / "clips.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


if __name__ == "__main__":
    draw(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 320)
