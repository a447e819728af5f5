"""The text encoders of SigLIP, CLIP and X-CLIP, from sentences to their embeddings."""

import functools
from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from featurize.engines.runtime import NetworkSpec, Runtime
from featurize.extractors.checkpoints import load_state, read_model_state
from featurize.extractors.encoder_layers import Encoder, EncoderSizes, Table, encoder_sizes, layer_norm
from featurize.extractors.hub import load_config
from featurize.extractors.hub_preprocessors import load_tokenizer, quick_tokenizer, settings_key
from featurize.files.cache import key_of, remembered
from featurize.files.downloads import Weights

Encode = Callable[[list[str]], np.ndarray]
UNSET_END_ID = 2  # which the first configs of CLIP give, though their end token is the vocabulary's last


class TowerFacts(TypedDict):
    """What transformers makes of a model's files. `end_id` is None where the end token is a sentence's highest."""

    is_siglip: bool
    sizes: EncoderSizes
    vocabulary_size: int
    max_tokens: int
    out_width: int
    end_id: int | None
    pad_id: int


class TextTower(nn.Module):
    """From tokens, (batch, tokens), to embeddings. SigLIP reads its last position, and CLIP that of its end token."""

    def __init__(self, facts: TowerFacts) -> None:
        super().__init__()
        self.facts = facts
        width = facts["sizes"]["hidden_size"]
        self.token_embedding = Table(facts["vocabulary_size"], width)
        self.position_embedding = Table(facts["max_tokens"], width)
        self.encoder = Encoder(facts["sizes"], is_causal=not facts["is_siglip"])
        self.final_layer_norm = layer_norm(facts["sizes"])
        self.head = nn.Linear(width, facts["out_width"], bias=facts["is_siglip"])

    def forward(self, tokens: Tensor) -> Tensor:
        states = self.token_embedding(tokens) + self.position_embedding.weight[: tokens.shape[1]]
        if self.facts["is_siglip"]:
            wanted = tokens.new_full((len(tokens),), -1)
        elif self.facts["end_id"] is None:
            wanted = tokens.argmax(1)
        else:
            wanted = (tokens == self.facts["end_id"]).int().argmax(1)
        return self.head(self.final_layer_norm(self.encoder(states, wanted)))


def _read_facts(weights: Weights, tokenizer: Any) -> TowerFacts:
    config = load_config(weights)
    text = config.text_config
    is_siglip = config.model_type == "siglip"
    ends_highest = config.model_type == "xclip" or text.eos_token_id == UNSET_END_ID
    return TowerFacts(
        is_siglip=is_siglip,
        sizes=encoder_sizes(text),
        vocabulary_size=text.vocab_size,
        max_tokens=text.max_position_embeddings,
        out_width=text.projection_size if is_siglip else config.projection_dim,
        end_id=None if ends_highest else text.eos_token_id,
        pad_id=tokenizer.pad_token_id,
    )


def _build(weights: Weights, facts: TowerFacts) -> nn.Module:
    state = {}
    for name, tensor in read_model_state(weights).items():
        if name.startswith("text_"):
            short_name = name.removeprefix("text_model.").removeprefix("embeddings.")
            state[short_name.replace("text_projection.", "head.")] = tensor
    with torch.device("meta"):
        tower = TextTower(facts)
    return load_state(tower, state, weights.path)


def load_text_tower(weights: Weights, runtime: Runtime) -> Encode:
    """A function from sentences to (sentences, width), which threads may share."""
    slow_tokenizer = functools.cache(lambda: load_tokenizer(weights))
    settings = settings_key(weights)
    facts: TowerFacts = remembered(["text tower", settings], lambda: _read_facts(weights, slow_tokenizer()))
    max_tokens = facts["max_tokens"]
    tokenizer = quick_tokenizer(weights)
    if tokenizer:
        tokenizer.enable_truncation(max_tokens)

    def tokenize(text: str) -> list[int]:
        if tokenizer:
            return tokenizer.encode(text).ids
        return slow_tokenizer()(text, truncation=True, max_length=max_tokens).input_ids

    key = key_of("text tower", weights.digest)
    spec = NetworkSpec(
        lambda: _build(weights, facts), key, (max_tokens,), vocabulary_size=facts["vocabulary_size"], keeps_module=True
    )
    embed = runtime.load(spec)

    def encode(texts: list[str]) -> np.ndarray:
        sentences = [tokenize(text) for text in texts]
        length = max_tokens if facts["is_siglip"] else max(map(len, sentences))  # SigLIP was trained with its padding
        tokens = [sentence + [facts["pad_id"]] * (length - len(sentence)) for sentence in sentences]
        return embed(np.array(tokens))

    return encode
