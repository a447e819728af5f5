"""Compute a run's features from raw video, as they were for its training store."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

import featurize
from caption.runs.local_paths import check_weights_are_known
from featurize import Clip, ClipError, Extractor, Features, Recipe
from featurize.files.documents import PathLike
from featurize.pipeline import pipeline_of


def group_by_precision(recipes: Mapping[str, Recipe]) -> dict[str, dict[str, Recipe]]:
    """The recipes to compute at each precision. Without weights either gives the same, so those join the others."""
    fast = {name: recipe for name, recipe in recipes.items() if recipe.notes.get("precision") == "fast"}
    exact = {name: recipe for name, recipe in recipes.items() if name not in fast}
    if not fast:
        return {"exact": exact}
    if not any(recipe.weights for recipe in exact.values()):
        return {"fast": dict(recipes)}
    return {"fast": fast, "exact": exact}


def remade(
    recipes: Mapping[str, Recipe], names: Iterable[str], weights: Mapping[str, PathLike]
) -> dict[str, Extractor]:
    """The extractors of some of a run's features, with those of the features that they read. Raises InputError."""
    check_weights_are_known(recipes, weights)
    chosen = {name: recipes[name] for name in names}
    of_others = recipes.keys() - chosen.keys()
    return pipeline_of(chosen, {name: path for name, path in weights.items() if name not in of_others})


class VideoFeatures:
    """Loads the recipes' networks when the first video comes, and once however many threads ask."""

    def __init__(self, recipes: Mapping[str, Recipe], weights: Mapping[str, PathLike], device: str) -> None:
        self.recipes = recipes
        self.weights = weights
        self.device = device
        self._featurizers: list[featurize.Featurizer] = []
        self._locks: dict[int, threading.Lock] = {}  # by process, because a fork may copy a lock that is held

    def each(self, clips: Sequence[Clip]) -> Iterator[tuple[Clip, dict[str, Features] | ClipError]]:
        """Each clip in order, with its features or the reason that it has none."""
        streams = [featurizer.each(clips) for featurizer in self._loaded_featurizers()]
        for clip, outcomes in zip(clips, zip(*streams)):
            yield clip, self._merged(result for _, result in outcomes)

    def _loaded_featurizers(self) -> "list[featurize.Featurizer]":
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if not self._featurizers:
                self._featurizers = [
                    featurize.Featurizer(
                        remade(self.recipes, names, self.weights), device=self.device, precision=precision
                    )
                    for precision, names in group_by_precision(self.recipes).items()
                ]
            return self._featurizers

    def _merged(self, results: Iterable[dict[str, Features] | ClipError]) -> dict[str, Features] | ClipError:
        merged: dict[str, Features] = {}
        for result in results:
            if isinstance(result, ClipError):
                return result
            merged |= {
                name: self._as_stored(name, features) for name, features in result.items() if name in self.recipes
            }
        return merged

    def _as_stored(self, name: str, features: Features) -> Features:
        """Rounded as the training store's values were, so that a video and its stored features get one caption."""
        if features.values.dtype != np.float32:
            return features
        return Features(features.values.astype(self.recipes[name].notes.get("dtype", "float32")), features.times)
