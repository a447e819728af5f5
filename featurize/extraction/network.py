"""An extractor with its weights loaded, run on batches of the size that suits it."""

import dataclasses
import logging
import math
import os
import threading
import time
import weakref
from typing import Any

import numpy as np

from featurize.engines.runtime import Runtime
from featurize.extraction.summary import EngineFacts
from featurize.extractors.base import Extractor, has_last_stage, treated_needs
from featurize.features import TextRow

log = logging.getLogger(__name__)
BATCH_BYTES = {"cpu": 12 << 20, "cuda": 96 << 20}
BATCH_ITEMS = {"cpu": 64, "cuda": 256}
BATCH_SECONDS = 20  # far below the time after which a worker counts as hung


class Network:
    """Threads take turns with it, because an extractor's function may keep buffers between calls."""

    def __init__(self, name: str, extractor: Extractor, runtime: Runtime) -> None:
        self.name = name
        self.extractor = extractor
        self.needs = treated_needs(extractor)
        self.row_type = extractor.row_type()
        self.has_last_stage = has_last_stage(extractor)
        own_runtime = dataclasses.replace(runtime)  # its list of engines is then this feature's alone
        self.compute = extractor.load(own_runtime)
        self.engines = _engines_of(own_runtime)
        inputs_that_fit = BATCH_BYTES[runtime.device] // math.prod(self.needs.shape)
        self.max_batch_size = max(1, min(BATCH_ITEMS[runtime.device], inputs_that_fit))
        self.batch_size = max(1, self.max_batch_size // 2)
        self.lock = threading.Lock()
        _networks.add(self)

    def __call__(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """The rows of each input, as (rows, *shape). Raises ValueError for an output of another form."""
        outputs: list[np.ndarray] = []
        with self.lock:
            while len(outputs) < len(inputs):
                batch = inputs[len(outputs) : len(outputs) + self.batch_size]
                try:
                    outputs += self._run(batch)
                except MemoryError:
                    if len(batch) == 1:
                        raise
                    self.max_batch_size = len(batch) // 2
                    self.batch_size = self.max_batch_size
                    log.warning("%s ran out of memory; going on with batches of %d.", self.name, self.batch_size)
        return outputs

    def _run(self, batch: list[np.ndarray]) -> list[np.ndarray]:
        started = time.monotonic()
        rows = self._by_input(self.compute(np.stack(batch)), len(batch))
        seconds_per_input = max(time.monotonic() - started, 1e-6) / len(batch)
        self.batch_size = max(1, min(self.max_batch_size, int(BATCH_SECONDS / seconds_per_input)))
        return list(rows)

    def _by_input(self, output: Any, inputs: int) -> np.ndarray:
        """(inputs, rows, *shape), in memory that the extractor will not write to again."""
        if len(output) != inputs:
            raise ValueError(f"it gave {len(output)} results for {inputs} inputs")
        if self.has_last_stage:
            results = np.array(output) if isinstance(output, np.ndarray) else np.fromiter(output, object, inputs)
            return results[:, None]
        if isinstance(self.row_type, TextRow):
            rows = np.array(output, object)
            shape: tuple[int, ...] = ()
        else:
            rows = np.asarray(output).copy()
            shape = self.row_type.shape
        if rows.shape[1:] == shape:
            return rows[:, None]
        if rows.shape[2:] == shape and rows.ndim > 1 and rows.shape[1] > 0:
            return rows
        raise ValueError(f"it gave the shape {rows.shape} for {inputs} inputs and rows of shape {shape}")


def _engines_of(runtime: Runtime) -> list[EngineFacts]:
    if not runtime.used:
        return [EngineFacts(device=runtime.device, engine="extractor", precision=None, reason=None)]
    return [
        EngineFacts(device=runtime.device, engine=use.engine, precision=use.precision, reason=use.reason)
        for use in dict.fromkeys(runtime.used)
    ]


_networks: weakref.WeakSet[Network] = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that held a lock at the moment of a fork is not there, in the child, to release it."""
    for network in _networks:
        network.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
