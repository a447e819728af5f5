"""Do a plan's work: in this process, on workers of this machine, or on a cluster."""

import contextlib
import dataclasses
import logging

from featurize.extraction import worker
from featurize.extraction.feeding import default_decoders
from featurize.extraction.job import Job, Work
from featurize.extraction.plan import longest_first
from featurize.extraction.progress import Progress
from featurize.extraction.summary import Summary

log = logging.getLogger(__name__)
GROUP_CLIPS = 16


def launch(job: Job, work: list[Work], summary: Summary) -> None:
    workers, scheduler, slurm = job.options.workers, job.options.scheduler, job.options.cluster
    with contextlib.closing(Progress(summary, len(work))) as progress:
        if workers == 0:
            return _work_here(job, work, progress)
        from featurize.extraction.executors import cluster
        from featurize.extraction.executors.dispatch import Dispatcher

        if scheduler:
            joined, work = cluster.join_cluster(scheduler), longest_first(work)
        elif slurm:
            joined, work = cluster.slurm_cluster(slurm), longest_first(work)
        else:
            workers = min(workers or cluster.default_workers(job.options.device), len(work))
            decoders = job.options.decoders or default_decoders(job.options.device, workers)
            job = dataclasses.replace(job, options=dataclasses.replace(job.options, decoders=decoders))
            features = ", ".join(job.pipeline)
            log.info(
                "Extracting %s for %s clips: %d %s workers", features, f"{len(work):,}", workers, job.options.device
            )
            joined, work = cluster.local_cluster(workers, job.options.device), longest_first(work, workers)
        with joined as client:
            Dispatcher(client, job, work, progress, local=not (scheduler or slurm)).run()


def _work_here(job: Job, work: list[Work], progress: Progress) -> None:
    here = worker.Worker(job)
    progress.add_seconds({"load": here.readiness.seconds})
    progress.add_engines(here.readiness.engines)
    for at in range(0, len(work), GROUP_CLIPS):
        progress.add_seconds(
            here.extract(work[at : at + GROUP_CLIPS], lambda done: progress.add(done) if done else None)
        )
        progress.refresh()
