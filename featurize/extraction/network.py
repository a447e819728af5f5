"""Extractors with their weights loaded, run on batches of the size that suits them."""

import dataclasses
import logging
import math
import os
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from featurize.clip import Clip
from featurize.engines.memory import is_out_of_memory, release_cached_memory
from featurize.engines.runtime import Runtime
from featurize.engines.threads import cpu_threads
from featurize.extraction.summary import EngineFacts
from featurize.extraction.weight_sizes import check_fits_in_memory
from featurize.extractors.base import Extractor, forward_pass_key, load_together, treated_needs
from featurize.features import Features, RowType, TextRow
from featurize.media.item import Item
from featurize.needs import Frames, Sound

log = logging.getLogger(__name__)
# Of a batch's inputs. A GPU's engine divides a batch further, by what the network needs for it.
BATCH_BYTES = {"cpu": 12 << 20, "gpu": 96 << 20}
BATCH_ITEMS = {"cpu": 64, "gpu": 256}
BATCH_SECONDS = 20  # far below the time after which a worker counts as hung
CHOSEN_BATCH_SECONDS = 100  # for an extractor that asks for a batch size, because smaller ones are no quicker
MAX_OUTPUT_BYTES = 128 << 20  # of the rows of one batch, or of one queue
LONG_SOUND_SECONDS = 10
SAMPLE_BYTES = 4
UPSTREAM_INPUT_BYTES = 64 << 10  # a guess, for an input that is made of other features' rows
InputRows = dict[str, np.ndarray]  # for one input, each feature's rows as (rows, *shape)


class InputContext(NamedTuple):
    """What an extractor may ask to be given beside one input. The defaults are for a trial."""

    clip: Clip | None = None
    times: tuple[float, float] = (0.0, 1.0)
    upstream: Mapping[str, Features] = {}


