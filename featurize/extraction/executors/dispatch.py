"""Keep every worker supplied with one task, and find out which clip is to blame when a worker dies.

Dask blames every task that is assigned to a dead worker, started or not. So each worker is sent one task at a
time, by name. That also keeps the scheduler's memory flat, however many clips there are.
"""

import importlib.metadata
import itertools
import logging
import queue
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
from distributed import Client, Future, KilledWorker

from featurize.errors import Error, InputError, describe
from featurize.extraction import worker
from featurize.extraction.job import DISTRIBUTION, Job, Work, code_version
from featurize.extraction.progress import Progress
from featurize.extraction.summary import Outcome

log = logging.getLogger(__name__)
GROUP_CLIPS = {"cpu": 16, "cuda": 128}
GROUP_BYTES = 256 << 20
STRIKES = 3  # deaths with one clip alone before it is blamed: a pre-empted machine is no fault of the clip
POLL_SECONDS = 0.25


@dataclass
class _Task:
    future: Future
    stage: str  # a worker goes through "installed", "check" and "load", and then gets "group" after "group"
    group: dict[str, Work] = field(default_factory=dict)
    alone: bool = False
    heard: float = field(default_factory=time.monotonic)


@dataclass
class _Call:
    """Runs as it is unpacked, inside its task. Were Dask to unpack it, a missing module would kill the worker."""

    function: Any
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


