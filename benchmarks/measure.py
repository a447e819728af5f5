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
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # unset, so that OpenBLAS chooses for the CPU
POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: int  # the resident memory of its largest process, shared pages included
    worker_bytes: int  # the same, without the first process


def measure(*command: object, **environment: str) -> Measured:
    """Run a command with these further environment variables. Exits with its output if it fails."""
    kept = {key: value for key, value in os.environ.items() if key not in BLAS_OVERRIDES}
    main_bytes = 0
    worker_bytes = 0
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), env=kept | environment, stdout=log, stderr=log)
        while True:
            with contextlib.suppress(psutil.Error):
                main_bytes = max(main_bytes, process.memory_info().rss)
                for child in process.children(recursive=True):
                    worker_bytes = max(worker_bytes, child.memory_info().rss)
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                status = process.wait(POLL_SECONDS)
                break
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read().decode()}")
    return Measured(seconds, max(main_bytes, worker_bytes), worker_bytes)


def ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)


def machine() -> str:
    """The CPU's name, its number of cores, and the instruction sets that the kernels use."""
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = next(
        (line.partition(":")[2].strip() for line in info.splitlines() if "model name" in line),
        platform.machine(),
    )
    flags = [flag for flag in ("avx2", "avx512f", "avx512_bf16", "avx512_vnni") if flag in info.split()]
    return f"{name}, {os.cpu_count()} cores, {' '.join(flags)}"
