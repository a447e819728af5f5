"""The matrix product at the heart of each convolution, in float32 or rounded to 16-bit integers.

Rounded, each row on the left and each column on the right is scaled to one length, and is followed in memory by the
factor that undoes this. By Cauchy and Schwarz no sum can then overflow 32 bits. It runs as fast as bfloat16, on more
processors, and keeps several more bits, which Winograd's method needs.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from featurize.engines.cpu.kernels.emitter import Emitter, Value
from featurize.engines.cpu.plan import LINE, aligned
from featurize.engines.cpu.target import Target

LENGTH = 32000  # just inside int16
TINY = 1e-30  # added to a squared length, for a row of zeros
Sums = list[list[Value]]  # a variable for each register of a block


def words(depth: int, rounded: bool) -> int:
    """The 4-byte words that a row or a column of `depth` values takes."""
    return depth // 2 + 1 if rounded else depth


def round_panels(panels: np.ndarray) -> np.ndarray:
    """(..., depth, columns) in float32 to (..., words, columns)."""
    depth, columns = panels.shape[-2:]
    packed = aligned(*panels.shape[:-2], words(depth, True), columns)
    for index in np.ndindex(panels.shape[:-2]):
        panel = panels[index]
        packed[index][-1] = factors = np.sqrt(np.einsum("dc,dc->c", panel, panel) + TINY) / LENGTH
        whole, pairs = np.rint(panel / factors), packed[index][:-1].view(np.int16)
        pairs[:, 0::2], pairs[:, 1::2] = whole[0::2], whole[1::2]
    return packed


def round_row(e: Emitter, stretch: Callable[[Value], Value], stretches: int, depth: int, to: Value) -> None:
    """A row of `stretches` parts, each `depth` long and found by `stretch`. A single one may be rounded in place."""
    unroll = next(n for n in (4, 2, 1) if depth % (n * e.lanes) == 0)

    @contextmanager
    def along_the_row() -> Iterator[tuple[list[Value], Value]]:
        with e.loop(0, stretches) as number:
            start = stretch(number)
            with e.loop(0, depth // 2, unroll * e.lanes // 2) as word:
                here = e.at(start, word, 2)
                yield (
                    [e.load(here, u * e.lanes) for u in range(unroll)],
                    e.at(to, e.linear(number, depth // 2, word)),
                )

    squares = [e.variable(e.constant(TINY)) for _ in range(unroll)]
    with along_the_row() as (values, _):
        for value, total in zip(values, squares):
            e.b.store(e.fma(value, value, e.b.load(total)), total)
    factor = e.root_of_sum([e.b.load(total) for total in squares], times=1 / LENGTH)
    scale = e.spread(e.b.fdiv(factor.type(1), factor))
    with along_the_row() as (values, place):
        for u, value in enumerate(values):
            e.store(e.to_int16(value, scale), place, u * e.lanes // 2)
    e.store(factor, to, stretches * depth // 2)


def new_sums(e: Emitter, target: Target, start: Callable[[int], Value]) -> Sums:
    first = [start(v * e.lanes) for v in range(target.vectors)]
    return [[e.variable(value) for value in first] for _ in range(target.rows)]


def _accumulate(
    e: Emitter, target: Target, sums: Sums, rows: Sequence[Value], panel: Value, depth: int, add: Callable[..., Value]
) -> None:
    unroll = depth if depth <= 32 else next(n for n in (4, 3, 2, 1) if depth % n == 0)
    with e.loop(0, depth, unroll) as k:
        here, weights = [e.at(row, k) for row in rows], e.at(panel, k, target.columns)
        for u in range(unroll):
            if depth > 32:
                for line in range(0, target.columns, LINE):
                    e.prefetch(weights, (u + min(depth, 512)) * target.columns + line)
            right = [e.load(weights, u * target.columns + v * e.lanes) for v in range(target.vectors)]
            for row, row_sums in zip(here, sums):
                left = e.broadcast(row, u)
                for vector, total in zip(right, row_sums):
                    e.b.store(add(left, vector, e.b.load(total)), total)


def multiply(e: Emitter, target: Target, sums: Sums, rows: Sequence[Value], panel: Value, depth: int) -> None:
    """sums += rows (each `depth` long) times a panel (depth, columns), all held in registers."""
    _accumulate(e, target, sums, rows, panel, depth, e.fma)


def multiply_rounded(e: Emitter, target: Target, sums: Sums, rows: Sequence[Value], panel: Value, depth: int) -> None:
    """As `multiply`, for what `round_row` and `round_panels` made."""
    whole, pairs = new_sums(e, target, lambda lane: e.constant(0)), depth // 2
    _accumulate(e, target, whole, rows, panel, pairs, e.add_pair_products)
    for row, row_whole, row_sums in zip(rows, whole, sums):
        for v, (count, total) in enumerate(zip(row_whole, row_sums)):
            value = e.b.fmul(e.from_int32(e.b.load(count)), e.broadcast(row, pairs))
            e.b.store(e.fma(value, e.load(panel, pairs * target.columns + v * e.lanes), e.b.load(total)), total)
