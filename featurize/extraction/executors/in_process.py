"""Work in the caller's own process, without Dask."""

import math

from featurize.extraction.executors.backlog import MAX_GROUP_SPANS, by_file, take_group
from featurize.extraction.executors.base import Executor
from featurize.extraction.interrupts import guarded_signals
from featurize.extraction.job import Job
from featurize.extraction.progress import Progress
from featurize.extraction.work_queue import WorkQueue

CLIPS_PER_GROUP = 16
WAIT_SECONDS = 0.25  # for the planner, before the progress is shown again


class InProcessExecutor(Executor):
    """Starts at once and suits a debugger. A clip that crashes or hangs takes the caller with it."""

    def run(self, job: Job, work: WorkQueue, progress: Progress) -> None:
        """Do the clips in the order given, with the spans of a file together. See `Executor.run`."""
        worker = job.start(turn=0)
        progress.add_seconds({"load": worker.readiness.seconds})
        progress.add_engines(worker.readiness.engines)

        def heartbeat() -> None:
            progress.position = worker.position
            progress.refresh()

        while work:
            waiting = by_file(work.take(WAIT_SECONDS))
            while waiting:
                group = take_group(waiting, CLIPS_PER_GROUP, math.inf, MAX_GROUP_SPANS)
                with guarded_signals(worker.guard):
                    seconds_by_step = worker.run(group, progress.add, heartbeat)
                progress.add_seconds(seconds_by_step)
                progress.refresh()
            progress.refresh()
