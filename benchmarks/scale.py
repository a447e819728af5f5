"""Time for each clip as a run grows, a rerun with nothing to do, and memory as a video grows."""

import argparse
import json
import tempfile
import threading
from pathlib import Path

from cheap import pipeline, write_video
from distributed import Scheduler
from measure import FEATURIZE, ffmpeg, machine, measure

import featurize


def clips(folder: Path, count: int) -> None:
    video = write_video(folder / "tiny.mp4", frames=2, sound=False)
    manifest = folder / "clips.jsonl"
    manifest.write_text("".join(json.dumps({"id": f"clip{n}", "video": str(video)}) + "\n" for n in range(count)))
    store = folder / f"{count}.zarr"
    features = pipeline(folder, sound=False)
    tasks = [0]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            tasks.extend(len(scheduler.tasks) for scheduler in Scheduler._instances)

    threading.Thread(target=watch, daemon=True).start()
    summary = featurize.extract(featurize.read_manifest(manifest), store, features)
    done.set()
    print(
        f"{summary.done:,} clips: {summary.seconds['wall'] / count * 1e3:.2f} ms each,"
        f" at most {max(tasks)} tasks on the scheduler"
    )
    log = folder / "loads"
    rerun = measure(
        *FEATURIZE,
        "extract",
        "--manifest",
        manifest,
        "--pipeline",
        features,
        "--out",
        store,
        PROBE_LOG=str(log),
    )
    print(f"  rerun: {rerun.seconds:.1f} s, {'a' if log.exists() else 'no'} network loaded", flush=True)


def memory(folder: Path, size: str) -> None:
    """The rows are as many and as wide as VGG-16's at 24 fps: 1.4 GB for the hour."""
    ffmpeg(
        "-f",
        "lavfi",
        "-i",
        f"testsrc2=s={size}:r=2:d=10",
        "-f",
        "lavfi",
        "-i",
        "sine=d=10",
        folder / "piece.mp4",
    )
    peaks = []
    for minutes in (6, 60):
        ffmpeg(
            "-stream_loop",
            minutes * 6 - 1,
            "-i",
            folder / "piece.mp4",
            "-c",
            "copy",
            video := folder / f"{minutes}.mp4",
        )
        features = pipeline(folder, "fps: 24, copies: 85")
        peaks.append(
            measure(*FEATURIZE, "extract", video, "--pipeline", features, "--out", folder / "long.zarr").worker_bytes
        )
    print(
        f"worker memory: {peaks[0] / 1e6:.0f} MB for 6 minutes, {peaks[1] / 1e6:.0f} MB for an hour,"
        f" {peaks[1] / peaks[0]:.2f}x"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--size", default="1920x1080", help="of the long videos; empty to skip them")
    given = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        for number in given.clips:
            clips(Path(scratch), number)
        if given.size:
            memory(Path(scratch), given.size)
