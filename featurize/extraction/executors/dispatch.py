"""Keep every Dask worker supplied with one task, and deal with workers that join, die or hang.

Dask blames every task that is assigned to a dead worker, started or not. So each worker is sent one task at a
time, by its address. That also keeps the scheduler's memory flat, however many clips there are.
"""

import contextlib
import importlib.metadata
import itertools
import logging
import pickle
import queue
import time
from collections.abc import Callable
from typing import Any

from distributed import Client, KilledWorker

from featurize.errors import Error, InputError, counted, error_message
from featurize.extraction.executors import on_worker
from featurize.extraction.executors.backlog import Backlog
from featurize.extraction.executors.tasks import Phase, Task, pack_call, pack_job
from featurize.extraction.interrupts import NOTICE, writes_captions
from featurize.extraction.job import DISTRIBUTION, Job, Position, Readiness, Work, code_version
from featurize.extraction.lengths import longest_first
from featurize.extraction.progress import Progress
from featurize.extraction.summary import Outcome
from featurize.extraction.work_queue import WorkQueue

log = logging.getLogger(__name__)
POLL_SECONDS = 0.25
RESULT_SECONDS = 10  # to fetch a finished task's result
SILENCE_MARGIN_SECONDS = 10
FIRST_NOTICE_SECONDS = 10  # without workers, before the user is told
NOTICE_SECONDS = 60  # between later notices
SAMPLE_VIDEOS = 4  # about so many must be visible to a worker that joins
MAX_DEATHS_WHILE_LOADING = 6  # in a row, beyond one for each worker


