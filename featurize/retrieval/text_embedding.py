"""Embed sentences in the space that SigLIP, CLIP or X-CLIP shares with its picture features."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from featurize.engines.cpu.dense import with_fast_linears
from featurize.errors import InputError, counted, import_extra
from featurize.extractors.hub import family_of, load_pretrained
from featurize.files.downloads import Weights
from featurize.files.hub_models import from_hub
from featurize.retrieval.sentence_cache import read_embeddings, save_embeddings

log = logging.getLogger(__name__)
ENCODER_CLASSES = {"siglip": "SiglipTextModel", "clip": "CLIPModel", "xclip": "XCLIPModel"}
# SigLIP reads its last position, and so needs the padding that it was trained with.
SIGLIP_PADDING = {"padding": "max_length", "max_length": 64}
CLIP_PADDING = {"padding": True, "max_length": 77}
BATCH_SIZE = 16
SENTENCES_PER_PIECE = 1024  # of the cache; a kill loses no more than these


def _load_encoder(weights: Weights, device: str) -> Callable[[list[str]], np.ndarray]:
    family = family_of(weights)
    if family not in ENCODER_CLASSES:
        raise InputError(f"{weights.origin} has no text encoder. Retrieval needs a SigLIP, CLIP or X-CLIP feature.")
    model = load_pretrained(ENCODER_CLASSES[family], weights).to(device)
    if device == "cpu":
        with_fast_linears(getattr(model, "text_model", model), may_round=True)  # about as coarse as the float16 kept
    embed = model if family == "siglip" else model.get_text_features

    transformers = import_extra("transformers", "hf")
    tokenizer = transformers.AutoTokenizer.from_pretrained(weights.path, trust_remote_code=False)
    padding: dict[str, Any] = SIGLIP_PADDING if family == "siglip" else CLIP_PADDING
    tokenizer(["a"], truncation=True, **padding)  # settles the tokenizer's options before threads share it

    @torch.inference_mode()
    def encode(texts: list[str]) -> np.ndarray:
        tokens = tokenizer(texts, truncation=True, return_tensors="pt", **padding).input_ids
        return embed(input_ids=tokens.to(device)).pooler_output.cpu().numpy().astype(np.float16)

    return encode


@contextlib.contextmanager
def _batches_side_by_side(device: str) -> Iterator[ThreadPoolExecutor]:
    """On a CPU, single-threaded batches side by side are faster than PyTorch's threads within a batch."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(threads if device == "cpu" else 1)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def _compute_and_keep(weights: Weights, texts: set[str], device: str) -> dict[str, np.ndarray]:
    log.info("Embedding %s with %s", counted(len(texts), "caption"), weights.origin)
    by_length = sorted(texts, key=lambda text: (len(text), text))  # so that a batch has little padding
    batches = [by_length[start : start + BATCH_SIZE] for start in range(0, len(by_length), BATCH_SIZE)]
    embeddings: dict[str, np.ndarray] = {}
    unsaved: dict[str, np.ndarray] = {}
    with _batches_side_by_side(device) as pool:
        results = pool.map(_load_encoder(weights, device), batches)
        for batch, vectors in zip(batches, tqdm(results, total=len(batches), disable=None, leave=False)):
            embeddings.update(zip(batch, vectors))
            unsaved.update(zip(batch, vectors))
            if len(unsaved) >= SENTENCES_PER_PIECE:
                save_embeddings(weights.digest, unsaved)
                unsaved = {}
    save_embeddings(weights.digest, unsaved)
    return embeddings


def embed_texts(model: str, revision: str | None, texts: Sequence[str], device: str) -> np.ndarray:
    """The embeddings of one or more texts, as (texts, width) in float16. Each is computed once, and kept in the cache.

    `model` is a name on the Hugging Face Hub, or the absolute path of a folder. Raises InputError if it cannot be
    had, or has no text encoder.
    """
    weights = from_hub(model, revision, tokenizer=True)
    wanted = set(texts)
    embeddings = read_embeddings(weights.digest, wanted)
    if missing := wanted - embeddings.keys():
        embeddings |= _compute_and_keep(weights, missing, device)
    return np.stack([embeddings[text] for text in texts])
