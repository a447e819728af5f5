"""Feed decoded clips through their networks in batches that cross clips, and finish each clip by itself."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from featurize.errors import Error, describe
from featurize.extraction.feeding import Finished, feed
from featurize.extraction.in_flight import ClipInFlight
from featurize.extraction.network import Network
from featurize.extraction.summary import Outcome
from featurize.media.item import Item, StreamFault

MAX_QUEUED_ITEMS = 1024  # repeats of one frame add no input, and must not pile up
ItemsByClip = dict[ClipInFlight, list[Item]]


@dataclass
class _Queue:
    """The items that wait for one network."""

    by_clip: ItemsByClip = field(default_factory=lambda: defaultdict(list))
    items: int = 0
    inputs: int = 0  # the items that are no repeat


class Batcher:
    """`heartbeat` is called at each sign of progress. `seconds` adds up the time of each stage."""

    def __init__(
        self, networks: Mapping[str, Network], allow_partial: bool, heartbeat: Callable[[], None] = lambda: None
    ) -> None:
        self.networks = networks
        self.allow_partial = allow_partial
        self.heartbeat = heartbeat
        self.queues = {name: _Queue() for name in networks}
        self.unfinished: list[ClipInFlight] = []
        stages = ["decode", *(f"compute {name}" for name in networks), "write"]
        self.seconds = dict.fromkeys(stages, 0.0)
        self.stage_started = time.perf_counter()

    def run(self, clips: list[ClipInFlight], decoders: int) -> Iterator[tuple[ClipInFlight, Outcome]]:
        """Each clip with its outcome, as soon as that is known."""
        self.unfinished = list(clips)
        requests = [(clip.clip, {name: self.networks[name].needs for name in clip.features}) for clip in clips]
        try:
            for index, event in feed(requests, decoders):
                self._end_stage("decode")
                clip = clips[index]
                if isinstance(event, Finished):
                    clip.is_decoded = True
                    if event.error:
                        clip.failure = describe(event.error)
                    yield from self._finish_clips()
                    continue
                name, part = event
                if isinstance(part, Item):
                    if self._enqueue(clip, name, part):
                        self._flush(name)
                        yield from self._finish_clips()
                elif isinstance(part, StreamFault):
                    clip.features[name].fault = part
                else:
                    clip.features[name].is_untreated = True
            for name in self.queues:
                self._flush(name)
            yield from self._finish_clips()
        finally:
            for clip in self.unfinished:
                clip.discard()

    def _end_stage(self, stage: str) -> None:
        now = time.perf_counter()
        self.seconds[stage] += now - self.stage_started
        self.stage_started = now
        self.heartbeat()

    def _enqueue(self, clip: ClipInFlight, name: str, item: Item) -> bool:
        """Says whether the queue is full."""
        if clip.failure:
            return False
        queue = self.queues[name]
        queue.by_clip[clip].append(item)
        clip.queued_items += 1
        queue.items += 1
        if item.data is not None:
            queue.inputs += 1
        return queue.inputs >= self.networks[name].batch_size or queue.items >= MAX_QUEUED_ITEMS

    def _flush(self, name: str) -> None:
        network = self.networks[name]
        waiting = {clip: items for clip, items in self.queues[name].by_clip.items() if not clip.failure}
        self.queues[name] = _Queue()
        outputs = _compute(network, waiting)
        self._end_stage(f"compute {name}")
        for clip, own_outputs in outputs.items():
            clip.add_rows(network, waiting[clip], own_outputs)
        self._end_stage("write")

    def _finish_clips(self) -> Iterator[tuple[ClipInFlight, Outcome]]:
        for clip in [clip for clip in self.unfinished if clip.is_finished]:
            outcome = clip.finish(self.networks, self.allow_partial)
            self.unfinished.remove(clip)
            self._end_stage("write")
            yield clip, outcome


def _compute(network: Network, waiting: ItemsByClip) -> dict[ClipInFlight, list[np.ndarray]]:
    """The rows for each clip's inputs. A clip that makes the network fail is marked, and left out."""
    owners = []
    inputs = []
    for clip, items in waiting.items():
        for item in items:
            if item.data is not None:
                owners.append(clip)
                inputs.append(item.data)
    outputs: dict[ClipInFlight, list[np.ndarray]] = {clip: [] for clip in waiting}
    try:
        for clip, rows in zip(owners, network(inputs)):
            outputs[clip].append(rows)
    except Exception as error:  # noqa: BLE001  (the boundary around one clip: find the one to blame)
        outputs = {}
        for clip, items in waiting.items():
            if len(waiting) > 1:
                outputs |= _compute(network, {clip: items})
            else:
                _check_works_at_all(network, inputs[0], error)
                clip.failure = f"{network.name} failed on it: {describe(error)}"
    return outputs


def _check_works_at_all(network: Network, example: np.ndarray, first_error: Exception) -> None:
    try:
        network([np.zeros_like(example)])
    except Exception:  # noqa: BLE001  (an extractor's own code can fail in any way)
        raise Error(f"The extractor of {network.name} fails on any input: {describe(first_error)}") from first_error
