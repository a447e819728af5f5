"""Keep the embeddings of sentences, so that each is computed once. They lie in pieces that are written once."""

import logging
from collections.abc import Collection

import numpy as np

from featurize.files.cache import key_of
from featurize.files.cache_folders import CacheFolder

log = logging.getLogger(__name__)
KIND = "sentences"


def read_embeddings(model_digest: str, texts: Collection[str]) -> dict[str, np.ndarray]:
    """The embeddings that the cache has of these texts. A damaged piece is deleted."""
    folder = CacheFolder.named(KIND, model_digest[:32])
    folder.mark_used()
    found = {}
    for piece in folder.children():
        if saved := piece.read():
            pairs = zip(saved.facts, np.array(saved.arrays["vectors"]))  # a mapping would keep its file open
            found.update({text: vector for text, vector in pairs if text in texts})
        else:
            piece.delete()
    return found


def save_embeddings(model_digest: str, embeddings: dict[str, np.ndarray]) -> None:
    """Add a piece. A cache that cannot be written only costs time."""
    if not embeddings:
        return
    texts = list(embeddings)
    piece = CacheFolder.named(KIND, model_digest[:32], key_of(texts))
    try:
        piece.save(texts, {"vectors": np.stack(list(embeddings.values()))})
    except OSError as error:
        log.debug("Cannot keep sentence embeddings in %s: %s", piece.path, error)
    CacheFolder.named(KIND).prune()
