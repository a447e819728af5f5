"""Do a plan's work: in this process, on workers of this machine, or on a cluster."""

import contextlib
import dataclasses
import logging

from featurize.extraction import worker
from featurize.extraction.feeding import default_decoders
from featurize.extraction.job import Job, Work
from featurize.extraction.plan import longest_first
from featurize.extraction.summary import Progress, Summary
from featurize.files.documents import PathLike

log = logging.getLogger(__name__)
GROUP_CLIPS = 16


def launch(
    job: Job, work: list[Work], summary: Summary, workers: int | None, scheduler: str | None, slurm: PathLike | None
) -> None:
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
            workers = min(workers or cluster.default_workers(job.device), len(work))
            job = dataclasses.replace(job, decoders=job.decoders or default_decoders(job.device, workers))
            features = ", ".join(job.pipeline)
            log.info("Extracting %s for %s clips: %d %s workers", features, f"{len(work):,}", workers, job.device)
            joined, work = cluster.local_cluster(workers, job.device), longest_first(work, workers)
        with joined as client:
            Dispatcher(client, job, work, progress, local=not (scheduler or slurm)).run()


def _work_here(job: Job, work: list[Work], progress: Progress) -> None:
    try:
        for at in range(0, len(work), GROUP_CLIPS):
            group = work[at : at + GROUP_CLIPS]
            progress.add_seconds(
                worker.extract_group(job, group, lambda done: progress.add(done) if done else None, None)
            )
            progress.refresh()
    finally:
        worker.unload()