class Dispatcher:
    """Does `work` on the workers of `client`, and adds each clip's outcome to `progress`.

    The longest clips of each batch go first. `workers` says how many there will be, where that is known.
    With `check_workers`, a worker must first show that it has this process's code, weights, store and videos.
    Raises InputError if the job cannot be pickled.
    """

    def __init__(
        self,
        client: Client,
        job: Job,
        work: WorkQueue,
        progress: Progress,
        *,
        check_workers: bool = True,
        workers: int = 1,
    ) -> None:
        self._client = client
        self._job = job
        self._packed_job = pack_job(job)
        self._timeout = job.options.timeout
        self._progress = progress
        self._check_workers = check_workers
        self._work = work
        first = work.take()
        self._backlog = Backlog(longest_first(first, workers))
        sample_step = max(1, len(first) // SAMPLE_VIDEOS)
        self._sample_videos = [item.clip.video or "" for item in first[::sample_step] if item.size]

        # These three go by the worker's address.
        self._tasks: dict[str, Task] = {}
        self._devices: dict[str, str] = {}  # of the workers that have loaded the networks
        self._excluded: set[str] = set()

        # Dask's thread puts workers' reports here, and None whenever a task is done, to wake the loop.
        self._reports: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._task_numbers = itertools.count()
        self._load_numbers = itertools.count()
        self._has_started = False  # whether any clip has been sent
        self._deaths_while_loading = 0
        self._next_poll = time.monotonic()
        self._next_notice = time.monotonic() + FIRST_NOTICE_SECONDS

    def run(self, while_no_workers: Callable[[], None] = lambda: None) -> None:
        """Return when every clip has an outcome. Raises `featurize.Error` if the run cannot go on.

        `while_no_workers` is called again and again while no worker can take work. It may get new ones, or raise.
        """
        self._client.subscribe_topic(self._job.id, self._receive_event)
        try:
            while self._work or self._backlog or self._has_task(Phase.WORK):
                self._take_new_work()
                if time.monotonic() >= self._next_poll:
                    self._poll_workers()
                if self._tasks or self._devices:
                    self._next_notice = time.monotonic() + FIRST_NOTICE_SECONDS
                else:
                    while_no_workers()
                    self._give_notice_of_waiting()
                self._supply_idle_workers()
                self._read_reports(wait_seconds=POLL_SECONDS)
                self._collect_finished_tasks()
                self._progress.refresh()
        except KeyboardInterrupt:
            if any(map(writes_captions, self._job.pipeline.values())):
                self._wait_for_captions()
            raise
        finally:
            if self._client.status == "running":
                self._client.cancel([task.future for task in self._tasks.values()])

    def _wait_for_captions(self) -> None:
        """Let each worker store the batch that it is writing. A second Ctrl-C ends the wait."""
        with contextlib.suppress(OSError):  # the scheduler has gone
            answers = self._client.run(on_worker.stop_after_batch, self._job.id, on_error="ignore")
            busy = {address for address in self._tasks if answers.get(address)}
            if busy:
                log.info(NOTICE)
            while busy:
                self._read_reports(wait_seconds=POLL_SECONDS)
                alive = self._client.nthreads()
                busy = {address for address in busy if address in alive and not self._tasks[address].future.done()}

    def _take_new_work(self) -> None:
        while self._backlog.is_running_low(max(1, len(self._devices))) and (batch := self._work.take()):
            self._backlog.add(longest_first(batch))

    def _has_task(self, *phases: Phase) -> bool:
        return any(task.phase in phases for task in self._tasks.values())

    def _give_notice_of_waiting(self) -> None:
        if time.monotonic() >= self._next_notice:
            log.info("Waiting for a worker to join.")
            self._next_notice = time.monotonic() + NOTICE_SECONDS

    # Sending tasks

    def _new_key(self, phase: Phase) -> str:
        return f"{phase}-{self._job.id}-{next(self._task_numbers)}"

    def _submit(self, address: str, phase: Phase, call: bytes, key: str | None = None) -> Task:
        key = key or self._new_key(phase)
        future = self._client.submit(pickle.loads, call, key=key, workers=[address], allow_other_workers=False)
        future.add_done_callback(lambda _: self._reports.put(None))
        self._tasks[address] = Task(future, phase)
        return self._tasks[address]

    def _submit_load(self, address: str) -> None:
        self._submit(address, Phase.LOAD, pack_call(on_worker.load, self._packed_job, next(self._load_numbers)))

    def _submit_group(self, address: str, group: list[Work]) -> None:
        key = self._new_key(Phase.WORK)
        call = pack_call(on_worker.run_group, self._packed_job, group, key)
        task = self._submit(address, Phase.WORK, call, key)
        task.unfinished = {item.clip.id: item for item in group}
        task.is_single_clip = len(group) == 1
        self._has_started = True

    def _supply_idle_workers(self) -> None:
        if not self._has_started and self._has_task(Phase.FIND_PACKAGE, Phase.CHECK):
            return  # a worker that fails its check should stop the run before any work is done
        worker_count = len(self._devices.keys() | self._tasks.keys())
        for address in sorted(self._devices.keys() - self._tasks.keys()):
            if self._backlog:
                self._submit_group(address, self._backlog.next_group(self._devices[address], worker_count))

    # Receiving reports and results

    def _receive_event(self, event: tuple[float, dict[str, Any]]) -> None:
        _timestamp, report = event
        self._reports.put(report)

    def _read_reports(self, wait_seconds: float) -> None:
        """Take in all that has arrived, after waiting up to `wait_seconds` for the first."""
        with contextlib.suppress(queue.Empty):
            report = self._reports.get(timeout=wait_seconds)
            while True:
                if report is not None:
                    self._take_report(report)
                report = self._reports.get_nowait()

    def _take_report(self, report: dict[str, Any]) -> None:
        for task in self._tasks.values():
            if task.future.key == report["task"]:
                task.last_heard = time.monotonic()
                if report["outcome"]:
                    self._finish_clip(task, Outcome(**report["outcome"]))
                if report["position"] and report["position"][0] in task.unfinished:
                    self._progress.position = Position(*report["position"])
                return

    def _finish_clip(self, task: Task, outcome: Outcome) -> None:
        """An outcome arrives twice, as a report and in the task's result, and counts once."""
        if outcome.id in task.unfinished:
            del task.unfinished[outcome.id]
            self._progress.add(outcome)

    def _collect_finished_tasks(self) -> None:
        for address, task in list(self._tasks.items()):
            if not task.future.done():
                continue
            try:
                result = task.future.result(timeout=RESULT_SECONDS)
            except Exception as error:  # whatever the worker raised, or Dask's own word that the task is lost
                if isinstance(error, KilledWorker | TimeoutError) or task.future.cancelled():
                    self._lose_worker(address)
                elif task.phase is Phase.WORK or not self._check_workers:
                    raise
                else:
                    self._refuse_worker(address, error)
            else:
                del self._tasks[address]
                self._take_result(address, task, result)

    def _take_result(self, address: str, task: Task, result: Any) -> None:
        match task.phase:
            case Phase.FIND_PACKAGE:
                call = pack_call(on_worker.check, self._packed_job, code_version(), self._sample_videos)
                self._submit(address, Phase.CHECK, call)
            case Phase.CHECK:
                self._submit_load(address)
            case Phase.LOAD:
                readiness: Readiness = result
                self._devices[address] = readiness.device
                self._deaths_while_loading = 0
                self._progress.add_seconds({"load": readiness.seconds})
                self._progress.add_engines(readiness.engines)
            case Phase.WORK:
                outcomes, seconds_by_step = result
                for outcome in outcomes:
                    self._finish_clip(task, outcome)
                self._progress.add_seconds(seconds_by_step)

    # Workers that come and go

    def _poll_workers(self) -> None:
        try:
            threads_by_address = self._client.nthreads()
        except (OSError, AttributeError) as error:
            raise Error("The Dask scheduler has gone. Finished clips are safe; run the command again.") from error
        self._read_reports(wait_seconds=0)  # a dead worker's last reports clear the clips that it finished

        known = self._tasks.keys() | self._devices.keys()
        for address in known - threads_by_address.keys():
            self._lose_worker(address)
        self._exclude_silent_workers()
        for address in sorted(threads_by_address.keys() - known - self._excluded):
            self._admit_worker(address, threads_by_address[address])
        self._next_poll = time.monotonic() + POLL_SECONDS

    def _admit_worker(self, address: str, threads: int) -> None:
        if not self._check_workers:
            self._submit_load(address)
            return
        if threads > 1 and self._job.options.device in ("auto", "cpu"):
            log.warning("On a CPU, %s uses one of its %d threads. Start workers with --nthreads 1.", address, threads)
        self._submit(address, Phase.FIND_PACKAGE, pack_call(importlib.metadata.version, DISTRIBUTION))

    def _refuse_worker(self, address: str, error: Exception) -> None:
        """For one that failed to get ready. Before work has started that stops the run."""
        task = self._tasks.pop(address)
        cause = error_message(error).rstrip(".")
        if task.phase is Phase.FIND_PACKAGE:
            cause = "featurize is not installed there"
        if not self._has_started:
            raise InputError(f"The worker {address} cannot take part: {cause}.") from error
        log.warning("The worker %s gets no work: %s.", address, cause)
        self._excluded.add(address)

    def _exclude_silent_workers(self) -> None:
        """A worker that hangs on a clip ends itself after the timeout. One that is silent far longer is frozen."""
        longest_silence = 2 * self._timeout + SILENCE_MARGIN_SECONDS
        for address, task in list(self._tasks.items()):
            if task.phase is Phase.WORK and task.silent_seconds > longest_silence:
                log.warning("The worker %s has stopped answering, and gets no more work.", address)
                self._excluded.add(address)
                self._backlog.put_back(task.unfinished.values())
                del self._tasks[address]
                del self._devices[address]

    def _lose_worker(self, address: str) -> None:
        self._devices.pop(address, None)
        task = self._tasks.pop(address, None)
        if task is None:
            return
        task.future.cancel()
        if task.phase is Phase.LOAD:
            self._count_death_while_loading()
        if task.unfinished:
            self._retry_or_fail(task)

    def _count_death_while_loading(self) -> None:
        self._deaths_while_loading += 1
        if self._deaths_while_loading > MAX_DEATHS_WHILE_LOADING + len(self._tasks):
            raise Error(
                "Workers keep dying while they load the networks, most likely for lack of memory. Use fewer `workers=`."
            )

    def _retry_or_fail(self, task: Task) -> None:
        """Deal with the unfinished clips of a task whose worker is gone."""
        has_hung = task.silent_seconds >= self._timeout
        unfinished = list(task.unfinished.values())
        fate = "hung" if has_hung else "died"
        log.warning("A worker %s with %s unfinished.", fate, counted(len(unfinished), "clip"))
        if not task.is_single_clip:
            self._backlog.suspect(unfinished)
        elif has_hung:
            cause = f"it hung its worker: no progress for {self._timeout:g} s (`timeout=`)"
            self._progress.add(Outcome(unfinished[0].clip.id, cause))
        elif failure := self._backlog.count_crash(unfinished[0]):
            self._progress.add(failure)
