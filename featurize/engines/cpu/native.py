"""Run a program through its compiled kernels. Each input takes one core."""

import itertools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from featurize.engines.cpu.kernels import NUMPY_KINDS, kernel_name, scratch_sizes
from featurize.engines.cpu.plan import Program, aligned, offsets
from featurize.engines.graph.steps import Step
from featurize.engines.interface import EngineUse, Normalization
from featurize.engines.target import Target, call
from featurize.engines.threads import cpu_threads

ITEMS_BY_POSITIONS = {1: 64, 256: 12, 1024: 4}  # a step with at most so many output pixels takes so many items
WIDE_LAYER = 256  # channels


def _items_at_once(step: Step) -> int:
    """Early layers take one item, whose activations fit in cache. Late ones take many, to reuse their weights."""
    positions = step.positions * math.prod(step.pool)
    for most_positions, items in ITEMS_BY_POSITIONS.items():
        if positions <= most_positions:
            return items
    return 2 if step.kind == "winograd" and step.out_channels >= WIDE_LAYER else 1


@dataclass
class _Stage:
    """Consecutive steps that take the same number of items at once. They read no value before `steps.start - 1`."""

    steps: range
    items: int


def _last_readers(program: Program) -> dict[int, int]:
    """For each value, the last step that reads it."""
    return {value: number for number, values in enumerate(program.inputs) for value in values}


def _stages(program: Program) -> list[_Stage]:
    last_reader = _last_readers(program)
    stages = [_Stage(range(1, len(program.steps)), _items_at_once(program.steps[0]))]
    for number, step in enumerate(program.steps[2:], 2):
        needs_no_earlier_value = all(last_reader.get(value, 0) < number for value in range(number - 1))
        if needs_no_earlier_value and step.multiplications and _items_at_once(step) > stages[-1].items:
            stages[-1].steps = range(stages[-1].steps.start, number)
            stages.append(_Stage(range(number, len(program.steps)), _items_at_once(step)))
    return stages


def _buffers(program: Program, stage: _Stage) -> dict[int, np.ndarray]:
    """An array for each value that the stage reads or makes. Memory that is read no more is used again."""
    last_reader = _last_readers(program)
    holders: list[tuple[np.ndarray, int]] = []  # pieces of memory, each with the value that it holds now
    buffers = {}
    for value in range(stage.steps.start - 1, stage.steps.stop):
        shape = (stage.items, *program.steps[value].out_shape)
        size = math.prod(shape)
        free = [place for place, (_, held) in enumerate(holders) if last_reader.get(held, 0) < value]
        fitting = [place for place in free if holders[place][0].size >= size]
        memory = holders.pop(min(fitting, key=lambda place: holders[place][0].size))[0] if fitting else aligned(size)
        holders.append((memory, value))
        buffers[value] = memory[:size].reshape(shape)
    return buffers


