"""Extraction on a Dask cluster that someone else has started."""

from distributed import Client

from featurize.errors import InputError
from featurize.extraction.executors import dask_settings
from featurize.extraction.executors.base import Executor
from featurize.extraction.executors.dispatch import Dispatcher
from featurize.extraction.job import Job
from featurize.extraction.progress import Progress
from featurize.extraction.work_queue import WorkQueue

CONNECT_SECONDS = 10


class SchedulerExecutor(Executor):
    """Joins the scheduler at `address`, and leaves it running. TLS comes from Dask's `distributed.comm.tls`."""

    def __init__(self, address: str) -> None:
        self.address = address

    def run(self, job: Job, work: WorkQueue, progress: Progress) -> None:
        """Do the clips, the longest first, and wait for workers whenever there are none. See `Executor.run`."""
        with dask_settings.quiet(), self._connect() as client:
            Dispatcher(client, job, work, progress).run()

    def _connect(self) -> Client:
        try:
            return Client(self.address, set_as_default=False, timeout=CONNECT_SECONDS)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"Cannot join the Dask scheduler at {self.address}: {error}") from error
