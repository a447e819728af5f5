"""A convolution as one matrix product: a row for each output pixel, and a column for each output channel.

The rows are not copied out as with im2col. Each lies in segments of the input, which are found through a table.
"""

import math
from collections.abc import Callable

from llvmlite import ir

from featurize.engines.cpu.kernels.emitter import Emitter, Value
from featurize.engines.cpu.kernels.gated import activate
from featurize.engines.cpu.kernels.products import (
    PREFETCH_DEPTH,
    Sums,
    multiply,
    multiply_rounded,
    new_sums,
    round_row,
    words,
)
from featurize.engines.cpu.plan import CACHE_LINE, odd_cache_lines
from featurize.engines.graph.steps import Step
from featurize.engines.target import Target

L2_FLOATS = 48 * 1024  # of a product's left side, kept in the second-level cache while the weights pass
MIN_BLOCKS = 8  # of registers, in a chunk of rows
MAX_BLOCKS = 32
LINEAR_PREFETCH_DEPTH = 16


def _row_words(step: Step) -> int:
    return words(step.in_channels * math.prod(step.kernel), step.rounded)


def _is_float_linear(step: Step) -> bool:
    """A Transformer's layer in float32. Its panels fill the cache, so they are read seldom and not far ahead."""
    return len(step.kernel) == 1 and not step.rounded


def _rows_per_chunk(step: Step, target: Target) -> int:
    if _is_float_linear(step):
        return target.rows * MAX_BLOCKS
    blocks_that_fit = L2_FLOATS // (_row_words(step) * target.rows)
    return target.rows * max(MIN_BLOCKS, min(MAX_BLOCKS, blocks_that_fit))


def direct_scratch_size(step: Step, target: Target) -> int:
    """The floats that a chunk of rounded rows takes."""
    if not step.rounded:
        return 0
    return _rows_per_chunk(step, target) * odd_cache_lines(_row_words(step))


class DirectConvolution:
    """Writes the kernel for one step. Its count is that of the output pixels of all items."""

    def __init__(self, module: ir.Module, name: str, step: Step, target: Target) -> None:
        self.step = step
        self.target = target
        self.segments = math.prod(step.kernel) // step.merged_taps
        self.segment_length = step.in_channels * step.merged_taps
        self.emit = Emitter(module, name, arrays=8, lanes=target.lanes)
        self.source, self.out, self.residual, self.weights, self.bias, self.table, self.zeros, self.scratch = (
            self.emit.arrays
        )

    def write(self) -> None:
        """For each chunk of rows, pass all the weights' panels over it."""
        emit = self.emit
        chunk = _rows_per_chunk(self.step, self.target)
        with emit.loop(0, emit.count, chunk) as first:
            stop = emit.minimum(emit.affine(first, plus=chunk), emit.count)
            if self.step.rounded:
                with emit.loop(first, stop) as row:
                    find_segment = self._segment_finder(row)
                    round_row(emit, find_segment, self.segments, self.segment_length, self._rounded_row(row, first))
            with (
                emit.loop(0, self.step.out_channels, self.target.columns) as column,
                emit.loop(first, stop, self.target.rows) as top,
            ):
                self._write_block(top, column, first)
        emit.finish()

    def _segment_finder(self, row: Value) -> Callable[[Value], Value]:
        """A function from the number of one of this row's segments to its address."""
        emit = self.emit
        item, position = emit.divmod(row, self.step.positions)
        image = emit.at(self.source, item, math.prod(self.step.in_shape))

        def find_segment(segment: Value) -> Value:
            return emit.look_up(self.table, emit.affine(position, self.segments, segment), image, self.zeros)

        return find_segment

    def _rounded_row(self, row: Value, first_of_chunk: Value) -> Value:
        row_in_chunk = self.emit.builder.sub(row, first_of_chunk)
        return self.emit.at(self.scratch, row_in_chunk, odd_cache_lines(_row_words(self.step)))

    def _write_block(self, top: Value, column: Value, first_of_chunk: Value) -> None:
        """The block of outputs that fills the registers, from the row `top` and the channel `column` on."""
        emit = self.emit
        rows = []
        for down in range(self.target.rows):
            # Rows past the end repeat the last one, and write the same values to the same place.
            rows.append(emit.minimum(emit.affine(top, plus=down), emit.affine(emit.count, plus=-1)))
        places = [emit.affine(row, self.step.out_channels, column) for row in rows]
        self._prefetch(places)
        sums = new_sums(emit, self.target, lambda offset: emit.load(emit.at(self.bias, column), offset))
        panel = emit.at(self.weights, column, _row_words(self.step))
        if self.step.rounded:
            rounded_rows = [self._rounded_row(row, first_of_chunk) for row in rows]
            multiply_rounded(emit, self.target, sums, rounded_rows, panel, self.segments * self.segment_length)
        else:
            self._multiply_segments(sums, rows, panel)
        self._store(sums, places)

    def _prefetch(self, places: list[Value]) -> None:
        arrays = [self.out, self.residual] if self.step.combine else [self.out]
        for place in places:
            for array in arrays:
                for line in range(0, self.target.columns, CACHE_LINE):
                    self.emit.prefetch(self.emit.at(array, place), line)

    def _multiply_segments(self, sums: Sums, rows: list[Value], panel: Value) -> None:
        finders = [self._segment_finder(row) for row in rows]
        emit = self.emit
        prefetch_depth = LINEAR_PREFETCH_DEPTH if _is_float_linear(self.step) else PREFETCH_DEPTH
        with emit.loop(0, self.segments) as segment:
            panel_part = emit.at(panel, segment, self.segment_length * self.target.columns)
            row_parts = [find_segment(segment) for find_segment in finders]
            multiply(emit, self.target, sums, row_parts, panel_part, self.segment_length, prefetch_depth)

    def _store(self, sums: Sums, places: list[Value]) -> None:
        emit = self.emit
        for place, row_sums in zip(places, sums):
            for number, total in enumerate(row_sums):
                value = emit.value_of(total)
                if self.step.combine:
                    value = emit.add(value, emit.load(emit.at(self.residual, place), number * emit.lanes))
                emit.store(activate(emit, value, self.step.activation), emit.at(self.out, place), number * emit.lanes)
