"""Keep the embeddings of sentences, so that each is computed once.

They lie in pieces that are written once and named by their content. So writers need no lock, and a damaged piece
shows itself.
"""

import contextlib
import hashlib
import json
import logging
from collections.abc import Collection
from pathlib import Path

import numpy as np
import safetensors.numpy

from featurize.files.cache import cache_folder, publish

log = logging.getLogger(__name__)
SUFFIX = ".safetensors"


def _folder(model_digest: str) -> Path:
    return cache_folder() / "sentences" / model_digest[:32]


def _name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32] + SUFFIX


def read_embeddings(model_digest: str, texts: Collection[str]) -> dict[str, np.ndarray]:
    """The embeddings that the cache has of these texts. A damaged piece is deleted."""
    found = {}
    for path in sorted(_folder(model_digest).glob(f"*{SUFFIX}")):
        with contextlib.suppress(OSError):  # what cannot be read is computed again
            content = path.read_bytes()
            if _name_of(content) != path.name:
                path.unlink()
                continue
            piece = safetensors.numpy.load(content)
            pairs = zip(json.loads(piece["texts"].tobytes()), piece["vectors"])
            found.update({text: vector for text, vector in pairs if text in texts})
    return found


def save_embeddings(model_digest: str, embeddings: dict[str, np.ndarray]) -> None:
    """Add a piece. A cache that cannot be written only costs time."""
    if not embeddings:
        return
    texts = np.frombuffer(json.dumps(list(embeddings)).encode(), np.uint8)
    content = safetensors.numpy.save({"texts": texts, "vectors": np.stack(list(embeddings.values()))})
    try:
        publish(_folder(model_digest) / _name_of(content), content)
    except OSError as error:
        log.debug("Cannot keep sentence embeddings in %s: %s", _folder(model_digest), error)
