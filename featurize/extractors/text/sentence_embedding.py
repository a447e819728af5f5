"""The meaning of each row of a text feature, from a model of sentence-transformers (Reimers and Gurevych, 2019)."""

import numpy as np

from featurize.engines.runtime import Compute, Runtime
from featurize.errors import InputError
from featurize.extractors.base import Extractor
from featurize.extractors.hub import HubModel
from featurize.extractors.text.sentence_pooling import pooling_of
from featurize.files.downloads import Weights
from featurize.needs import EachRow

SENTENCE_FAMILIES = ("bert", "roberta", "xlm-roberta")
DEFAULT_WIDTH = 768  # a config.json may leave out what equals transformers' own default
SENTENCES_AT_ONCE = 32


class SentenceEmbedding(HubModel, Extractor):
    """A vector of length 1 for each row of the text feature `of`. Texts that mean the same lie close together.

    The default model knows 50 languages, and puts a sentence beside its translations.
    """

    name = "sentence-embedding"
    modality = "text"
    families = SENTENCE_FAMILIES
    needs_tokenizer = True
    needs_preprocessor = False

    model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    of: str = "transcript"

    def needs(self) -> EachRow:
        return EachRow(self.of)

    def width(self) -> int:
        return int(self.config().get("hidden_size", DEFAULT_WIDTH))

    def batch_size(self, device: str) -> int:
        return SENTENCES_AT_ONCE

    def text_model(self) -> str:
        return self.model

    def checkpoint(self) -> Weights:
        weights = super().checkpoint()
        pooling_of(weights)
        return weights

    def load(self, runtime: Runtime) -> Compute:
        from featurize.extractors.text.sentence_network import load_sentence_encoder

        encode = load_sentence_encoder(self.checkpoint(), runtime, for_queries=False)

        def compute(batch: np.ndarray) -> np.ndarray:
            if batch.ndim != 1 or not isinstance(batch[0], str):
                raise InputError(f"{self.name} embeds text, and {self.of} holds numbers. Name a text feature as `of`.")
            return encode(batch.tolist())

        return compute
