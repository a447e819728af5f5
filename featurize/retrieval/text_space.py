"""Score rows against sentences, in the space that a model shares between the two.

A row's score is its similarity with the query, less its similarity with the generic queries that suit it best, in
standard deviations of its similarity with all of those. That lowers clips which match everything (nearest neighbour
normalisation, Chowdhury et al., 2024), and puts all models on one scale. No other clip and no other query enters it,
so it holds in a store of one clip, and is computed once for each row.
"""

from collections.abc import Sequence

import numpy as np

from featurize.errors import InputError
from featurize.extractors.hub import family_of
from featurize.features import Features
from featurize.files.cache import key_of
from featurize.files.downloads import Weights
from featurize.retrieval.generic_queries import GENERIC_QUERIES
from featurize.retrieval.hits import Kind
from featurize.retrieval.text_embedding import TextEncoder, as_query
from featurize.retrieval.text_models import TEXT_TOWER_FAMILIES
from featurize.retrieval.vectors import in_context, unit_length

# Chosen on captions of MSR-VTT training clips.
NEAREST_GENERIC_QUERIES = 16
FAMILY_WEIGHTS = {"xclip": 1 / 3}  # beside other features, whose weight is 1
# Chosen on the tuning questions of benchmarks/search_moments.py, to put a text's meaning on the scale of pictures.
MEANING_SCALE = 0.7
# A query that is like the generic ones describes a scene, so a line that merely mentions its subject counts for less.
NEUTRAL_LIKENESS = 0.26
COST_OF_LIKENESS = 8.0
FORMAT = 3  # of the indexed rows
MIN_DEVIATION = 1e-4  # keeps the rows within float16


class TextSpace:
    """The inner product of a `query` and one of `indexed_rows` is that row's score. `key` identifies both.

    `kind` says whether the rows are of pictures or of text. `weight` says how much the score counts where several
    features of pictures are combined.
    """

    def __init__(self, weights: Weights, device: str) -> None:
        self._encoder = TextEncoder(weights, device)
        self.kind: Kind = "picture" if family_of(weights) in TEXT_TOWER_FAMILIES else "meaning"
        self.weight = FAMILY_WEIGHTS.get(family_of(weights), 1.0)
        generic = unit_length(self._encoder.embed_and_keep(GENERIC_QUERIES, "built-in sentence"))
        # All sentences share a large part. Without it, the index's short codes give better estimates.
        self._centre = generic.mean(0)
        self._generic = generic - self._centre
        self.key = key_of(weights.digest, GENERIC_QUERIES, FORMAT)

    def check_width(self, feature: str, width: int) -> None:
        """Raises InputError unless the feature's rows are as wide as the model's."""
        if width != len(self._centre):
            raise InputError(
                f"{feature} has {width} values and {self._encoder.weights.origin} gives {len(self._centre)}:"
                " they share no space. Check `text_models=`."
            )

    def embed_captions(self, captions: Sequence[str]) -> np.ndarray:
        """(captions, width), which the cache keeps."""
        return self._encoder.embed_and_keep(captions)

    def query(self, text: str) -> np.ndarray:
        """A vector as wide as `indexed_rows`."""
        vector = unit_length(self._encoder.embed(as_query(text, self._encoder.weights)))
        query = np.append(vector - self._centre, np.float32(1))
        if self.kind == "picture":
            return query
        likeness = _mean_of_nearest((self._generic + self._centre) @ vector)
        return MEANING_SCALE * np.append(query, COST_OF_LIKENESS * (NEUTRAL_LIKENESS - likeness))

    def indexed_rows(self, rows: Features) -> np.ndarray:
        """In float16. After a row's own values comes its handicap, and for text a 1, which takes that of the query."""
        vectors = in_context(rows) if self.kind == "picture" else unit_length(rows.values)
        similarities = vectors @ self._generic.T  # (rows, generic queries)
        deviations = np.maximum(similarities.std(1, keepdims=True), MIN_DEVIATION)
        indexed = np.hstack([vectors, -_mean_of_nearest(similarities)]) / deviations
        if self.kind == "meaning":
            indexed = np.hstack([indexed, np.ones_like(deviations)])
        return indexed.astype(np.float16)


def _mean_of_nearest(similarities: np.ndarray) -> np.ndarray:
    """From (..., generic queries) to (..., 1)."""
    nearest = np.partition(similarities, -NEAREST_GENERIC_QUERIES)[..., -NEAREST_GENERIC_QUERIES:]
    return nearest.mean(-1, keepdims=True)
