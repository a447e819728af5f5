"""Feed decoded clips through their networks in batches that cross clips, and finish each clip by itself."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from featurize.engines.memory import is_out_of_memory
from featurize.errors import ClipError, Error, error_message, first_line
from featurize.extraction.in_flight import ClipInFlight
from featurize.extraction.inputs import input_events
from featurize.extraction.interrupts import BatchGuard, writes_captions
from featurize.extraction.job import Position
from featurize.extraction.network import ForwardPass, InputContext, InputRows, Network
from featurize.extraction.summary import Outcome
from featurize.media.decode import Finished
from featurize.media.item import Item, StreamFault, Untreated
from featurize.needs import Frames, Sound

MAX_QUEUED_ITEMS = 1024  # repeats of one frame add no input, and must not pile up
ItemsByClip = dict[ClipInFlight, list[Item]]


@dataclass
class _Queue:
    """The items that wait for one forward pass."""

    by_clip: ItemsByClip = field(default_factory=lambda: defaultdict(list))
    items: int = 0
    inputs: int = 0  # the items that are no repeat


class Batcher:
    """`heartbeat` is called at each sign of progress. `seconds` adds up the time of each step.

    `guard` is told when a batch of captions begins, and when they are stored.
    """

    def __init__(
        self,
        networks: Mapping[str, Network],
        allow_partial: bool,
        heartbeat: Callable[[], None] = lambda: None,
        guard: BatchGuard | None = None,
    ) -> None:
        self.networks = networks
        self.allow_partial = allow_partial
        self.heartbeat = heartbeat
        self.guard = guard or BatchGuard()
        self.guarded_passes = {own.forward_pass for own in networks.values() if writes_captions(own.extractor)}
        self.queues = {network.forward_pass: _Queue() for network in networks.values()}
        self.unfinished: list[ClipInFlight] = []
        self.position: Position | None = None  # of the latest input
        steps = ["decode", *(f"compute {forward_pass.name}" for forward_pass in self.queues), "write"]
        self.seconds = dict.fromkeys(steps, 0.0)
        self.step_started = time.perf_counter()

    def run(self, clips: list[ClipInFlight], decoders: int) -> Iterator[tuple[ClipInFlight, Outcome]]:
        """Each clip with its outcome, as soon as that is known."""
        self.unfinished = list(clips)
        try:
            for index, event in input_events(clips, self.networks, decoders):
                self._end_step("decode")
                clip = clips[index]
                if isinstance(event, Finished):
                    clip.is_decoded = True
                    if event.error:
                        clip.failure = error_message(event.error)
                    yield from self._finish_clips()
                    self.guard.end()  # not at the flush, when the last clip of the batch is still being decoded
                    continue
                name, part = event
                forward_pass = self.networks[name].forward_pass
                if not isinstance(part, Item):
                    _note_stream(clip, forward_pass, part)
                elif self._enqueue(clip, forward_pass, part):
                    self._flush(forward_pass)
                    yield from self._finish_clips()
            for forward_pass in self.queues:
                self._flush(forward_pass)
            yield from self._finish_clips()
            self.guard.end()
        finally:
            for clip in self.unfinished:
                clip.discard()

    def _end_step(self, step: str) -> None:
        now = time.perf_counter()
        self.seconds[step] += now - self.step_started
        self.step_started = now
        self.heartbeat()

    def _enqueue(self, clip: ClipInFlight, forward_pass: ForwardPass, item: Item) -> bool:
        """Says whether the queue is full."""
        if clip.failure:
            return False
        self.position = Position(clip.clip.id, float(item.start))
        queue = self.queues[forward_pass]
        queue.by_clip[clip].append(item)
        clip.queued_items += len(_lacking(clip, forward_pass))
        queue.items += 1
        if item.data is not None:
            queue.inputs += 1
        max_items = min(MAX_QUEUED_ITEMS, forward_pass.max_inputs_held)
        return queue.inputs >= forward_pass.batch_size or queue.items >= max_items

    def _flush(self, forward_pass: ForwardPass) -> None:
        waiting = {clip: items for clip, items in self.queues[forward_pass].by_clip.items() if not clip.failure}
        self.queues[forward_pass] = _Queue()
        if waiting and forward_pass in self.guarded_passes:
            self.guard.begin()
        outputs = _compute(forward_pass, waiting)
        self._end_step(f"compute {forward_pass.name}")
        for clip, own_outputs in outputs.items():
            for name in _lacking(clip, forward_pass):
                clip.add_rows(self.networks[name], waiting[clip], [rows[name] for rows in own_outputs])
        self._end_step("write")

    def _finish_clips(self) -> Iterator[tuple[ClipInFlight, Outcome]]:
        for clip in [clip for clip in self.unfinished if clip.is_finished]:
            outcome = clip.finish(self.networks, self.allow_partial)
            self.unfinished.remove(clip)
            self._end_step("write")
            yield clip, outcome


def _lacking(clip: ClipInFlight, forward_pass: ForwardPass) -> list[str]:
    """Those of the pass's features that are being computed for this clip."""
    return [name for name in forward_pass.extractors if name in clip.features]


def _note_stream(clip: ClipInFlight, forward_pass: ForwardPass, note: StreamFault | Untreated) -> None:
    for name in _lacking(clip, forward_pass):
        if isinstance(note, StreamFault):
            clip.features[name].fault = note
        else:
            clip.features[name].is_untreated = True


def _compute(forward_pass: ForwardPass, waiting: ItemsByClip) -> dict[ClipInFlight, list[InputRows]]:
    """The rows for each clip's inputs. A clip that makes the network fail is marked, and left out."""
    fresh = []
    for clip, items in waiting.items():
        fresh += [(clip, item) for item in items if item.data is not None]
    inputs = [forward_pass.input_of(item) for _, item in fresh]
    outputs: dict[ClipInFlight, list[InputRows]] = {clip: [] for clip in waiting}
    try:
        contexts = [
            InputContext(clip.clip, (item.start, item.end), clip.rows_beside(forward_pass, item))
            for clip, item in fresh
        ]
        for (clip, _), rows in zip(fresh, forward_pass(inputs, contexts)):
            outputs[clip].append(rows)
    except Exception as error:  # noqa: BLE001  (the boundary around one clip: find the one to blame)
        outputs = {}
        for clip, items in waiting.items():
            if len(waiting) > 1:
                outputs |= _compute(forward_pass, {clip: items})
            else:
                _check_works_at_all(forward_pass, inputs[0], error)
                clip.failure = f"{forward_pass.name} failed on it: {error_message(error)}"
    return outputs


def _check_works_at_all(forward_pass: ForwardPass, example: np.ndarray, first_error: Exception) -> None:
    """A blank input is no fair trial of an extractor that reads other features, or that has blamed the clip itself."""
    reads_features = forward_pass.also_reads or not isinstance(forward_pass.needs, Frames | Sound)
    if reads_features or isinstance(first_error, ClipError):
        return
    try:
        forward_pass([np.zeros_like(example)])
    except Exception:  # noqa: BLE001  (an extractor's own code can fail in any way)
        if is_out_of_memory(first_error):
            raise Error(
                f"{forward_pass.name} runs out of memory on a single input ({first_line(first_error)}). Finished clips"
                " are safe. Use fewer `workers=`, `precision='fast'`, a smaller size or window, or another `device=`."
            ) from first_error
        cause = error_message(first_error)
        raise Error(f"The extractor of {forward_pass.name} fails on any input: {cause}") from first_error
