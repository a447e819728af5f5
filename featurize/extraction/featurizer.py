"""Compute features in this process and keep them in memory."""

import functools
import logging
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from featurize.clip import Clip
from featurize.engines.runtime import Runtime, resolve_device
from featurize.errors import ClipError, InputError
from featurize.extraction.batching import Batcher
from featurize.extraction.in_flight import ClipInFlight
from featurize.extraction.network import load_networks
from featurize.extraction.options import ExtractOptions
from featurize.features import Features, RowType, checked_rows, no_rows
from featurize.files.documents import PathLike
from featurize.files.locations import absolute, pure_path
from featurize.pipeline import DEFAULT, PipelineLike, load_pipeline

log = logging.getLogger(__name__)
CLIPS_AT_ONCE = 8  # whose inputs may share a batch


class Featurizer:
    """A pipeline with its networks loaded, for computing features without a store or a cluster.

    `pipeline` is what `load_pipeline` takes. `device`, `precision` and `engine` are those of `extract`. One Featurizer
    may be shared by several threads, and on a CPU it may be used after a fork.

    Raises InputError for a wrong pipeline or option, and for weights that cannot be had.
    """

    def __init__(
        self, pipeline: PipelineLike = DEFAULT, *, device: str = "auto", precision: str = "exact", engine: str = "auto"
    ) -> None:
        try:
            self._options = ExtractOptions(device=device, precision=precision, engine=engine)
        except InputError as error:
            raise InputError(f"Featurizer: {error}") from error
        runtime = Runtime(resolve_device(device), precision, engine)
        self.networks = load_networks(load_pipeline(pipeline), runtime)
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
        remaining = map(_as_clip, [clips] if isinstance(clips, str) else clips)
        while group := list(islice(remaining, CLIPS_AT_ONCE)):
            yield from zip(group, self._compute(group))

    def _compute(self, clips: list[Clip]) -> Iterator[dict[str, Features] | ClipError]:
        sinks = [{name: _MemorySink(network.row_type) for name, network in self.networks.items()} for _ in clips]
        in_flight = [ClipInFlight(clip, own_sinks) for clip, own_sinks in zip(clips, sinks)]
        outcomes = dict(Batcher(self.networks, allow_partial=False).run(in_flight, decoders=1))
        for finished, own_sinks in zip(in_flight, sinks):
            outcome = outcomes[finished]
            if outcome.cause:
                yield ClipError(f"{finished.clip.without_secrets().video}: {outcome.cause}")
                continue
            if outcome.damage:
                log.warning("%s: %s", finished.clip.without_secrets().video, outcome.damage)
            yield {name: sink.features() for name, sink in own_sinks.items()}


def _as_clip(given: Clip | PathLike) -> Clip:
    if isinstance(given, Clip):
        return given
    location = absolute(given)
    return Clip(pure_path(location).stem or location, location)


class _MemorySink:
    def __init__(self, row_type: RowType) -> None:
        self.row_type = row_type
        self.parts = [no_rows(row_type)]

    def append(self, values: np.ndarray, times: np.ndarray) -> None:
        self.parts.append(checked_rows(values, times, self.row_type))

    def commit(self, damage: str | None = None) -> None:
        """The rows are already where they are wanted."""

    def discard(self) -> None:
        self.parts = [no_rows(self.row_type)]

    def features(self) -> Features:
        values = np.concatenate([part.values for part in self.parts])
        times = np.concatenate([part.times for part in self.parts])
        return Features(values, times)
