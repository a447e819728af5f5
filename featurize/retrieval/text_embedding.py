"""Embed sentences in the space that SigLIP, CLIP or X-CLIP shares with its picture features."""

import logging
import threading
from collections.abc import Sequence

import numpy as np
import torch
from tqdm import tqdm

from featurize.engines.runtime import resolve_device
from featurize.engines.threads import side_by_side
from featurize.errors import InputError, counted
from featurize.extractors.hub import family_of
from featurize.files.downloads import Weights
from featurize.files.hub_models import from_hub
from featurize.retrieval.sentence_cache import read_embeddings, save_embeddings
from featurize.retrieval.text_models import ENCODER_CLASSES
from featurize.retrieval.text_tower import Encode, load_text_tower

log = logging.getLogger(__name__)
BATCH_SIZE = 16
SENTENCES_PER_PIECE = 1024  # of the cache; a kill loses no more than these


def _load_encoder(weights: Weights, device: str) -> Encode:
    if family_of(weights) not in ENCODER_CLASSES:
        raise InputError(f"{weights.origin} has no text encoder. Retrieval needs a SigLIP, CLIP or X-CLIP feature.")
    return load_text_tower(weights, device)


class TextEncoder:
    """A model's text encoder. Its network is loaded when it is first needed, and threads may share it."""

    def __init__(self, weights: Weights, device: str) -> None:
        self.weights = weights
        self.device = device
        self._lock = threading.Lock()
        self._encode: Encode | None = None

    def _loaded(self) -> Encode:
        with self._lock:
            if self._encode is None:
                self._encode = _load_encoder(self.weights, resolve_device(self.device))
            return self._encode

    def embed(self, text: str) -> np.ndarray:
        """(width,) in float16. It leaves no trace in the cache."""
        return self._loaded()([text])[0]

    def embed_and_keep(self, texts: Sequence[str]) -> np.ndarray:
        """(texts, width) in float16. Each is computed once, and kept in the cache."""
        wanted = set(texts)
        embeddings = read_embeddings(self.weights.digest, wanted)
        if missing := wanted - embeddings.keys():
            embeddings |= self._compute_and_keep(missing)
        return np.stack([embeddings[text] for text in texts])

    def _compute_and_keep(self, texts: set[str]) -> dict[str, np.ndarray]:
        log.info("Embedding %s with %s", counted(len(texts), "sentence"), self.weights.origin)
        by_length = sorted(texts, key=lambda text: (len(text), text))  # so that a batch has little padding
        batches = [by_length[start : start + BATCH_SIZE] for start in range(0, len(by_length), BATCH_SIZE)]
        digest = self.weights.digest
        embeddings: dict[str, np.ndarray] = {}
        unsaved: dict[str, np.ndarray] = {}
        threads = torch.get_num_threads() if resolve_device(self.device) == "cpu" else 1
        with side_by_side(threads) as pool:
            results = pool.map(self._loaded(), batches)
            for batch, vectors in zip(batches, tqdm(results, total=len(batches), disable=None, leave=False)):
                embeddings.update(zip(batch, vectors))
                unsaved.update(zip(batch, vectors))
                if len(unsaved) >= SENTENCES_PER_PIECE:
                    save_embeddings(digest, unsaved)
                    unsaved = {}
        save_embeddings(digest, unsaved)
        return embeddings


def embed_texts(model: str, revision: str | None, texts: Sequence[str], device: str) -> np.ndarray:
    """The embeddings of one or more texts, as (texts, width) in float16. Each is computed once, and kept in the cache.

    `model` is a name on the Hugging Face Hub, or the absolute path of a folder. Raises InputError if it cannot be
    had, or has no text encoder.
    """
    return TextEncoder(from_hub(model, revision, tokenizer=True), device).embed_and_keep(texts)
