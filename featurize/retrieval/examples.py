"""Turn the example of a search into rows of a store's features."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from featurize.clip import Clip
from featurize.errors import InputError, argument
from featurize.extraction.featurizer import Featurizer
from featurize.extractors.by_name import picture_settings
from featurize.features import Features
from featurize.files.documents import PathLike
from featurize.files.hub_models import from_hub
from featurize.files.locations import absolute, size_of
from featurize.pipeline import pipeline_of, remade_extractors
from featurize.recipe import IMPORTED
from featurize.retrieval.choosing import comparable_row_type
from featurize.retrieval.vectors import as_vectors, vector_width
from featurize.store.store import Store

MAX_EXAMPLE_ROWS = 8


class StoredSpan(NamedTuple):
    """A stored clip, or its part between two seconds that count from its start."""

    id: str
    start: float | None = None
    end: float | None = None

    def __str__(self) -> str:
        return self.id


Example = PathLike | Clip | StoredSpan


def is_file(example: Example) -> bool:
    """Otherwise it is taken for the id of a stored clip."""
    if isinstance(example, StoredSpan):
        return False
    return isinstance(example, Clip) or size_of(absolute(example)) is not None


class ExampleEmbedder:
    """Keeps each feature's network loaded. `named_models` gives the models behind imported features."""

    def __init__(self, named_models: Mapping[str, str], device: str) -> None:
        self._named_models = named_models
        self._device = device
        self._lock = threading.Lock()
        self._featurizers: dict[tuple[str, str], Featurizer] = {}

    def first_usable(self, store: Store, features: Sequence[str], example: Example) -> str:
        """The first feature that the example can be had in. If there is none, `vectors` says why of the first."""
        if is_file(example):
            usable = (feature for feature in features if self._can_compute(store, feature))
        else:
            usable = (feature for feature in features if store.has(feature, str(example)))
        return next(usable, features[0])

    def _can_compute(self, store: Store, feature: str) -> bool:
        """Whether it is known how to get the feature from a file."""
        return store.written_recipe(feature).extractor != IMPORTED or feature in self._named_models

    def vectors(self, store: Store, features: Sequence[str], example: Example) -> list[tuple[str, np.ndarray]]:
        """A few distinct rows of the example in each feature, as unit vectors after the feature's name."""
        found = []
        for feature in features:
            row_type = comparable_row_type(store, feature)
            values = self._rows(store, feature, example).thinned(MAX_EXAMPLE_ROWS).values
            if values.shape[1:] != row_type.shape:
                raise InputError(
                    f"{feature} has {vector_width(row_type)} values and its model {values.shape[-1]}:"
                    " they share no space. Check `text_models=`."
                )
            found += [(feature, vector) for vector in np.unique(as_vectors(values, row_type), axis=0)]
        if not found:
            name = example.video if isinstance(example, Clip) else example
            raise InputError(f"{name} gives no rows of {', '.join(features)}. Name a picture, or a clip that has one.")
        return found

    def _rows(self, store: Store, feature: str, example: Example) -> Features:
        if not isinstance(example, StoredSpan) and is_file(example):
            if feature in self._named_models and store.written_recipe(feature).extractor == IMPORTED:
                return self.rows_by_named_model(feature, example)
            return self._featurizer(store, feature)(example)[feature]
        if not store.has(feature, str(example)):
            raise InputError(f"{example} is no file, and no clip of {store.location} that has {feature}.")
        if not isinstance(example, StoredSpan) or example.end is None:
            return store.read(feature, str(example), MAX_EXAMPLE_ROWS)
        rows = store.read_span(feature, *example)
        return rows if len(rows) else store.read(feature, example.id, start=example.start, end=example.end)

    def _featurizer(self, store: Store, feature: str) -> Featurizer:
        key = (feature, store.written_recipe(feature).id)
        with self._lock:
            if key not in self._featurizers:
                self._featurizers[key] = Featurizer(self._pipeline(store, feature), device=self._device)
            return self._featurizers[key]

    def _pipeline(self, store: Store, feature: str) -> Mapping[str, Any]:
        recipe = store.written_recipe(feature)
        model = self._named_models.get(feature)
        if not self._can_compute(store, feature):
            raise InputError(
                f"{feature} was imported, so it cannot be computed from a file. Name the model behind it with"
                f" {argument('text_models', {feature: 'NAME'})}, or give `like=` the id of a clip in the store."
            )
        if model is None:
            return remade_extractors({feature: recipe}, weights_argument="text_models")
        return pipeline_of({feature: recipe}, {feature: from_hub(model).path})

    def rows_by_named_model(self, feature: str, example: PathLike | Clip) -> Features:
        """What the model that the user has named for this feature gives for a picture or a video."""
        model = self._named_models[feature]
        with self._lock:
            if (feature, model) not in self._featurizers:
                pipeline = {feature: picture_settings(model, MAX_EXAMPLE_ROWS)}
                self._featurizers[feature, model] = Featurizer(pipeline, device=self._device)
        return self._featurizers[feature, model](example)[feature]
