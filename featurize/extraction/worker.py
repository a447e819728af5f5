"""What a worker does in an extraction: load the networks, and take groups of clips through them into the store."""

import functools
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import TYPE_CHECKING

from featurize.engines.runtime import Runtime, resolve_device
from featurize.errors import StorageError, error_message
from featurize.extraction.batching import Batcher
from featurize.extraction.feeding import default_decoders
from featurize.extraction.in_flight import ClipInFlight
from featurize.extraction.job import DISTRIBUTION, Readiness, Work, Worker
from featurize.extraction.network import load_networks
from featurize.extraction.stages import run_stages
from featurize.extraction.summary import Outcome
from featurize.extraction.upstream import UpstreamRows
from featurize.extractors.base import upstream_names
from featurize.extractors.graph import in_stages
from featurize.features import stored_type
from featurize.files.locations import fingerprint
from featurize.files.versions import FileVersion, Identity, inode_of, version_of, with_checksum
from featurize.store.record import Record
from featurize.store.store import Store

if TYPE_CHECKING:
    from featurize.extraction.extraction_job import ExtractionJob, Identify

NOTED_LIBRARIES = (DISTRIBUTION, "torch", "av", "timm")


class ExtractionWorker(Worker):
    """One job's networks, loaded in this process.

    Workers are numbered by `turn`, and start at different networks, so that on a first run each compiles one for all.
    """

    def __init__(self, job: "ExtractionJob", turn: int) -> None:
        started = time.perf_counter()
        self.job = job
        self.store = Store(job.store)
        self.store.expect_recipes({name: job.recipes[name] for name in job.pipeline})
        runtime = Runtime(resolve_device(job.options.device), job.options.precision, job.options.engine)
        names = list(job.pipeline)
        first = turn % len(names)
        self.networks = load_networks({name: job.pipeline[name] for name in names[first:] + names[:first]}, runtime)
        self.stages = in_stages(job.pipeline)
        self.upstream = {name: upstream_names(extractor) for name, extractor in job.pipeline.items()}
        self.decoders = job.options.decoders or default_decoders(runtime.device)
        self._checksummed: dict[tuple[str, FileVersion], FileVersion] = {}
        self.noted: set[str] = set()  # the features whose notes name this worker's setup
        engines = {name: self.networks[name].engines for name in names}
        self.readiness = Readiness(runtime.device, time.perf_counter() - started, engines)

    def run(
        self, group: list[Work], report: Callable[[Outcome], None], heartbeat: Callable[[], None]
    ) -> dict[str, float]:
        """Compute and commit what these clips still lack. Returns the seconds of each step."""
        checksummed = {location for work in group for location in work.checksummed}
        identify = functools.cache(lambda location: self._identify(location, location in checksummed, heartbeat))

        def begin(index: int, names: list[str]) -> ClipInFlight:
            heartbeat()
            return self._begin(group[index], names, identify)

        def beat_with_position() -> None:
            self.position = batcher.position
            heartbeat()

        self.position = None
        batcher = Batcher(self.networks, self.job.options.allow_partial, beat_with_position, self.guard)
        for _, outcome in run_stages(batcher, self.stages, group, begin, self.decoders):
            report(outcome)
        return batcher.seconds

    def _identify(self, location: str, read_whole: bool, heartbeat: Callable[[], None]) -> Identity:
        """A long video's spans come in many groups, and it is read whole once."""
        inode = inode_of(location)  # first, so that a change during the reading shows in a later run
        file_version = version_of(location)
        source = fingerprint(location)
        if not read_whole:
            return Identity(source, file_version, inode)
        key = (source, file_version)
        if key not in self._checksummed:
            self._checksummed[key] = with_checksum(file_version, location, heartbeat)
        return Identity(source, self._checksummed[key], inode)

    def _begin(self, work: Work, names: list[str], identify: "Identify") -> ClipInFlight:
        clip = work.clip
        origins = {}
        try:
            records = self._upstream_records(clip.id, names)
            upstream = {name: UpstreamRows.in_store(self.store, name, record) for name, record in records.items()}
            in_flight = ClipInFlight(clip, upstream)
            for name in names:
                if in_flight.has_upstream_of(name, self.upstream[name]):
                    own_records = {read: records[read] for read in self.upstream[name]}
                    origins[name] = self.job.origin(clip, name, identify, own_records)
        except StorageError:
            raise
        except Exception as error:  # noqa: BLE001  (the boundary around one clip)
            return ClipInFlight(clip, failure=error_message(error))
        for name, origin in origins.items():
            if self.store.is_current(name, clip.id, origin):  # another run has got there since the plan
                continue
            if origin.upstream and self.store.bring_back_if_current(name, clip.id, origin):
                continue
            self._note_setup(name)
            row_type = stored_type(self.networks[name].row_type, self.job.options.dtype)
            in_flight.add_feature(name, self.store.writer(name, clip.id, origin, row_type), self.upstream[name])
        return in_flight

    def _upstream_records(self, clip_id: str, names: list[str]) -> dict[str, Record]:
        """Of what these features read, as far as the store has it with the recipe that the job expects."""
        records = {}
        for read in {read for name in names for read in self.upstream[name]}:
            record = self.store.record(read, clip_id)
            if record and record.origin.recipe == self.job.recipes[read].id:
                records[read] = record
        return records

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
