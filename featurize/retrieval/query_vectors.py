"""Embed a text or a picture in the space of a stored feature, for a search that is done elsewhere."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from featurize.clip import Clip
from featurize.engines.runtime import Runtime, resolve_device
from featurize.errors import InputError, unknown
from featurize.files.documents import PathLike
from featurize.files.downloads import Weights
from featurize.retrieval import choosing
from featurize.retrieval.examples import ExampleEmbedder
from featurize.retrieval.text_embedding import BATCH_SIZE, as_query, load_encoder
from featurize.retrieval.text_tower import Encode
from featurize.retrieval.vectors import unit_length, vector_width
from featurize.store.store import Store, open_store

MODELS_KEPT_LOADED = 2


def embed(
    store: Store | PathLike,
    feature: str,
    text: str | Sequence[str] | None = None,
    *,
    picture: PathLike | Clip | None = None,
    text_model: PathLike | None = None,
    device: str = "auto",
) -> np.ndarray:
    """A query's vector in the space of a stored feature: float32 of length 1, to compare with its rows by the cosine.

    Give one of `text` and `picture`. A list of texts gives (texts, width). A `picture` is prepared as the feature's
    frames were. It may also be a video or a stored clip's id, which give the mean direction of a few of their rows.
    `text_model` names the model behind an imported feature. The model stays loaded for the next call.

    Raises InputError where the feature has no model for such a query.
    """
    if (text is None) == (picture is None):
        raise InputError("Give one of `text=` and `picture=`.")
    opened = store if isinstance(store, Store) else open_store(store)
    if feature not in opened.features:
        raise unknown("feature", feature, opened.features)
    named = {} if text_model is None else {feature: _model_name(text_model)}
    if picture is not None:
        found = _example_embedder(tuple(named.items()), device).vectors(opened, [feature], picture)
        return unit_length(np.mean([vector for _, vector in found], axis=0))
    if isinstance(text, str):
        return _text_vectors(opened, feature, [text], named, device)[0]
    return _text_vectors(opened, feature, list(text or ()), named, device)


def _model_name(model: PathLike) -> str:
    return str(Path(model).absolute()) if Path(model).is_dir() else str(model)


def _text_vectors(store: Store, feature: str, texts: list[str], named: dict[str, str], device: str) -> np.ndarray:
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise InputError("`text=` takes a sentence, or a list of them, and none may be empty.")
    width = vector_width(choosing.comparable_row_type(store, feature))
    weights = choosing.text_model(store, feature, named)
    if weights is None:
        raise InputError(
            f"Text cannot be compared with {feature}. That takes the embeddings of SigLIP, CLIP, X-CLIP or a sentence"
            " model. If it was imported from one, name that with `text_model=`."
        )
    encode = _text_encoder(weights, weights.digest, resolve_device(device))
    queries = [as_query(text, weights) for text in texts]
    batches = [encode(queries[start : start + BATCH_SIZE]) for start in range(0, len(queries), BATCH_SIZE)]
    if batches and batches[0].shape[1] != width:
        raise InputError(
            f"{feature} has {width} values and {weights.origin} gives {batches[0].shape[1]}: they share no space."
        )
    return unit_length(np.concatenate([np.empty((0, width), np.float32), *batches]))


@functools.lru_cache(maxsize=MODELS_KEPT_LOADED)
def _text_encoder(weights: Weights, digest: str, device: str) -> Encode:
    """`digest` tells a folder whose files have changed."""
    return load_encoder(weights, Runtime(device, label="the text encoder"))


@functools.lru_cache(maxsize=MODELS_KEPT_LOADED)
def _example_embedder(named: tuple[tuple[str, str], ...], device: str) -> ExampleEmbedder:
    return ExampleEmbedder(dict(named), device)
