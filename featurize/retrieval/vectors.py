"""Turn a feature's rows into vectors that are compared by their cosine."""

import math

import numpy as np

from featurize.features import ArrayRow, Features

EPSILON = 1e-9
# Chosen on captions of MSR-VTT training clips, alone and joined into long videos.
CONTEXT_SECONDS = 30.0
CONTEXT_SHARE = 0.45
SCENE_COSINES = (0.65, 0.75)  # of two frames: below the first they show different scenes, above the second the same
ROWS_AT_ONCE = 256
MIN_CHANNELS_TO_POOL = 16  # with fewer, as in a thumbnail, it is the places that tell pictures apart


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """In float32, along the last axis. A vector of zeros stays as it is."""
    vectors = vectors.astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), EPSILON)


def mean_direction(vectors: np.ndarray) -> np.ndarray:
    """The unit vector that is nearest to all of these (rows, width), whatever their lengths."""
    return unit_length(unit_length(vectors).sum(0))


def _pooled_axes(row_type: ArrayRow) -> tuple[int, ...]:
    """The axes of a row that are averaged: the places of a map, or the tokens of a Transformer's layer."""
    sizes = dict(zip(row_type.dimensions, row_type.shape))
    if sizes.get("channel", 0) < MIN_CHANNELS_TO_POOL:
        return ()
    return tuple(axis for axis, name in enumerate(row_type.dimensions) if name != "channel")


def vector_width(row_type: ArrayRow) -> int:
    """The width of what `as_vectors` gives."""
    pooled = _pooled_axes(row_type)
    return math.prod(size for axis, size in enumerate(row_type.shape) if axis not in pooled)


def as_vectors(values: np.ndarray, row_type: ArrayRow) -> np.ndarray:
    """Rows of any shape, as unit vectors of (rows, width)."""
    if pooled := _pooled_axes(row_type):
        values = values.mean(tuple(axis + 1 for axis in pooled), dtype=np.float32)
    return unit_length(values.reshape(len(values), vector_width(row_type)))


def is_one_scene(times: np.ndarray) -> bool:
    """Whether a clip with these rows is so short that one sentence usually describes all of it."""
    return bool(np.ptp(times.mean(1)) <= CONTEXT_SECONDS)


def in_context(rows: Features) -> np.ndarray:
    """Each row as a unit vector, mixed with the mean of its scene, because a sentence describes more than one frame.

    In a long video, that scene is the rows nearby which look alike. So what lies beyond a cut is left out.
    """
    vectors = unit_length(rows.values)
    if not len(rows):
        return vectors
    scenes = vectors.sum(0) if is_one_scene(rows.times) else _sums_of_scenes(vectors, rows.times.mean(1))
    return unit_length((1 - CONTEXT_SHARE) * vectors + CONTEXT_SHARE * unit_length(scenes))


def _sums_of_scenes(vectors: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    reach = CONTEXT_SECONDS / 2
    sums = np.empty_like(vectors)
    for start in range(0, len(vectors), ROWS_AT_ONCE):
        block = slice(start, start + ROWS_AT_ONCE)
        near = np.flatnonzero((seconds >= seconds[block].min() - reach) & (seconds <= seconds[block].max() + reach))
        weights = np.interp(vectors[block] @ vectors[near].T, SCENE_COSINES, (0, 1)).astype(np.float32)
        weights *= np.abs(seconds[block, None] - seconds[near]) <= reach
        sums[block] = weights @ vectors[near]
    return sums
