"""Extraction on a Dask cluster that is started on this machine, for one run."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator
from typing import Any

import psutil
from dask.system import CPU_COUNT
from distributed import Client, Nanny, Scheduler, Security, SpecCluster, Status
from distributed.system import MEMORY_LIMIT

from featurize.engines.devices import cuda_devices, find_gpus
from featurize.errors import Error, counted
from featurize.extraction.executors import dask_settings
from featurize.extraction.executors.base import Executor
from featurize.extraction.executors.dispatch import Dispatcher
from featurize.extraction.executors.tls import temporary_credentials
from featurize.extraction.feeding import default_decoders
from featurize.extraction.job import Job, Work
from featurize.extraction.plan import longest_first
from featurize.extraction.progress import Progress
from featurize.extraction.weight_sizes import loaded_bytes
from featurize.pipeline import Pipeline

log = logging.getLogger(__name__)
BYTES_PER_WORKER = 1536 << 20  # of memory that workers do not share, with networks of the usual size
BYTES_BESIDE_WEIGHTS = 768 << 20  # of a worker on a CPU: libraries, frames and activations
CORES_PER_GPU_WORKER = 4  # one drives the GPU, and the others decode
MAX_WORKERS_PER_GPU = 8
BYTES_PER_GPU_WORKER = 4 << 30  # of the machine's memory: CUDA's libraries, and the frames that wait
CARD_BYTES_PER_WORKER = 10 << 30  # a CUDA context, and the activations of a full batch of VGG-16 in float32
LOADED_WEIGHTS_FACTOR = 1.5  # `fast` keeps a 16-bit copy beside the float32 weights


class LocalExecutor(Executor):
    """Starts `workers` processes of one thread each. None means one for each core, or a few for each GPU."""

    def __init__(self, workers: int | None) -> None:
        self.workers = workers

    def run(self, job: Job, work: list[Work], progress: Progress) -> None:
        """Do the clips, the longest first. See `Executor.run`."""
        device = job.options.device
        workers = min(self.workers or default_workers(device, job.pipeline), len(work))
        decoders = job.options.decoders or default_decoders(device, workers)
        job = dataclasses.replace(job, options=dataclasses.replace(job.options, decoders=decoders))
        features = ", ".join(job.pipeline)
        log.info("Extracting %s for %s: %s", features, counted(len(work), "clip"), counted(workers, f"{device} worker"))
        work = longest_first(work, workers)
        with local_cluster(workers, device) as client:
            dispatcher = Dispatcher(client, job, work, progress, check_workers=False)
            dispatcher.run(while_no_workers=lambda: _require_a_nanny(client.cluster))


def default_workers(device: str, pipeline: Pipeline) -> int:
    """One for each core as far as the memory allows, or the same number for each GPU."""
    if device == "cuda":
        gpus = cuda_devices()
        return gpus * _workers_per_gpu(gpus, loaded_bytes(pipeline))
    bytes_each = max(BYTES_PER_WORKER, BYTES_BESIDE_WEIGHTS + loaded_bytes(pipeline))
    return max(1, min(CPU_COUNT, MEMORY_LIMIT // bytes_each))


def _workers_per_gpu(gpus: int, weight_bytes: int) -> int:
    """Python's lock limits the frames that one worker can feed, so several share a GPU where there is room for them."""
    by_cores = CPU_COUNT // gpus // CORES_PER_GPU_WORKER
    by_memory = MEMORY_LIMIT // gpus // (BYTES_PER_GPU_WORKER + weight_bytes)
    card_bytes_each = CARD_BYTES_PER_WORKER + int(LOADED_WEIGHTS_FACTOR * weight_bytes)
    by_card = find_gpus().get("shareable_bytes", 0) // card_bytes_each
    return max(1, min(by_cores, by_memory, by_card, MAX_WORKERS_PER_GPU))


def worker_environments(workers: int, gpus: int) -> list[dict[str, str]]:
    """The variables of each worker, by which it sees one of the GPUs that this process may use."""
    if gpus == 0:
        return [{} for _ in range(workers)]
    if allowed := os.environ.get("CUDA_VISIBLE_DEVICES"):
        devices = [device.strip() for device in allowed.split(",")]
    else:
        devices = [str(index) for index in range(gpus)]
    return [{"CUDA_VISIBLE_DEVICES": devices[index % gpus]} for index in range(workers)]


@contextlib.contextmanager
def local_cluster(workers: int, device: str) -> Iterator[Client]:
    """Start a cluster on loopback, and give its client.

    Other users of the machine can reach loopback too, so every connection must show TLS credentials that are made for
    this cluster alone.
    """
    security = temporary_credentials()
    listening = {"host": dask_settings.LOOPBACK, "protocol": "tls", "security": security}
    scheduler = {"cls": Scheduler, "options": {"port": 0, **listening, **dask_settings.SCHEDULER_OPTIONS}}
    nanny_options = {
        **listening,
        "nthreads": 1,
        "memory_limit": 0,  # weights cannot be spilled, so Dask's limit would only pause a worker for ever
        "dashboard_address": dask_settings.HTTP_ADDRESS,
        "preload": [dask_settings.__name__],  # for its dask_setup
        "silence_logs": dask_settings.SILENT,
    }
    gpus = cuda_devices() if device == "cuda" else 0
    nannies = {
        index: {"cls": _NannyWithoutMain, "options": nanny_options | {"env": environment}}
        for index, environment in enumerate(worker_environments(workers, gpus))
    }
    with (
        dask_settings.quiet(),
        dask_settings.lost_workers_awaited(),
        dask_settings.no_web_pages(),
        dask_settings.worker_environment(),
        _start(nannies, scheduler, security) as cluster,
        Client(cluster, security=security, set_as_default=False) as client,
    ):
        try:
            yield client
        finally:
            _kill_workers(cluster)


def _start(nannies: dict[int, Any], scheduler: dict[str, Any], security: Security) -> SpecCluster:
    try:
        return SpecCluster(nannies, scheduler, security=security)
    except RuntimeError as error:
        raise Error(
            f"The workers could not be started ({error.__cause__ or error}). One may have been killed, or have lacked"
            " memory. Finished clips are safe; run the command again."
        ) from error


class _NannyWithoutMain(Nanny):
    """Starts and restarts a worker that does not import the user's script."""

    async def instantiate(self) -> Status:
        with dask_settings.main_module_hidden():
            return await super().instantiate()


def _require_a_nanny(cluster: SpecCluster) -> None:
    """A nanny that fails to restart its worker closes. Without any, the run would wait for ever."""
    nannies = list(cluster.workers.values())
    if all(nanny.status in (Status.closed, Status.failed) for nanny in nannies):
        raise Error(
            "Every worker has died and could not be started again, most likely for lack of memory."
            " Finished clips are safe; run the command again with fewer --workers."
        )


def _kill_workers(cluster: SpecCluster) -> None:
    """The store is safe at any moment, so there is no task worth waiting for."""
    for nanny in list(cluster.workers.values()):
        nanny.close_gracefully()  # or it would restart its worker
        if pid := nanny.pid:
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()
