"""Compute features in this process and keep them in memory."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from featurize.clip import Clip
from featurize.engines.runtime import Runtime, resolve_device
from featurize.errors import ClipError
from featurize.extraction.batching import Batcher, ClipInFlight, Network
from featurize.extraction.job import Arguments
from featurize.features import Features
from featurize.files.documents import check
from featurize.pipeline import DEFAULT, PipelineLike, load_pipeline


class _Memory:
    def __init__(self, width: int) -> None:
        self.values, self.times = [np.empty((0, width), np.float32)], [np.empty((0, 2))]

    def append(self, values: np.ndarray, times: np.ndarray) -> None:
        self.values.append(values.astype(np.float32))
        self.times.append(times.round(6))

    def commit(self, partial: bool = False) -> None:
        self.features = Features(np.concatenate(self.values), np.concatenate(self.times))

    def discard(self) -> None:
        self.values, self.times = [], []


class Featurizer:
    """A pipeline with its networks loaded, for computing features without a store or a cluster."""

    def __init__(self, pipeline: PipelineLike = DEFAULT, *, device: str = "auto", precision: str = "exact") -> None:
        check(Arguments, {"device": device, "precision": precision}, "Featurizer")
        runtime = Runtime(resolve_device(device), precision)
        self.networks = {name: Network(name, extractor, runtime) for name, extractor in load_pipeline(pipeline).items()}

    def __call__(self, clip: Clip) -> dict[str, Features]:
        """Raises ClipError for a video that cannot be read."""
        ((_, result),) = self.each([clip])
        if isinstance(result, ClipError):
            raise result
        return result

    def each(self, clips: Iterable[Clip]) -> Iterator[tuple[Clip, dict[str, Features] | ClipError]]:
        """Each clip in order, with its features or the reason that it has none."""
        rest = iter(clips)
        while group := list(islice(rest, 8)):
            sinks = [{name: _Memory(network.width) for name, network in self.networks.items()} for _ in group]
            progress = [ClipInFlight(clip, own) for clip, own in zip(group, sinks)]
            list(Batcher(self.networks, allow_partial=False).run(progress, decoders=1))
            for done, own in zip(progress, sinks):
                if done.cause:
                    yield done.clip, ClipError(f"{done.clip.video}: {done.cause}")
                else:
                    yield done.clip, {name: sink.features for name, sink in own.items()}
