"""A Transformer decoder whose layers attend over time and modalities as Attentional Fusion does."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from caption.models.base import Attention, Captioner, State, Step
from caption.models.layers.attention import Fusion
from caption.models.layers.encoders import Encoders
from caption.models.layers.inputs import Modality, Prepared
from caption.runs.settings import TrainSettings

POSITIONS = 258  # the most that `max_words` may be, and the start and end marks


class Layer(nn.Module):
    """Works on a flat list of words, (words, hidden), so that padding costs nothing outside self-attention."""

    def __init__(self, widths: list[int], settings: TrainSettings) -> None:
        super().__init__()
        size, self.heads = settings.hidden, settings.heads
        self.norms = nn.ModuleList(nn.LayerNorm(size) for _ in range(3))
        self.qkv, self.mix = nn.Linear(size, 3 * size), nn.Linear(size, size)
        self.fusion = Fusion(widths, size, settings.attention // 4 or 1)
        self.feed_forward = nn.Sequential(nn.Linear(size, size), nn.GELU(), nn.Linear(size, size))
        self.dropout = nn.Dropout(settings.dropout / 2)

    def look_back(self, qkv: Tensor, last_only: bool) -> Tensor:
        """(sentences, words, 3 hidden) to (sentences, words or 1, hidden)."""
        q, k, v = qkv.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        seen = scaled_dot_product_attention(q[:, :, -1:] if last_only else q, k, v, is_causal=not last_only)
        return seen.transpose(1, 2).flatten(2)

    def forward(self, x: Tensor, earlier_words: Tensor, memory: Any, owner: Tensor) -> tuple[Tensor, Attention]:
        x = x + self.dropout(self.mix(earlier_words))
        video, attention = self.fusion(memory, owner, self.norms[1](x))
        x = x + self.dropout(video)
        return x + self.dropout(self.feed_forward(self.norms[2](x))), attention


class Transformer(Captioner):
    def __init__(self, modalities: list[Modality], words: int, settings: TrainSettings) -> None:
        super().__init__(modalities, words, settings)
        self.encoders = Encoders(modalities, settings)
        self.widen = nn.Linear(settings.embedding, settings.hidden)
        self.position = nn.Embedding(POSITIONS, settings.hidden)
        nn.init.normal_(self.position.weight, std=0.2)
        self.layers: Any = nn.ModuleList(Layer(self.encoders.widths, settings) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(settings.hidden)

    def remember(self, prepared: Prepared) -> list[Any]:
        encoded = self.encoders(prepared)
        return [layer.fusion.remember(encoded) for layer in self.layers]

    def start(self, memory: list[Any], owner: Tensor) -> State:
        return (torch.zeros(len(owner), 0, 3 * self.settings.hidden, device=owner.device),) * len(self.layers)

    def step(self, memory: list[Any], owner: Tensor, state: State, words: Tensor) -> Step:
        x, grown = self.widen(self.embed(words)) + self.position.weight[state[0].shape[1]], []
        for layer, own, past in zip(self.layers, memory, state):
            grown.append(torch.cat([past, layer.qkv(layer.norms[0](x))[:, None]], 1))
            x, attention = layer(x, layer.look_back(grown[-1], last_only=True)[:, 0], own, owner)
        return Step(self.norm(x), tuple(grown), attention)

    def teach(self, memory: list[Any], owner: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        sentence, position = mask.nonzero(as_tuple=True)
        x = self.widen(self.embed(words[mask])) + self.position(position)
        for layer, own in zip(self.layers, memory):
            qkv = layer.qkv(layer.norms[0](x))
            padded = qkv.new_zeros(*mask.shape, qkv.shape[1]).index_put((sentence, position), qkv)
            x, _ = layer(x, layer.look_back(padded, last_only=False)[mask], own, owner[sentence])
        return self.norm(x)
