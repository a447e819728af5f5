"""What a large store costs: one clip, a rerun, packing, reading and `select`, beside a store of 1,000 clips.

Each clip is a video file of one frame, with one small feature. A million take 14 GB and three million inodes,
and their import as much again. The stores and figures stay in WORK, so the steps can be run one at a time.
"""

import argparse
import itertools
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
from measure import FEATURIZE, machine, measure

import featurize

SMALL = 1_000
CONTENTS = 23  # the videos are hard links to so many files, each of its own brightness
FOLDER_SIZE = 10_000
ROUNDS = 5
READS = 3_000
CONDITIONS = {
    "few": "split = 'val' and duration > 0.1 and brightness > 215",
    "one in 100": "split = 'val'",
    "one in 23": "duration > 0.1 and brightness > 215",
}
READ_ONE = "import sys, featurize; featurize.open_store(sys.argv[1]).read('tiny', 'clip0000500')"
# Each prints its seconds and its number of rows. A first small query has loaded the libraries.
SELECT = """
import sys, time, featurize
featurize.select(sys.argv[3], where=sys.argv[2])
started = time.perf_counter()
rows = featurize.select(sys.argv[1], where=sys.argv[2])
print(time.perf_counter() - started, len(rows))
"""
DUCKDB = """
import sys, time, duckdb
duckdb.read_parquet(sys.argv[3]).filter(sys.argv[2]).fetchall()
started = time.perf_counter()
rows = duckdb.read_parquet(sys.argv[1]).filter(sys.argv[2]).fetchall()
print(time.perf_counter() - started, len(rows))
"""


def clip_id(number: int) -> str:
    return f"clip{number:07d}"


def split_of(number: int) -> str:
    return {0: "val", 1: "test"}.get(number % 100, "train")


def brightness_of(number: int) -> int:
    return 10 * (number % CONTENTS)


def write_video(path: Path, brightness: int) -> Path:
    """A quarter of a second. No two are the same file, because Matroska gives each a random id."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 4, width=16, height=16)
        frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), brightness, np.uint8), "rgb24")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


class Case:
    """A store of one size, with its videos."""

    def __init__(self, work: Path, clips: int) -> None:
        self.clips = clips
        self.folder = work / str(clips)
        self.manifest = self.folder / "clips.jsonl"
        self.store = self.folder / "extracted.zarr"
        self.table = self.folder / "table.parquet"
        self.rows = self.folder / "rows.npz"
        self.imported = self.folder / "imported.zarr"
        self.pipeline = work / "pipeline.yaml"

    @property
    def extract(self) -> list[object]:
        return [*FEATURIZE, "extract", "--pipeline", self.pipeline, "--out", self.store, "--device", "cpu"]

    @property
    def import_rows(self) -> list[object]:
        return [*FEATURIZE, "import", self.rows, "--feature", "outside", "--out", self.imported]

    def report(self, text: str) -> None:
        line = f"{self.clips:,} clips, {'packed' if self.is_packed() else 'loose'}: {text}"
        print(line, flush=True)
        with (self.folder / "figures.txt").open("a") as file:
            print(line, file=file)

    def is_packed(self) -> bool:
        return (self.store / "tiny/~packs").exists()

    def timed(self, label: str, *commands: list[object], **environment: str) -> None:
        """Several commands run side by side. The memory is that of the largest process."""
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        with ThreadPoolExecutor(len(commands)) as pool:
            results = list(pool.map(lambda command: measure(*command, **environment), commands))
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        seconds = max(result.seconds for result in results)
        peak_bytes = max(result.peak_bytes for result in results)
        self.report(f"{label}: {seconds:.1f} s ({cpu:.1f} s of CPU), {peak_bytes / 1e6:.0f} MB")

    def video(self, number: int) -> Path:
        return self.folder / f"videos/{number // FOLDER_SIZE}/{clip_id(number)}.mkv"

    def write_inputs(self) -> None:
        if self.manifest.exists():
            return
        shutil.rmtree(self.folder, ignore_errors=True)
        contents = [write_video(self.folder / f"contents/{n}.mkv", brightness_of(n)) for n in range(CONTENTS)]
        with (draft := self.folder / "draft").open("w") as lines:
            for number in range(self.clips):
                video = self.video(number)
                if number % FOLDER_SIZE == 0:
                    video.parent.mkdir(parents=True)
                os.link(contents[number % CONTENTS], video)
                print(json.dumps({"id": clip_id(number), "video": str(video), "split": split_of(number)}), file=lines)
        draft.rename(self.manifest)

    def write_table(self) -> None:
        """The columns that `select` gives, as the Parquet file that DuckDB is timed on."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        numbers = range(self.clips)
        columns = {
            "id": list(map(clip_id, numbers)),
            "video": [str(self.video(number)) for number in numbers],
            "start": np.zeros(self.clips),
            "end": np.full(self.clips, 0.25),
            "duration": np.full(self.clips, 0.25),
            "split": list(map(split_of, numbers)),
            "brightness": [float(brightness_of(number)) for number in numbers],
        }
        pq.write_table(pa.table(columns), self.table)


