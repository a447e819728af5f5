"""From a 720p film to a training set without captions: `extract`, `select` and `cut`, beside the usual chain.

    pip install scenedetect-headless onnxruntime
    python benchmarks/curate.py DATA FOLDER --minutes 10
    python benchmarks/curate.py DATA FOLDER --minutes 10 --memory

DATA holds msrvtt800/. FOLDER keeps the film, which is spliced from its clips, with a quarter of the shots spoiled.
--memory runs our commands alone, on the film and on ten times the film, and compares their peak memory.
"""

import argparse
import csv
import itertools
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np
from curate_thresholds import frames_of
from measure import FEATURIZE, Measured, ffmpeg, machine, measure
from spoiling import WAYS
from tabulate import tabulate

SIZE = (1280, 720)
RATE = 25
PAN_PIXELS = 176
SPOILED = ("text", "still", "bars", "blurry", "blank")


def film_frames(data: Path) -> Iterator[np.ndarray]:
    """As yuv420p, without end. A take has only 3 frames a second, so a camera moves over one. Shots last 2 to 7 s."""
    random = np.random.default_rng(0)
    with Path(__file__).with_name("curate_takes.csv").open() as file:
        takes = list(csv.DictReader(file))
    width, height = SIZE
    for number, take in enumerate(itertools.cycle(takes)):
        way = SPOILED[number // 4 % len(SPOILED)] if number % 4 == 3 else "clean"
        video = data / f"msrvtt800/videos/{take['video']}.mp4"
        frames = frames_of(video, int(take["first_frame"]), (width + PAN_PIXELS, height))
        (world,) = WAYS[way](frames[:1], random)
        for left in np.linspace(0, 0 if way == "still" else PAN_PIXELS, random.integers(2 * RATE, 7 * RATE), dtype=int):
            yield cv2.cvtColor(world[:, left : left + width], cv2.COLOR_RGB2YUV_I420)


def made_film(data: Path, folder: Path, minutes: float) -> Path:
    film = folder / f"film-{minutes:g}.mp4"
    if not film.exists():
        silent = folder / "silent.mp4"
        with av.open(silent, "w") as container:
            stream = container.add_stream("libx264", RATE, {"preset": "veryfast", "crf": "20"})
            stream.width, stream.height = SIZE
            stream.thread_type = "FRAME"
            for planes in itertools.islice(film_frames(data), round(60 * minutes * RATE)):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
            container.mux(stream.encode(None))
        sound = ["-f", "lavfi", "-i", f"anoisesrc=c=pink:a=0.1:r=48000:seed=0:d={60 * minutes}"]
        ffmpeg("-i", silent, *sound, "-c:v", "copy", "-ac", 2, "-aac_coder", "fast", film)
        silent.unlink()
    return film


def ours(film: Path, folder: Path) -> dict[str, Measured]:
    store = folder / "set.zarr"
    kept = folder / "kept.jsonl"
    choice = ["--per", "shot", "--min-seconds", 2, "--drop", "blank,still,blurry,text,duplicate"]
    clip_format = ["--fps", 16, "--frames", "4n+1", "--size", "832x480", "--crop-bars"]
    # With a cache of its own, so that `select` knows nothing of this film from an earlier run.
    return {
        "extract": measure(*FEATURIZE, "extract", film, "--pipeline", "curate", "--out", store),
        "select": measure(*FEATURIZE, "select", store, *choice, "--out", kept, FEATURIZE_CACHE=str(folder / "cache")),
        "cut": measure(*FEATURIZE, "cut", "--manifest", kept, "--out", folder / "set", *clip_format),
    }


def compare_speed(film: Path, scratch: Path) -> None:
    steps = ours(film, scratch / "ours")
    usual = measure(sys.executable, Path(__file__).with_name("usual_curation.py"), film, scratch / "usual")
    usual_steps = json.loads((scratch / "usual/seconds.json").read_text())
    total = sum(step.seconds for step in steps.values())
    rows = [[f"featurize {name}", step.seconds] for name, step in steps.items()]
    rows.append([f"featurize, in all: {len(list(scratch.glob('ours/set/*.mp4')))} clips", total])
    rows += usual_steps.items()
    rows.append([f"the usual chain, in all: {len(list(scratch.glob('usual/*.mp4')))} clips", usual.seconds])
    print(tabulate(rows, ["", "seconds"], floatfmt=".1f"))
    with_one_frame = usual.seconds - usual_steps["OCR of two more frames"]
    print(f"{usual.seconds / total:.2f} times as fast as the usual chain, which reads three frames of each shot")
    print(f"{with_one_frame / total:.2f} times as fast as if it read the middle frame alone")


def compare_memory(film: Path, scratch: Path) -> None:
    longer = scratch / "longer.mp4"
    ffmpeg("-stream_loop", 9, "-i", film, "-c", "copy", longer)
    once = ours(film, scratch / "once")
    tenfold = ours(longer, scratch / "tenfold")
    rows = [[name, once[name].peak_bytes / 1e6, tenfold[name].peak_bytes / 1e6] for name in once]
    print(tabulate(rows, ["peak MB of the largest process", "the film", "ten times the film"], floatfmt=".0f"))


def warm_up(film: Path, scratch: Path) -> None:
    """Download and compile the network, which is done once for a machine."""
    ffmpeg("-i", film, "-t", 2, "-c", "copy", scratch / "start.mp4")
    measure(*FEATURIZE, "extract", scratch / "start.mp4", "--pipeline", "curate", "--out", scratch / "start.zarr")
    shutil.rmtree(scratch / "start.zarr")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--memory", action="store_true")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    film = made_film(arguments.data, arguments.folder, arguments.minutes)
    print(f"{arguments.minutes:g} minutes of 720p at {RATE} fps; {machine()}")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        warm_up(film, Path(scratch))
        compare = compare_memory if arguments.memory else compare_speed
        compare(film, Path(scratch))


if __name__ == "__main__":
    main()
