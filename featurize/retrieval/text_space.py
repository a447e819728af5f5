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
# A sentence is nearer to other sentences than to pictures, even by chance. These bring both to one scale.
MEANING_CHANCE = 1.2
MEANING_SCALE = 0.8
FORMAT = 2  # of the indexed rows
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
        generic = unit_length(self._encoder.embed_and_keep(GENERIC_QUERIES))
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
        """(width + 1,)."""
        centred = unit_length(self._encoder.embed(as_query(text, self._encoder.weights))) - self._centre
        return np.append(centred, np.float32(1))

    def indexed_rows(self, rows: Features) -> np.ndarray:
        """(rows, width + 1) in float16. The last value is the row's handicap."""
        vectors = in_context(rows) if self.kind == "picture" else unit_length(rows.values)
        similarities = vectors @ self._generic.T  # (rows, generic queries)
        nearest = np.partition(similarities, -NEAREST_GENERIC_QUERIES, axis=1)[:, -NEAREST_GENERIC_QUERIES:]
        deviations = np.maximum(similarities.std(1, keepdims=True), MIN_DEVIATION)
        indexed = np.hstack([vectors, -nearest.mean(1, keepdims=True)]) / deviations
        if self.kind == "meaning":
            indexed[:, -1] -= MEANING_CHANCE
            indexed *= MEANING_SCALE
        return indexed.astype(np.float16)
