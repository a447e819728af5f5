"""Write out the products with Winograd's small constant matrices as additions of vectors."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from featurize.engines.cpu.kernels.emitter import Emitter, Value
from featurize.engines.graph.steps import Sizes


def _dot(emit: Emitter, factors: np.ndarray, vectors: Sequence[Value]) -> Value:
    """The sum of factor * vector, with no multiplication by 0, 1 or -1."""
    terms = [(float(factor), vector) for factor, vector in zip(factors, vectors) if factor]
    terms.sort(key=lambda term: term[0] != 1)  # a term with the factor 1 starts the sum for free
    first_factor, total = terms[0]
    if first_factor != 1:
        total = emit.multiply(emit.constant(first_factor), total)
    for factor, vector in terms[1:]:
        if factor == 1:
            total = emit.add(total, vector)
        elif factor == -1:
            total = emit.subtract(total, vector)
        else:
            total = emit.multiply_add(emit.constant(factor), vector, total)
    return total


def _apply_output_transform(emit: Emitter, matrix: np.ndarray, vectors: Sequence[Value]) -> list[Value]:
    """Aᵀ @ vectors. Of the vectors at points p and -p, even rows need the sum and odd rows the difference."""
    matrix = matrix.copy()
    vectors = list(vectors)
    signs = (-1.0) ** np.arange(len(matrix))
    for plus in range(1, len(vectors) - 2, 2):
        minus = plus + 1
        if np.allclose(matrix[:, plus] * signs, matrix[:, minus]):
            total = emit.add(vectors[plus], vectors[minus])
            difference = emit.subtract(vectors[plus], vectors[minus])
            vectors[plus] = total
            vectors[minus] = difference
            matrix[:, minus] = matrix[:, plus]
            matrix[1::2, plus] = 0
            matrix[0::2, minus] = 0
    return [_dot(emit, row, vectors) for row in matrix]


def _apply_input_transform(emit: Emitter, matrix: np.ndarray, vectors: Sequence[Value]) -> list[Value]:
    """Bᵀ @ vectors. The rows of the points p and -p are the sum and the difference of one even and one odd part."""
    is_even = np.arange(len(vectors)) % 2 == 0
    results: list[Value] = []
    while (row := len(results)) < len(matrix):
        even = matrix[row] * is_even
        odd = matrix[row] * ~is_even
        if row + 1 < len(matrix) and even.any() and odd.any() and np.allclose(even - odd, matrix[row + 1]):
            even_part = _dot(emit, even, vectors)
            odd_part = _dot(emit, odd, vectors)
            results.append(emit.add(even_part, odd_part))
            results.append(emit.subtract(even_part, odd_part))
        else:
            results.append(_dot(emit, matrix[row], vectors))
    return results


def transform_tile(
    emit: Emitter, matrices: list[np.ndarray], read: Callable[[int], Value], write: Callable[[Sizes, Value], None]
) -> None:
    """Apply one matrix along each axis of a tile of vectors.

    `read` takes a point's number, and `write` a result's index. To spare registers, each line of the tile is read as
    late and written as early as can be.
    """
    in_shape = [matrix.shape[1] for matrix in matrices]
    tile = np.arange(math.prod(in_shape)).astype(object).reshape(in_shape)  # a point is its number until it is read
    for axis in reversed(range(len(matrices))):
        matrix = matrices[axis]
        apply = _apply_output_transform if matrix.shape[0] < matrix.shape[1] else _apply_input_transform
        lines = np.moveaxis(tile, axis, -1)
        results = np.empty((*lines.shape[:-1], len(matrix)), object)
        for index in np.ndindex(lines.shape[:-1]):
            line = [read(point) if isinstance(point, int) else point for point in lines[index]]
            for position, value in enumerate(apply(emit, matrix, line)):
                results[(*index, position)] = value
                if axis == 0:
                    write((position, *index), value)
        tile = np.moveaxis(results, -1, axis)
