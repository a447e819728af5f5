"""Find the training captions that are nearest to a clip, in the spaces that its features share with text."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from featurize import Features

RETRIEVED = "<retrieved>"  # the modality's name; no feature can have it
SAME_CLIP = 0.9999
# Chosen by leave-one-out CIDEr on training and validation clips. Scores are in standard deviations.
SIBLING_WEIGHT, PICTURE_WEIGHT, TEMPERATURE = 0.75, 0.3, 0.6


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def clip_vector(features: Features) -> np.ndarray:
    return unit(unit(features.values).sum(0))


def _standard(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.mean()) / (scores.std() + 1e-9)


class Retriever:
    """`arrays` holds "clips/F" and "captions/F" for each feature F, in the order of `captions`."""

    def __init__(
        self,
        captions: Mapping[str, Sequence[str]],
        arrays: Mapping[str, np.ndarray],
        weights: Mapping[str, float],
    ) -> None:
        self.shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
        self.numbers = {clip: number for number, clip in enumerate(captions)}
        self.texts = [text for texts in captions.values() for text in texts]
        self.sizes = np.array([len(texts) for texts in captions.values()])
        self.clip_of = np.repeat(np.arange(len(captions)), self.sizes)
        self.spaces = {name: (unit(arrays[f"clips/{name}"]), unit(arrays[f"captions/{name}"])) for name in weights}

    @cached_property
    def rows(self) -> np.ndarray:
        """Each caption as a row of the retrieved modality."""
        return np.concatenate([texts for _, texts in self.spaces.values()], axis=1)

    def nearest(
        self, clip_id: str | None, features: Mapping[str, Features], count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Caption numbers, best first, and their weights. A clip, known by id or content, never gets its own."""
        by_text, by_picture = np.zeros(len(self.texts)), np.zeros(len(self.sizes))
        own = np.arange(len(self.sizes)) == self.numbers.get(clip_id or "", -1)
        same = np.ones(len(self.sizes), bool)
        for name, (clips, texts) in self.spaces.items():
            vector = clip_vector(features[name])
            by_text += self.shares[name] * _standard(texts @ vector)
            by_picture += self.shares[name] * _standard(clips @ vector)
            same &= clips @ vector > SAME_CLIP
        # A caption is judged mostly by all the captions of its clip, which is steadier than by itself.
        siblings = np.bincount(self.clip_of, by_text) / self.sizes
        scores = (1 - SIBLING_WEIGHT) * by_text + (SIBLING_WEIGHT * siblings + PICTURE_WEIGHT * by_picture)[
            self.clip_of
        ]
        allowed = np.flatnonzero(~(own | same)[self.clip_of])
        best = allowed[np.argsort(-scores[allowed], kind="stable")[:count]]
        weights = np.exp((scores[best] - scores[best[:1]]) / TEMPERATURE)
        return best, weights / weights.sum()

    def modality(self, clip_id: str | None, features: Mapping[str, Features], count: int) -> Features:
        best, _ = self.nearest(clip_id, features, count)
        return Features(self.rows[best], np.zeros((len(best), 2)))
