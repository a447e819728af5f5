"""A compiled network, and how its arrays lie in memory."""

import math
from dataclasses import dataclass

import numpy as np

from featurize.engines.graph.steps import Sizes, Step

FLOAT_BYTES = 4
CACHE_LINE = 16  # in floats
OUTSIDE = -1  # in a table of offsets: this place lies in the padding


@dataclass
class Program:
    """A network that is ready to run. Step i makes value i, and value 0 is the input."""

    steps: list[Step]
    inputs: list[list[int]]  # the values that each step reads
    outputs: list[int]  # the value that each output is taken from
    gives_tuple: bool
    arrays: dict[str, np.ndarray]  # `weight<i>`, `bias<i>` and `indices<i>` of step i; `output<i>` has indices too
    code: bytes  # an object file with the steps' kernels


def offsets(
    shape: Sizes, places: Sizes, stride: Sizes, padding: Sizes, window: Sizes, clamp: bool = False
) -> np.ndarray:
    """Where each place's window lies in an array of `shape`, as a table of (places, window) offsets in floats.

    Beyond the array, an entry is OUTSIDE, or with `clamp` the nearest element. The kernels follow these tables, and
    so know nothing of axes, strides or borders.
    """
    axes = len(places)
    pixel = np.zeros((), np.int64)  # grows to (*places, *window)
    inside = np.ones((), bool)
    for axis in range(axes):
        starts = np.arange(places[axis]) * stride[axis] - padding[axis]
        broadcast_shape = [1] * (2 * axes)
        broadcast_shape[axis] = places[axis]
        broadcast_shape[axes + axis] = window[axis]
        coordinates = (starts[:, None] + np.arange(window[axis])).reshape(broadcast_shape)
        inside = inside & (coordinates >= 0) & (coordinates < shape[axis])
        pixel = pixel * shape[axis] + coordinates.clip(0, shape[axis] - 1)
    table = np.where(inside | clamp, pixel * shape[-1], OUTSIDE)
    return np.ascontiguousarray(table.reshape(math.prod(places), -1), np.int32)


def aligned(*shape: int) -> np.ndarray:
    """Zeros in float32 that start on a cache line."""
    size = math.prod(shape)
    padded = np.zeros(size + CACHE_LINE, np.float32)
    start = -(padded.ctypes.data // FLOAT_BYTES) % CACHE_LINE
    return padded[start : start + size].reshape(shape)


def odd_cache_lines(floats: int) -> int:
    """At least this many floats. Arrays that are an odd number of lines apart keep out of each other's cache sets."""
    return (math.ceil(floats / CACHE_LINE) | 1) * CACHE_LINE


def panels(matrix: np.ndarray, columns: int) -> np.ndarray:
    """(..., depth, width) as (..., width / columns, depth, columns): the order in which a product reads it."""
    split = matrix.reshape(*matrix.shape[:-1], -1, columns).swapaxes(-2, -3)
    packed = aligned(*split.shape)
    packed[...] = split
    return packed
