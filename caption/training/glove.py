"""Start the word embeddings from GloVe's text file."""

import logging
import zipfile
from pathlib import Path

import numpy as np
import torch

from caption.text.vocabulary import Vocabulary
from featurize import InputError

log = logging.getLogger(__name__)


def _read_vectors(path: str, vocabulary: Vocabulary, size: int) -> dict[str, np.ndarray]:
    vectors: dict[str, np.ndarray] = {}
    line_number = 0
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            for line in file:
                line_number += 1
                word, _, rest = line.partition(" ")
                if word not in vocabulary.indices or word in vectors:
                    continue
                values = rest.split()
                if len(values) > size and vectors:
                    continue  # the largest file has a few entries with spaces in them
                vectors[word] = np.array(values, np.float32)
                if len(values) != size or not np.isfinite(vectors[word]).all():
                    raise ValueError(
                        f"it has {len(values)} values, and the setting `embedding` asks for {size} finite ones"
                    )
    except ValueError as error:
        raise InputError(f"{path}, line {line_number}: {error}.") from error
    return vectors


def load_glove(path: str, vocabulary: Vocabulary, embedding: torch.nn.Embedding) -> None:
    """A word that the file lacks gets a random vector of the same scale."""
    if not Path(path).is_file() or zipfile.is_zipfile(path):
        raise InputError(f"There is no GloVe text file at {path}. Unzip the download, and name the .txt file.")
    vectors = _read_vectors(path, vocabulary, embedding.embedding_dim)
    if not vectors:
        raise InputError(f"{path} has a vector for none of the vocabulary's words.")
    matrix = torch.from_numpy(np.stack(list(vectors.values())))
    with torch.no_grad():
        embedding.weight.mul_(matrix.std())
        embedding.weight[vocabulary.encode(list(vectors))] = matrix
    log.info("GloVe has %d of the vocabulary's %d words.", len(vectors), len(vocabulary))
