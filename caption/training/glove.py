"""Start the word embeddings from GloVe's text file."""

import logging
import zipfile
from pathlib import Path

import numpy as np
import torch

from caption.text.vocabulary import Vocabulary
from featurize import InputError

log = logging.getLogger(__name__)


def load_glove(path: str, vocabulary: Vocabulary, embedding: torch.nn.Embedding) -> None:
    """A word that the file lacks gets a random vector of the same scale."""
    if not Path(path).is_file() or zipfile.is_zipfile(path):
        raise InputError(f"There is no GloVe text file at {path}. Unzip the download, and name the .txt file.")
    size, number = embedding.embedding_dim, 0
    found: dict[str, np.ndarray] = {}
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            for line in file:
                number += 1
                word, _, rest = line.partition(" ")
                if word in vocabulary.numbers and word not in found:
                    values = rest.split()
                    if len(values) > size and found:
                        continue  # the largest file has a few entries with spaces in them
                    found[word] = np.array(values, np.float32)
                    if len(values) != size or not np.isfinite(found[word]).all():
                        raise ValueError(
                            f"it has {len(values)} values, and the setting `embedding` asks for {size} finite ones"
                        )
    except ValueError as error:
        raise InputError(f"{path}, line {number}: {error}.") from error
    if not found:
        raise InputError(f"{path} has a vector for none of the vocabulary's words.")
    vectors = torch.from_numpy(np.stack(list(found.values())))
    with torch.no_grad():
        embedding.weight.mul_(vectors.std())
        embedding.weight[[vocabulary.numbers[word] for word in found]] = vectors
    log.info("GloVe has %d of the vocabulary's %d words.", len(found), len(vocabulary))
