"""Choose the executor that a run's options ask for, and have it do the work."""

import contextlib
import dataclasses
from collections.abc import Callable

from featurize.extraction.executors.base import Executor
from featurize.extraction.job import Job, Work
from featurize.extraction.options import ComputeOptions
from featurize.extraction.progress import Progress
from featurize.extraction.summary import Outcome, Summary
from featurize.extraction.work_queue import WorkQueue


def launch(
    job: Job, work: list[Work] | WorkQueue, summary: Summary, on_outcome: Callable[[Outcome], object] | None = None
) -> None:
    """Do `work`, and count each clip's outcome in `summary`. Raises `featurize.Error` if the run cannot go on.

    `on_outcome` is called in this process, once for each clip. A job without networks runs on the CPU.
    """
    queue = work if isinstance(work, WorkQueue) else WorkQueue.of(work)
    if not queue:
        return
    if not job.pipeline:
        job = dataclasses.replace(job, options=dataclasses.replace(job.options, device="cpu"))
    executor = choose_executor(job.options)
    with contextlib.closing(Progress(summary, queue, on_outcome)) as progress:
        executor.run(job, queue, progress)


def choose_executor(options: ComputeOptions) -> Executor:
    """The executor for these options. Each is imported only when chosen, because Dask is slow to import."""
    if options.scheduler:
        from featurize.extraction.executors.scheduler import SchedulerExecutor

        return SchedulerExecutor(options.scheduler)
    if options.cluster:
        from featurize.extraction.executors.slurm import SlurmExecutor

        return SlurmExecutor(options.cluster)
    if options.workers == 0:
        from featurize.extraction.executors.in_process import InProcessExecutor

        return InProcessExecutor()
    from featurize.extraction.executors.local import LocalExecutor

    return LocalExecutor(options.workers)
