"""Find the training captions that are nearest to a clip, in the spaces that its features share with text."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import softmax

from featurize import Features
from featurize.retrieval.vectors import mean_direction, unit_length

RETRIEVED = "<retrieved>"  # the modality's name; no feature can have it
SAME_CLIP_COSINE = 0.9999
# Chosen by cross-validated CIDEr on training and validation clips. They weigh similarities in standard deviations.
CAPTION_WEIGHT = 0.84
SIBLING_WEIGHT = 0.36
PICTURE_WEIGHT = 0.25
CLIPS_AT_ONCE = 64
SEARCHED_CAPTIONS = 600
EPSILON = 1e-9


def clip_vector(features: Features) -> np.ndarray:
    """The mean direction of a clip's rows."""
    return mean_direction(features.values)


def _z_scores(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.mean(1, keepdims=True)) / (scores.std(1, keepdims=True) + EPSILON)


class _Space:
    """The training clips and captions in one feature's space. Each side is centred, because the two lie far apart."""

    def __init__(self, clips: np.ndarray, captions: np.ndarray, share: float) -> None:
        self.share = share
        self.clips = unit_length(clips)
        self.clip_centre = self.clips.mean(0)
        self.centred_clips = unit_length(self.clips - self.clip_centre)
        captions = unit_length(captions)
        self.centred_captions = unit_length(captions - captions.mean(0))


class Retriever:
    """`arrays` holds "clips/F" and "captions/F" for each feature F of `weights`, in the order of `captions`.

    It may hold "hubness" too, which otherwise takes a pass over every pair of a clip and a caption.
    """

    def __init__(
        self,
        captions: Mapping[str, Sequence[str]],
        arrays: Mapping[str, np.ndarray],
        weights: Mapping[str, float],
    ) -> None:
        self.clip_indices = {clip_id: index for index, clip_id in enumerate(captions)}
        self.texts = [text for texts in captions.values() for text in texts]
        self.caption_counts = np.array([len(texts) for texts in captions.values()])
        self.clip_of_caption = np.repeat(np.arange(len(captions)), self.caption_counts)
        self.spaces = {
            name: _Space(arrays[f"clips/{name}"], arrays[f"captions/{name}"], weight / sum(weights.values()))
            for name, weight in weights.items()
        }
        self.hubness = arrays["hubness"] if "hubness" in arrays else self._hubness()

    def nearest(
        self, clip_id: str | None, features: Mapping[str, Features], count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Indices into `texts`, best first, and their weights. A clip, known by id or content, never gets its own."""
        vectors = {name: clip_vector(features[name]) for name in self.spaces}
        scores = self._scores({name: vector[None] for name, vector in vectors.items()})[0] - self.hubness
        alike = [space.clips @ vectors[name] > SAME_CLIP_COSINE for name, space in self.spaces.items()]
        is_this_clip = np.all(alike, axis=0)
        if clip_id in self.clip_indices:
            is_this_clip[self.clip_indices[clip_id]] = True
        allowed = np.flatnonzero(~is_this_clip[self.clip_of_caption])
        best = allowed[np.argsort(-scores[allowed], kind="stable")[:count]]
        weights = np.exp(scores[best] - scores[best[:1]])
        return best, weights / weights.sum()

    def as_modality(self, clip_id: str | None, features: Mapping[str, Features], count: int) -> Features:
        """The nearest captions' vectors, as rows without times."""
        best, _ = self.nearest(clip_id, features, count)
        rows = np.concatenate([space.centred_captions[best] for space in self.spaces.values()], axis=1)
        return Features(rows, np.zeros((len(best), 2)))

    def texts_of_distinct_clips(self, clip_id: str | None, features: Mapping[str, Features], count: int) -> list[str]:
        """The nearest caption of each of `count` training clips."""
        indices, _ = self.nearest(clip_id, features, SEARCHED_CAPTIONS)
        _, first_of_each_clip = np.unique(self.clip_of_caption[indices], return_index=True)
        return [self.texts[index] for index in indices[np.sort(first_of_each_clip)[:count]]]

    def _scores(self, vectors: Mapping[str, np.ndarray]) -> np.ndarray:
        """(clips, captions): a caption is judged by itself, by all the captions of its clip, and by that clip."""
        caption_scores = []
        picture_scores = []
        for name, space in self.spaces.items():
            centred = unit_length(vectors[name] - space.clip_centre)
            caption_scores.append(space.share * _z_scores(centred @ space.centred_captions.T))
            picture_scores.append(space.share * _z_scores(centred @ space.centred_clips.T))
        by_caption = np.sum(caption_scores, axis=0)
        by_picture = np.sum(picture_scores, axis=0)
        first_captions = np.cumsum(self.caption_counts) - self.caption_counts
        by_siblings = np.add.reduceat(by_caption, first_captions, axis=1) / self.caption_counts
        by_clip = SIBLING_WEIGHT * by_siblings + PICTURE_WEIGHT * by_picture
        return CAPTION_WEIGHT * by_caption + by_clip[:, self.clip_of_caption]

    def _hubness(self) -> np.ndarray:
        """The log of the weight that all training clips give each caption. Generic captions match almost every clip."""
        total = np.full(len(self.texts), 1e-12)
        for start in range(0, len(self.caption_counts), CLIPS_AT_ONCE):
            batch = {name: space.clips[start : start + CLIPS_AT_ONCE] for name, space in self.spaces.items()}
            total += softmax(self._scores(batch), axis=1).sum(0)
        return np.log(total).astype(np.float32)
