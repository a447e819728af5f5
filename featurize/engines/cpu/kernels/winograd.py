"""Winograd's minimal filtering F(m, 3) (Lavin and Gray, 2016): y = Aᵀ[(G g) ⊙ (Bᵀ d)] along each axis."""

import functools
import itertools
import math

import numpy as np

from featurize.engines.cpu.plan import Sizes

# These interpolation points lose the least in float32.
POINTS = {
    2: (0, 1, -1),
    4: (0, 2 / 3, -2 / 3, 1.5, -1.5),
    5: (0, 1, -1, 0.5, -0.5, 2),
    6: (0, 1, -1, 2, -2, 0.5, -0.5),
}
WEIGHT_COST = 6  # reading a layer's transformed weights costs about as much as this many tiles


@functools.cache
def matrices(m: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Aᵀ, G and Bᵀ. For m = 1, an axis along which the kernel has size 1, they do nothing."""
    if m == 1:
        return np.eye(1), np.eye(1), np.eye(1)

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[m], count, increasing=True), np.eye(count)[-1]])  # last: at infinity

    inverse = np.linalg.inv(powers(m + 2)).T.round(12)
    # Move a factor from each row of Bᵀ into G, where it is applied once, so that the row's last term is 1.
    factor = np.array([row[np.flatnonzero(row)[-1]] for row in inverse])[:, None]
    return powers(m).T, powers(3) * factor, (inverse / factor).round(9)


def choose_tile(space: Sizes, kernel: Sizes, even: tuple[bool, ...]) -> Sizes:
    """The tile that needs the least work. Along three axes the larger tiles would cost too much precision."""
    sizes = (2, 4) if kernel.count(3) > 2 else (2, 4, 5, 6)
    choices = [[1] if k == 1 else [m for m in sizes if not (must and m % 2)] for k, must in zip(kernel, even)]

    def cost(tile: Sizes) -> int:
        points = math.prod(m + k - 1 for m, k in zip(tile, kernel))
        return points * (math.prod(-(-size // m) for size, m in zip(space, tile)) + WEIGHT_COST)

    return min(itertools.product(*choices), key=cost)


def transform_weights(packed: np.ndarray, tile: Sizes) -> np.ndarray:
    """(kernel taps, ...) to (tile points, ...)."""
    whole = functools.reduce(np.kron, (matrices(m)[1] for m in tile)).astype(np.float32)
    return (whole @ packed.reshape(len(packed), -1)).reshape(len(whole), *packed.shape[1:])
