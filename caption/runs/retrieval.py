"""Find the training captions that are nearest to a clip, in the spaces that its features share with text."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import softmax

from featurize import Features

RETRIEVED = "<retrieved>"  # the modality's name; no feature can have it
SAME_CLIP = 0.9999
# Chosen by cross-validated CIDEr on training and validation clips. They weigh similarities in standard deviations.
CAPTION_WEIGHT, SIBLING_WEIGHT, PICTURE_WEIGHT = 0.84, 0.36, 0.25
CLIPS_AT_ONCE = 64


def unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def clip_vector(features: Features) -> np.ndarray:
    return unit(unit(features.values).sum(0))


def _standard(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.mean(1, keepdims=True)) / (scores.std(1, keepdims=True) + 1e-9)


class _Space:
    """The training clips and captions in one feature's space. Each side is centred, because the two lie far apart."""

    def __init__(self, clips: np.ndarray, captions: np.ndarray, share: float) -> None:
        self.share, self.clips, captions = share, unit(clips), unit(captions)
        self.centre = self.clips.mean(0)
        self.centred_clips, self.centred_captions = unit(self.clips - self.centre), unit(captions - captions.mean(0))


class Retriever:
    """`arrays` holds "clips/F" and "captions/F" for each feature F, in the order of `captions`.

    It may hold "hubness" too, which otherwise takes a pass over every pair of a clip and a caption.
    """

    def __init__(
        self,
        captions: Mapping[str, Sequence[str]],
        arrays: Mapping[str, np.ndarray],
        weights: Mapping[str, float],
    ) -> None:
        self.numbers = {clip: number for number, clip in enumerate(captions)}
        self.texts = [text for texts in captions.values() for text in texts]
        self.sizes = np.array([len(texts) for texts in captions.values()])
        self.clip_of = np.repeat(np.arange(len(captions)), self.sizes)
        self.spaces = {
            name: _Space(arrays[f"clips/{name}"], arrays[f"captions/{name}"], weight / sum(weights.values()))
            for name, weight in weights.items()
        }
        self.hubness = arrays["hubness"] if "hubness" in arrays else self._hubness()

    def _scores(self, vectors: Mapping[str, np.ndarray]) -> np.ndarray:
        """(clips, captions): a caption is judged by itself, by all the captions of its clip, and by that clip."""
        by_text, by_picture = [], []
        for name, space in self.spaces.items():
            centred = unit(vectors[name] - space.centre)
            by_text.append(space.share * _standard(centred @ space.centred_captions.T))
            by_picture.append(space.share * _standard(centred @ space.centred_clips.T))
        text, picture = np.sum(by_text, axis=0), np.sum(by_picture, axis=0)
        siblings = np.add.reduceat(text, np.cumsum(self.sizes) - self.sizes, axis=1) / self.sizes
        return CAPTION_WEIGHT * text + (SIBLING_WEIGHT * siblings + PICTURE_WEIGHT * picture)[:, self.clip_of]

    def _hubness(self) -> np.ndarray:
        """The log of the weight that all training clips give each caption. One that is near to all says little."""
        total = np.full(len(self.texts), 1e-12)
        for at in range(0, len(self.sizes), CLIPS_AT_ONCE):
            some = {name: space.clips[at : at + CLIPS_AT_ONCE] for name, space in self.spaces.items()}
            total += softmax(self._scores(some), axis=1).sum(0)
        return np.log(total).astype(np.float32)

    def nearest(
        self, clip_id: str | None, features: Mapping[str, Features], count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Caption numbers, best first, and their weights. A clip, known by id or content, never gets its own."""
        vectors = {name: clip_vector(features[name]) for name in self.spaces}
        scores = self._scores({name: vector[None] for name, vector in vectors.items()})[0] - self.hubness
        own = np.arange(len(self.sizes)) == self.numbers.get(clip_id or "", -1)
        same = np.all([space.clips @ vectors[name] > SAME_CLIP for name, space in self.spaces.items()], axis=0)
        allowed = np.flatnonzero(~(own | same)[self.clip_of])
        best = allowed[np.argsort(-scores[allowed], kind="stable")[:count]]
        weights = np.exp(scores[best] - scores[best[:1]])
        return best, weights / weights.sum()

    def modality(self, clip_id: str | None, features: Mapping[str, Features], count: int) -> Features:
        best, _ = self.nearest(clip_id, features, count)
        rows = np.concatenate([space.centred_captions[best] for space in self.spaces.values()], axis=1)
        return Features(rows, np.zeros((len(best), 2)))
