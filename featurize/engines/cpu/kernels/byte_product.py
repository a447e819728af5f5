"""A linear layer in 8-bit integers. It needs no calibration data.

A Transformer's activations have a few channels that are far larger than the rest, and rounding them as they are would
lose the small ones. So each row is first rotated, block by block, by a Hadamard matrix with random signs, as in QuaRot
(Ashkboos et al., 2024). That spreads a large value over its whole block. The weights are rotated alike, which leaves
the product as it was. Each row and each column is then scaled by its own largest value.
"""

import functools
import math

import numpy as np
import torch
from llvmlite import ir

from featurize.engines.cpu.kernels.emitter import FLOAT, Emitter, Value
from featurize.engines.cpu.kernels.products import accumulate, new_sums
from featurize.engines.cpu.plan import aligned, odd_cache_lines
from featurize.engines.target import Target

NAME = "byte_product"
MIN_BLOCK = 64
MAX_BLOCK = 256
LARGEST = 127
# x86 multiplies unsigned bytes by signed ones. So this is added to the rows, and its share is taken off each sum.
ROW_OFFSET = 128
BYTES_PER_WORD = 4
TINY = 1e-30  # the largest value of a row of zeros
ROWS_PER_CHUNK = 204  # a multiple of the block's rows, and enough for one picture of 14x14 patches
SIGNS = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), MAX_BLOCK)


def rotation_block(depth: int) -> int:
    """How many neighbours are rotated together. Below MIN_BLOCK, this product cannot be used."""
    return math.gcd(depth, MAX_BLOCK)


