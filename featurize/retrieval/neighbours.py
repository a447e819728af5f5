"""Each vector's nearest others, in memory that grows only with their number."""

import math

import numpy as np

from featurize.errors import import_extra
from featurize.retrieval.faiss_choice import may_use_faiss

MAX_EXACT_VECTORS = 20_000  # one core compares so many with each other in a few seconds
SIMILARITIES_AT_ONCE = 1 << 22
PROBED_LISTS = 16
TRAINING_VECTORS_PER_LIST = 40


def nearest_neighbours(vectors: np.ndarray, count: int) -> np.ndarray:
    """(vectors, count) numbers of the unit vectors with the largest cosines, in no order.

    A vector is usually among its own. `count` is at most the number of vectors.
    """
    if len(vectors) > MAX_EXACT_VECTORS and may_use_faiss(len(vectors), "clip"):
        return _through_inverted_lists(vectors, count)
    return _exactly(vectors, count)


def _exactly(vectors: np.ndarray, count: int) -> np.ndarray:
    neighbours = np.empty((len(vectors), count), np.int64)
    block = max(1, SIMILARITIES_AT_ONCE // len(vectors))
    for start in range(0, len(vectors), block):
        similarities = vectors[start : start + block] @ vectors.T
        neighbours[start : start + block] = np.argpartition(similarities, -count, axis=1)[:, -count:]
    return neighbours


def _through_inverted_lists(vectors: np.ndarray, count: int) -> np.ndarray:
    faiss = import_extra("faiss", "search")
    lists = max(1, min(2 * math.isqrt(len(vectors)), len(vectors) // TRAINING_VECTORS_PER_LIST))
    index = faiss.index_factory(vectors.shape[1], f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
    index.cp.max_points_per_centroid = TRAINING_VECTORS_PER_LIST
    index.nprobe = PROBED_LISTS
    index.train(vectors)
    index.add(vectors)
    _, neighbours = index.search(vectors, count)
    themselves = np.arange(len(vectors))[:, None]
    return np.where(neighbours < 0, themselves, neighbours)  # the probed lists held too few
