"""Time whole processes, and say what machine they ran on."""

import contextlib
import os
import platform
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

FEATURIZE = [sys.executable, "-m", "featurize"]


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: int  # the resident memory of its largest process, shared pages included
    worker_bytes: int  # the same, without the first process


def measure(*command: object, **environment: str) -> Measured:
    kept = {key: value for key, value in os.environ.items() if key not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    with tempfile.TemporaryFile() as log:
        start, peaks = time.perf_counter(), [0, 0]
        process = psutil.Popen(list(map(str, command)), env=kept | environment, stdout=log, stderr=log)
        while True:
            with contextlib.suppress(psutil.Error):
                for member in (process, *process.children(recursive=True)):
                    peaks[member is not process] = max(peaks[member is not process], member.memory_info().rss)
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                status = process.wait(0.25)
                break
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read().decode()}")
    return Measured(seconds, max(peaks), peaks[1])


def ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)


def machine() -> str:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = next(
        (line.partition(":")[2].strip() for line in info.splitlines() if "model name" in line),
        platform.machine(),
    )
    flags = [flag for flag in ("avx2", "avx512f", "avx512_bf16", "avx512_vnni") if flag in info.split()]
    return f"{name}, {os.cpu_count()} cores, {' '.join(flags)}"