class ByteProduct:
    """Lays out the weights and writes the kernel for a layer of one size, on a processor with VNNI."""

    def __init__(self, depth: int, width: int, target: Target) -> None:
        self.depth = depth
        self.width = width
        self.target = target
        self.words = depth // BYTES_PER_WORD
        self.parts = depth // self._part_depth
        self.row_stride = odd_cache_lines(self.words + self.parts)  # a rounded row is followed by its parts' factors
        self.emit = Emitter(ir.Module(), NAME, arrays=5, lanes=target.lanes)
        self.source, self.out, self.weights, self.bias, self.scratch = self.emit.arrays

    @property
    def scratch_size(self) -> int:
        """In floats: one rotated row, and then a chunk of rounded ones."""
        return self.depth + ROWS_PER_CHUNK * self.row_stride

    @property
    def _part_depth(self) -> int:
        """How many of a row's values share a scale."""
        return self.depth

    @property
    def _start_words(self) -> int:
        return 1

    @property
    def _panel_words(self) -> int:
        return self.words + self._start_words + 1

    def panels(self, weight: torch.Tensor) -> np.ndarray:
        """The layer's (width, depth) weights as (panels, words, columns).

        A word holds four neighbours along the depth. After those come the sums' starts, and last each column's factor.
        """
        columns = self.target.columns
        block = rotation_block(self.depth)
        # The kernel's rotation is not normalised, so the weights make up for both.
        hadamard = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * int(math.log2(block)))
        rotation = SIGNS[:block, None] * hadamard / block
        rotated = (weight.reshape(-1, block) @ torch.from_numpy(rotation)).reshape(-1, columns, self.depth)
        factors = self._column_factors(rotated)
        integers = rotated.div_(factors).round_()
        packed = aligned(self.width // columns, self._panel_words, columns)
        words = packed.view(np.int32)
        words[:, : self.words] = integers.to(torch.int8).view(torch.int32).transpose(1, 2).numpy()
        words[:, self.words : -1] = self._starts(integers).transpose(1, 2).numpy()
        packed[:, -1] = factors[..., 0].numpy()
        return packed

    def _column_factors(self, rotated: torch.Tensor) -> torch.Tensor:
        """From (panels, columns, depth) to (panels, columns, 1)."""
        return rotated.abs().amax(2, keepdim=True).clamp(min=TINY) / LARGEST

    def _starts(self, integers: torch.Tensor) -> torch.Tensor:
        """What takes the rows' offset off the sums, as (panels, columns, start words) in int32."""
        return -ROW_OFFSET * integers.sum(2, keepdim=True).to(torch.int32)

    def write(self) -> ir.Module:
        """For each chunk of rows, round them, and pass all the weights' panels over them. It counts rows."""
        emit = self.emit
        with emit.loop(0, emit.count, ROWS_PER_CHUNK) as first:
            stop = emit.minimum(emit.affine(first, plus=ROWS_PER_CHUNK), emit.count)
            with emit.loop(first, stop) as row, emit.loop(0, self.parts) as part:
                source_row = emit.at(self.source, row, self.depth)
                largest = self._rotate(emit.at(source_row, part, self._part_depth))
                self._round(largest, self._rounded_row(row, first), part)
            with (
                emit.loop(0, self.width, self.target.columns) as column,
                emit.loop(first, stop, self.target.rows) as top,
            ):
                self._write_block(top, column, first)
        emit.finish()
        return emit.module

    def _rounded_row(self, row: Value, first_of_chunk: Value) -> Value:
        row_in_chunk = self.emit.builder.sub(row, first_of_chunk)
        return self.emit.at(self.scratch, self.emit.affine(row_in_chunk, self.row_stride, self.depth))

    def _rotate(self, row_part: Value) -> Value:
        """Write the rotated values at the start of the scratch space, and return its largest magnitude."""
        emit = self.emit
        block = rotation_block(self.depth)
        offsets = range(0, block, emit.lanes)
        largest = emit.variable(emit.constant(TINY))
        # The maximum forgets a NaN. This sum of zeros does not, and a NaN has spread to every value of its block.
        zero_or_nan = emit.variable(emit.constant(0))
        with emit.loop(0, self._part_depth, block) as start:
            vectors = []
            for offset in offsets:
                signs = emit.constants(SIGNS[offset : offset + emit.lanes])
                vectors.append(emit.multiply(emit.load(emit.at(row_part, start), offset), signs))
            rotated = _hadamard(emit, vectors)
            emit.assign(zero_or_nan, emit.multiply_add(rotated[0], emit.constant(0), emit.value_of(zero_or_nan)))
            for offset, vector in zip(offsets, rotated):
                emit.store(vector, emit.at(self.scratch, start), offset)
            emit.assign(largest, functools.reduce(emit.maximum, self._magnitudes(rotated), emit.value_of(largest)))
        return emit.largest_lane(emit.add(emit.value_of(largest), emit.value_of(zero_or_nan)))

    def _magnitudes(self, rotated: list[Value]) -> list[Value]:
        """The values that a row's scale must bring down to LARGEST."""
        return [self.emit.absolute(vector) for vector in rotated]

    def _round(self, largest: Value, rounded_row: Value, part: Value) -> None:
        emit = self.emit
        factor = emit.multiply(largest, FLOAT(1 / LARGEST))
        scale = emit.broadcast(emit.builder.fdiv(FLOAT(1), factor))
        part_words = self._part_depth // BYTES_PER_WORD
        out = emit.at(rounded_row, part, part_words)
        with emit.loop(0, part_words, emit.lanes // BYTES_PER_WORD) as word:
            values = emit.load(emit.at(self.scratch, word, BYTES_PER_WORD))
            emit.store(emit.to_uint8(values, scale, ROW_OFFSET), out, word)
        emit.store(factor, emit.at(rounded_row, part), self.words)

    def _write_block(self, top: Value, column: Value, first_of_chunk: Value) -> None:
        """The block of outputs that fills the registers, from the row `top` and the column `column` on."""
        emit = self.emit
        target = self.target
        # Rows past the end repeat the last one, and write the same values to the same place.
        last_row = emit.affine(emit.count, plus=-1)
        rows = [emit.minimum(emit.affine(top, plus=down), last_row) for down in range(target.rows)]
        rounded_rows = [self._rounded_row(row, first_of_chunk) for row in rows]
        panel = emit.at(self.weights, column, self._panel_words)
        sums = self._sum_products(rounded_rows, panel)
        for row, row_sums in zip(rows, sums):
            place = emit.at(self.out, emit.affine(row, self.width, column))
            for offset, total in zip(range(0, target.columns, emit.lanes), row_sums):
                column_factors = emit.load(panel, (self._panel_words - 1) * target.columns + offset)
                bias = emit.load(emit.at(self.bias, column), offset)
                emit.store(emit.multiply_add(total, column_factors, bias), place, offset)

    def _sum_products(self, rows: list[Value], panel: Value) -> list[list[Value]]:
        """The rounded rows times the panel, and times the rows' factors, as (rows, vectors) of float32."""
        emit = self.emit
        sums = new_sums(emit, self.target, lambda offset: emit.load(panel, self.words * self.target.columns + offset))
        accumulate(emit, self.target, sums, rows, panel, self.words, emit.add_byte_products)
        scaled = []
        for row, row_sums in zip(rows, sums):
            factor = emit.load_broadcast(row, self.words)
            scaled.append([emit.multiply(emit.from_int32(emit.value_of(total)), factor) for total in row_sums])
        return scaled


def _hadamard(emit: Emitter, vectors: list[Value]) -> list[Value]:
    """The fast Walsh-Hadamard transform of the values of these vectors, laid end to end."""
    if len(vectors) == 1:
        return [_hadamard_within(emit, vectors[0])]
    half = len(vectors) // 2
    pairs = list(zip(_hadamard(emit, vectors[:half]), _hadamard(emit, vectors[half:])))
    return [emit.add(*pair) for pair in pairs] + [emit.subtract(*pair) for pair in pairs]


def _hadamard_within(emit: Emitter, vector: Value) -> Value:
    lanes = np.arange(emit.lanes)
    for level in range(int(math.log2(emit.lanes))):
        distance = 1 << level
        signs = emit.constants(np.where(lanes & distance, -1, 1))
        vector = emit.multiply_add(vector, signs, emit.permute(vector, lanes ^ distance))
    return vector
