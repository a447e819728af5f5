"""A convolution by Winograd's method, with its bias, residual, max-pool and activation done as each tile is written."""

import functools
import math
from collections import defaultdict

import numpy as np
from llvmlite import ir

from featurize.engines.cpu.kernels.emitter import Emitter, Value
from featurize.engines.cpu.kernels.gated import activate
from featurize.engines.cpu.kernels.products import multiply, multiply_rounded, new_sums, round_row, words
from featurize.engines.cpu.kernels.tile_transforms import transform_tile
from featurize.engines.cpu.kernels.winograd import transforms
from featurize.engines.cpu.plan import CACHE_LINE, FLOAT_BYTES, odd_cache_lines
from featurize.engines.graph.steps import Sizes, Step
from featurize.engines.target import Target

WEIGHTS_PER_BLOCK = 4096  # a thin layer's chunk has one block of registers for so many weights of a point
WIDE_LAYER_WEIGHTS = 128 * 256  # of a point. From here on, a layer's weights are read from memory for each chunk
MIN_BLOCKS = 2
MAX_BLOCKS = 36


def _tiles_per_chunk(step: Step, target: Target) -> int:
    """The most tiles that are transformed together.

    A thin layer takes few, so that they stay in the cache. A wide one takes as many as keep one point's inputs in half
    of the second-level cache, so that it reads its weights as seldom as can be.
    """
    weights = step.in_channels * step.out_channels
    if weights < WIDE_LAYER_WEIGHTS:
        blocks = weights // WEIGHTS_PER_BLOCK
    else:
        block_bytes = target.rows * words(step.in_channels, step.rounded) * FLOAT_BYTES
        blocks = target.l2_bytes // 2 // block_bytes
    return target.rows * max(MIN_BLOCKS, min(MAX_BLOCKS, blocks))


def _matrix_stride(step: Step, target: Target, channels: int) -> int:
    """The distance between the (tiles, channels) matrices of two points."""
    return odd_cache_lines(_tiles_per_chunk(step, target) * channels)


def tiled_scratch_sizes(step: Step, target: Target) -> tuple[int, int]:
    """The floats that a chunk's transformed inputs take, and those that its products take."""
    points = math.prod(step.tile_in)
    inputs = points * _matrix_stride(step, target, step.in_channels)
    products = points * _matrix_stride(step, target, step.out_channels)
    return inputs, products


