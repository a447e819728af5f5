"""Embed the training clips and captions once, for a run that retrieves captions."""

from collections.abc import Sequence

import numpy as np
import torch

from caption.models.retrieval import Retriever, clip_vector
from caption.runs.clips import KeptRows
from caption.runs.run import RETRIEVAL, Run, check_values
from caption.runs.tensors import save_tensors
from featurize import Clip, InputError, Store
from featurize.errors import argument
from featurize.retrieval.space_check import MIN_CAPTIONED_CLIPS, captions_fit
from featurize.retrieval.text_embedding import embed_texts
from featurize.traits import traits_of

TESTED_CLIPS = 256


def _embed_captions(run: Run, feature: str, texts: Sequence[str], device: str) -> np.ndarray:
    """In the space of this feature."""
    if named_model := run.settings.text_models.get(feature):
        return embed_texts(named_model, None, texts, device)
    own_model = traits_of(run.recipes[feature]).text_model
    if own_model is None:
        raise InputError(
            f"Retrieval needs the model behind the feature {feature}. If it came from SigLIP, CLIP or X-CLIP, name"
            f" that, as in {argument('text_models', {feature: 'google/siglip-base-patch16-224'})}."
        )
    return embed_texts(own_model.name, own_model.revision, texts, device)


def _embed_clips(run: Run, feature: str, store: Store, clips: list[Clip]) -> np.ndarray:
    rows = KeptRows(store)
    vectors = []
    for clip in clips:
        features = rows.read(feature, clip.id, run.settings.max_rows)
        check_values(features.values, feature, f"{store.location}, clip {clip.id!r}")
        vectors.append(clip_vector(features))
    return np.stack(vectors)


def _check_named_model(
    run: Run, feature: str, clips: list[Clip], clip_vectors: np.ndarray, caption_vectors: np.ndarray
) -> None:
    """Another model of the same width would retrieve at random. Captions in other scripts are left out of the test."""
    pairs = {}  # by text: the index of a clip, and that of its first caption
    caption_index = 0
    for clip_index, clip in enumerate(clips):
        if clip.captions[0].isascii() and clip_vectors[clip_index].any():
            pairs[clip.captions[0].lower()] = (clip_index, caption_index)
        caption_index += len(clip.captions)
    if len(pairs) < MIN_CAPTIONED_CLIPS:
        return
    tested = np.array(list(pairs.values()))[:: 1 + len(pairs) // TESTED_CLIPS]
    if not captions_fit(clip_vectors[tested[:, 0]], caption_vectors[tested[:, 1]]):
        raise InputError(
            f"{feature} and {run.settings.text_models[feature]} share no space: the clips' own captions find them"
            f" no better than chance. Set text_models.{feature} to the very model that made the rows."
        )


def save_retrieval_index(run: Run, store: Store, clips: list[Clip], device: str) -> None:
    """Write the arrays that the run's Retriever is made of."""
    texts = [text for clip in clips for text in clip.captions]
    arrays = {}
    for feature in run.settings.retrieval:
        clip_vectors = _embed_clips(run, feature, store, clips)
        caption_vectors = _embed_captions(run, feature, texts, device)
        if caption_vectors.shape[1] != clip_vectors.shape[1]:
            raise InputError(
                f"{feature} has {clip_vectors.shape[1]} values and its text model {caption_vectors.shape[1]}:"
                " they share no space."
            )
        if feature in run.settings.text_models:
            _check_named_model(run, feature, clips, clip_vectors, caption_vectors)
        arrays[f"clips/{feature}"] = clip_vectors
        arrays[f"captions/{feature}"] = caption_vectors
    captions = {clip.id: clip.captions for clip in clips}
    arrays["hubness"] = Retriever(captions, arrays, run.settings.retrieval).hubness
    save_tensors(run.folder / RETRIEVAL, {name: torch.from_numpy(array) for name, array in arrays.items()})
