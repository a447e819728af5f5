"""Compute features in this process and keep them in memory."""

import functools
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from featurize.batches import batched
from featurize.clip import Clip
from featurize.engines.runtime import Runtime, resolve_device
from featurize.errors import ClipError
from featurize.extraction.batching import Batcher
from featurize.extraction.in_flight import ClipInFlight
from featurize.extraction.job import Work
from featurize.extraction.network import Network, load_networks
from featurize.extraction.options import ComputeOptions
from featurize.extraction.stages import run_stages
from featurize.extraction.upstream import UpstreamRows
from featurize.extractors.base import upstream_names
from featurize.extractors.graph import FeatureGraph, in_stages
from featurize.features import Features, RowType, checked_rows, no_rows
from featurize.files.documents import PathLike
from featurize.files.locations import absolute, pure_path
from featurize.pipeline import DEFAULT, PipelineLike, load_pipeline, row_moment_of
from featurize.traits import RowMoment

log = logging.getLogger(__name__)
CLIPS_AT_ONCE = 8  # whose inputs may share a batch


class Featurizer:
    """A pipeline with its networks loaded, for computing features without a store or a cluster.

    `pipeline` is what `load_pipeline` takes. `device`, `precision` and `engine` are those of `extract`. One Featurizer
    may be shared by several threads, and on a CPU it may be used after a fork. The features that the pipeline's
    extractors read are computed first, and are returned too.

    Raises InputError for a wrong pipeline or option, and for weights that cannot be had.
    """

    def __init__(
        self, pipeline: PipelineLike = DEFAULT, *, device: str = "auto", precision: str = "exact", engine: str = "auto"
    ) -> None:
        options = {"device": device, "precision": precision, "engine": engine}
        self._options = ComputeOptions.from_arguments("Featurizer", options)
        runtime = Runtime(resolve_device(device), precision, engine)
        self.networks = load_networks(FeatureGraph(load_pipeline(pipeline), stored={}).pipeline(), runtime)
        for name, network in self.networks.items():
            for use in network.engines:
                if use["reason"]:
                    log.info("%s runs on %s, at %s precision: %s", name, use["engine"], use["precision"], use["reason"])

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process, such as a DataLoader's worker, loads the networks for itself."""
        pipeline = {name: network.extractor for name, network in self.networks.items()}
        options = self._options
        make = functools.partial(Featurizer, device=options.device, precision=options.precision, engine=options.engine)
        return make, (pipeline,)

    def __call__(self, clip: Clip | PathLike) -> dict[str, Features]:
        """The features of a clip, or of a video's path, by name. Raises ClipError for a video that cannot be read."""
        ((_, result),) = self.each([clip])
        if isinstance(result, ClipError):
            raise result
        return result

    def each(self, clips: Iterable[Clip | PathLike]) -> Iterator[tuple[Clip, dict[str, Features] | ClipError]]:
        """Each clip in order, with its features or the reason that it has none. Concealed damage is logged."""
        given = [clips] if isinstance(clips, str) else clips
        for group in batched(map(_as_clip, given), CLIPS_AT_ONCE):
            yield from zip(group, compute_in_memory(self.networks, group))


def compute_in_memory(
    networks: Mapping[str, Network], clips: list[Clip], given: list[dict[str, UpstreamRows]] | None = None
) -> Iterator[dict[str, Features] | ClipError]:
    """Each clip's features in order, or the reason that it has none.

    `given` has, for each clip, the upstream features that `networks` does not compute.
    """
    sinks: list[dict[str, _MemorySink]] = [{} for _ in clips]
    upstream = {name: upstream_names(network.extractor) for name, network in networks.items()}

    def begin(index: int, names: list[str]) -> ClipInFlight:
        computed = {name: sink.as_upstream() for name, sink in sinks[index].items() if sink.is_committed}
        in_flight = ClipInFlight(clips[index], computed | (given[index] if given else {}))
        for name in names:
            network = networks[name]
            if in_flight.has_upstream_of(name, upstream[name]):
                moments = (in_flight.upstream[read].moment for read in upstream[name])
                moment = row_moment_of(network.extractor, next(moments, "middle"))
                sinks[index][name] = _MemorySink(network.row_type, moment)
                in_flight.add_feature(name, sinks[index][name], upstream[name])
        return in_flight

    stages = in_stages({name: network.extractor for name, network in networks.items()})
    group = [Work(clip, tuple(networks)) for clip in clips]
    outcomes = dict(run_stages(Batcher(networks, allow_partial=False), stages, group, begin, decoders=1))
    for index, clip in enumerate(clips):
        outcome = outcomes[index]
        if outcome.cause:
            yield ClipError(f"{clip.without_secrets().video}: {outcome.cause}")
            continue
        if outcome.damage:
            log.warning("%s: %s", clip.without_secrets().video, outcome.damage)
        yield {name: sinks[index][name].features() for name in networks}


def _as_clip(given: Clip | PathLike) -> Clip:
    if isinstance(given, Clip):
        return given
    location = absolute(given)
    return Clip(pure_path(location).stem or location, location)


class _MemorySink:
    def __init__(self, row_type: RowType, moment: RowMoment) -> None:
        self.moment = moment
        self.is_committed = False
        self.row_type = row_type
        self.parts = [no_rows(row_type)]

    def append(self, values: np.ndarray, times: np.ndarray) -> None:
        self.parts.append(checked_rows(values, times, self.row_type))

    def commit(self, damage: str | None = None) -> None:
        self.is_committed = True

    def discard(self) -> None:
        self.parts = [no_rows(self.row_type)]

    def as_upstream(self) -> UpstreamRows:
        rows = self.features()
        return UpstreamRows(rows.times, self.moment, lambda indices: rows.values[indices])

    def features(self) -> Features:
        values = np.concatenate([part.values for part in self.parts])
        times = np.concatenate([part.times for part in self.parts])
        return Features(values, times)
