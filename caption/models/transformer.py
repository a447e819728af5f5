"""A Transformer decoder whose layers attend over time and modalities as Attentional Fusion does."""

from typing import Annotated, Any, Self

import pydantic
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from caption.models.base import Captioner, Step
from caption.models.layers.attention import AttentionWeights, Fusion, FusionMemory
from caption.models.layers.encoders import AttentionSettings, Encoders
from caption.models.layers.inputs import Modality, Prepared
from caption.models.layers.lstm import State
from caption.models.settings import MAX_WORDS, Size

POSITIONS = MAX_WORDS + 2  # with the start and end marks


class TransformerSettings(AttentionSettings):
    layers: Annotated[int, pydantic.Field(gt=0, le=48)] = 2
    heads: Size = 4

    @pydantic.model_validator(mode="after")
    def _heads_divide_hidden(self) -> Self:
        if self.hidden % self.heads:
            raise ValueError("heads must divide hidden")
        return self


class Layer(nn.Module):
    """Works on a flat list of words, (words, hidden), so that padding costs nothing outside self-attention."""

    def __init__(self, widths: list[int], settings: TransformerSettings) -> None:
        super().__init__()
        size = settings.hidden
        self.heads = settings.heads
        self.norms = nn.ModuleList(nn.LayerNorm(size) for _ in range(3))  # before each of the three sublayers
        self.qkv = nn.Linear(size, 3 * size)
        self.mix = nn.Linear(size, size)
        self.fusion = Fusion(widths, size, max(1, settings.attention // 4))
        self.feed_forward = nn.Sequential(nn.Linear(size, size), nn.GELU(), nn.Linear(size, size))
        self.dropout = nn.Dropout(settings.dropout / 2)

    def project_qkv(self, hidden: Tensor) -> Tensor:
        """Each word's query, key and value side by side: (words, 3 hidden)."""
        return self.qkv(self.norms[0](hidden))

    def self_attend(self, qkv: Tensor, last_only: bool) -> Tensor:
        """(sentences, words, 3 hidden) to (sentences, words or 1, hidden)."""
        queries, keys, values = qkv.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if last_only:
            queries = queries[:, :, -1:]
        attended = scaled_dot_product_attention(queries, keys, values, is_causal=not last_only)
        return attended.transpose(1, 2).flatten(2)

    def forward(
        self, hidden: Tensor, self_attended: Tensor, memory: FusionMemory, clip_index: Tensor
    ) -> tuple[Tensor, AttentionWeights]:
        hidden = hidden + self.dropout(self.mix(self_attended))
        video, attention = self.fusion(memory, clip_index, self.norms[1](hidden))
        hidden = hidden + self.dropout(video)
        hidden = hidden + self.dropout(self.feed_forward(self.norms[2](hidden)))
        return hidden, attention


class Transformer(Captioner):
    """Its state is each layer's cache of the earlier words' queries, keys and values."""

    settings_class = TransformerSettings

    def __init__(self, modalities: list[Modality], vocabulary_size: int, settings: TransformerSettings) -> None:
        super().__init__(modalities, vocabulary_size, settings)
        self.encoders = Encoders(modalities, settings)
        self.widen = nn.Linear(settings.embedding, settings.hidden)
        self.position = nn.Embedding(POSITIONS, settings.hidden)
        nn.init.normal_(self.position.weight, std=0.2)
        self.layers: Any = nn.ModuleList(Layer(self.encoders.widths, settings) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(settings.hidden)

    def encode_memory(self, prepared: Prepared) -> list[FusionMemory]:
        encoded = self.encoders(prepared)
        return [layer.fusion.encode_memory(encoded) for layer in self.layers]

    def initial_state(self, memory: list[FusionMemory], clip_index: Tensor) -> State:
        empty_cache = torch.zeros(len(clip_index), 0, 3 * self.settings.hidden, device=clip_index.device)
        return tuple(empty_cache for _ in self.layers)

    def step(self, memory: list[FusionMemory], clip_index: Tensor, state: State, words: Tensor) -> Step:
        position = state[0].shape[1]
        hidden = self.widen(self.embed(words)) + self.position.weight[position]
        caches = []
        for layer, layer_memory, cache in zip(self.layers, memory, state):
            cache = torch.cat([cache, layer.project_qkv(hidden)[:, None]], 1)
            caches.append(cache)
            self_attended = layer.self_attend(cache, last_only=True)[:, 0]
            hidden, attention = layer(hidden, self_attended, layer_memory, clip_index)
        return Step(self.norm(hidden), tuple(caches), attention)

    def teacher_force(self, memory: list[FusionMemory], clip_index: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        sentence, position = mask.nonzero(as_tuple=True)
        hidden = self.widen(self.embed(words[mask])) + self.position(position)
        for layer, layer_memory in zip(self.layers, memory):
            qkv = layer.project_qkv(hidden)
            padded = qkv.new_zeros(*mask.shape, qkv.shape[1]).index_put((sentence, position), qkv)
            self_attended = layer.self_attend(padded, last_only=False)[mask]
            hidden, _ = layer(hidden, self_attended, layer_memory, clip_index[sentence])
        return self.norm(hidden)
