"""The functions that run on a worker."""

import dataclasses
import faulthandler
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from featurize.engines.runtime import Runtime, resolve_device
from featurize.errors import InputError, describe
from featurize.extraction.batching import Batcher, ClipInFlight, Network
from featurize.extraction.feeding import default_decoders
from featurize.extraction.job import Job, Work, code_version
from featurize.extraction.summary import Outcome
from featurize.files.locations import size_of
from featurize.store.store import Store, open_store

BEAT_SECONDS = 1.0
Report = Callable[[Outcome | None], None]  # None says only that the worker is alive


@dataclasses.dataclass
class _Loaded:
    store: Store
    networks: dict[str, Network]
    decoders: int


_loaded: dict[str, _Loaded] = {}
_one_at_a_time = threading.Lock()  # a process has one watchdog, and a network's buffers serve one thread


def check(job: Job, client_version: str, videos: list[str]) -> None:
    """Raise unless this worker would do just what the client would."""
    if code_version() != client_version:
        raise InputError(f"it runs featurize {code_version()}, and this command runs {client_version}")
    resolve_device(job.device)
    store = open_store(job.store)
    for name, extractor in job.pipeline.items():
        if (own := extractor.recipe()) != job.recipes[name]:
            raise InputError(f"its recipe for {name} differs ({own.difference(job.recipes[name])})")
        if store.recipe(name) != own:
            raise InputError(f"it sees another store at {job.store}")
    if unseen := [video for video in videos if size_of(video) is None]:
        raise InputError(f"it cannot see the video {unseen[0]}")


def _load(job: Job, turn: int = 0) -> _Loaded:
    if job.id not in _loaded:
        _loaded.clear()
        runtime = Runtime(resolve_device(job.device), job.precision, job.engine)
        # Workers start at different networks, so that on a first run each compiles one for all.
        names = list(job.pipeline)
        names = names[turn % len(names) :] + names[: turn % len(names)]
        networks = {name: Network(name, job.pipeline[name], runtime) for name in names}
        decoders = job.decoders or default_decoders(runtime.device)
        _loaded[job.id] = _Loaded(Store(job.store), networks, decoders)
    return _loaded[job.id]


def load(job: Job, turn: int) -> tuple[str, float]:
    """Load the networks. Gives the device, and the seconds that it took."""
    start = time.perf_counter()
    with _one_at_a_time:
        _load(job, turn)
    return resolve_device(job.device), time.perf_counter() - start


def unload() -> None:
    _loaded.clear()


@contextmanager
def _watchdog(timeout: float | None, report: Report) -> Iterator[Callable[[], None]]:
    """End the process after `timeout` seconds without a tick. faulthandler's thread needs no GIL to do so."""
    last = -BEAT_SECONDS
    with Path(os.devnull).open("w") as nowhere:

        def tick() -> None:
            nonlocal last
            if timeout and time.monotonic() - last >= BEAT_SECONDS:
                last = time.monotonic()
                faulthandler.dump_traceback_later(timeout + BEAT_SECONDS, exit=True, file=nowhere)
                report(None)

        try:
            tick()
            yield tick
        finally:
            if timeout:
                faulthandler.cancel_dump_traceback_later()


def extract_group(job: Job, group: list[Work], report: Report, timeout: float | None) -> dict[str, float]:
    """Compute and commit what these clips still lack. Gives the seconds of each stage."""
    with _one_at_a_time:
        loaded = _load(job)
        store, started = loaded.store, []
        with _watchdog(timeout, report) as tick:
            for work in group:
                try:
                    origins = job.origins(work.clip, work.features)
                except Exception as error:  # noqa: BLE001  (the boundary around one clip)
                    report(Outcome(work.clip.id, describe(error)))
                    continue
                sinks = {
                    name: store.writer(name, work.clip.id, origin, loaded.networks[name].width, job.dtype)
                    for name, origin in origins.items()
                    if not store.is_current(name, work.clip.id, origin)  # another run may have got there since the plan
                }
                started.append(ClipInFlight(work.clip, sinks))
                tick()
            batcher = Batcher(loaded.networks, job.allow_partial, tick)
            for outcome in batcher.run(started, loaded.decoders):
                report(outcome)
        return batcher.seconds


def extract_on_cluster(job: Job, group: list[Work], task: str) -> tuple[list[Outcome], dict[str, float]]:
    """Outcomes go out as events too, because the worker may not live to return them."""
    from distributed import get_worker

    worker, outcomes = get_worker(), []

    def report(outcome: Outcome | None) -> None:
        outcomes.extend([outcome] if outcome else [])
        worker.log_event(job.id, {"task": task, "outcome": outcome and dataclasses.asdict(outcome)})

    return outcomes, extract_group(job, group, report, job.timeout)