class Dispatcher:
    def __init__(self, client: Client, job: Job, work: list[Work], progress: Progress, local: bool) -> None:
        self.client, self.job, self.progress, self.local = client, job, progress, local
        self.waiting, self.suspects = deque(work), deque[Work]()
        self.samples = [item.clip.video or "" for item in work[:: max(1, len(work) // 4)]]
        self.tasks: dict[str, _Task] = {}
        self.devices: dict[str, str] = {}  # of the workers that are ready
        self.refused: set[str] = set()
        self.strikes: Counter[str] = Counter()
        self.events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.numbers, self.turns = itertools.count(), itertools.count()
        self.started, self.lost_loading = False, 0

    def run(self) -> None:
        self.client.subscribe_topic(self.job.id, lambda event: self.events.put(event[1]))
        polled = told = time.monotonic() - POLL_SECONDS
        try:
            while self.waiting or self.suspects or any(task.stage == "group" for task in self.tasks.values()):
                if time.monotonic() - polled >= POLL_SECONDS:
                    self._count_workers()
                    polled = time.monotonic()
                if self.tasks or self.devices:
                    told = time.monotonic()
                elif time.monotonic() - told > 10:
                    log.info("Waiting for a worker to join.")
                    told = time.monotonic() + 50
                self._supply()
                self._listen(POLL_SECONDS)
                for address, task in list(self.tasks.items()):
                    if task.future.done():
                        self._collect(address, task)
                self.progress.refresh()
        finally:
            if self.client.status == "running":
                self.client.cancel([task.future for task in self.tasks.values()])

    def _submit(self, address: str, stage: str, function: Any, *arguments: Any, key: str = "") -> _Task:
        key = key or f"{stage}-{self.job.id}-{next(self.numbers)}"
        call = cloudpickle.dumps(_Call(function, arguments))
        future = self.client.submit(cloudpickle.loads, call, key=key, workers=[address], allow_other_workers=False)
        future.add_done_callback(lambda _: self.events.put(None))
        self.tasks[address] = _Task(future, stage)
        return self.tasks[address]

    def _count_workers(self) -> None:
        try:
            threads = self.client.nthreads()
        except (OSError, AttributeError) as error:
            raise Error("The Dask scheduler has gone. Finished clips are safe; run the command again.") from error
        self._listen(0)
        for address in (self.tasks.keys() | self.devices.keys()) - threads.keys():
            self._lose(address)
        for address, task in list(self.tasks.items()):
            if task.stage == "group" and time.monotonic() - task.heard > 2 * self.job.options.timeout + 10:
                log.warning("The worker %s has stopped answering, and gets no more work.", address)
                self.refused.add(address)
                self.waiting.extendleft(self.tasks.pop(address).group.values())
                del self.devices[address]
        for address in sorted(threads.keys() - self.tasks.keys() - self.devices.keys() - self.refused):
            if self.local:
                self._submit(address, "load", worker.load, self.job, next(self.turns))
                continue
            if threads[address] > 1 and self.job.options.device != "cuda":
                log.warning(
                    "On a CPU, %s uses one of its %d threads. Start workers with --nthreads 1.",
                    address,
                    threads[address],
                )
            self._submit(address, "installed", importlib.metadata.version, DISTRIBUTION)

    def _supply(self) -> None:
        if not self.started and any(task.stage in ("installed", "check") for task in self.tasks.values()):
            return
        for address in sorted(self.devices.keys() - self.tasks.keys()):
            group = [self.suspects.popleft()] if self.suspects else self._next_group(self.devices[address])
            if group:
                key = f"extract-{self.job.id}-{next(self.numbers)}"
                task = self._submit(address, "group", worker.extract_on_cluster, self.job, group, key, key=key)
                task.group, task.alone = {item.clip.id: item for item in group}, len(group) == 1
                self.started = True

    def _next_group(self, device: str) -> list[Work]:
        """Groups shrink towards the end, so that the workers finish together."""
        workers = len(self.devices.keys() | self.tasks.keys())
        share = len(self.waiting) // (4 * workers) if device == "cpu" else -(-len(self.waiting) // workers)
        group: list[Work] = []
        size = 0
        while (
            self.waiting
            and len(group) < max(1, min(share, GROUP_CLIPS[device]))
            and (size < GROUP_BYTES or device != "cpu")
        ):
            group.append(self.waiting.popleft())
            size += group[-1].size
        return group

    def _listen(self, timeout: float) -> None:
        try:
            event = self.events.get(timeout=timeout)
            while True:
                task = event and next((task for task in self.tasks.values() if task.future.key == event["task"]), None)
                if task:
                    task.heard = time.monotonic()
                    if event["outcome"]:
                        self._settle(task, Outcome(**event["outcome"]))
                event = self.events.get_nowait()
        except queue.Empty:
            pass

    def _settle(self, task: _Task, outcome: Outcome) -> None:
        if task.group.pop(outcome.id, None):
            self.progress.add(outcome)

    def _collect(self, address: str, task: _Task) -> None:
        try:
            result = task.future.result(timeout=10)
        except (KilledWorker, TimeoutError):
            return self._lose(address)
        except Exception as error:  # whatever a worker raised, or Dask's own word that the task is lost
            if task.future.cancelled():
                return self._lose(address)
            if task.stage == "group" or self.local:
                raise
            cause = "featurize is not installed there" if task.stage == "installed" else describe(error).rstrip(".")
            if not self.started:
                raise InputError(f"The worker {address} cannot take part: {cause}.") from error
            log.warning("The worker %s gets no work: %s.", address, cause)
            self.refused.add(address)
            del self.tasks[address]
            return None
        del self.tasks[address]
        if task.stage == "installed":
            self._submit(address, "check", worker.check, self.job, code_version(), self.samples)
        elif task.stage == "check":
            self._submit(address, "load", worker.load, self.job, next(self.turns))
        elif task.stage == "load":
            self.devices[address], self.lost_loading = result.device, 0
            self.progress.add_seconds({"load": result.seconds})
            self.progress.add_engines(result.engines)
        else:
            for outcome in result[0]:
                self._settle(task, outcome)
            self.progress.add_seconds(result[1])
        return None

    def _lose(self, address: str) -> None:
        self.devices.pop(address, None)
        task = self.tasks.pop(address, None)
        if task is None:
            return
        task.future.cancel()
        self.lost_loading += task.stage == "load"
        if self.lost_loading > 2 * STRIKES + len(self.tasks):
            raise Error(
                "Workers keep dying while they load the networks, most likely for lack of memory. Use fewer --workers."
            )
        hung = time.monotonic() - task.heard >= self.job.options.timeout
        if task.group:
            log.warning(
                "A worker %s; its %d unfinished clips are tried one at a time.",
                "hung" if hung else "died",
                len(task.group),
            )
        for clip_id, item in task.group.items():
            self.strikes[clip_id] += task.alone
            if task.alone and hung:
                self.progress.add(
                    Outcome(clip_id, f"it hung its worker: no progress for {self.job.options.timeout:g} s (--timeout)")
                )
            elif self.strikes[clip_id] >= STRIKES:
                self.progress.add(
                    Outcome(clip_id, f"it crashed its worker's process {STRIKES} times (a fault, or lack of memory)")
                )
            else:
                self.suspects.append(item)