def _offset_tables(step: Step) -> list[np.ndarray]:
    if not step.kernel:
        return []
    if step.kind == "winograd":
        no_padding = (0,) * len(step.tile)
        return [
            offsets(step.in_shape, step.grid, step.tile, step.padding, step.tile_in),
            offsets(step.out_shape, step.grid, step.tile_out, no_padding, step.tile_out),
        ]
    window = (*step.kernel[:-1], step.kernel[-1] // step.merged_taps) if step.kind == "direct" else step.kernel
    return [offsets(step.in_shape, step.out_shape[:-1], step.stride, step.padding, window, clamp=not step.pads_zeros)]


def _widest_access(steps: Sequence[Step]) -> int:
    """The most floats that a kernel reads or writes through one entry of its tables."""
    return max(max(step.in_shape[-2] * step.in_channels, step.out_channels) for step in steps)


class _Workspace:
    """All that one call writes to. Calls that run side by side each have their own."""

    def __init__(self, program: Program, stages: list[_Stage], target: Target) -> None:
        self.buffers = [_buffers(program, stage) for stage in stages]
        needs = [scratch_sizes(step, target) for step in program.steps]
        self.scratch = [aligned(max(sizes)) for sizes in zip(*needs)]
        self.discarded = aligned(_widest_access(program.steps))  # takes the outputs of a tile beyond the picture
        self.taken: list[list[np.ndarray]] = []  # for each of the program's outputs, its rows so far


def _pad(step: Step, source: np.ndarray, out: np.ndarray) -> None:
    inside = [slice(before, before + size) for before, size in zip(step.padding, step.in_shape)]
    for axis, part in enumerate(inside, 1):
        along_axis = np.moveaxis(out, axis, 0)
        along_axis[: part.start] = 0
        along_axis[part.stop :] = 0
    out[:, *inside] = source


def _concatenate(step: Step, sources: list[np.ndarray], out: np.ndarray) -> None:
    for source, width, stop in zip(sources, step.widths, itertools.accumulate(step.widths)):
        out[..., stop - width : stop] = source[..., :width]
    out[..., sum(step.widths) :] = 0


class Native:
    """Runs a program on batches, and gives what its network would. `on_call` is told of each batch.

    With `normalization` a batch is uint8 pictures with their channels last. Otherwise it is what the network takes.
    """

    def __init__(self, program: Program, normalization: Normalization | None, target: Target) -> None:
        self.program = program
        self.steps = program.steps
        self.target = target
        self.use = EngineUse("kernels", "fast" if any(step.rounded for step in self.steps) else "exact")
        self.on_call: Callable[[], None] = lambda: None
        self.stages = _stages(program)
        find_kernel = target.link(program.code)
        self.kernels = [None if step.kind in NUMPY_KINDS else find_kernel(kernel_name(step)) for step in self.steps]
        self.tables = [_offset_tables(step) for step in self.steps]
        self.zeros = aligned(_widest_access(self.steps))
        # Taking from a list is atomic, so there is no lock that a fork could leave held.
        self.idle_workspaces: list[_Workspace] = []

        self.normalization = normalization
        if normalization:
            # Repeated along a whole row, so that NumPy's inner loop is not three values long.
            row_length = self.steps[0].out_shape[-2]
            self.mean = np.tile(np.array(normalization.mean, np.float32), (row_length, 1))
            self.std = np.tile(np.array(normalization.std, np.float32), (row_length, 1))

    def __call__(self, batch: np.ndarray) -> Any:
        self.on_call()
        threads = min(cpu_threads(), len(batch))
        if threads == 1:
            parts = [self._run(batch)]
        else:
            with ThreadPoolExecutor(threads) as pool:  # a pool that was kept would not survive a fork
                parts = list(pool.map(self._run, np.array_split(batch, threads)))
        outputs = tuple(np.concatenate([rows for part in own for rows in part]) for own in zip(*parts))
        return outputs if self.program.gives_tuple else outputs[0]

    def _run(self, batch: np.ndarray) -> list[list[np.ndarray]]:
        """For each of the program's outputs, its rows in pieces."""
        try:
            workspace = self.idle_workspaces.pop()
        except IndexError:
            workspace = _Workspace(self.program, self.stages, self.target)
        workspace.taken = [[] for _ in self.program.outputs]
        self._run_through(len(self.stages) - 1, batch, None, workspace)
        taken, workspace.taken = workspace.taken, []
        self.idle_workspaces.append(workspace)
        return taken

    def _run_through(self, last_stage: int, batch: np.ndarray, out: np.ndarray | None, workspace: _Workspace) -> None:
        """Run the stages up to this one. Each fills `out`, the input of the next, in as many turns as that takes."""
        stage = self.stages[last_stage]
        for start in range(0, len(batch), stage.items):
            part = batch[start : start + stage.items]
            values = {value: buffer[: len(part)] for value, buffer in workspace.buffers[last_stage].items()}
            if out is not None:
                values[stage.steps[-1]] = out[start : start + len(part)]
            if last_stage == 0:
                self._write_input(part, values[0])
            else:
                self._run_through(last_stage - 1, part, values[stage.steps.start - 1], workspace)
            for number in stage.steps:
                sources = [values[value] for value in self.program.inputs[number]]
                self._run_step(number, sources, values[number], workspace)
                self._take_outputs(number, values[number], workspace)

    def _write_input(self, batch: np.ndarray, out: np.ndarray) -> None:
        if self.normalization is None:
            out[...] = np.moveaxis(batch, 1, -1)
            return
        np.subtract(batch[..., ::-1] if self.normalization.bgr else batch, self.mean, out=out)
        out /= self.std

    def _take_outputs(self, number: int, values: np.ndarray, workspace: _Workspace) -> None:
        for output, value in enumerate(self.program.outputs):
            if value == number:
                indices = self.program.arrays[f"output{output}"]
                workspace.taken[output].append(values.reshape(len(values), -1).take(indices, axis=1))

    def _run_step(self, number: int, sources: list[np.ndarray], out: np.ndarray, workspace: _Workspace) -> None:
        step = self.steps[number]
        arrays = self.program.arrays
        if kernel := self.kernels[number]:
            tables = self.tables[number]
            parameters = [arrays.get(f"{name}{number}", self.zeros) for name in ("weight", "bias")]
            other = sources[-1]  # a kernel that combines nothing does not read it
            count = len(out) * (len(tables[0]) if tables else step.positions)
            spare = [self.zeros, *workspace.scratch, workspace.discarded]
            call(kernel, count, sources[0], out, other, *parameters, *tables, *spare)
        elif step.kind == "pad":
            _pad(step, sources[0], out)
        elif step.kind == "concat":
            _concatenate(step, sources, out)
        else:
            out[...] = sources[0].reshape(len(out), -1).take(arrays[f"indices{number}"], axis=1)
