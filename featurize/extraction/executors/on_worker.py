"""The tasks that run on a Dask worker, which keeps a job's Worker from one task to the next."""

import dataclasses
import threading

from distributed import get_worker

from featurize.errors import Error, InputError
from featurize.extraction.job import Job, Readiness, Work, Worker, code_version
from featurize.extraction.summary import Outcome
from featurize.extraction.watchdog import watchdog
from featurize.files.locations import size_of
from featurize.redaction import without_secrets

_workers: dict[str, Worker] = {}
_one_at_a_time = threading.Lock()  # a process has one watchdog


def check(job: Job, client_version: str, videos: list[str]) -> None:
    """Raise InputError unless this worker would do just what the client would."""
    if code_version() != client_version:
        raise InputError(f"it runs featurize {code_version()}, and this command runs {client_version}")
    job.check()
    for video in videos:
        if size_of(video) is None:
            raise InputError(f"it cannot see the video {without_secrets(video)}")


def _worker_for(job: Job, turn: int = 0) -> Worker:
    if job.id not in _workers:
        _workers.clear()
        _workers[job.id] = job.start(turn)
    return _workers[job.id]


def load(job: Job, turn: int) -> Readiness:
    with _one_at_a_time:
        return _worker_for(job, turn).readiness


def stop_after_batch(job_id: str) -> bool:
    """Have the running task end once its batch of captions is stored. False if it has no such batch."""

    def stop() -> None:
        raise Error("The run was stopped.")

    return job_id in _workers and _workers[job_id].guard.put_off(stop)


def run_group(job: Job, group: list[Work], task: str) -> tuple[list[Outcome], dict[str, float]]:
    """The outcomes, and the seconds of each step. A clip that hangs ends this process.

    Outcomes go out as events too, in case the worker dies. An event without one says that it is alive.
    """
    dask_worker = get_worker()
    outcomes = []

    def send(outcome: Outcome | None) -> None:
        position = worker.position and tuple(worker.position)
        event = {"task": task, "outcome": outcome and dataclasses.asdict(outcome), "position": position}
        dask_worker.log_event(job.id, event)

    def report(outcome: Outcome) -> None:
        outcomes.append(outcome)
        send(outcome)

    with _one_at_a_time:
        worker = _worker_for(job)
        with watchdog(job.options.timeout, on_beat=lambda: send(None)) as heartbeat:
            seconds = worker.run(group, report, heartbeat)
    return outcomes, seconds
