"""The meaning of each row of a text feature, from a model of sentence-transformers (Reimers and Gurevych, 2019)."""

import numpy as np

from featurize.engines.runtime import Compute, Runtime
from featurize.errors import InputError
from featurize.extractors.base import Extractor
from featurize.extractors.hub import HubModel, read_config
from featurize.files.documents import read_json
from featurize.files.downloads import Weights
from featurize.needs import EachRow

SENTENCE_FAMILIES = ("bert", "roberta", "xlm-roberta")
MODULES = "modules.json"
POOLINGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}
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


def pooling_of(weights: Weights) -> str:
    """How the model makes one vector of its tokens: "mean" or "cls". Raises InputError for any other model."""
    if not (weights.path / MODULES).is_file():
        raise InputError(f"{weights.origin} is no model of sentence-transformers: it has no {MODULES}.")
    try:
        steps = {module["type"].rpartition(".")[2]: module["path"] for module in read_json(weights.path / MODULES)}
        settings = read_config(weights, f"{steps['Pooling']}/config.json")
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{weights.path / MODULES} names no pooling.") from error
    if others := sorted(steps.keys() - {"Transformer", "Pooling", "Normalize"}):
        raise InputError(f"{weights.origin} has a module that cannot be run here ({others[0]}). Name another `model`.")
    flags = [key for key, is_on in settings.items() if key.startswith("pooling_mode_") and is_on]
    pooling = settings.get("pooling_mode") or "+".join(POOLINGS.get(flag, flag) for flag in flags)
    if pooling not in POOLINGS.values():
        raise InputError(f"{weights.origin} pools by {pooling}, and only mean and cls are run. Name another `model`.")
    return str(pooling)
