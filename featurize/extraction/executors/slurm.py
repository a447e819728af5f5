"""Extraction on Dask workers that run as SLURM jobs. The scheduler runs in this process."""

import contextlib
import copy
import dataclasses
import logging
import shlex
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from distributed import Client, Security, Status

from featurize.errors import Error, InputError, counted, error_message, import_extra, some
from featurize.extraction.executors import dask_settings
from featurize.extraction.executors.base import Executor
from featurize.extraction.executors.dispatch import Dispatcher
from featurize.extraction.executors.slurm_settings import SlurmSettings, read_slurm_settings
from featurize.extraction.executors.squeue import FINAL_STATES, SqueueError, job_states
from featurize.extraction.executors.tls import temporary_keys
from featurize.extraction.feeding import default_decoders
from featurize.extraction.job import Job
from featurize.extraction.progress import Progress
from featurize.extraction.work_queue import WorkQueue
from featurize.files.documents import PathLike

log = logging.getLogger(__name__)
# All users of a cluster share SLURM's controller, so the pause between two questions doubles up to a limit.
FIRST_PAUSE_SECONDS = 2.0
MAX_PAUSE_SECONDS = 30.0
MAX_SQUEUE_FAILURES = 20  # in a row, which is about eight minutes
STARTUP_ERRORS = (OSError, ValueError, TypeError, RuntimeError)


class SlurmExecutor(Executor):
    """Submits the jobs that the YAML file at `path` describes, and cancels them at the end.

    Raises InputError if the file is wrong.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.settings = read_slurm_settings(path)

    def run(self, job: Job, work: WorkQueue, progress: Progress) -> None:
        """Do the clips, the longest first. If all jobs end too soon, submit them again. See `Executor.run`."""
        if self.settings.gpus and job.options.device != "cpu" and not job.options.decoders:
            decoders = default_decoders("cuda", self.settings.workers_per_job, self.settings.cores)
            job = dataclasses.replace(job, options=dataclasses.replace(job.options, decoders=decoders))
        with slurm_cluster(self.settings, self.path) as client:
            dispatcher = Dispatcher(client, job, work, progress)
            jobs = SlurmJobs(client.cluster, self.settings, self.path)
            jobs.submit()
            dispatcher.run(while_no_workers=jobs.resubmit_if_all_ended)


@contextlib.contextmanager
def slurm_cluster(settings: SlurmSettings, path: PathLike) -> Iterator[Client]:
    """Start a scheduler that has no jobs yet, and give its client. Raises InputError, which names the file `path`."""
    jobqueue: Any = import_extra("dask_jobqueue.slurm", "slurm")
    options = settings.cluster_options()
    with contextlib.ExitStack() as stack:
        stack.enter_context(dask_settings.quiet())
        stack.enter_context(dask_settings.lost_workers_awaited())
        if not options["scheduler_options"]["dashboard"]:
            stack.enter_context(dask_settings.no_web_pages())
        if settings.uses_temporary_keys:
            try:
                options["security"] = stack.enter_context(temporary_keys(settings.key_folder()))
            except OSError as error:
                raise InputError(
                    f"{path}: cannot write the workers' TLS keys ({error_message(error)})."
                    " Set `shared_temp_directory` to a folder that you can write and the jobs can read."
                ) from error
        try:
            cluster = stack.enter_context(jobqueue.SLURMCluster(job_cls=_job_class(jobqueue.SLURMJob), **options))
        except STARTUP_ERRORS as error:
            raise InputError(f"{path}: cannot start the SLURM jobs: {error}") from error
        client = stack.enter_context(Client(cluster, set_as_default=False))
        dask_settings.show_workers_log(client)
        yield client


def _job_class(slurm_job: Any) -> type:
    """dask-jobqueue's SLURMJob, with two faults mended. That package is an extra, so it cannot be imported above."""

    class MendedJob(slurm_job):
        def __init__(self, *arguments: Any, security: Security | None = None, **options: Any) -> None:
            if security is not None:
                # These paths are put into the job's shell script as they are.
                security = copy.copy(security)
                for name in ("tls_ca_file", "tls_worker_cert", "tls_worker_key"):
                    setattr(security, name, shlex.quote(getattr(security, name)))
            super().__init__(*arguments, security=security, **options)

        async def close(self) -> None:
            await super().close()
            # The cluster asserts this of each job that an error still refers to.
            self.status = Status.closed

    return MendedJob


