"""`featurize extract` against the usual way, whole process against whole process. Run it on an idle machine."""

import argparse
import itertools
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from measure import FEATURIZE, ffmpeg, machine, measure

import featurize

RESNET = "resnet50.a1_in1k"
BATCH_SIZES = (1, 8)  # the usual way gets whichever is faster on a short trial
TRIAL_SECONDS = 2


@dataclass(frozen=True)
class Work:
    """The features to compute, and the options that make featurize compute them."""

    name: str
    features: list[str]
    options: list[str]


def prepare(name: str, scratch: Path) -> Work:
    if name == "hori2017":
        weights = [f"--weights={feature}={scratch}/weights/{feature}.pth" for feature in ("vgg16", "c3d")]
        return Work(name, ["vgg16", "c3d", "mfcc"], weights)
    pipeline = scratch / "resnet.yaml"
    pipeline.write_text(f"features: {{{RESNET}: {{extractor: timm, model: {RESNET}, fps: 24}}}}")
    return Work(name, [RESNET], ["--pipeline", str(pipeline)])


def time_usual_way(work: Work, videos: list[Path], baseline: Path, scratch: Path) -> float:
    options = ["--features", ",".join(work.features), "--weights", scratch / "weights", "--out", scratch / "usual"]

    def seconds_for(clips: list[Path], batch_size: int) -> float:
        return measure(sys.executable, baseline, "run", *clips, *options, "--batch", batch_size).seconds

    trials = {size: seconds_for([scratch / "trial.mp4"], size) for size in BATCH_SIZES}
    batch_size = min(trials, key=trials.__getitem__)
    seconds = seconds_for(videos, batch_size)
    trial_times = ", ".join(f"{trials[size]:.1f} s at {size}" for size in BATCH_SIZES)
    print(f"{work.name}: the usual way {seconds:.1f} s at batch {batch_size} (trial: {trial_times})")
    return seconds


def time_ours(work: Work, videos: list[Path], precision: str, usual_seconds: float, scratch: Path) -> None:
    cache = str(scratch / "cache")
    measure(*FEATURIZE, "fetch", *work.options, FEATURIZE_CACHE=cache)
    store = scratch / f"{precision}.zarr"
    options = [*work.options, "--device=cpu", "--precision", precision, "--out", store]
    for label in (f"{precision}, first run", precision):
        shutil.rmtree(store, ignore_errors=True)
        run = measure(*FEATURIZE, "extract", *videos, *options, FEATURIZE_CACHE=cache)
        ratio = usual_seconds / run.seconds
        print(
            f"  {label}: {run.seconds:.1f} s, {ratio:.2f}x, largest worker {run.worker_bytes / 1e9:.2f} GB", flush=True
        )


def compare_rows(feature: str, videos: list[Path], precisions: list[str], scratch: Path) -> None:
    rows = {}
    for precision in precisions:
        store = featurize.open_store(scratch / f"{precision}.zarr")
        rows[precision] = np.concatenate([store.read(feature, video.stem).values for video in videos])
    rows["usual"] = np.concatenate([np.load(scratch / "usual" / feature / f"{video.stem}.npy") for video in videos])
    for first, second in itertools.combinations(rows, 2):
        lengths = np.linalg.norm(rows[first], axis=1) * np.linalg.norm(rows[second], axis=1)
        cosines = (rows[first] * rows[second]).sum(axis=1) / lengths
        print(
            f"  {feature} {rows[first].shape}, cosine of {first} to {second}:"
            f" mean {cosines.mean():.6f}, least {cosines.min():.6f}",
            flush=True,
        )


def mirrored(video: Path, scratch: Path) -> Path:
    path = scratch / f"{video.stem}-mirrored.mp4"
    ffmpeg("-i", video, "-vf", "hflip", "-c:a", "copy", path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path, help="with sound; each is also used mirrored")
    parser.add_argument("--baseline", type=Path, default=Path(__file__).with_name("usual_way.py"))
    parser.add_argument("--work", nargs="+", choices=["hori2017", "resnet50"], default=["hori2017", "resnet50"])
    parser.add_argument("--precision", nargs="+", choices=["exact", "fast"], default=["exact", "fast"])
    parser.add_argument("--no-mirror", action="store_true")
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        videos = list(arguments.videos)
        if not arguments.no_mirror:
            videos += [mirrored(video, scratch) for video in arguments.videos]
        ffmpeg("-i", videos[0], "-t", TRIAL_SECONDS, scratch / "trial.mp4")
        measure(sys.executable, arguments.baseline, "weights", scratch / "weights")
        for name in arguments.work:
            work = prepare(name, scratch)
            usual_seconds = time_usual_way(work, videos, arguments.baseline, scratch)
            for precision in arguments.precision:
                time_ours(work, videos, precision, usual_seconds, scratch)
            for feature in work.features:
                if feature != "mfcc":  # the usual way centres its windows, so its rows are others
                    compare_rows(feature, videos, arguments.precision, scratch)


if __name__ == "__main__":
    main()
