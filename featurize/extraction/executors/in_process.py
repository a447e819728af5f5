"""Extraction in the caller's own process, without Dask."""

from featurize.extraction.executors.base import Executor
from featurize.extraction.job import Job, Work
from featurize.extraction.progress import Progress
from featurize.extraction.summary import Outcome
from featurize.extraction.worker import Worker

CLIPS_PER_GROUP = 16


class InProcessExecutor(Executor):
    """Starts at once and suits a debugger. A clip that crashes or hangs takes the caller with it."""

    def run(self, job: Job, work: list[Work], progress: Progress) -> None:
        """Do the clips in the order given. See `Executor.run`."""

        def report(outcome: Outcome | None) -> None:
            if outcome is not None:
                progress.add(outcome)

        worker = Worker(job)
        progress.add_seconds({"load": worker.readiness.seconds})
        progress.add_engines(worker.readiness.engines)
        for start in range(0, len(work), CLIPS_PER_GROUP):
            seconds_by_stage = worker.extract(work[start : start + CLIPS_PER_GROUP], report)
            progress.add_seconds(seconds_by_stage)
            progress.refresh()
