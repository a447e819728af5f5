"""Draw a short film with sound, some of whose shots are spoiled. Usage: film.py FILE"""

import sys
from pathlib import Path

import av
import cv2
import numpy as np

WIDTH = 320
HEIGHT = 180
FPS = 24
SAMPLE_RATE = 16_000
SHOT_FRAMES = 3 * FPS
BAR_HEIGHT = 24
PAN_PIXELS = 2  # for each frame

Frames = list[np.ndarray]  # RGB


def scene(seed: int, frames: int = SHOT_FRAMES) -> Frames:
    """A camera that pans over coloured triangles."""
    random = np.random.default_rng(seed)
    world_width = WIDTH + PAN_PIXELS * frames
    world = np.full((HEIGHT, world_width, 3), random.integers(60, 200, 3), np.uint8)
    for _ in range(40):
        corners = random.uniform(0, (world_width, HEIGHT)) + random.uniform(-60, 60, (3, 2))
        cv2.fillPoly(world, [corners.astype(np.int32)], random.integers(30, 256, 3).tolist(), cv2.LINE_AA)
    return [world[:, PAN_PIXELS * number :][:, :WIDTH].copy() for number in range(frames)]


def with_subtitle(frames: Frames, words: str) -> Frames:
    (width, _), _ = cv2.getTextSize(words, cv2.FONT_HERSHEY_SIMPLEX, 0.55, 1)
    left = (WIDTH - width) // 2
    for frame in frames:
        frame[HEIGHT - 32 : HEIGHT - 8, left - 6 : left + width + 6] = 30
        cv2.putText(frame, words, (left, HEIGHT - 15), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255, 255, 255), 1, cv2.LINE_AA)
    return frames


def with_bars(frames: Frames) -> Frames:
    for frame in frames:
        frame[:BAR_HEIGHT] = 0
        frame[-BAR_HEIGHT:] = 0
    return frames


def shots() -> list[Frames]:
    return [
        scene(1),
        [np.zeros((HEIGHT, WIDTH, 3), np.uint8)] * SHOT_FRAMES,
        with_bars(scene(2)),
        scene(3)[:1] * SHOT_FRAMES,
        [cv2.GaussianBlur(frame, (0, 0), 3) for frame in scene(4)],
        with_subtitle(scene(5), "The ferry leaves at noon"),
        scene(1),
        scene(6, FPS),
        scene(7),
    ]


def write_film(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = [frame for shot in shots() for frame in shot]
    seconds = np.arange(len(frames) * SAMPLE_RATE // FPS) / SAMPLE_RATE
    block = av.AudioFrame.from_ndarray(0.2 * np.sin(2 * np.pi * 220 * seconds, dtype=np.float32)[None], "fltp", "mono")
    block.sample_rate = SAMPLE_RATE
    block.pts = 0
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", FPS, {"preset": "veryfast"}, width=WIDTH, height=HEIGHT)
        audio = container.add_stream("aac", SAMPLE_RATE, layout="mono")
        for frame in frames:
            container.mux(video.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(video.encode(None))
        container.mux(audio.encode(block))
        container.mux(audio.encode(None))


if __name__ == "__main__":
    write_film(Path(sys.argv[1]))