class TiledConvolution:
    """Writes the kernel for one step. Its count is that of the tiles of all items."""

    def __init__(self, module: ir.Module, name: str, step: Step, target: Target) -> None:
        self.step = step
        self.target = target
        self.points = math.prod(step.tile_in)
        self.input_stride = _matrix_stride(step, target, step.in_channels)
        self.product_stride = _matrix_stride(step, target, step.out_channels)
        self.emit = Emitter(module, name, arrays=11, lanes=target.lanes)
        self.source, self.out, self.residual, self.weights, self.bias = self.emit.arrays[:5]
        self.in_table, self.out_table, self.zeros = self.emit.arrays[5:8]
        self.transformed_inputs, self.products, self.discarded = self.emit.arrays[8:]

    def write(self) -> None:
        """For each chunk of tiles: transform them, take one matrix product for each point, and transform back."""
        emit = self.emit
        chunk = self._even_chunk()
        with emit.loop(0, emit.count, chunk) as first:
            tiles = emit.minimum(emit.builder.sub(emit.count, first), chunk)
            with emit.loop(0, tiles) as row:
                self._transform_input(first, row)
            with emit.loop(0, self.points) as point:
                self._multiply(point, tiles)
            with emit.loop(0, tiles) as row:
                self._transform_output(first, row)
        emit.finish()

    def _even_chunk(self) -> Value:
        """The tiles of a chunk, in whole blocks. A small last chunk would read all the weights for little work."""
        emit = self.emit
        chunks = emit.divide_up(emit.count, _tiles_per_chunk(self.step, self.target))
        blocks = emit.divide_up(emit.divide_up(emit.count, chunks), self.target.rows)
        return emit.affine(blocks, self.target.rows)

    def _item_and_tile(self, first: Value, row: Value) -> tuple[Value, Value]:
        return self.emit.divmod(self.emit.builder.add(first, row), math.prod(self.step.grid))

    def _transform_input(self, first: Value, row: Value) -> None:
        """Bᵀ d for one tile, which becomes one row of each point's matrix."""
        emit = self.emit
        step = self.step
        item, tile = self._item_and_tile(first, row)
        image = emit.at(self.source, item, math.prod(step.in_shape))
        entries = emit.at(self.in_table, tile, self.points)
        pixels = [emit.look_up(entries, point, image, self.zeros) for point in range(self.points)]
        with emit.loop(0, step.in_channels, emit.lanes) as channel:
            destination = emit.at(self.transformed_inputs, emit.affine(row, step.in_channels, channel))

            def write(index: Sizes, value: Value) -> None:
                point = int(np.ravel_multi_index(index, step.tile_in))
                emit.store(value, destination, point * self.input_stride)

            matrices = [transforms(outputs).input for outputs in step.tile]
            transform_tile(emit, matrices, lambda point: emit.load(pixels[point], channel), write)

    def _multiply(self, point: Value, tiles: Value) -> None:
        """One point's (tiles, in) matrix times its (in, out) weights."""
        emit = self.emit
        depth = self.step.in_channels
        matrix = emit.at(self.transformed_inputs, point, self.input_stride)
        if self.step.rounded:
            with emit.loop(0, tiles) as row:
                in_place = emit.at(matrix, row, depth)
                round_row(emit, lambda segment: in_place, 1, depth, in_place)
        with (
            emit.loop(0, self.step.out_channels, self.target.columns) as column,
            emit.loop(0, tiles, self.target.rows) as top,
        ):
            self._multiply_block(matrix, point, top, column)

    def _multiply_block(self, matrix: Value, point: Value, top: Value, column: Value) -> None:
        """The block of the product that fills the registers, from the row `top` and the channel `column` on."""
        emit = self.emit
        target = self.target
        depth = self.step.in_channels
        width = self.step.out_channels
        block = emit.at(emit.at(self.products, point, self.product_stride), emit.affine(top, width, column))
        for down in range(target.rows):
            for line in range(0, target.columns, CACHE_LINE):
                emit.prefetch(block, down * width + line)
        sums = new_sums(emit, target)
        rows = [emit.at(emit.at(matrix, top, depth), down * depth) for down in range(target.rows)]
        panel = emit.at(self.weights, emit.affine(point, width, column), words(depth, self.step.rounded))
        add_product = multiply_rounded if self.step.rounded else multiply
        add_product(emit, target, sums, rows, panel, depth)
        for down, row_sums in enumerate(sums):
            for number, total in enumerate(row_sums):
                emit.store(emit.value_of(total), block, down * width + number * emit.lanes)

    def _output_pixels(self, array: Value, item: Value, entries: Value, outside: Value) -> list[Value]:
        image = self.emit.at(array, item, math.prod(self.step.out_shape))
        return [self.emit.look_up(entries, output, image, outside) for output in range(math.prod(self.step.tile_out))]

    def _transform_output(self, first: Value, row: Value) -> None:
        """Aᵀ m for one tile. Each output is finished and stored as soon as its pool's window is complete."""
        emit = self.emit
        step = self.step
        item, tile = self._item_and_tile(first, row)
        entries = emit.at(self.out_table, tile, math.prod(step.tile_out))
        out_pixels = self._output_pixels(self.out, item, entries, self.discarded)
        residual_pixels = []
        if step.combine:
            residual_pixels = self._output_pixels(self.residual, item, entries, self.zeros)
        with emit.loop(0, step.out_channels, emit.lanes) as channel:
            products = emit.at(self.products, emit.affine(row, step.out_channels, channel))
            bias = emit.load(self.bias, channel)
            windows: dict[int, list[Value]] = defaultdict(list)

            def write(index: Sizes, value: Value) -> None:
                pooled_index = [position // size for position, size in zip(index, step.pool)]
                output = int(np.ravel_multi_index(pooled_index, step.tile_out))
                windows[output].append(value)
                if len(windows[output]) < math.prod(step.pool):
                    return
                result = emit.add(functools.reduce(emit.maximum, windows[output]), bias)
                if residual_pixels:
                    result = emit.add(result, emit.load(residual_pixels[output], channel))
                emit.store(activate(emit, result, step.activation), out_pixels[output], channel)

            matrices = [transforms(outputs).output for outputs in step.tile]
            transform_tile(emit, matrices, lambda point: emit.load(products, point * self.product_stride), write)