class SlurmJobs:
    """Submits and watches the jobs of `cluster`, a SLURMCluster. Messages name the settings' file, `path`."""

    def __init__(self, cluster: Any, settings: SlurmSettings, path: PathLike) -> None:
        self._cluster = cluster
        self._settings = settings
        self._path = path
        self._job_ids: list[str] = []
        self._resubmissions = 0
        self._squeue_failures = 0
        self._pause = FIRST_PAUSE_SECONDS
        self._next_question = 0.0

    def submit(self) -> None:
        """Submit a full set of jobs in place of any earlier ones. Raises InputError if `sbatch` refuses one."""
        specifications = self._cluster.worker_spec
        earlier = list(specifications)
        for _ in range(self._settings.jobs):
            specifications.update(self._cluster.new_worker_spec())
        for name in earlier:
            del specifications[name]
        try:
            # `scale` would submit in the background and lose sbatch's errors. Awaiting the cluster raises them.
            self._cluster.sync(lambda: self._cluster)
        except STARTUP_ERRORS as error:
            raise InputError(f"{self._path}: cannot start the SLURM jobs: {error}") from error
        self._job_ids = sorted(job.job_id for job in list(self._cluster.workers.values()))
        self._pause = FIRST_PAUSE_SECONDS
        self._next_question = time.monotonic() + self._pause

    def resubmit_if_all_ended(self) -> None:
        """Submit again if no job is waiting or running. It may be called often, and asks SLURM only now and then.

        Raises `featurize.Error`, with the cause, once `resubmit` is used up or `squeue` has long been failing.
        """
        states = self._states_if_due()
        if states is None or not FINAL_STATES.issuperset(states.values()):
            return
        endings = some(f"{job_id} {state}" for job_id, state in states.items())
        allowed = self._settings.resubmit
        if self._resubmissions == allowed:
            raise Error(
                f"All SLURM jobs have ended with clips still to do ({endings}),"
                f" after {counted(allowed + 1, 'submission')}. {self._last_words()}"
                f" Finished clips are safe. Check `walltime`, `memory`, `interface`, `shared_temp_directory`"
                f" and `resubmit` in {self._path}, and run the command again."
            )
        self._resubmissions += 1
        log.warning(
            "All SLURM jobs have ended (%s). Submitting again, %d of %d.", endings, self._resubmissions, allowed
        )
        self.submit()

    def _states_if_due(self) -> dict[str, str] | None:
        """None if it is too soon to ask again, or if `squeue` has failed."""
        if time.monotonic() < self._next_question:
            return None
        self._pause = min(2 * self._pause, MAX_PAUSE_SECONDS)
        self._next_question = time.monotonic() + self._pause
        try:
            states = job_states(self._job_ids)
        except SqueueError as error:
            self._squeue_failures += 1
            if self._squeue_failures < MAX_SQUEUE_FAILURES:
                return None
            raise Error(
                f"There is no worker, and squeue keeps failing to say whether one will come: {error}."
                " Finished clips are safe; run the command again when squeue works."
            ) from error
        self._squeue_failures = 0
        return states

    def _last_words(self) -> str:
        """A sentence with the last line of a job's log, which most often says why it ended."""
        job_id = self._job_ids[-1]
        log_file = Path(f"slurm-{job_id}.out")
        if log_directory := self._cluster.new_spec["options"].get("log_directory"):
            log_file = Path(log_directory, f"{self._cluster.job_name}-{job_id}.err")
        with contextlib.suppress(OSError):
            if lines := log_file.read_text("utf-8", errors="replace").strip().splitlines():
                return f"{log_file} ends with: {lines[-1].rstrip('.')}."
        return f"`sacct --jobs {job_id}` may say why."
