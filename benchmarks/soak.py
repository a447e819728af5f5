"""Kill the commands that write, at random moments, again and again, and compare each store with a clean run's.

The kills hit extractions with cheap extractors, with a real ResNet-18 and in stages, `--recompute`, `remove`, `copy`,
and `pack --in-place` beside a running extraction. `main` has each one's share.
"""

import argparse
import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import psutil
from cheap import TESTS, contents, write_videos
from measure import FEATURIZE, machine

import featurize

CHEAP = "features: {cells: {extractor: cells, copies: 80}, loudness: {extractor: loudness}}"
CHANGED = "features: {cells: {extractor: cells, copies: 40}, loudness: {extractor: loudness}}"
OTHER_ROWS = "features: {maps: {extractor: maps}, words: {extractor: brightness-words}, changes: {extractor: changes}}"
NETWORK = "features: {resnet18: {extractor: timm, model: resnet18.a1_in1k, fps: 1}}"
READERS = TESTS / "readers.py"
# Three stages, with each kind of input. The feature `changes` is brought in.
STAGES = f"""
features:
  cells: {{extractor: cells, fps: 4}}
  loudness: {{extractor: loudness}}
  means: {{extractor: "{READERS}:Means", of: cells}}
  frames: {{extractor: "{READERS}:FramesOfEach", of: changes}}
  beside: {{extractor: "{READERS}:Beside", of: means}}
  counts: {{extractor: "{READERS}:Counts", of: [means, loudness], per: frames}}
"""
CHANGED_STAGES = STAGES.replace("fps: 4", "fps: 2")
WORKER_COUNTS = (0, 0, 1, 2)  # for each start of an extraction
# A run that has had its workers killed may end with one of these messages. The next run does the rest.
CAUSED_BY_KILLS = ("crashed its worker", "The workers could not be started")
# The command, with packs so small that a kill may fall into any step of packing.
PACK = """
import sys
from featurize.cli import main
from featurize.store import packer
packer.LIMITS = packer.LIMITS._replace(clips=16)
print(flush=True)
main(["pack", sys.argv[1], "--in-place"])
"""
SLOW_BATCH_SECONDS = 0.6  # of an extraction that must last for many kills of `pack`
EARLY_SHARE = 0.2  # of the kills fall anywhere, start-up included. The rest fall just after a commit.


