"""Settings of the whole process that our Dask clusters need, and that are undone when the last cluster closes."""

import importlib.machinery
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator

import dask
from distributed import Client
from tqdm import tqdm

from featurize.engines.threads import process_wide

LOOPBACK = "127.0.0.1"
# Dask always opens an HTTP port, and without an address of its own does so on every interface.
HTTP_ADDRESS = f"{LOOPBACK}:0"
SCHEDULER_OPTIONS = {"dashboard": False, "dashboard_address": HTTP_ADDRESS}
SILENT = logging.CRITICAL + 1
# Dask has glibc return freed memory at once, so every large tensor of every layer would be faulted in page by page.
MALLOC = {"MALLOC_TRIM_THRESHOLD_": 256 << 20, "MALLOC_MMAP_THRESHOLD_": 32 << 20}
WORKER_LOGS = ("featurize.engines", "featurize.extraction.network")
SPAWN_ENVIRONMENT = "distributed.nanny.pre-spawn-environ"


@process_wide
def quiet() -> Iterator[None]:
    """Turn off Dask's profiling and its log, which tells of a worker's death at length. Our summary says enough."""
    settings = {
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.limit": "1h",
        "distributed.diagnostics.nvml": False,
        "logging.distributed": "critical",
    }
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(SILENT)
    try:
        with dask.config.set(settings):
            yield
    finally:
        logger.setLevel(level)


@process_wide
def lost_workers_awaited() -> Iterator[None]:
    """Dask closes a nanny, or cancels a job, whose worker is away 15 s after a death. Ours may be restarting then."""
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "365d"}):
        yield


@process_wide
def no_web_pages() -> Iterator[None]:
    """Leave Dask's HTTP ports without pages. TLS does not cover them, and they would show logs to any local user."""
    with dask.config.set({"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []}):
        yield


@process_wide
def worker_environment() -> Iterator[None]:
    """Give local workers our malloc settings. Dask sets workers' variables in our own environment, so restore it."""
    with dask.config.set({f"{SPAWN_ENVIRONMENT}.{name}": size for name, size in MALLOC.items()}):
        names = {"PYTHONHASHSEED", *dask.config.get(SPAWN_ENVIRONMENT)}
        before = {name: os.environ[name] for name in names if name in os.environ}
        try:
            yield
        finally:
            for name in names - before.keys():
                os.environ.pop(name, None)
            os.environ.update(before)


@process_wide
def main_module_hidden() -> Iterator[None]:
    """Keep a process that is spawned meanwhile from running the user's script again.

    multiprocessing imports the main module in each child, unless that module's spec is named "__main__". Workers need
    nothing from it, because cloudpickle sends its classes by value. So a script needs no `__main__` guard.
    """
    main = sys.modules["__main__"]
    spec = getattr(main, "__spec__", None)
    main.__spec__ = importlib.machinery.ModuleSpec("__main__", loader=None)
    try:
        yield
    finally:
        main.__spec__ = spec


def show_workers_log(client: Client) -> None:
    """Log here what workers say of their networks: that one is being compiled, or has run out of memory."""
    for name in WORKER_LOGS:
        client.forward_logging(name, logging.getLogger(name).getEffectiveLevel())


def let_workers_log() -> None:
    """The worker's part of `show_workers_log`."""
    for name in WORKER_LOGS:
        logging.getLogger(name).setLevel(logging.INFO)
        logging.getLogger(name).propagate = False  # or it would be printed there too


def dask_setup(worker: object) -> None:
    """Dask calls this in each local worker as it starts."""
    let_workers_log()
    # Ctrl-C reaches the whole process group, and the client alone should answer it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # tqdm's own lock is a system semaphore, which a killed worker would leak.
    tqdm.set_lock(threading.RLock())
