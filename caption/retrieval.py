"""Find the training captions that are nearest to a clip, in the spaces that its features share with text."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from featurize import Features

RETRIEVED = "<retrieved>"  # the modality's name; no feature can have it
SAME_CLIP = 0.9999
# Chosen by leave-one-out CIDEr on training and validation clips. Scores are in standard deviations.
HUB_WEIGHT, SIBLING_WEIGHT, PICTURE_WEIGHT, TEMPERATURE = 0.5, 0.5, 0.3, 0.6


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def clip_vector(features: Features) -> np.ndarray:
    return unit(unit(features.values).sum(0))


def _standard(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.mean()) / (scores.std() + 1e-9)


class Retriever:
    """`arrays` holds "clips/F" and "captions/F" for each feature F, in the order of `captions`."""

    def __init__(self, captions: Mapping[str, Sequence[str]], arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays, self.numbers = arrays, {clip: number for number, clip in enumerate(captions)}
        self.texts = [text for texts in captions.values() for text in texts]
        self.sizes = np.array([len(texts) for texts in captions.values()])
        self.clip_of = np.repeat(np.arange(len(captions)), self.sizes)
        self.features = sorted({key.partition("/")[2] for key in arrays})
        self.spaces = {name: (unit(arrays[f"clips/{name}"]), unit(arrays[f"captions/{name}"])) for name in self.features}

    @cached_property
    def rows(self) -> np.ndarray:
        """Each caption as a row of the retrieved modality."""
        return np.concatenate([self.spaces[name][1] for name in self.features], axis=1)

    @cached_property
    def _hubs(self) -> dict[str, np.ndarray]:
        """How near each caption is to clips in general. A vague caption is near them all, and says nothing."""
        return {name: texts @ clips.mean(0) for name, (clips, texts) in self.spaces.items()}

    def nearest(self, clip_id: str | None, features: Mapping[str, Features], count: int) -> tuple[np.ndarray, np.ndarray]:
        """Caption numbers, best first, and their weights. A training clip, known by id or content, never gets its own."""
        by_text, by_picture = np.zeros(len(self.texts)), np.zeros(len(self.sizes))
        own = np.arange(len(self.sizes)) == self.numbers.get(clip_id or "", -1)
        same = np.ones(len(self.sizes), bool)
        for name, (clips, texts) in self.spaces.items():
            vector = clip_vector(features[name])
            by_text += _standard(texts @ vector - HUB_WEIGHT * self._hubs[name]) / len(self.spaces)
            by_picture += _standard(clips @ vector) / len(self.spaces)
            same &= clips @ vector > SAME_CLIP
        siblings = np.bincount(self.clip_of, by_text) / self.sizes
        scores = (1 - SIBLING_WEIGHT) * by_text + (SIBLING_WEIGHT * siblings + PICTURE_WEIGHT * by_picture)[self.clip_of]
        allowed = np.flatnonzero(~(own | same)[self.clip_of])
        best = allowed[np.argsort(-scores[allowed], kind="stable")[:count]]
        weights = np.exp((scores[best] - scores[best[:1]]) / TEMPERATURE)
        return best, weights / weights.sum()

    def modality(self, clip_id: str | None, features: Mapping[str, Features], count: int) -> Features:
        best, _ = self.nearest(clip_id, features, count)
        return Features(self.rows[best], np.zeros((len(best), 2)))
