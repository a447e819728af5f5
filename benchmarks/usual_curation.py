"""The usual chain to a training set: PySceneDetect, OpenCV and RapidOCR for each shot, and ffmpeg for each clip.

    python benchmarks/usual_curation.py FILM FOLDER

Each library uses all cores in its own way. The clips are encoded with the settings of `featurize cut`. It writes the
seconds of each step to FOLDER/seconds.json.
"""

import contextlib
import json
import math
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import scenedetect
from measure import ffmpeg
from rapidocr import RapidOCR

FPS = 16
SIZE = (832, 480)
MIN_SECONDS = 2
SAMPLED_AT = (0.5, 0.2, 0.8)  # of a shot
seconds: Counter[str] = Counter()


@contextlib.contextmanager
def timed(step: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[step] += time.perf_counter() - started


def sampled_frames(video: cv2.VideoCapture, first: int, last: int) -> list[np.ndarray]:
    """The middle one first. Reading on is quicker than seeking within a shot."""
    wanted = [first + int(share * (last - first)) for share in SAMPLED_AT]
    frames = {}
    video.set(cv2.CAP_PROP_POS_FRAMES, min(wanted))
    for number in range(min(wanted), max(wanted) + 1):
        video.grab()
        if number in wanted:
            frames[number] = video.retrieve()[1]
    return [frames[number] for number in wanted]


def is_spoiled(greys: list[np.ndarray]) -> bool:
    flow = cv2.calcOpticalFlowFarneback(greys[1], greys[2], None, 0.5, 3, 15, 3, 5, 1.2, 0)
    sharpness = cv2.Laplacian(greys[0], cv2.CV_32F).var()
    return greys[0].std() < 5 or np.linalg.norm(flow, axis=2).mean() < 0.02 or sharpness < 20


def has_wide_line(ocr: RapidOCR, frame: np.ndarray) -> bool:
    boxes = ocr(frame).boxes
    return boxes is not None and any(np.ptp(box[:, 0]) > 0.3 * frame.shape[1] for box in boxes)


def crop_of(frames: list[np.ndarray]) -> str:
    brightest = np.max([cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) for frame in frames], axis=0)
    left, top, width, height = cv2.boundingRect((brightest > 16).astype(np.uint8))
    return f"crop={width}:{height}:{left}:{top}"


def write_clip(film: Path, start: float, end: float, crop: str, path: Path) -> None:
    frames = (math.ceil((end - start) * FPS - 0.01) - 1) // 4 * 4 + 1
    width, height = SIZE
    filters = f"fps={FPS},{crop},scale={width}:{height}:force_original_aspect_ratio=increase,crop={width}:{height}"
    video = ["-vf", filters, "-c:v", "libx264", "-preset", "veryfast", "-crf", 18, "-pix_fmt", "yuv420p"]
    sound = ["-c:a", "aac", "-aac_coder", "fast", "-b:a", "160k", "-ar", 48_000, "-ac", 2]
    ffmpeg("-ss", start, "-i", film, "-t", frames / FPS, *video, *sound, "-movflags", "+faststart", path)


def main(film: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before RapidOCR loads ONNX Runtime
    ocr = RapidOCR(params={"Global.use_cls": False, "Global.log_level": "error"})
    video = cv2.VideoCapture(str(film))
    rate = video.get(cv2.CAP_PROP_FPS)
    with timed("PySceneDetect"):
        scenes = scenedetect.detect(str(film), scenedetect.AdaptiveDetector(), start_in_scene=True)
    hashes: list[np.ndarray] = []
    for number, (first, last) in enumerate((start.frame_num, end.frame_num) for start, end in scenes):
        if last - first < MIN_SECONDS * rate:
            continue
        with timed("OpenCV"):
            frames = sampled_frames(video, first, last)
            small = [cv2.resize(frame, (320, 180), interpolation=cv2.INTER_AREA) for frame in frames]
            greys = [cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) for frame in small]
            thumbnail = cv2.resize(greys[0], (16, 16), interpolation=cv2.INTER_AREA)
            own_hash = thumbnail > np.median(thumbnail)
            is_dropped = is_spoiled(greys) or any(np.sum(own_hash != other) < 10 for other in hashes)
        with timed("OCR of the middle frame"):
            is_dropped |= has_wide_line(ocr, frames[0])
        with timed("OCR of two more frames"):
            is_dropped |= any([has_wide_line(ocr, frame) for frame in frames[1:]])  # noqa: C419  (each gets its score)
        if not is_dropped:
            hashes.append(own_hash)
            with timed("ffmpeg"):
                write_clip(film, first / rate, last / rate, crop_of(frames), folder / f"{number}.mp4")
    (folder / "seconds.json").write_text(json.dumps(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
