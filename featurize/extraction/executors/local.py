"""Extraction on this machine, with as many workers as suit the work."""

import dataclasses
import logging

from featurize.errors import counted
from featurize.extraction.executors.base import Executor
from featurize.extraction.executors.in_process import InProcessExecutor
from featurize.extraction.feeding import default_decoders
from featurize.extraction.interrupts import writes_captions
from featurize.extraction.job import Job
from featurize.extraction.progress import Progress
from featurize.extraction.work_queue import WorkQueue
from featurize.extraction.worker_count import Workers, plan_workers
from featurize.pipeline import Pipeline

log = logging.getLogger(__name__)


class LocalExecutor(Executor):
    """Starts `workers` processes. None leaves their number to `plan_workers`."""

    def __init__(self, workers: int | None) -> None:
        self.workers = workers

    def run(self, job: Job, work: WorkQueue, progress: Progress) -> None:
        """Do the clips, the longest first. See `Executor.run`."""
        workers = plan_workers(job.pipeline, job.options.device, work.total, self.workers)
        if workers.count == 0:
            InProcessExecutor().run(job, work, progress)
        else:
            _run_on_cluster(workers, job, work, progress)


def _decoders_of(workers: Workers, pipeline: Pipeline) -> int:
    """A worker with several cores decodes beside its networks. Beside writing captions, decoding takes no time."""
    if workers.gpus:
        return default_decoders("cuda", workers.count)
    return 1 if any(map(writes_captions, pipeline.values())) else workers.threads


def _run_on_cluster(workers: Workers, job: Job, work: WorkQueue, progress: Progress) -> None:
    # Dask is slow to import.
    from featurize.extraction.executors.dispatch import Dispatcher
    from featurize.extraction.executors.local_cluster import local_cluster, require_a_nanny

    device = job.options.device if workers.gpus else "cpu"
    decoders = job.options.decoders or _decoders_of(workers, job.pipeline)
    job = dataclasses.replace(job, options=dataclasses.replace(job.options, device=device, decoders=decoders))
    activity = f"{job.activity} {', '.join(job.pipeline)} for" if job.pipeline else job.activity
    staff = counted(workers.count, f"{device} worker")
    log.info("%s %s: %s", activity, progress.total_in_words(), staff)
    with local_cluster(workers) as client:
        dispatcher = Dispatcher(client, job, work, progress, check_workers=False, workers=workers.count)
        dispatcher.run(while_no_workers=lambda: require_a_nanny(client.cluster))
