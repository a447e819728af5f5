"""Time whole commands that give one answer: a search, and the caption of one clip.

With --against, another checkout takes turns with this one. The first run of each fills the caches, and is not counted.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import machine

SEARCH_MODEL = "google/siglip2-base-patch16-224"


def run(checkout: Path, folder: str, *command: str) -> tuple[float, str]:
    """The command's seconds, and the last line that it printed."""
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=folder, env=environment, check=True, capture_output=True, text=True
    )
    return time.perf_counter() - started, done.stdout.strip().rpartition("\n")[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    video = str(arguments.video.absolute())
    checkouts = [Path(__file__).resolve().parents[1], *([arguments.against.absolute()] if arguments.against else [])]
    commands = {
        "search": lambda turn: ["featurize", "search", "clip.zarr", f"a cake with {turn} candles"],
        "describe": lambda turn: ["caption", "describe", video],
        "describe, fast": lambda turn: ["caption", "describe", video, "--precision", "fast"],
    }
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        extract = ["featurize", "extract", video, "--model", SEARCH_MODEL, "--count", "4", "--out", "clip.zarr"]
        run(checkouts[-1], folder, *extract)
        for name, command in commands.items():
            turns = [[run(each, folder, *command(turn)) for each in checkouts] for turn in range(1 + arguments.rounds)]
            for checkout, results in zip(checkouts, zip(*turns[1:])):
                seconds = statistics.median(seconds for seconds, _ in results)
                print(f"{name}, {checkout.name}: {seconds:.1f} s; {results[-1][1]}", flush=True)


if __name__ == "__main__":
    main()
