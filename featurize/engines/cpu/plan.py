"""A convolutional network as a list of steps over channels-last float32 arrays."""

import math
from dataclasses import dataclass

import numpy as np

Sizes = tuple[int, ...]
LINE = 16  # floats in a cache line


@dataclass
class Step:
    """Value 0 is the input, and step i makes value i + 1. Shapes are for one item: (*space, channels).

    `kind` is "direct" or "winograd" (a convolution, then bias, `residual`, ReLU and `pool`), "max" or "mean".
    A fully connected layer is a direct convolution whose kernel covers its input.
    """

    kind: str
    source: int
    in_shape: Sizes
    out_shape: Sizes
    kernel: Sizes = ()
    stride: Sizes = ()
    padding: Sizes = ()
    residual: int | None = None
    relu: bool = False
    tile: Sizes = ()  # Winograd's outputs along each axis
    pool: Sizes = ()  # a max-pool done on each tile as it is written
    rounded: bool = False  # its product is taken in 16-bit integers

    def __post_init__(self) -> None:
        for name in ("in_shape", "out_shape", "kernel", "stride", "padding", "tile", "pool"):
            setattr(self, name, tuple(map(int, getattr(self, name))))

    @property
    def positions(self) -> int:
        return math.prod(self.out_shape[:-1])

    @property
    def tile_in(self) -> Sizes:
        return tuple(m + k - 1 for m, k in zip(self.tile, self.kernel))

    @property
    def tile_out(self) -> Sizes:
        return tuple(m // p for m, p in zip(self.tile, self.pool))

    @property
    def grid(self) -> Sizes:
        """The number of tiles along each axis."""
        return tuple(-(-size // m) for size, m in zip(self.out_shape, self.tile_out))

    @property
    def run(self) -> int:
        """A direct convolution reads this many neighbours along the last axis as one stretch of memory."""
        return 1 if self.padding[-1] else self.kernel[-1]

    @property
    def multiplications(self) -> int:
        """That a direct convolution would need, for one item."""
        if self.kind not in ("direct", "winograd"):
            return 0
        return self.positions * math.prod(self.pool) * math.prod(self.kernel) * self.in_shape[-1] * self.out_shape[-1]


def offsets(
    shape: Sizes, places: Sizes, stride: Sizes, padding: Sizes, window: Sizes, clamp: bool = False
) -> np.ndarray:
    """Where each place's window lies in an array: (places, window). Outside it, -1 or the nearest element.

    The kernels follow these tables, and so know nothing of axes, strides or borders.
    """
    total, inside, axes = np.zeros((), np.int64), np.ones((), bool), len(places)
    for axis in range(axes):
        along = np.arange(places[axis])[:, None] * stride[axis] - padding[axis] + np.arange(window[axis])
        spread = [1] * 2 * axes
        spread[axis], spread[axes + axis] = along.shape
        along = along.reshape(spread)
        inside = inside & (along >= 0) & (along < shape[axis])
        total = total * shape[axis] + along.clip(0, shape[axis] - 1)
    table = np.where(inside | clamp, total * shape[-1], -1)
    return np.ascontiguousarray(table.reshape(math.prod(places), -1), np.int32)


def aligned(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    raw = np.zeros(math.prod(shape) + LINE, np.float32)
    return raw[-raw.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


def panels(matrix: np.ndarray, columns: int) -> np.ndarray:
    """(..., depth, width) as (..., width / columns, depth, columns): the order in which a product reads it."""
    split = matrix.reshape(*matrix.shape[:-1], -1, columns).swapaxes(-2, -3)
    packed = aligned(*split.shape)
    packed[...] = split
    return packed
