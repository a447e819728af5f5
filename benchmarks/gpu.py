"""Run the tests that need a GPU, then time hori2017 from videos to a store, and print a table for the docs.

Usage: gpu.py VIDEO... [--clips N] [--workers N...]

The videos are copied until there are enough clips. Each setting is run on a quarter of them and then on all, as a whole
process, and the difference gives the rate without the start-up. An untimed run comes first, to fill the caches. The
weights are generated, which changes no timing.
"""

import argparse
import itertools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import FEATURIZE, machine, measure

import featurize
from featurize.engines.devices import resolve_device, working_gpus
from featurize.extraction.worker_count import plan_workers

HERE = Path(__file__).absolute().parent
TESTS = HERE.parent / "tests"
GPU_TEST_SIGN = "torch.cuda.is_available()"
MSRVTT_FRAMES = 3_600_000  # about 41 hours at 24 fps


def run_gpu_tests() -> bool:
    """Runs each file that has a test which is skipped without a GPU. Says whether all passed."""
    files = [path for path in sorted(TESTS.rglob("test_*.py")) if GPU_TEST_SIGN in path.read_text()]
    return subprocess.run([sys.executable, "-m", "pytest", "-q", *files], cwd=TESTS.parent).returncode == 0


def generated_hori2017(scratch: Path) -> Path:
    measure(sys.executable, HERE / "usual_way.py", "weights", scratch / "weights")
    networks = [f"  {name}: {{extractor: {name}, weights: weights/{name}.pth}}" for name in ("vgg16", "c3d")]
    path = scratch / "hori2017.yaml"
    path.write_text("\n".join(["fps: 24", "features:", *networks, "  mfcc: {extractor: mfcc}"]))
    return path


def copies(videos: list[Path], count: int, folder: Path) -> Path:
    folder.mkdir()
    for number, video in zip(range(count), itertools.cycle(videos)):
        shutil.copy(video, folder / f"{number}{video.suffix}")
    return folder


def time_run(videos: Path, options: list[object], store: Path) -> tuple[float, int]:
    """The seconds, and the rows of the feature that has most."""
    seconds = measure(*FEATURIZE, "extract", videos, *options, "--out", store).seconds
    opened = featurize.open_store(store)
    rows = [sum(len(opened.read(name, clip_id).times) for clip_id in opened.ids(name)) for name in opened.features]
    shutil.rmtree(store)
    return seconds, max(rows)


def time_setting(few: Path, many: Path, options: list[object], store: Path) -> str:
    """The table's last three cells."""
    few_seconds, few_frames = time_run(few, options, store)
    many_seconds, many_frames = time_run(many, options, store)
    if many_seconds <= few_seconds:
        return "too few --clips to tell | |"
    rate = (many_frames - few_frames) / (many_seconds - few_seconds)
    start_up = max(0, many_seconds - many_frames / rate)
    return f"{start_up:.0f} s | {rate:,.0f} | {(start_up + MSRVTT_FRAMES / rate) / 60:,.0f} min"


def parse_arguments() -> argparse.Namespace:
    """Checks them now, because the tests and the weights take minutes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path, help="MSR-VTT clips with sound")
    parser.add_argument("--clips", type=int, default=800)
    parser.add_argument("--workers", nargs="+", type=int, help="default: one for each GPU, and featurize's own choice")
    parser.add_argument("--precision", nargs="+", choices=["exact", "fast"], default=["exact", "fast"])
    parser.add_argument("--pipeline", help="in place of hori2017; the last column still assumes 24 fps")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries this script out")
    arguments = parser.parse_args()
    for video in arguments.videos:
        if not video.is_file():
            parser.error(f"{video} is not a file")
    if arguments.clips < 2:
        parser.error("--clips must be at least 2")
    if arguments.pipeline:
        try:
            featurize.load_pipeline(arguments.pipeline)
        except featurize.InputError as error:
            parser.error(str(error))
    return arguments


def main() -> None:
    arguments = parse_arguments()
    gpu_names = []
    verdict = "were not run"
    if arguments.device == "cuda":
        try:
            resolve_device("cuda")
        except featurize.InputError as error:
            raise SystemExit(f"No GPU can be used ({error}) --device cpu tries this script without one.") from None
        gpu_names = [gpu.name for gpu in working_gpus().values()]
        verdict = "passed" if run_gpu_tests() else "FAILED"

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        pipeline = arguments.pipeline or generated_hori2017(scratch)
        store = scratch / "store.zarr"
        one = copies(arguments.videos, 1, scratch / "one")
        few = copies(arguments.videos, max(1, arguments.clips // 4), scratch / "few")
        many = copies(arguments.videos, arguments.clips, scratch / "many")
        chosen = plan_workers(featurize.load_pipeline(pipeline), arguments.device, arguments.clips).count
        worker_counts = arguments.workers or sorted({max(1, len(gpu_names)), chosen})
        print(f"\n{', '.join(gpu_names) or 'No GPU'}; {machine()}. The GPU tests {verdict}.\n")
        print("| `--precision` | `--workers` | Start-up | Frames a second | All of MSR-VTT would take |")
        print("|---|---|---|---|---|")
        for precision in arguments.precision:
            options = ["--pipeline", pipeline, "--device", arguments.device, "--precision", precision]
            time_run(one, options, store)  # a cold start in the short run alone would overstate the rate
            for workers in worker_counts:
                cells = time_setting(few, many, [*options, "--workers", workers], store)
                note = " (default)" if workers == chosen else ""
                print(f"| `{precision}` | {workers}{note} | {cells} |", flush=True)
    if verdict == "FAILED":
        raise SystemExit(1)


if __name__ == "__main__":
    main()
