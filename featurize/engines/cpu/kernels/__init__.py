"""The CPU kernels, written out for one step's exact sizes."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir

from featurize.engines.cpu.kernels import winograd
from featurize.engines.cpu.kernels.emitter import Emitter, Value
from featurize.engines.cpu.plan import LINE, Sizes, Step
from featurize.engines.cpu.kernels.products import multiply, multiply_rounded, new_sums, round_row, words
from featurize.engines.cpu.target import Target

L2_FLOATS = 48 * 1024  # of a product's left side, kept in the second-level cache while the weights pass


def block_tiles(step: Step, target: Target) -> int:
    """Tiles transformed together: few for a thin layer, to stay in cache; many for a wide one, to reuse weights."""
    return target.rows * max(2, min(18, step.in_shape[-1] * step.out_shape[-1] // 4096))


def _odd_lines(floats: int) -> int:
    """Arrays that are an odd number of lines apart keep out of each other's cache sets."""
    return (-(-floats // LINE) | 1) * LINE


def plane(step: Step, target: Target, channels: int) -> int:
    """The distance between a block's matrices."""
    return _odd_lines(block_tiles(step, target) * channels)


def block_rows(step: Step, target: Target) -> tuple[int, int]:
    """How many rows a direct convolution takes together, and the distance between them once they are rounded."""
    length = words(step.in_shape[-1] * math.prod(step.kernel), step.rounded)
    return target.rows * max(8, min(32, L2_FLOATS // (length * target.rows))), _odd_lines(length)


def scratch_sizes(step: Step, target: Target) -> tuple[int, int]:
    """The room that a step needs before and after its product."""
    if step.kind == "winograd":
        points = math.prod(step.tile_in)
        return points * plane(step, target, step.in_shape[-1]), points * plane(step, target, step.out_shape[-1])
    return math.prod(block_rows(step, target)) if step.rounded else 0, 0


def direct(module: ir.Module, name: str, step: Step, target: Target) -> None:
    """A convolution as one matrix product, whose rows are found through a table. Counts output positions."""
    e = Emitter(module, name, 8, target.lanes)
    source, out, residual, weights, bias, table, zeros, rounded_rows = e.arrays
    width, depth, taps = step.out_shape[-1], step.in_shape[-1] * step.run, math.prod(step.kernel) // step.run
    block, row_distance = block_rows(step, target)

    def stretches(row: Value) -> Callable[[Value], Value]:
        item, position = e.divide(row, step.positions)
        image = e.at(source, item, math.prod(step.in_shape))
        return lambda tap: e.look_up(table, e.linear(position, taps, tap), image, zeros)

    with e.loop(0, e.count, block) as first:
        stop = e.least(e.linear(first, plus=block), e.count)

        def rounded(row: Value) -> Value:
            return e.at(rounded_rows, e.b.sub(row, first), row_distance)

        if step.rounded:
            with e.loop(first, stop) as row:
                round_row(e, stretches(row), taps, depth, rounded(row))
        with e.loop(0, width, target.columns) as column, e.loop(first, stop, target.rows) as top:
            # Rows past the end repeat the last one, and write the same values to the same place.
            rows = [e.least(e.linear(top, plus=r), e.linear(e.count, plus=-1)) for r in range(target.rows)]
            places = [e.linear(row, width, column) for row in rows]
            for place in places:
                for array in (out, residual) if step.residual is not None else (out,):
                    for line in range(0, target.columns, LINE):
                        e.prefetch(e.at(array, place), line)
            sums = new_sums(e, target, lambda lane: e.load(e.at(bias, column), lane))
            panel = e.at(weights, column, words(taps * depth, step.rounded))
            if step.rounded:
                multiply_rounded(e, target, sums, list(map(rounded, rows)), panel, taps * depth)
            else:
                located = list(map(stretches, rows))
                with e.loop(0, taps) as tap:
                    part = e.at(panel, tap, depth * target.columns)
                    multiply(e, target, sums, [stretch(tap) for stretch in located], part, depth)
            for place, row_sums in zip(places, sums):
                for v, total in enumerate(row_sums):
                    value = e.b.load(total)
                    if step.residual is not None:
                        value = e.b.fadd(value, e.load(e.at(residual, place), v * e.lanes))
                    e.store(e.greatest(e.constant(0), value) if step.relu else value, e.at(out, place), v * e.lanes)
    e.finish()


def _dot(e: Emitter, factors: np.ndarray, vectors: Sequence[Value]) -> Value:
    terms = sorted(((float(f), v) for f, v in zip(factors, vectors) if f), key=lambda term: term[0] != 1)
    total = terms[0][1] if terms[0][0] == 1 else e.b.fmul(e.constant(terms[0][0]), terms[0][1])
    for factor, vector in terms[1:]:
        if abs(factor) == 1:
            total = e.b.fadd(total, vector) if factor == 1 else e.b.fsub(total, vector)
        else:
            total = e.fma(e.constant(factor), vector, total)
    return total


def _apply(e: Emitter, matrix: np.ndarray, vectors: Sequence[Value]) -> list[Value]:
    """matrix @ vectors. The points come in pairs ±p, so two rows or two columns share their even and odd parts."""
    matrix, vectors = matrix.copy(), list(vectors)
    signs = (-1.0) ** np.arange(max(matrix.shape))
    if len(matrix) < len(vectors):
        for j in range(1, len(vectors) - 2, 2):
            if np.allclose(matrix[:, j] * signs[: len(matrix)], matrix[:, j + 1]):
                vectors[j : j + 2] = e.b.fadd(*vectors[j : j + 2]), e.b.fsub(*vectors[j : j + 2])
                matrix[:, j + 1] = matrix[:, j]
                matrix[1::2, j] = matrix[::2, j + 1] = 0
        return [_dot(e, row, vectors) for row in matrix]
    results: list[Value] = []
    while (i := len(results)) < len(matrix):
        even, odd = matrix[i] * (signs > 0), matrix[i] * (signs < 0)
        if i + 1 < len(matrix) and even.any() and odd.any() and np.allclose(even - odd, matrix[i + 1]):
            parts = _dot(e, even, vectors), _dot(e, odd, vectors)
            results += [e.b.fadd(*parts), e.b.fsub(*parts)]
        else:
            results.append(_dot(e, matrix[i], vectors))
    return results


def _transform(
    e: Emitter, by_axis: list[np.ndarray], read: Callable[[int], Value], write: Callable[[Sizes, Value], None]
) -> None:
    """Apply one matrix along each axis of a tile, reading and writing each line as late and as early as can be."""
    tile = np.arange(math.prod(matrix.shape[1] for matrix in by_axis)).astype(object)
    tile = tile.reshape([matrix.shape[1] for matrix in by_axis])
    for axis in reversed(range(len(by_axis))):
        lines = np.moveaxis(tile, axis, -1)
        done = np.empty((*lines.shape[:-1], len(by_axis[axis])), object)
        for index in np.ndindex(lines.shape[:-1]):
            line = [read(value) if isinstance(value, int) else value for value in lines[index]]
            for position, value in enumerate(_apply(e, by_axis[axis], line)):
                done[(*index, position)] = value
                if axis == 0:
                    write((position, *index), value)
        tile = np.moveaxis(done, -1, axis)


def winograd_convolution(module: ir.Module, name: str, step: Step, target: Target) -> None:
    """For each block of tiles: transform, one product for each point, transform back. Counts tiles."""
    e = Emitter(module, name, 11, target.lanes)
    source, out, residual, weights, bias, in_table, out_table, zeros, before, after, waste = e.arrays
    depth, width, block = step.in_shape[-1], step.out_shape[-1], block_tiles(step, target)
    points, outputs, tiles = math.prod(step.tile_in), math.prod(step.tile_out), math.prod(step.grid)
    in_plane, out_plane = plane(step, target, depth), plane(step, target, width)
    with e.loop(0, e.count, block) as first:
        size = e.least(e.b.sub(e.count, first), block)

        with e.loop(0, size) as row:
            item, tile = e.divide(e.b.add(first, row), tiles)
            image, entries = e.at(source, item, math.prod(step.in_shape)), e.at(in_table, tile, points)
            pixels = [e.look_up(entries, point, image, zeros) for point in range(points)]
            with e.loop(0, depth, e.lanes) as channel:
                to = e.at(before, e.linear(row, depth, channel))
                _transform(
                    e,
                    [winograd.matrices(m)[2] for m in step.tile],
                    lambda point: e.load(pixels[point], channel),
                    lambda index, value: e.store(value, to, int(np.ravel_multi_index(index, step.tile_in)) * in_plane),
                )

        with e.loop(0, points) as point:
            matrix = e.at(before, point, in_plane)
            if step.rounded:
                with e.loop(0, size) as row:
                    line = e.at(matrix, row, depth)
                    round_row(e, lambda _: line, 1, depth, line)
            with e.loop(0, width, target.columns) as column, e.loop(0, size, target.rows) as top:
                product = e.at(e.at(after, point, out_plane), e.linear(top, width, column))
                for r in range(target.rows):
                    for line in range(0, target.columns, LINE):
                        e.prefetch(product, r * width + line)
                sums = new_sums(e, target, lambda lane: e.constant(0))
                rows = [e.at(e.at(matrix, top, depth), r * depth) for r in range(target.rows)]
                panel = e.at(weights, e.linear(point, width, column), words(depth, step.rounded))
                (multiply_rounded if step.rounded else multiply)(e, target, sums, rows, panel, depth)
                for r, row_sums in enumerate(sums):
                    for v, total in enumerate(row_sums):
                        e.store(e.b.load(total), product, r * width + v * e.lanes)

        with e.loop(0, size) as row:
            item, tile = e.divide(e.b.add(first, row), tiles)
            entries = e.at(out_table, tile, outputs)

            def places(array: Value, outside: Value) -> list[Value]:
                image = e.at(array, item, math.prod(step.out_shape))
                return [e.look_up(entries, output, image, outside) for output in range(outputs)]

            targets, added = places(out, waste), places(residual, zeros) if step.residual is not None else None
            with e.loop(0, width, e.lanes) as channel:
                origin, offset = e.at(after, e.linear(row, width, channel)), e.load(bias, channel)
                pools: dict[int, list[Value]] = {}

                def write(index: Sizes, value: Value) -> None:
                    output = int(np.ravel_multi_index([i // p for i, p in zip(index, step.pool)], step.tile_out))
                    pools.setdefault(output, []).append(value)
                    if len(pools[output]) == math.prod(step.pool):
                        value = e.b.fadd(functools.reduce(e.greatest, pools[output]), offset)
                        if added:
                            value = e.b.fadd(value, e.load(added[output], channel))
                        e.store(e.greatest(e.constant(0), value) if step.relu else value, targets[output], channel)

                by_axis = [winograd.matrices(m)[0] for m in step.tile]
                _transform(e, by_axis, lambda point: e.load(origin, point * out_plane), write)
    e.finish()


def max_pool(module: ir.Module, name: str, step: Step, target: Target) -> None:
    """Counts output positions."""
    e = Emitter(module, name, 3, target.lanes)
    source, out, table = e.arrays
    width, taps = step.out_shape[-1], math.prod(step.kernel)
    with e.loop(0, e.count) as row:
        item, position = e.divide(row, step.positions)
        image, entries = e.at(source, item, math.prod(step.in_shape)), e.at(table, position, taps)
        pixels = [e.look_up(entries, tap, image, image) for tap in range(taps)]
        with e.loop(0, width, e.lanes) as channel:
            value = functools.reduce(e.greatest, [e.load(pixel, channel) for pixel in pixels])
            e.store(value, out, e.linear(row, width, channel))
    e.finish()


WRITERS = {"direct": direct, "winograd": winograd_convolution, "max": max_pool}


def kernel_name(step: Step) -> str:
    """Steps of the same sizes share a kernel."""
    sizes = (step.in_shape, step.out_shape, step.kernel, step.padding, step.tile, step.pool)
    flags = (step.relu, step.residual is None, step.rounded)
    return "_".join([step.kind, *("x".join(map(str, s)) for s in sizes), *map(str, flags)])


def compile_steps(steps: Sequence[Step], target: Target) -> bytes:
    module = ir.Module()
    for name, step in {kernel_name(step): step for step in steps if step.kind in WRITERS}.items():
        WRITERS[step.kind](module, name, step, target)
    return target.compile(module)