class ForwardPass:
    """One loaded network, and the features that are taken from it.

    Threads take turns with it, because an extractor's function may keep buffers between calls.
    """

    def __init__(self, extractors: Mapping[str, Extractor], runtime: Runtime) -> None:
        self.extractors = dict(sorted(extractors.items()))
        self.name = ", ".join(self.extractors)
        first = next(iter(self.extractors.values()))
        self.needs = treated_needs(first)
        self.row_types = {name: extractor.row_type() for name, extractor in self.extractors.items()}
        self.takes_clips = first.takes_clips()
        self.takes_times = first.takes_times
        self.also_reads = first.also_reads()
        self.has_last_stage = first.has_last_stage
        self.takes_short_sound = not first.pads_sound
        own_runtime = dataclasses.replace(runtime, label=self.name)  # with a list of engines of its own
        if len(extractors) > 1:
            self.compute: Any = load_together(list(self.extractors.values()), own_runtime)  # type: ignore[arg-type]
        else:
            self.compute = first.load(own_runtime)
        self.engines = _engines_of(own_runtime)
        self.max_inputs_held = max(1, MAX_OUTPUT_BYTES // self._output_bytes())
        self._choose_batch_size(first.batch_size(runtime.device), runtime.device)
        self.lock = threading.Lock()
        _passes.add(self)

    def _output_bytes(self) -> int:
        """For one input."""
        total = 1
        for name, row_type in self.row_types.items():
            if not isinstance(row_type, TextRow):
                row_bytes = math.prod(row_type.shape) * np.dtype(row_type.dtype).itemsize
                total += row_bytes * self.extractors[name].rows_per_input()
        return total

    def _choose_batch_size(self, chosen: int | None, device: str) -> None:
        self.batch_seconds = CHOSEN_BATCH_SECONDS if chosen else BATCH_SECONDS
        if self.takes_short_sound:
            chosen = 1  # inputs of different lengths make no batch
        if chosen:
            self.max_batch_size = chosen
            self.batch_size = chosen
            return
        needs = self.needs
        input_bytes = UPSTREAM_INPUT_BYTES
        if isinstance(needs, Frames | Sound):
            input_bytes = math.prod(needs.shape) * (SAMPLE_BYTES if isinstance(needs, Sound) else 1)
        threads = cpu_threads() if device == "cpu" else 1  # the kernels give each its own inputs
        kind = "cpu" if device == "cpu" else "gpu"
        inputs_that_fit = min(max(threads, BATCH_BYTES[kind] // input_bytes), self.max_inputs_held)
        self.max_batch_size = max(1, min(BATCH_ITEMS[kind], inputs_that_fit))
        # The first batch has no timing to go by, and a large model on long sound could outlast the timeout.
        is_long_sound = isinstance(needs, Sound) and needs.window >= LONG_SOUND_SECONDS * needs.rate
        self.batch_size = 1 if is_long_sound else max(1, self.max_batch_size // 2)

    def input_of(self, item: Item) -> np.ndarray:
        """The data of an item that is no repeat, without its padding where the network would be misled by that."""
        assert item.data is not None
        if self.takes_short_sound and isinstance(self.needs, Sound):
            return item.data[: max(1, round((item.end - item.start) * self.needs.rate))]
        return item.data

    def __call__(self, inputs: list[np.ndarray], contexts: Sequence[InputContext] | None = None) -> list[InputRows]:
        """The rows of each input, whose context stands at its place. Raises ValueError for a wrong output."""
        contexts = contexts or [InputContext()] * len(inputs)
        outputs: list[InputRows] = []
        with self.lock:
            limit_before = self.max_batch_size
            while len(outputs) < len(inputs):
                part = slice(len(outputs), len(outputs) + self.batch_size)
                batch = inputs[part]
                try:
                    outputs += self._run(batch, contexts[part])
                    continue
                except (MemoryError, RuntimeError) as error:
                    if not is_out_of_memory(error):
                        raise
                    cause = str(error)
                release_cached_memory()  # only now, because the error held on to the batch's tensors
                if len(batch) == 1:
                    raise MemoryError(cause)  # a new one, so that those tensors are gone when other clips are tried
                self.max_batch_size = len(batch) // 2
                self.batch_size = self.max_batch_size
            if self.max_batch_size < limit_before:
                log.warning("%s ran out of memory; going on with batches of %d.", self.name, self.max_batch_size)
        return outputs

    def _run(self, batch: list[np.ndarray], contexts: Sequence[InputContext]) -> list[InputRows]:
        started = time.monotonic()
        arguments: list[Any] = [np.stack(batch)]
        if self.takes_clips:
            arguments.append([context.clip for context in contexts])
        if self.also_reads:
            arguments.append([context.upstream for context in contexts])
        keywords = {"times": np.array([context.times for context in contexts])} if self.takes_times else {}
        result = self.compute(*arguments, **keywords)
        outputs = result if len(self.extractors) > 1 else [result]
        rows = {
            name: self._by_input(output, len(batch), row_type)
            for (name, row_type), output in zip(self.row_types.items(), outputs)
        }
        seconds_per_input = max(time.monotonic() - started, 1e-6) / len(batch)
        self.batch_size = max(1, min(self.max_batch_size, int(self.batch_seconds / seconds_per_input)))
        return [dict(zip(rows, own_rows)) for own_rows in zip(*rows.values())]

    def _by_input(self, output: Any, inputs: int, row_type: RowType) -> np.ndarray:
        """(inputs, rows, *shape), in memory that the extractor will not write to again."""
        if len(output) != inputs:
            raise ValueError(f"it gave {len(output)} results for {inputs} inputs")
        if self.has_last_stage:
            results = np.array(output) if isinstance(output, np.ndarray) else np.fromiter(output, object, inputs)
            return results[:, None]
        if isinstance(row_type, TextRow):
            rows = np.array(output, object)
            shape: tuple[int, ...] = ()
        else:
            rows = np.asarray(output).copy()
            shape = row_type.shape
        if rows.shape[1:] == shape:
            return rows[:, None]
        if rows.shape[2:] == shape and rows.ndim > 1 and rows.shape[1] > 0:
            return rows
        raise ValueError(f"it gave the shape {rows.shape} for {inputs} inputs and rows of shape {shape}")


class Network:
    """One feature's extractor, with the forward pass that computes it: a `shared` one, or else its own."""

    def __init__(self, name: str, extractor: Extractor, runtime: Runtime, shared: ForwardPass | None = None) -> None:
        self.name = name
        self.extractor = extractor
        self.forward_pass = shared or ForwardPass({name: extractor}, runtime)
        self.needs = self.forward_pass.needs
        self.row_type = self.forward_pass.row_types[name]
        self.has_last_stage = self.forward_pass.has_last_stage
        self.engines = self.forward_pass.engines

    @property
    def lock(self) -> threading.Lock:
        """Held while the extractor's code runs."""
        return self.forward_pass.lock

    def __call__(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """The rows of each input, as (rows, *shape). Raises ValueError for an output of another form."""
        return [rows[self.name] for rows in self.forward_pass(inputs)]


def load_networks(pipeline: Mapping[str, Extractor], runtime: Runtime) -> dict[str, Network]:
    """Each feature's network, loaded in the pipeline's order. Layers of one network share its forward pass."""
    if runtime.device != "cuda":
        check_fits_in_memory(dict(pipeline))
    elif runtime.precision == "exact":  # each network lies here as float32, on its way to the card
        for name, extractor in pipeline.items():
            check_fits_in_memory({name: extractor})
    groups: dict[tuple[str, str], dict[str, Extractor]] = defaultdict(dict)
    for name, extractor in pipeline.items():
        key = forward_pass_key(extractor)
        groups[("shared", key) if key else ("alone", name)][name] = extractor
    networks: dict[str, Network] = {}
    for extractors in groups.values():
        shared = ForwardPass(extractors, runtime)
        networks |= {name: Network(name, extractor, runtime, shared) for name, extractor in extractors.items()}
    return {name: networks[name] for name in pipeline}


def _engines_of(runtime: Runtime) -> list[EngineFacts]:
    if not runtime.used:
        return [EngineFacts(device=runtime.device, engine="extractor", precision=None, reason=None)]
    return [
        EngineFacts(device=use.device, engine=use.engine, precision=use.precision, reason=use.reason)
        for use in dict.fromkeys(runtime.used)
    ]


_passes: weakref.WeakSet[ForwardPass] = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that held a lock at the moment of a fork is not there, in the child, to release it."""
    for forward_pass in _passes:
        forward_pass.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
