"""Winograd's minimal filtering F(m, 3) (Lavin and Gray, 2016): y = Aᵀ[(G g) ⊙ (Bᵀ d)] along each axis."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from featurize.engines.graph.steps import Sizes

# For each number of outputs m, the interpolation points that lose the least in float32.
POINTS = {
    2: (0, 1, -1),
    4: (0, 2 / 3, -2 / 3, 1.5, -1.5),
    5: (0, 1, -1, 0.5, -0.5, 2),
    6: (0, 1, -1, 2, -2, 0.5, -0.5),
}
OUTPUTS_IN_3D = (2, 4)  # along three axes the larger tiles would cost too much precision
WEIGHT_COST = 6  # reading a layer's transformed weights costs about as much as this many tiles


class Transforms(NamedTuple):
    """The three matrices of F(m, 3)."""

    output: np.ndarray  # Aᵀ, (m, m + 2)
    weight: np.ndarray  # G, (m + 2, 3)
    input: np.ndarray  # Bᵀ, (m + 2, m + 2)


@functools.cache
def transforms(outputs: int) -> Transforms:
    """Those of F(outputs, 3). With one output, for an axis along which the kernel has size 1, they do nothing."""
    if outputs == 1:
        return Transforms(np.eye(1), np.eye(1), np.eye(1))

    def powers(count: int) -> np.ndarray:
        at_infinity = np.eye(count)[-1]
        return np.vstack([np.vander(POINTS[outputs], count, increasing=True), at_infinity])

    inverse = np.linalg.inv(powers(outputs + 2)).T.round(12)
    # Move a factor from each row of Bᵀ into G, where it is applied once, so that the row's last term is 1.
    factors = np.array([row[np.flatnonzero(row)[-1]] for row in inverse])[:, None]
    return Transforms(powers(outputs).T, powers(3) * factors, (inverse / factors).round(9))


def choose_tile(space: Sizes, kernel: Sizes, must_be_even: tuple[bool, ...]) -> Sizes:
    """The outputs of a tile along each axis that need the least work."""
    any_sizes = OUTPUTS_IN_3D if kernel.count(3) > 2 else tuple(POINTS)
    even_sizes = tuple(size for size in any_sizes if size % 2 == 0)
    choices: list[Sizes] = []
    for taps, even in zip(kernel, must_be_even):
        if taps == 1:
            choices.append((1,))
        else:
            choices.append(even_sizes if even else any_sizes)

    def cost(tile: Sizes) -> int:
        points = math.prod(outputs + taps - 1 for outputs, taps in zip(tile, kernel))
        tiles = math.prod(math.ceil(size / outputs) for size, outputs in zip(space, tile))
        return points * (tiles + WEIGHT_COST)

    return min(itertools.product(*choices), key=cost)


def transform_weights(packed: np.ndarray, tile: Sizes) -> np.ndarray:
    """(kernel taps, ...) to (tile points, ...)."""
    along_all_axes = functools.reduce(np.kron, [transforms(outputs).weight for outputs in tile]).astype(np.float32)
    transformed = along_all_axes @ packed.reshape(len(packed), -1)
    return transformed.reshape(len(transformed), *packed.shape[1:])
