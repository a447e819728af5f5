"""Feed decoded clips through their networks in batches that cross clips, and finish each clip by itself."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from featurize.clip import Clip
from featurize.engines.runtime import Runtime
from featurize.errors import ClipError, Error, StorageError, describe
from featurize.extraction.feeding import feed
from featurize.extraction.summary import Outcome
from featurize.extractors.base import Extractor
from featurize.media.item import Item
from featurize.media.timeline import Incomplete

log = logging.getLogger(__name__)
BATCH_BYTES = {"cpu": 12 << 20, "cuda": 96 << 20}
BATCH_ITEMS = {"cpu": 64, "cuda": 256}
BATCH_SECONDS = 20  # far below the time after which a worker counts as hung
MAX_WAITING = 1024


class Sink(Protocol):
    def append(self, values: np.ndarray, times: np.ndarray) -> None: ...

    def commit(self, partial: bool = False) -> None: ...

    def discard(self) -> None: ...


class Network:
    """A loaded extractor, and the size of batch that suits it."""

    def __init__(self, name: str, extractor: Extractor, runtime: Runtime) -> None:
        self.name, self.needs, self.width = name, extractor.needs(), extractor.width()
        self.compute = extractor.load(runtime)
        self.largest = max(
            1, min(BATCH_ITEMS[runtime.device], BATCH_BYTES[runtime.device] // math.prod(self.needs.shape))
        )
        self.size = max(1, self.largest // 2)

    def __call__(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """(rows, width) for each input."""
        outputs: list[np.ndarray] = []
        while len(outputs) < len(inputs):
            batch, start = inputs[len(outputs) : len(outputs) + self.size], time.monotonic()
            try:
                rows = np.asarray(self.compute(np.stack(batch)))
            except MemoryError:
                if len(batch) == 1:
                    raise
                self.size = self.largest = len(batch) // 2
                log.warning("%s ran out of memory; going on with batches of %d.", self.name, self.size)
                continue
            if len(rows) != len(batch) or rows.ndim not in (2, 3) or rows.shape[-1] != self.width:
                raise ValueError(f"it gave the shape {rows.shape} for {len(batch)} inputs and a width of {self.width}")
            outputs += list(rows.reshape(len(batch), -1, self.width))
            fits = int(BATCH_SECONDS * len(batch) / max(time.monotonic() - start, 1e-6))
            self.size = max(1, min(self.largest, fits))
        return outputs


@dataclass(eq=False)
class ClipInFlight:
    """A clip on its way through."""

    clip: Clip
    sinks: Mapping[str, Sink]
    waiting: int = 0
    decoded: bool = False
    partial: bool = False
    cause: str | None = None
    seconds: float = 0
    last: dict[str, np.ndarray] = field(default_factory=dict)


class Batcher:
    """`tick` is called at each sign of progress. `seconds` adds up the time of each stage."""

    def __init__(
        self, networks: Mapping[str, Network], allow_partial: bool, tick: Callable[[], None] = lambda: None
    ) -> None:
        self.networks, self.allow_partial, self.tick = networks, allow_partial, tick
        self.queues: dict[str, list[tuple[ClipInFlight, Item]]] = {name: [] for name in networks}
        self.inputs: Counter[str] = Counter()
        self.seconds: dict[str, float] = dict.fromkeys(
            ["decode", *(f"compute {name}" for name in networks), "write"], 0
        )
        self.mark = time.perf_counter()

    def _charge(self, stage: str) -> None:
        now = time.perf_counter()
        self.seconds[stage] += now - self.mark
        self.mark = now
        self.tick()

    def run(self, clips: list[ClipInFlight], decoders: int) -> Iterator[Outcome]:
        jobs = [(progress.clip, {name: self.networks[name].needs for name in progress.sinks}) for progress in clips]
        open_clips = list(clips)
        try:
            for index, event in feed(jobs, decoders):
                self._charge("decode")
                progress = clips[index]
                if isinstance(event, tuple):
                    if not self._queue(progress, *event):
                        continue
                else:
                    progress.decoded, progress.partial = (
                        True,
                        isinstance(event, Incomplete) and self.allow_partial,
                    )
                    if event is not None and not progress.partial:
                        advice = "; --allow-partial stores what can be read" * isinstance(event, Incomplete)
                        progress.cause = describe(event) + advice
                yield from self._finish(open_clips)
            for name in self.queues:
                self._flush(name)
            yield from self._finish(open_clips)
        finally:
            for progress in open_clips:
                for sink in progress.sinks.values():
                    sink.discard()

    def _queue(self, progress: ClipInFlight, name: str, item: Item) -> bool:
        """Says whether a batch was run."""
        if progress.cause:
            return False
        self.queues[name].append((progress, item))
        progress.waiting += 1
        self.inputs[name] += item.data is not None
        full = self.inputs[name] >= self.networks[name].size or len(self.queues[name]) >= MAX_WAITING
        if full:
            self._flush(name)
        return full

    def _compute(self, name: str, entries: list[tuple[ClipInFlight, Item]]) -> dict[ClipInFlight, list[np.ndarray]]:
        inputs = [(progress, item.data) for progress, item in entries if item.data is not None]
        network, found = self.networks[name], {progress: list[np.ndarray]() for progress, _ in entries}
        try:
            for (progress, _), rows in zip(inputs, network([data for _, data in inputs])):
                found[progress].append(rows)
        except Exception as error:  # noqa: BLE001  (the boundary around one clip: find the one to blame)
            if len(found) > 1:
                for progress in found:
                    found |= self._compute(name, [entry for entry in entries if entry[0] is progress])
                return found
            try:
                network([np.zeros_like(inputs[0][1])])
            except Exception:  # noqa: BLE001
                raise Error(f"The extractor of {name} fails on any input: {describe(error)}") from error
            entries[0][0].cause = f"{name} failed on it: {describe(error)}"
        return found

    def _flush(self, name: str) -> None:
        entries = [entry for entry in self.queues[name] if not entry[0].cause]
        self.queues[name], self.inputs[name] = [], 0
        computed = self._compute(name, entries)
        self._charge(f"compute {name}")
        for progress, outputs in computed.items():
            if progress.cause:
                continue
            fresh, values, times = iter(outputs), [], []
            for item in (item for owner, item in entries if owner is progress):
                rows = progress.last[name] = progress.last[name] if item.data is None else next(fresh)
                times.append(item.times(len(rows)))
                values.append(rows[: len(times[-1])])
                progress.seconds = max(progress.seconds, item.end)
                progress.waiting -= 1
            progress.last[name] = progress.last[name].copy()  # a view would keep its whole batch alive
            try:
                progress.sinks[name].append(np.concatenate(values), np.concatenate(times))
            except ClipError as error:
                progress.cause = f"{name}: {error}"
        self._charge("write")

    def _finish(self, open_clips: list[ClipInFlight]) -> Iterator[Outcome]:
        for progress in [p for p in open_clips if p.cause or (p.decoded and not p.waiting)]:
            for sink in progress.sinks.values():
                try:
                    if not progress.cause:
                        sink.commit(progress.partial)
                except StorageError:
                    raise
                except Error as error:
                    progress.cause = str(error)
                if progress.cause:
                    sink.discard()
            open_clips.remove(progress)
            self._charge("write")
            empty = tuple(name for name in progress.sinks if name not in progress.last)
            yield Outcome(progress.clip.id, progress.cause, progress.seconds, progress.partial, empty)
