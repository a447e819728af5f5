"""The matrix product at the heart of each convolution, in float32 or rounded to 16-bit integers.

Rounded, each row on the left and each column on the right is scaled to one length, and is followed in memory by the
factor that undoes this. By Cauchy and Schwarz no sum can then overflow 32 bits. It runs as fast as bfloat16, on more
processors, and keeps several more bits, which Winograd's method needs.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from featurize.engines.cpu.kernels.emitter import FLOAT, Emitter, Value
from featurize.engines.cpu.plan import CACHE_LINE, aligned
from featurize.engines.target import Target

LENGTH = 32000  # just inside int16
TINY = 1e-30  # added to a squared length, for a row of zeros
MAX_UNROLLED_DEPTH = 32
PREFETCH_DEPTH = 512  # how many of a panel's rows ahead the weights are asked for
Sums = list[list[Value]]  # a variable for each register of a block: (rows, vectors)


def words(depth: int, rounded: bool) -> int:
    """The 4-byte words that a row or a column of `depth` values takes."""
    return depth // 2 + 1 if rounded else depth


def round_panels(panels: np.ndarray) -> np.ndarray:
    """(..., depth, columns) in float32 to (..., words, columns). A word holds two neighbours along the depth."""
    depth, columns = panels.shape[-2:]
    packed = aligned(*panels.shape[:-2], words(depth, rounded=True), columns)
    for index in np.ndindex(panels.shape[:-2]):
        panel = panels[index]
        factors = np.sqrt(np.einsum("dc,dc->c", panel, panel) + TINY) / LENGTH
        integers = np.rint(panel / factors)
        pairs = packed[index][:-1].view(np.int16)
        pairs[:, 0::2] = integers[0::2]
        pairs[:, 1::2] = integers[1::2]
        packed[index][-1] = factors
    return packed


def round_row(emit: Emitter, find_segment: Callable[[Value], Value], segments: int, depth: int, out: Value) -> None:
    """Round a row that lies in `segments` parts, each `depth` long. A single part may be rounded in place."""
    unroll = next(count for count in (4, 2, 1) if depth % (count * emit.lanes) == 0)

    @contextmanager
    def along_the_row() -> Iterator[tuple[list[Value], Value]]:
        """Yields the next few vectors, and the place for them once they are rounded."""
        with emit.loop(0, segments) as segment:
            start = find_segment(segment)
            with emit.loop(0, depth // 2, unroll * emit.lanes // 2) as word:
                source = emit.at(start, word, 2)
                values = [emit.load(source, number * emit.lanes) for number in range(unroll)]
                yield values, emit.at(out, emit.affine(segment, depth // 2, word))

    squares = [emit.variable(emit.constant(TINY)) for _ in range(unroll)]
    with along_the_row() as (values, _):
        for value, total in zip(values, squares):
            emit.assign(total, emit.multiply_add(value, value, emit.value_of(total)))
    factor = emit.root_of_sum([emit.value_of(total) for total in squares], times=1 / LENGTH)
    scale = emit.broadcast(emit.builder.fdiv(FLOAT(1), factor))
    with along_the_row() as (values, place):
        for number, value in enumerate(values):
            emit.store(emit.to_int16(value, scale), place, number * emit.lanes // 2)
    emit.store(factor, out, segments * depth // 2)


def new_sums(emit: Emitter, target: Target, bias: Callable[[int], Value] | None = None) -> Sums:
    """A block of sums. They start at zero, or at `bias(column)`."""
    columns = range(0, target.columns, emit.lanes)
    first_row = [bias(column) if bias else emit.constant(0) for column in columns]
    return [[emit.variable(value) for value in first_row] for _ in range(target.rows)]


def accumulate(
    emit: Emitter,
    target: Target,
    sums: Sums,
    rows: Sequence[Value],
    panel: Value,
    depth: int,
    multiply_add: Callable[[Value, Value, Value], Value],
    prefetch_depth: int = PREFETCH_DEPTH,
) -> None:
    """Pass `depth` words of the rows and of the panel through `multiply_add`, into the sums."""
    is_long = depth > MAX_UNROLLED_DEPTH
    unroll = next(count for count in (4, 3, 2, 1) if depth % count == 0) if is_long else depth
    with emit.loop(0, depth, unroll) as position:
        row_parts = [emit.at(row, position) for row in rows]
        weights = emit.at(panel, position, target.columns)
        for ahead in range(unroll):
            if is_long:
                for line in range(0, target.columns, CACHE_LINE):
                    emit.prefetch(weights, (ahead + min(depth, prefetch_depth)) * target.columns + line)
            columns = range(0, target.columns, emit.lanes)
            right_vectors = [emit.load(weights, ahead * target.columns + column) for column in columns]
            for row_part, row_sums in zip(row_parts, sums):
                left = emit.load_broadcast(row_part, ahead)
                for right, total in zip(right_vectors, row_sums):
                    emit.assign(total, multiply_add(left, right, emit.value_of(total)))


def multiply(
    emit: Emitter,
    target: Target,
    sums: Sums,
    rows: Sequence[Value],
    panel: Value,
    depth: int,
    prefetch_depth: int = PREFETCH_DEPTH,
) -> None:
    """sums += rows (each `depth` long) times a panel (depth, columns), all held in registers."""
    accumulate(emit, target, sums, rows, panel, depth, emit.multiply_add, prefetch_depth)


def multiply_rounded(
    emit: Emitter, target: Target, sums: Sums, rows: Sequence[Value], panel: Value, depth: int
) -> None:
    """As `multiply`, for what `round_row` and `round_panels` made."""
    pairs = depth // 2
    integer_sums = new_sums(emit, target)
    accumulate(emit, target, integer_sums, rows, panel, pairs, emit.add_pair_products)
    for row, row_integers, row_sums in zip(rows, integer_sums, sums):
        for number, (integer, total) in enumerate(zip(row_integers, row_sums)):
            unscaled = emit.from_int32(emit.value_of(integer))
            with_row_factor = emit.multiply(unscaled, emit.load_broadcast(row, pairs))
            column_factors = emit.load(panel, pairs * target.columns + number * emit.lanes)
            emit.assign(total, emit.multiply_add(with_row_factor, column_factors, emit.value_of(total)))
