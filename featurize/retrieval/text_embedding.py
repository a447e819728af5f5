"""Embed sentences in the space of a feature: that of SigLIP, CLIP, X-CLIP or a sentence model."""

import logging
import threading
from collections.abc import Sequence

import numpy as np
import torch

from featurize.engines.runtime import Runtime, resolve_device
from featurize.engines.threads import side_by_side
from featurize.errors import counted
from featurize.extractors.hub import family_of
from featurize.extractors.text.sentence_network import load_sentence_encoder
from featurize.files.downloads import Weights
from featurize.files.progress_bar import ProgressBar
from featurize.retrieval.sentence_cache import read_embeddings, save_embeddings
from featurize.retrieval.text_models import TEXT_TOWER_FAMILIES, load_text_model
from featurize.retrieval.text_tower import Encode, load_text_tower

log = logging.getLogger(__name__)
BATCH_SIZE = 16
SENTENCES_PER_PIECE = 1024  # of the cache; a kill loses no more than these


def load_encoder(weights: Weights, runtime: Runtime) -> Encode:
    """For a model from `text_models`."""
    if family_of(weights) in TEXT_TOWER_FAMILIES:
        return load_text_tower(weights, runtime)
    return load_sentence_encoder(weights, runtime, for_queries=True)


def as_query(text: str, weights: Weights) -> str:
    """SigLIP 2 was trained on lower-case text, and its tokenizer leaves that to its caller."""
    return text.lower() if family_of(weights) in TEXT_TOWER_FAMILIES else text


class TextEncoder:
    """A model's text encoder, for search and retrieval. It is loaded when it is first needed, and threads may share it.

    A CPU may round, since these embeddings only rank things.
    """

    def __init__(self, weights: Weights, device: str) -> None:
        self.weights = weights
        self.device = device
        self._lock = threading.Lock()
        self._encode: Encode | None = None

    def _encoded(self, texts: list[str]) -> np.ndarray:
        return self._loaded()(texts).astype(np.float16)

    def _loaded(self) -> Encode:
        with self._lock:
            if self._encode is None:
                device = resolve_device(self.device)
                runtime = Runtime(device, "fast" if device == "cpu" else "exact", label="the text encoder")
                self._encode = load_encoder(self.weights, runtime)
            return self._encode

    def embed(self, text: str) -> np.ndarray:
        """(width,) in float16. It leaves no trace in the cache."""
        return self._encoded([text])[0]

    def embed_and_keep(self, texts: Sequence[str], noun: str = "sentence") -> np.ndarray:
        """(texts, width) in float16. Each is computed once, and kept in the cache. `noun` is what the log calls one."""
        wanted = set(texts)
        embeddings = read_embeddings(self.weights.digest, wanted)
        if missing := wanted - embeddings.keys():
            log.info("Embedding %s with %s, once", counted(len(missing), noun), self.weights.origin)
            embeddings |= self._compute_and_keep(missing)
        return np.stack([embeddings[text] for text in texts])

    def _compute_and_keep(self, texts: set[str]) -> dict[str, np.ndarray]:
        by_length = sorted(texts, key=lambda text: (len(text), text))  # so that a batch has little padding
        batches = [by_length[start : start + BATCH_SIZE] for start in range(0, len(by_length), BATCH_SIZE)]
        digest = self.weights.digest
        embeddings: dict[str, np.ndarray] = {}
        unsaved: dict[str, np.ndarray] = {}
        threads = torch.get_num_threads() if resolve_device(self.device) == "cpu" else 1
        self._loaded()  # before the cores are divided among the threads
        with side_by_side(threads) as pool:
            results = pool.map(self._encoded, batches)
            for batch, vectors in zip(batches, ProgressBar(results, "Embedding batches", len(batches))):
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
    return TextEncoder(load_text_model(model, revision), device).embed_and_keep(texts)
