"""A Dask cluster that is started on this machine, for one run."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import psutil
from distributed import Client, Nanny, Scheduler, Security, SpecCluster, Status

from featurize.engines.devices import APPLE_GPU, visibility_variable
from featurize.errors import Error
from featurize.extraction.executors import dask_settings
from featurize.extraction.executors.tls import temporary_credentials
from featurize.extraction.worker_count import Workers

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


def worker_environment(workers: Workers, index: int) -> dict[str, str]:
    """The variables by which a worker has its threads, and sees only its own card."""
    variables = {name: os.environ.get(name, str(workers.threads)) for name in THREAD_VARIABLES}
    if workers.gpus and workers.gpus[index] != APPLE_GPU:
        variables[visibility_variable()] = workers.gpus[index]
    return variables


@contextlib.contextmanager
def local_cluster(workers: Workers) -> Iterator[Client]:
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
    nannies = {
        index: {"cls": _NannyWithoutMain, "options": nanny_options | {"env": worker_environment(workers, index)}}
        for index in range(workers.count)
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
            dask_settings.show_workers_log(client)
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


def require_a_nanny(cluster: SpecCluster) -> None:
    """A nanny that fails to restart its worker closes. Without any, the run would wait for ever."""
    nannies = list(cluster.workers.values())
    if all(nanny.status in (Status.closed, Status.failed) for nanny in nannies):
        raise Error(
            "Every worker has died and could not be started again, most likely for lack of memory."
            " Finished clips are safe; run the command again with fewer `workers=`."
        )


def _kill_workers(cluster: SpecCluster) -> None:
    """The store is safe at any moment, so there is no task worth waiting for."""
    for nanny in list(cluster.workers.values()):
        nanny.close_gracefully()  # or it would restart its worker
        if pid := nanny.pid:
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()
