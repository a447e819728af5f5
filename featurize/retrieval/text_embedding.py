"""Embed sentences in the space that SigLIP, CLIP or X-CLIP shares with its picture features."""

import contextlib
import logging
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from tqdm import tqdm

from featurize.engines.cpu.dense import with_fast_linears
from featurize.errors import InputError, import_extra
from featurize.extractors.hub import load_pretrained
from featurize.files.cache import cache_folder
from featurize.files.documents import read_json
from featurize.files.downloads import Weights
from featurize.files.hub_models import from_hub

log = logging.getLogger(__name__)
TOWERS = {"siglip": "SiglipTextModel", "clip": "CLIPModel", "xclip": "XCLIPModel"}
BATCH = 16


def _encoder(weights: Weights, device: str) -> Callable[[list[str]], np.ndarray]:
    family = read_json(weights.path / "config.json").get("model_type")
    if family not in TOWERS:
        raise InputError(f"{weights.origin} has no text tower. Retrieval needs a SigLIP, CLIP or X-CLIP feature.")
    model = load_pretrained(TOWERS[family], weights).to(device)
    tokenizer = import_extra("transformers", "hf").AutoTokenizer.from_pretrained(weights.path)
    if device == "cpu":
        with_fast_linears(getattr(model, "text_model", model), may_round=True)  # about as coarse as the float16 kept
    # SigLIP reads its last position, and so needs the padding that it was trained with.
    padding = {"padding": "max_length", "max_length": 64} if family == "siglip" else {"padding": True, "max_length": 77}
    tokenizer(["a"], truncation=True, **padding)  # settles the tokenizer's options before threads share it

    @torch.inference_mode()
    def encode(texts: list[str]) -> np.ndarray:
        ids = tokenizer(texts, truncation=True, return_tensors="pt", **padding).input_ids.to(device)
        return (model if family == "siglip" else model.get_text_features)(input_ids=ids).pooler_output.cpu().numpy()

    return encode


@contextlib.contextmanager
def _one_thread_each() -> Iterator[int]:
    """Single-threaded batches side by side are faster than PyTorch's threads within a batch."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)


def embed_texts(model: str, revision: str | None, texts: Sequence[str], device: str) -> np.ndarray:
    """(texts, width) in float16. Each sentence is computed once, and kept in the cache."""
    weights = from_hub(model, revision, tokenizer=True)
    folder = cache_folder() / "sentences"
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(folder / f"{weights.digest[:32]}.sqlite", timeout=600)) as cache:
        cache.execute("CREATE TABLE IF NOT EXISTS vectors (text TEXT PRIMARY KEY, vector BLOB)")
        known = dict(cache.execute("SELECT text, vector FROM vectors"))
        if new := sorted(set(texts) - known.keys(), key=lambda text: (len(text), text)):
            log.info("Embedding %s captions with %s", f"{len(new):,}", weights.origin)
            batches = [new[at : at + BATCH] for at in range(0, len(new), BATCH)]
            with _one_thread_each() as threads:
                pool = ThreadPoolExecutor(threads if device == "cpu" else 1)
                try:
                    results = pool.map(_encoder(weights, device), batches)
                    for batch, vectors in zip(batches, tqdm(results, total=len(batches), disable=None, leave=False)):
                        rows = [(text, vector.astype("<f2").tobytes()) for text, vector in zip(batch, vectors)]
                        with cache:
                            cache.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
                        known.update(rows)
                finally:
                    pool.shutdown(cancel_futures=True)
    return np.stack([np.frombuffer(known[text], "<f2") for text in texts])
