"""Run a lowered network through its compiled kernels, on one core."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from featurize.engines.cpu.kernels import kernel_name, scratch_sizes
from featurize.engines.cpu.plan import Sizes, Step, aligned, offsets
from featurize.engines.cpu.target import Target, call
from featurize.engines.runtime import Normalization


def _items_at_once(step: Step) -> int:
    """Early layers take one item, whose activations fit in cache. Late ones take many, to reuse their weights."""
    positions = step.positions * math.prod(step.pool)
    for most, items in ((1, 64), (256, 12), (1024, 4)):
        if positions <= most:
            return items
    return 2 if step.kind == "winograd" and step.out_shape[-1] >= 256 else 1


@dataclass
class _Stage:
    """Consecutive steps that take the same number of items at once."""

    steps: range
    items: int
    buffers: dict[int, np.ndarray]


def _stages(steps: Sequence[Step]) -> list[_Stage]:
    last_read = {value: index for index, step in enumerate(steps) for value in (step.source, step.residual)}
    starts = [0]
    for index, step in enumerate(steps):
        one_input = all(last_read.get(value, 0) < index for value in range(index))
        if one_input and step.multiplications and _items_at_once(step) > _items_at_once(steps[starts[-1]]):
            starts.append(index)
    stages = []
    for start, stop in zip(starts, [*starts[1:], len(steps)]):
        items = _items_at_once(steps[start])
        buffers = {start: aligned(items, *steps[start].in_shape)}
        for index in range(start, stop - 1):
            busy = [buffer for value, buffer in buffers.items() if last_read.get(value, 0) >= index or value == 0]
            shape = (items, *steps[index].out_shape)
            free = (b for b in buffers.values() if b.shape == shape and not any(b is other for other in busy))
            buffer = next(free, None)
            buffers[index + 1] = aligned(*shape) if buffer is None else buffer
        stages.append(_Stage(range(start, stop), items, buffers))
    return stages


def _tables(step: Step) -> list[np.ndarray]:
    if step.kind == "winograd":
        return [
            offsets(step.in_shape, step.grid, step.tile, step.padding, step.tile_in),
            offsets(step.out_shape, step.grid, step.tile_out, (0,) * len(step.tile), step.tile_out),
        ]
    if step.kind == "mean":
        return []
    window = (*step.kernel[:-1], step.kernel[-1] // step.run) if step.kind == "direct" else step.kernel
    return [offsets(step.in_shape, step.out_shape[:-1], step.stride, step.padding, window, clamp=step.kind == "max")]


class Native:
    def __init__(
        self,
        steps: list[Step],
        border: Sizes,
        arrays: Mapping[str, np.ndarray],
        code: bytes,
        normalization: Normalization,
        target: Target,
    ) -> None:
        self.steps, self.arrays, self.stages = steps, arrays, _stages(steps)
        look_up = target.link(code)
        self.kernels = [None if step.kind == "mean" else look_up(kernel_name(step)) for step in steps]
        self.tables = [_tables(step) for step in steps]
        widest = max(max(step.in_shape[-1] * step.in_shape[-2], step.out_shape[-1]) for step in steps)
        self.zeros, self.waste = aligned(widest), aligned(widest)
        self.scratch = [aligned(max(sizes)) for sizes in zip(*(scratch_sizes(step, target) for step in steps))]
        inside = tuple(slice(pad, size - pad) for pad, size in zip(border, steps[0].in_shape))
        self.input = self.stages[0].buffers[0][(slice(None), *inside)]
        self.bgr = normalization.bgr
        # Repeated along a whole row, so that NumPy's inner loop is not three values long.
        self.mean, self.std = (
            np.tile(np.array(v, np.float32), (self.input.shape[-2], 1)) for v in (normalization.mean, normalization.std)
        )

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        out = np.empty((len(batch), *self.steps[-1].out_shape), np.float32)
        self._run(len(self.stages) - 1, batch, out)
        return out.reshape(len(batch), -1)

    def _run(self, level: int, batch: np.ndarray, out: np.ndarray) -> None:
        stage = self.stages[level]
        for at in range(0, len(batch), stage.items):
            part = batch[at : at + stage.items]
            if level:
                self._run(level - 1, part, stage.buffers[stage.steps.start])
            else:
                np.divide((part[..., ::-1] if self.bgr else part) - self.mean, self.std, out=self.input[: len(part)])
            values = stage.buffers | {stage.steps.stop: out[at : at + len(part)]}
            for index in stage.steps:
                self._step(index, values, len(part))

    def _step(self, index: int, values: dict[int, np.ndarray], items: int) -> None:
        step, kernel, tables = self.steps[index], self.kernels[index], self.tables[index]
        source, out = values[step.source], values[index + 1]
        if kernel is None:
            out[:items] = source[:items].mean(axis=tuple(range(1, source.ndim - 1)), keepdims=True)
        elif step.kind == "max":
            call(kernel, items * step.positions, source, out, *tables)
        else:
            residual = self.zeros if step.residual is None else values[step.residual]
            weights = self.arrays[f"weight{index}"], self.arrays[f"bias{index}"]
            room = self.zeros, *self.scratch, self.waste
            call(kernel, items * len(tables[0]), source, out, residual, *weights, *tables, *room)
