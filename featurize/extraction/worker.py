"""What a worker does: check that it agrees with the client, load the networks, and extract groups of clips."""

import dataclasses
import functools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version

from featurize.engines.runtime import Runtime, resolve_device
from featurize.errors import Error, InputError, describe
from featurize.extraction.batching import Batcher
from featurize.extraction.feeding import default_decoders
from featurize.extraction.in_flight import ClipInFlight
from featurize.extraction.interrupts import BatchGuard
from featurize.extraction.job import DISTRIBUTION, Job, Work, code_version
from featurize.extraction.network import load_networks
from featurize.extraction.summary import EngineFacts, Outcome
from featurize.extraction.watchdog import watchdog
from featurize.features import stored_type
from featurize.files.locations import fingerprint, size_of
from featurize.files.versions import FileVersion, version_of, with_checksum
from featurize.recipe import continues
from featurize.redaction import without_secrets
from featurize.store.record import Origin
from featurize.store.store import Store, open_store

NOTED_LIBRARIES = (DISTRIBUTION, "torch", "av", "librosa", "timm")
Report = Callable[[Outcome | None], None]  # None says only that the worker is alive


@dataclass(frozen=True)
class Readiness:
    """What a worker says once its networks are loaded."""

    device: str
    seconds: float
    engines: dict[str, list[EngineFacts]]


class Worker:
    """One job's networks, loaded in this process.

    Workers are numbered by `turn`, and start at different networks, so that on a first run each compiles one for all.
    """

    def __init__(self, job: Job, turn: int = 0) -> None:
        started = time.perf_counter()
        self.job = job
        self.store = Store(job.store)
        self.store.expect_recipes({name: job.recipes[name] for name in job.pipeline})
        runtime = Runtime(resolve_device(job.options.device), job.options.precision, job.options.engine)
        names = list(job.pipeline)
        first = turn % len(names)
        self.networks = load_networks({name: job.pipeline[name] for name in names[first:] + names[:first]}, runtime)
        self.decoders = job.options.decoders or default_decoders(runtime.device)
        self._checksummed: dict[tuple[str, FileVersion], FileVersion] = {}
        self.guard = BatchGuard()
        self.noted: set[str] = set()  # the features whose notes name this worker's setup
        engines = {name: self.networks[name].engines for name in names}
        self.readiness = Readiness(runtime.device, time.perf_counter() - started, engines)

    def extract(self, group: list[Work], report: Report, timeout: float | None = None) -> dict[str, float]:
        """Compute and commit what these clips still lack. Returns the seconds of each stage.

        With a `timeout`, a clip that hangs ends this process.
        """
        with watchdog(timeout, on_beat=lambda: report(None)) as heartbeat:
            checksummed = {location for work in group for location in work.checksummed}
            identify = functools.cache(lambda location: self._identify(location, location in checksummed, heartbeat))
            clips = []
            for work in group:
                try:
                    origins = {name: self.job.origin(work.clip, name, identify) for name in work.features}
                except Exception as error:  # noqa: BLE001  (the boundary around one clip)
                    report(Outcome(work.clip.id, describe(error)))
                else:
                    clips.append(self._begin(work, origins))
                heartbeat()
            batcher = Batcher(self.networks, self.job.options.allow_partial, heartbeat, self.guard)
            for _, outcome in batcher.run(clips, self.decoders):
                report(outcome)
        return batcher.seconds

    def _identify(self, location: str, read_whole: bool, heartbeat: Callable[[], None]) -> tuple[str, FileVersion]:
        """A file's fingerprint and version. A long video's spans come in many groups, and it is read whole once."""
        file_version = version_of(location)
        source = fingerprint(location)
        if not read_whole:
            return source, file_version
        key = (source, file_version)
        if key not in self._checksummed:
            self._checksummed[key] = with_checksum(file_version, location, heartbeat)
        return source, self._checksummed[key]

    def _begin(self, work: Work, origins: dict[str, Origin]) -> ClipInFlight:
        writers = {}
        for name, origin in origins.items():
            if self.store.is_current(name, work.clip.id, origin):  # another run has got there since the plan
                continue
            self._note_setup(name)
            row_type = stored_type(self.networks[name].row_type, self.job.options.dtype)
            writers[name] = self.store.writer(name, work.clip.id, origin, row_type)
        return ClipInFlight(work.clip, writers)

    def _note_setup(self, feature: str) -> None:
        if feature in self.noted:
            return
        versions = {library: version(library) for library in NOTED_LIBRARIES}
        for use in self.networks[feature].engines:
            setup = {
                "device": use["device"],
                "engine": use["engine"],
                "precision": use["precision"] or self.job.options.precision,
                "dtype": self.job.options.dtype,
                "versions": versions,
            }
            self.store.add_setup(feature, setup)
        self.noted.add(feature)


# What follows runs as tasks on a Dask worker, which keeps its networks from one task to the next.

_workers: dict[str, Worker] = {}
_one_at_a_time = threading.Lock()  # a process has one watchdog


def check(job: Job, client_version: str, videos: list[str]) -> None:
    """Raise InputError unless this worker would do just what the client would."""
    if code_version() != client_version:
        raise InputError(f"it runs featurize {code_version()}, and this command runs {client_version}")
    resolve_device(job.options.device)
    store = open_store(job.store)
    for name, extractor in job.pipeline.items():
        own = extractor.recipe()
        if not continues(extractor, own, job.recipes[name]):
            raise InputError(f"its recipe for {name} differs ({own.difference(job.recipes[name])})")
        if store.written_recipe(name) != job.recipes[name]:
            raise InputError(f"it sees another store at {job.store}")
    for video in videos:
        if size_of(video) is None:
            raise InputError(f"it cannot see the video {without_secrets(video)}")


def _worker_for(job: Job, turn: int = 0) -> Worker:
    if job.id not in _workers:
        _workers.clear()
        _workers[job.id] = Worker(job, turn)
    return _workers[job.id]


def load(job: Job, turn: int) -> Readiness:
    with _one_at_a_time:
        return _worker_for(job, turn).readiness


def stop_after_batch(job_id: str) -> bool:
    """Have the running task end once its batch of captions is stored. False if it has no such batch."""

    def stop() -> None:
        raise Error("The run was stopped.")

    return job_id in _workers and _workers[job_id].guard.put_off(stop)


def extract_on_cluster(job: Job, group: list[Work], task: str) -> tuple[list[Outcome], dict[str, float]]:
    """The outcomes, and the seconds of each stage. Outcomes go out as events too, in case the worker dies."""
    from distributed import get_worker

    dask_worker = get_worker()
    outcomes = []

    def report(outcome: Outcome | None) -> None:
        if outcome:
            outcomes.append(outcome)
        dask_worker.log_event(job.id, {"task": task, "outcome": outcome and dataclasses.asdict(outcome)})

    with _one_at_a_time:
        seconds = _worker_for(job).extract(group, report, job.options.timeout)
    return outcomes, seconds