class Benchmark:
    def __init__(self, work: Path, clips: int, release: Path | None, shards: int) -> None:
        self.shards = shards
        work.mkdir(parents=True, exist_ok=True)
        self.large = Case(work, clips)
        self.small = Case(work, SMALL)
        self.release = {"PYTHONPATH": str(release)} if release else None
        extractor = Path(__file__).absolute().with_name("tiny_extractor.py")
        copy = shutil.copy(extractor, work)
        self.large.pipeline.write_text(f'features: {{tiny: {{extractor: "{copy}:Brightness"}}}}')

    def inputs(self) -> None:
        for case in (self.small, self.large):
            case.write_inputs()
            case.write_table()

    def first(self) -> None:
        measure(*self.small.extract, "--manifest", self.small.manifest)
        command = [*self.large.extract, "--manifest", self.large.manifest]
        if self.shards:
            shards = [[*command, "--workers", 0, "--shard", f"{n}/{self.shards}"] for n in range(self.shards)]
            self.large.timed(f"extract, first run in {self.shards} shards", *shards)
        else:
            self.large.timed("extract, first run", command)

    def rerun(self) -> None:
        self.large.timed("extract, rerun", [*self.large.extract, "--manifest", self.large.manifest])

    def release_rerun(self) -> None:
        if self.release:
            command = [*self.large.extract, "--manifest", self.large.manifest]
            self.large.timed("extract, rerun by the release", command, **self.release)

    def one_clip(self) -> None:
        """Whole commands, in turns on the two stores."""
        if self.large.is_packed():
            self.small.store = self._packed_copy_of_small_store()
        added = itertools.count(time.time_ns())

        def add(case: Case) -> list[object]:
            return [*case.extract, write_video(case.folder / f"new/{next(added)}.mkv", brightness=5)]

        commands = {
            "add one clip": add,
            "read one clip": lambda case: [sys.executable, "-c", READ_ONE, case.store],
            "inspect one clip": lambda case: [*FEATURIZE, "inspect", case.store, "--clip", clip_id(500)],
        }
        for label, command in commands.items():
            rounds = [[seconds_of(command(case)) for case in (self.small, self.large)] for _ in range(ROUNDS)]
            small, large = map(statistics.median, zip(*rounds))
            self.large.report(f"{label}: {large:.2f} s, {large / small:.2f}x that of {SMALL:,} clips")

    def _packed_copy_of_small_store(self) -> Path:
        copy = self.small.folder / "packed.zarr"
        if not copy.exists():
            featurize.pack(shutil.copytree(self.small.store, copy), in_place=True)
        return copy

    def select(self) -> None:
        large, small = self.large, self.small
        large.timed("select, whole command", [*FEATURIZE, "select", large.store, "--where", CONDITIONS["few"]])
        for label, condition in CONDITIONS.items():
            ours, rows = query(SELECT, large.store, condition, small.store)
            theirs, their_rows = query(DUCKDB, large.table, condition, small.table)
            large.report(
                f"select {label}: {ours * 1e3:.0f} ms for {rows:,} rows, {ours / theirs:.1f}x DuckDB's"
                f" {theirs * 1e3:.0f} ms for {their_rows:,}"
            )

    def inspect(self) -> None:
        self.large.timed("inspect, whole store", [*FEATURIZE, "inspect", self.large.store])

    def dataset(self) -> None:
        """Clips in a random order. The first pass fills the page cache, and the second is timed."""
        dataset = featurize.open_store(self.large.store).dataset()
        order = np.random.default_rng(0).integers(len(dataset), size=READS).tolist()
        for _ in range(2):
            started = time.perf_counter()
            for index in order:
                dataset[index]
        self.large.report(f"Store.dataset: {(time.perf_counter() - started) / READS * 1e6:.0f} µs a clip")

    def pack(self) -> None:
        self.large.timed("pack --in-place", [*FEATURIZE, "pack", self.large.store, "--in-place"])
        self.large.report(f"{sum(1 for _ in self.large.store.rglob('*')):,} files and folders")

    def first_import(self) -> None:
        case = self.large
        np.savez(case.rows, **{clip_id(number): np.full((2, 48), number, "f4") for number in range(case.clips)})
        shutil.rmtree(case.imported, ignore_errors=True)
        case.timed("import, first run", case.import_rows)

    def import_rerun(self) -> None:
        self.large.timed("import, rerun", self.large.import_rows)

    def release_import_rerun(self) -> None:
        if self.release:
            self.large.timed("import, rerun by the release", self.large.import_rows, **self.release)


def seconds_of(command: list[object]) -> float:
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - started


def query(program: str, *arguments: object) -> tuple[float, int]:
    """The median seconds of a query, each time in a new process, and its number of rows."""
    command = [sys.executable, "-c", program, *map(str, arguments)]
    printed = [subprocess.run(command, check=True, capture_output=True).stdout.split() for _ in range(3)]
    return statistics.median(float(seconds) for seconds, _ in printed), int(printed[0][1])


QUESTIONS = ["rerun", "one_clip", "select", "inspect", "dataset"]
IMPORTS = ["first_import", "import_rerun", "release_import_rerun"]
STEPS = ["inputs", "first", *QUESTIONS, "release_rerun", *IMPORTS, "pack", *QUESTIONS]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--clips", type=int, default=100_000)
    parser.add_argument("--release", type=Path, help="a checkout of an earlier release, whose reruns are timed too")
    parser.add_argument("--shards", type=int, default=0, help="make the first run of so many commands, without Dask")
    parser.add_argument("--steps", nargs="+", default=STEPS, metavar="STEP", help=f"of {' '.join(STEPS)}")
    given = parser.parse_args()
    print(machine())
    benchmark = Benchmark(given.work.absolute(), given.clips, given.release and given.release.absolute(), given.shards)
    for step in given.steps:
        getattr(benchmark, step)()