class Soak:
    def __init__(self, folder: Path, clips: int, seed: int) -> None:
        self.folder = folder
        self.videos = write_videos(folder / "videos", clips, frames=16)
        self.store = folder / "killed.zarr"
        self.random = random.Random(seed)
        self.kills: Counter[str] = Counter()

    def extraction(self, pipeline: str, store: Path, *options: str) -> list[object]:
        return ["extract", self.videos, "--pipeline", self.pipeline_file(pipeline), "--out", store, *options]

    def pipeline_file(self, pipeline: str) -> Path:
        path = self.folder / f"{abs(hash(pipeline))}.yaml"
        path.write_text(pipeline)
        return path

    def clean_store(self, pipeline: str) -> Path:
        store = self.pipeline_file(pipeline).with_suffix(".zarr")
        if not store.exists():
            featurize.extract(self.videos, store, self.pipeline_file(pipeline), workers=0)
        return store

    def begin(self, like: Path | None = None) -> None:
        shutil.rmtree(self.store, ignore_errors=True)
        if like:
            shutil.copytree(like, self.store)

    def state(self) -> dict:
        """The store's arrays, once it has passed `verify`."""
        if not (self.store / "zarr.json").exists():
            return {}
        assert featurize.verify(self.store) == []
        return contents(self.store)

    def array_count(self) -> int:
        count = 0
        for feature in self.store.glob("[a-z]*/"):
            with contextlib.suppress(FileNotFoundError):
                count += len(list(feature.iterdir()))
        return count

    def wait_for_a_moment(self, process: psutil.Popen) -> None:
        if self.random.random() < EARLY_SHARE:
            time.sleep(self.random.uniform(0, 1.5))
            return
        count = self.array_count()
        while self.array_count() == count and process.poll() is None:
            time.sleep(0.005)
        time.sleep(self.random.uniform(0, 0.01))

    def run_until_killed(self, arguments: list[object]) -> bool:
        """Kills workers on the way, and at last the command. False where the command finished first."""
        if arguments[0] == "extract":
            arguments = [*arguments, "--workers", self.random.choice(WORKER_COUNTS)]
        log = self.folder / "log"
        with log.open("w") as output:
            command = list(map(str, [*FEATURIZE, *arguments]))
            process = psutil.Popen(command, stdout=output, stderr=output, start_new_session=True)
        while True:
            self.wait_for_a_moment(process)
            if process.poll() is not None:
                printed = log.read_text()
                assert process.returncode == 0 or any(cause in printed for cause in CAUSED_BY_KILLS), printed
                return False
            workers = workers_of(process)
            victim = self.random.choice(["client", "group", "worker"] if workers else ["client", "group"])
            self.kills[victim] += 1
            with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
                if victim == "worker":
                    self.random.choice(workers).kill()
                elif victim == "group":
                    os.killpg(process.pid, signal.SIGKILL)
                else:
                    process.kill()
            if victim != "worker":
                process.wait()
                psutil.wait_procs(workers, timeout=30)
                return True

    def grow(self, arguments: list[object], expected: dict, kill_limit: int) -> None:
        """A command that only adds arrays must lose none that it has finished, and must write no wrong one."""
        before = self.state()
        while self.kills.total() < kill_limit and self.run_until_killed(arguments):
            now = self.state()
            assert before.items() <= now.items() <= expected.items(), "a finished array was lost, or is wrong"
            before = now
        finish(arguments)
        assert self.state() == expected

    def extract(self, pipeline: str, kill_limit: int) -> None:
        self.begin()
        self.grow(self.extraction(pipeline, self.store), contents(self.clean_store(pipeline)), kill_limit)

    def recompute(self, kill_limit: int) -> None:
        old = contents(self.clean_store(CHEAP))
        new = contents(self.clean_store(CHANGED))
        self.begin(like=self.clean_store(CHEAP))
        self.run_until_killed(self.extraction(CHANGED, self.store, "--recompute=cells"))
        now = self.state()
        assert now == old or now.items() <= new.items(), "the feature mixes two recipes"
        assert all(key in now for key in old if key[0] == "loudness"), "another feature lost an array"
        if now != old and self.random.random() < 0.1:  # the run that follows a kill is covered by `extract`
            self.grow(self.extraction(CHANGED, self.store), new, self.kills.total())

    def recompute_upstream(self, kill_limit: int) -> None:
        """No kill may leave rows in sight that were computed from other upstream rows than the store has."""
        old = contents(self.clean_store(STAGES))
        new = contents(self.clean_store(CHANGED_STAGES))
        self.begin(like=self.clean_store(STAGES))
        self.run_until_killed(self.extraction(CHANGED_STAGES, self.store, "--recompute=cells"))
        now = self.state()
        assert all(key in now for key in old if key[0] in ("loudness", "frames")), "another feature lost an array"
        has_old_upstream = any(key[0] == "cells" and now[key] == old[key] for key in now)
        pipeline, expected = (STAGES, old) if has_old_upstream else (CHANGED_STAGES, new)
        assert now.items() <= expected.items(), "stale rows are in sight"
        self.grow(self.extraction(pipeline, self.store), expected, min(kill_limit, self.kills.total() + 2))

    def remove(self, kill_limit: int) -> None:
        whole = contents(self.clean_store(CHEAP))
        kept = {key: rows for key, rows in whole.items() if key[1].endswith("0")}
        featurize.write_manifest(map(featurize.Clip, sorted({key[1] for key in kept})), self.folder / "kept.jsonl")
        self.begin(like=self.clean_store(CHEAP))
        arguments = ["remove", self.store, "--not-in", self.folder / "kept.jsonl"]
        while self.kills.total() < kill_limit and self.run_until_killed(arguments):
            assert kept.items() <= self.state().items() <= whole.items(), "an array that should stay was lost"
        finish(arguments)
        assert self.state() == kept and len(featurize.open_store(self.store).clips()) == len({key[1] for key in kept})

    def copy(self, kill_limit: int) -> None:
        source = self.clean_store(OTHER_ROWS)
        self.begin()
        self.grow(["copy", source, "--out", self.store], contents(source), kill_limit)

    def pack(self, kill_limit: int) -> None:
        """No kill may lose an array, or disturb the extraction or a reader beside it."""
        expected = contents(self.clean_store(CHEAP))
        self.begin()
        command = list(map(str, [*FEATURIZE, *self.extraction(CHEAP, self.store, "--workers", 0)]))
        slowed = os.environ | {"PROBE_DELAY": str(SLOW_BATCH_SECONDS)}
        with (self.folder / "log").open("w") as log:
            extraction = subprocess.Popen(command, stdout=log, stderr=log, env=slowed)
        before: dict = {}
        while extraction.poll() is None and self.kills.total() < kill_limit:
            if not before:
                time.sleep(0.1)
            elif self.kill_a_packer() and extraction.poll() is None:
                self.kills["packer"] += 1
            now = self.state()
            assert before.items() <= now.items() <= expected.items(), "a finished array was lost, or is wrong"
            before = now
        assert extraction.wait() == 0, (self.folder / "log").read_text()
        finish(["pack", self.store, "--in-place"])
        assert self.state() == expected
        assert not list(self.store.glob("[a-z]*/v*")), "an array is still loose"

    def kill_a_packer(self) -> bool:
        """At a moment after it has begun a pack. False where it finished first."""
        known = set(self.store.glob("_featurize/packs/*/*"))
        command = [sys.executable, "-c", PACK, str(self.store)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            process.stdout.readline()
            while set(self.store.glob("_featurize/packs/*/*")) <= known and process.poll() is None:
                time.sleep(0.002)
            time.sleep(self.random.expovariate(1 / 0.08))
            process.kill()
            assert process.wait() in (0, -signal.SIGKILL), process.stdout.read()
        return process.returncode != 0


def workers_of(process: psutil.Popen) -> list[psutil.Process]:
    with contextlib.suppress(psutil.NoSuchProcess):
        return [child for child in process.children(recursive=True) if "spawn_main" in " ".join(child.cmdline())]
    return []


def finish(arguments: list[object]) -> None:
    if arguments[0] == "extract":
        arguments = [*arguments, "--workers", 0]
    subprocess.run(list(map(str, [*FEATURIZE, *arguments])), check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kills", nargs="?", type=int, default=1300)
    parser.add_argument("--only", default="", metavar="WORD", help="run only the parts with this in their name")
    parser.add_argument("--clips", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder), arguments.clips, arguments.seed)
        parts: dict[str, tuple[float, Callable[[int], None]]] = {
            "remove": (0.1, soak.remove),
            "copy": (0.1, soak.copy),
            "--recompute": (0.1, soak.recompute),
            "extract, ResNet-18": (0.1, lambda limit: soak.extract(NETWORK, limit)),
            "extract, maps, text and own times": (0.1, lambda limit: soak.extract(OTHER_ROWS, limit)),
            "extract, vectors": (0.3, lambda limit: soak.extract(CHEAP, limit)),
            "extract, in stages": (0.13, lambda limit: soak.extract(STAGES, limit)),
            "--recompute, in stages": (0.07, soak.recompute_upstream),
            "pack --in-place": (0.3, soak.pack),
        }
        parts = {name: part for name, part in parts.items() if arguments.only in name}
        kills = arguments.kills / sum(share for share, _ in parts.values())
        for name, (share, one_round) in parts.items():
            before = soak.kills.total()
            limit = before + round(share * kills)
            started = time.perf_counter()
            while soak.kills.total() < limit:
                one_round(limit)
            print(f"{name}: {soak.kills.total() - before} kills, {time.perf_counter() - started:.0f} s", flush=True)
        print(f"{soak.kills.total()} kills ({dict(soak.kills)}): every store equals a clean run's, bit for bit")


if __name__ == "__main__":
    main()
