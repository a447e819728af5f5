"""`featurize extract` against the usual way, whole process against whole process. Run it on an idle machine."""

import argparse
import itertools
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import FEATURIZE, ffmpeg, machine, measure

import featurize

RESNET = "resnet50.a1_in1k"


def cosines(a: np.ndarray, b: np.ndarray) -> str:
    each = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    return f"mean {each.mean():.6f}, least {each.min():.6f}"


def compare(work: str, videos: list[Path], baseline: list[object], folder: Path, precisions: list[str]) -> None:
    if work == "hori2017":
        features = ["vgg16", "c3d", "mfcc"]
        ours = [f"--weights={name}={folder}/weights/{name}.pth" for name in features[:2]]
    else:
        features, ours = [RESNET], ["--pipeline", str(folder / "resnet.yaml")]
        (folder / "resnet.yaml").write_text(f"features: {{{RESNET}: {{extractor: timm, model: {RESNET}, fps: 24}}}}")

    def theirs(clips: list[Path], batch: int) -> float:
        options = ["--features", ",".join(features), "--weights", folder / "weights", "--out", folder / "theirs"]
        return measure(*baseline, "run", *clips, *options, "--batch", batch).seconds

    trial = {batch: theirs([folder / "trial.mp4"], batch) for batch in (1, 8)}
    batch = min(trial, key=trial.__getitem__)
    usual = theirs(videos, batch)
    print(f"{work}: the usual way {usual:.1f} s at batch {batch} (trial: {trial[1]:.1f} s at 1, {trial[8]:.1f} s at 8)")
    cache = {"FEATURIZE_CACHE": str(folder / "cache")}
    measure(*FEATURIZE, "fetch", *ours, **cache)
    for precision in precisions:
        store = folder / f"{precision}.zarr"
        options = [*ours, "--device=cpu", "--precision", precision, "--out", store]
        for label in (f"{precision}, first run", precision):
            shutil.rmtree(store, ignore_errors=True)
            run = measure(*FEATURIZE, "extract", *videos, *options, **cache)
            ratio, memory = usual / run.seconds, run.worker_bytes / 1e9
            print(f"  {label}: {run.seconds:.1f} s, {ratio:.2f}x, largest worker {memory:.2f} GB", flush=True)
    stores = {precision: featurize.open_store(folder / f"{precision}.zarr") for precision in precisions}
    for feature in features[:2]:
        rows = {
            precision: np.concatenate([opened.read(feature, video.stem).values for video in videos])
            for precision, opened in stores.items()
        }
        rows["usual"] = np.concatenate([np.load(folder / "theirs" / feature / f"{video.stem}.npy") for video in videos])
        for a, b in itertools.combinations(rows, 2):
            print(f"  {feature} {rows[a].shape}, cosine of {a} to {b}: {cosines(rows[a], rows[b])}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path, help="with sound; each is also used mirrored")
    parser.add_argument("--baseline", type=Path, default=Path(__file__).with_name("usual_way.py"))
    parser.add_argument("--work", nargs="+", choices=["hori2017", "resnet50"], default=["hori2017", "resnet50"])
    parser.add_argument("--precision", nargs="+", choices=["exact", "fast"], default=["exact", "fast"])
    parser.add_argument("--no-mirror", action="store_true")
    given = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as name:
        scratch, clips = Path(name), list(given.videos)
        for source in [] if given.no_mirror else given.videos:
            clips.append(scratch / f"{source.stem}-mirrored.mp4")
            ffmpeg("-i", source, "-vf", "hflip", "-c:a", "copy", clips[-1])
        ffmpeg("-i", clips[0], "-t", 2, scratch / "trial.mp4")
        measure(sys.executable, given.baseline, "weights", scratch / "weights")
        for each in given.work:
            compare(each, clips, [sys.executable, given.baseline], scratch, given.precision)
