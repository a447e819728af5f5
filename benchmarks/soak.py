"""Kill an extraction at random moments, again and again, and compare its store with a clean run's.

Usage: soak.py [KILLS]
"""

import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from cheap import contents, pipeline, write_videos
from measure import FEATURIZE

import featurize

kills, chance, made = int(sys.argv[1]) if sys.argv[1:] else 100, random.Random(0), Counter()
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    videos, store, loads = (
        write_videos(folder / "videos", 10 * kills, frames=16),
        folder / "killed.zarr",
        folder / "loads",
    )
    command = [
        *FEATURIZE,
        "extract",
        videos,
        "--pipeline",
        pipeline(folder, "copies: 80"),
        "--workers",
        "2",
        "--out",
    ]
    subprocess.run([*command, folder / "clean.zarr"], check=True, capture_output=True)
    clean, before, process = contents(folder / "clean.zarr"), {}, None

    def stored() -> int:
        return sum(1 for _ in os.scandir(store / "cells")) if (store / "cells").exists() else 0

    while made.total() < kills:
        if process is None:
            loads.write_text("")
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = psutil.Popen(
                [*command, store], env=os.environ | {"PROBE_LOG": str(loads)}, start_new_session=True, **quiet
            )
        # Most kills fall just after a commit, when others are under way. The rest fall anywhere, start-up included.
        count, early = stored(), chance.random() < 0.2
        while not early and stored() == count and process.poll() is None:
            time.sleep(0.002)
        time.sleep(chance.uniform(0, 1.5 if early else 0.02))
        if process.poll() is not None:
            raise SystemExit(f"The run ended, with status {process.returncode}, after {made.total()} kills.")
        family = process.children(recursive=True)
        workers = [member for member in family if str(member.pid) in loads.read_text().split()]
        victim = chance.choice(["client", "group", *["worker"] * bool(workers)])
        with contextlib.suppress(psutil.NoSuchProcess):
            if victim == "worker":
                chance.choice(workers).kill()
            else:
                os.killpg(process.pid, signal.SIGKILL) if victim == "group" else process.kill()
                process.wait()
                process = None
                now = contents(store) if (store / "zarr.json").exists() else {}
                assert before.items() <= now.items() <= clean.items(), "a finished clip was lost, or is wrong"
                before = now
            made[victim] += 1
    if process is not None:
        process.wait()
    subprocess.run([*command, store], check=True, capture_output=True)
    assert contents(store) == clean and featurize.verify(store) == []
    print(f"{made.total()} kills ({dict(made)}): all {len(clean)} arrays equal a clean run's, bit for bit")
