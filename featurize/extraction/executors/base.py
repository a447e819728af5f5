"""The interface of a place where a job runs."""

from abc import ABC, abstractmethod

from featurize.extraction.job import Job
from featurize.extraction.progress import Progress
from featurize.extraction.work_queue import WorkQueue


class Executor(ABC):
    """Does a job's work somewhere. It decides where and in which order, and never what is computed."""

    @abstractmethod
    def run(self, job: Job, work: WorkQueue, progress: Progress) -> None:
        """Do all that comes in `work` until it is closed, and add each clip's outcome to `progress` exactly once.

        A clip that fails is an outcome. Raises `featurize.Error` if the run as a whole cannot go on. However it ends,
        it leaves no process or cluster job of its own behind.
        """
