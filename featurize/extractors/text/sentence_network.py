"""BERT (Devlin et al., 2019) as sentence-transformers runs it. A test holds it equal to transformers' own.

A search waits for it, so it is built from our own layers: importing transformers would take longer than the search.
"""

import functools
from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from featurize.engines.runtime import NetworkSpec, Runtime
from featurize.errors import InputError
from featurize.extractors.checkpoints import load_state, read_model_state
from featurize.extractors.encoder_layers import (
    EncoderSizes,
    Table,
    activation,
    encoder_sizes,
    layer_norm,
    split_heads,
)
from featurize.extractors.hub import load_config, read_config
from featurize.extractors.hub_preprocessors import quick_tokenizer, settings_key
from featurize.extractors.text.sentence_pooling import pooling_of
from featurize.files.cache import key_of, remembered
from featurize.files.downloads import Weights

PADDING = -1
TRIAL_TOKENS = 24
# Parts of the tensors' names in transformers, each with ours. They are replaced in this order.
TENSOR_NAMES = {
    "embeddings.LayerNorm.": "embedding_norm.",
    "embeddings.word_embeddings.": "words.",
    "embeddings.position_embeddings.": "positions.",
    "embeddings.token_type_embeddings.": "token_types.",
    "encoder.layer.": "layers.",
    "attention.self.": "",
    "attention.output.dense.": "attention_output.",
    "attention.output.LayerNorm.": "attention_norm.",
    "intermediate.dense.": "widen.",
    "output.dense.": "narrow.",
    "output.LayerNorm.": "output_norm.",
}


class SentenceFacts(TypedDict):
    """What a model's files say. Some models want a prefix that tells a query from what it should find."""

    sizes: EncoderSizes
    vocabulary_size: int
    positions: int
    first_position: int
    token_types: int
    max_tokens: int
    pooling: str
    lowers_case: bool
    query_prefix: str
    document_prefix: str


class BertLayer(nn.Module):
    def __init__(self, sizes: EncoderSizes) -> None:
        super().__init__()
        width = sizes["hidden_size"]
        self.heads = sizes["num_attention_heads"]
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.attention_output = nn.Linear(width, width)
        self.attention_norm = layer_norm(sizes)
        self.widen = nn.Linear(width, sizes["intermediate_size"])
        self.activation = activation(sizes)
        self.narrow = nn.Linear(sizes["intermediate_size"], width)
        self.output_norm = layer_norm(sizes)

    def forward(self, states: Tensor, is_token: Tensor) -> Tensor:
        """`states` is (batch, tokens, width), and `is_token` is (batch, tokens)."""
        projections = (self.query, self.key, self.value)
        queries, keys, values = (split_heads(project(states), self.heads) for project in projections)
        attended = functional.scaled_dot_product_attention(queries, keys, values, is_token[:, None, None])
        states = self.attention_norm(states + self.attention_output(attended.transpose(1, 2).flatten(2)))
        return self.output_norm(states + self.narrow(self.activation(self.widen(states))))


class SentenceNetwork(nn.Module):
    """From tokens, (batch, tokens) with PADDING on the right, to vectors of length 1."""

    def __init__(self, facts: SentenceFacts) -> None:
        super().__init__()
        self.facts = facts
        sizes = facts["sizes"]
        self.words = Table(facts["vocabulary_size"], sizes["hidden_size"])
        self.positions = Table(facts["positions"], sizes["hidden_size"])
        self.token_types = Table(facts["token_types"], sizes["hidden_size"])
        self.embedding_norm = layer_norm(sizes)
        self.layers = nn.ModuleList(BertLayer(sizes) for _ in range(sizes["num_hidden_layers"]))

    def forward(self, tokens: Tensor) -> Tensor:
        is_token = tokens != PADDING
        positions = self.positions.weight[self.facts["first_position"] :][: tokens.shape[1]]
        states = self.embedding_norm(self.words(tokens.clamp(min=0)) + positions + self.token_types.weight[0])
        for layer in self.layers:
            states = layer(states, is_token)
        # A sum has the direction of the mean.
        pooled = states[:, 0] if self.facts["pooling"] == "cls" else (states * is_token[..., None]).sum(1)
        return functional.normalize(pooled.float(), dim=1)


def _optional_config(weights: Weights, name: str) -> dict[str, Any]:
    return read_config(weights, name) if (weights.path / name).is_file() else {}


def _read_facts(weights: Weights) -> SentenceFacts:
    config = load_config(weights)
    own = _optional_config(weights, "sentence_bert_config.json")
    prefixes = _optional_config(weights, "config_sentence_transformers.json").get("prompts") or {}
    first_position = 0 if config.model_type == "bert" else config.pad_token_id + 1
    room = config.max_position_embeddings - first_position
    return SentenceFacts(
        sizes=encoder_sizes(config),
        vocabulary_size=config.vocab_size,
        positions=config.max_position_embeddings,
        first_position=first_position,
        token_types=config.type_vocab_size,
        max_tokens=min(room, own.get("max_seq_length") or room),
        pooling=pooling_of(weights),
        lowers_case=bool(own.get("do_lower_case")),
        query_prefix=prefixes.get("query") or "",
        document_prefix=prefixes.get("document") or prefixes.get("passage") or "",
    )


def _build(weights: Weights, facts: SentenceFacts) -> nn.Module:
    state = {}
    for name, tensor in read_model_state(weights).items():
        short_name = name.removeprefix("bert.").removeprefix("roberta.")
        state[functools.reduce(lambda text, pair: text.replace(*pair), TENSOR_NAMES.items(), short_name)] = tensor
    with torch.device("meta"):
        network = SentenceNetwork(facts)
    return load_state(network, state, weights.path)


def load_sentence_encoder(weights: Weights, runtime: Runtime, for_queries: bool) -> Callable[[list[str]], np.ndarray]:
    """A function from texts to (texts, width), which threads may share. A text is cut at the model's limit."""
    settings = settings_key(weights)
    facts: SentenceFacts = remembered(["sentence model", settings], lambda: _read_facts(weights))
    prefix = facts["query_prefix"] if for_queries else facts["document_prefix"]
    tokenizer = quick_tokenizer(weights)
    if tokenizer is None:
        raise InputError(f"{weights.origin} has no tokenizer for the tokenizers library. Name another `model`.")
    tokenizer.enable_truncation(facts["max_tokens"])
    shape = (min(TRIAL_TOKENS, facts["max_tokens"]),)
    key = key_of("sentence network", weights.digest, facts["pooling"])
    embed = runtime.load_in_place(
        NetworkSpec(lambda: _build(weights, facts), key, shape, vocabulary_size=facts["vocabulary_size"])
    )

    def tokenize(text: str) -> list[int]:
        text = prefix + text.strip()
        return tokenizer.encode(text.lower() if facts["lowers_case"] else text).ids

    def encode(texts: list[str]) -> np.ndarray:
        sentences = [tokenize(text) for text in texts]
        length = max(map(len, sentences))
        return embed(np.array([ids + [PADDING] * (length - len(ids)) for ids in sentences]))

    return encode
