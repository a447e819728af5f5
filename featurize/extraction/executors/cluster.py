"""Start, join and leave Dask clusters."""

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

import dask
import psutil
import pydantic
from dask.system import CPU_COUNT
from distributed import Client, Nanny, Scheduler, SpecCluster, Status
from distributed.system import MEMORY_LIMIT
from tqdm import tqdm

from featurize.engines.runtime import cuda_devices
from featurize.errors import InputError, import_extra
from featurize.files.documents import PathLike, check, read_yaml

log = logging.getLogger(__name__)
LOOPBACK = "127.0.0.1"
# Without an address of its own, Dask's HTTP server listens on every interface.
SCHEDULER = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
WORKER_BYTES = 3 << 29  # of memory that workers do not share
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "1h",
    "distributed.diagnostics.nvml": False,
    "logging.distributed": "critical",
}
# Dask has glibc return freed memory at once, so every large tensor of every layer would be faulted in page by page.
MALLOC = {"MALLOC_TRIM_THRESHOLD_": 256 << 20, "MALLOC_MMAP_THRESHOLD_": 32 << 20}


def default_workers(device: str) -> int:
    return cuda_devices() if device == "cuda" else max(1, min(CPU_COUNT, MEMORY_LIMIT // WORKER_BYTES))


def worker_environments(workers: int, gpus: int) -> list[dict[str, str]]:
    """Each worker sees one GPU of those that this process may use."""
    if not gpus:
        return [{} for _ in range(workers)]
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = allowed.split(",")[:gpus] if allowed else list(map(str, range(gpus)))
    return [{"CUDA_VISIBLE_DEVICES": devices[index % gpus].strip()} for index in range(workers)]


def dask_setup(worker: Any) -> None:
    """Runs in each local worker. Ctrl-C reaches the whole process group, and the client alone should answer it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tqdm.set_lock(threading.RLock())  # its own lock is a system semaphore, which a killed worker would leak


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Dask logs a worker's death at length; the run's summary says what matters. It also edits our environment."""
    logger, environment = logging.getLogger("distributed"), dict(os.environ)
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        with dask.config.set(QUIET):
            yield
    finally:
        logger.setLevel(level)
        for key in os.environ.keys() - environment.keys():
            del os.environ[key]
        os.environ.update(environment)


@contextlib.contextmanager
def local_cluster(workers: int, device: str) -> Iterator[Client]:
    """One single-threaded process for each worker, on loopback."""
    options = {
        "nthreads": 1,
        "memory_limit": 0,  # weights cannot be spilled, so Dask's limit would only pause a worker for ever
        "host": LOOPBACK,
        "dashboard_address": f"{LOOPBACK}:0",
        "preload": [__name__],
        "silence_logs": logging.CRITICAL + 1,
    }
    environments = worker_environments(workers, cuda_devices() if device == "cuda" else 0)
    spec = {index: {"cls": Nanny, "options": options | {"env": env}} for index, env in enumerate(environments)}
    scheduler = {"cls": Scheduler, "options": {"host": LOOPBACK, "port": 0, **SCHEDULER}}
    with (
        _quietly(),
        dask.config.set({f"distributed.nanny.pre-spawn-environ.{key}": size for key, size in MALLOC.items()}),
        SpecCluster(spec, scheduler) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        try:
            yield client
        finally:
            # The store is safe at any moment, so there is no task worth waiting for.
            for nanny in cluster.workers.values():
                nanny.close_gracefully()
                with contextlib.suppress(psutil.NoSuchProcess):
                    if nanny.pid:
                        psutil.Process(nanny.pid).kill()


@contextlib.contextmanager
def join_cluster(address: str) -> Iterator[Client]:
    """TLS comes from Dask's own configuration, under `distributed.comm.tls`."""
    with _quietly():
        try:
            client = Client(address, set_as_default=False, timeout=10)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"Cannot join the Dask scheduler at {address}: {error}") from error
        with client:
            yield client


class _Slurm(pydantic.BaseModel):
    """Keys other than these go to dask-jobqueue's SLURMCluster."""

    model_config = pydantic.ConfigDict(extra="allow")

    jobs: pydantic.PositiveInt
    cores: pydantic.PositiveInt
    memory: str
    processes: pydantic.PositiveInt | None = None
    interface: str | None = None
    scheduler_options: dict[str, Any] = {}
    worker_extra_args: list[str] = []


@contextlib.contextmanager
def slurm_cluster(path: PathLike) -> Iterator[Client]:
    settings = check(_Slurm, read_yaml(path), path)
    options = settings.model_dump(exclude={"jobs"})
    options["processes"] = settings.processes or settings.cores
    options["scheduler_options"] = SCHEDULER | settings.scheduler_options
    options["worker_extra_args"] = ["--no-dashboard", *settings.worker_extra_args]
    if not (settings.interface or settings.scheduler_options.keys() & {"host", "interface"}):
        log.warning("%s names no `interface`, so only jobs on this machine can reach the scheduler.", path)
        options["scheduler_options"]["host"] = LOOPBACK
        options["worker_extra_args"] += ["--host", LOOPBACK, "--dashboard-address", f"{LOOPBACK}:0"]
    options["job_script_prologue"] = [
        "export DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE=False DASK_DISTRIBUTED__WORKER__MEMORY__TERMINATE=False",
        *(f"export {key}={size}" for key, size in MALLOC.items()),
        *options.get("job_script_prologue", []),
    ]
    slurm: Any = import_extra("dask_jobqueue.slurm", "slurm")

    class Job(slurm.SLURMJob):
        async def close(self) -> None:
            await super().close()
            # dask-jobqueue leaves this out. The cluster asserts it of each job that an error still refers to.
            self.status = Status.closed

    with _quietly(), contextlib.ExitStack() as stack:
        try:
            cluster = stack.enter_context(slurm.SLURMCluster(job_cls=Job, **options))
            # `scale` would submit in the background and lose sbatch's errors. Awaiting the cluster raises them.
            for _ in range(settings.jobs):
                cluster.worker_spec.update(cluster.new_worker_spec())
            cluster.sync(lambda: cluster)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{path}: cannot start the SLURM jobs: {error}") from error
        yield stack.enter_context(Client(cluster, set_as_default=False))
