"""The Transformer encoder of CLIP and SigLIP, with the tensor names of transformers.

Importing transformers takes several times as long as a search. So the networks that a single command waits for are
built from these layers, and tests hold them equal to transformers' own.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from featurize.errors import InputError


class QuickGELU(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return values * (1.702 * values).sigmoid()


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu_pytorch_tanh": lambda: nn.GELU("tanh"),
    "quick_gelu": QuickGELU,
}


class EncoderSizes(TypedDict):
    """These keys of a transformers config."""

    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    hidden_act: str
    layer_norm_eps: float


def encoder_sizes(config: Any) -> EncoderSizes:
    return {key: getattr(config, key) for key in EncoderSizes.__annotations__}  # type: ignore[return-value]


def activation(sizes: EncoderSizes) -> nn.Module:
    """Raises InputError for one that these layers lack."""
    if sizes["hidden_act"] not in ACTIVATIONS:
        raise InputError(f"This model has the unknown activation {sizes['hidden_act']}. Name another model.")
    return ACTIVATIONS[sizes["hidden_act"]]()


def layer_norm(sizes: EncoderSizes) -> nn.LayerNorm:
    return nn.LayerNorm(sizes["hidden_size"], sizes["layer_norm_eps"])


class Table(nn.Module):
    """An embedding without first values. Drawing those on the meta device would import seconds of PyTorch."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(rows, width))

    def forward(self, numbers: Tensor) -> Tensor:
        return self.weight[numbers]


def split_heads(projected: Tensor, heads: int) -> Tensor:
    """(batch, tokens, width) as (batch, heads, tokens, head width)."""
    return projected.unflatten(2, (heads, -1)).transpose(1, 2)


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int, is_causal: bool) -> None:
        super().__init__()
        self.heads = heads
        self.is_causal = is_causal
        self.q_proj = nn.Linear(width, width)
        self.k_proj = nn.Linear(width, width)
        self.v_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)

    def forward(self, states: Tensor) -> Tensor:
        projections = (self.q_proj, self.k_proj, self.v_proj)
        queries, keys, values = (split_heads(project(states), self.heads) for project in projections)
        attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=self.is_causal)
        return self.out_proj(attended.transpose(1, 2).flatten(2))


class EncoderLayer(nn.Module):
    def __init__(self, sizes: EncoderSizes, is_causal: bool) -> None:
        super().__init__()
        width = sizes["hidden_size"]
        self.layer_norm1 = layer_norm(sizes)
        self.self_attn = SelfAttention(width, sizes["num_attention_heads"], is_causal)
        self.layer_norm2 = layer_norm(sizes)
        self.mlp = nn.Sequential(
            OrderedDict(
                fc1=nn.Linear(width, sizes["intermediate_size"]),
                activation_fn=activation(sizes),
                fc2=nn.Linear(sizes["intermediate_size"], width),
            )
        )

    def forward(self, states: Tensor, wanted: Tensor | None = None) -> Tensor:
        """(batch, tokens, width). With `wanted`, one position for each item, only those come out: (batch, width)."""
        states = states + self.self_attn(self.layer_norm1(states))
        if wanted is not None:
            states = states[range(len(states)), wanted]
        return states + self.mlp(self.layer_norm2(states))


class Encoder(nn.Module):
    def __init__(self, sizes: EncoderSizes, is_causal: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(sizes, is_causal) for _ in range(sizes["num_hidden_layers"]))

    def forward(self, states: Tensor, wanted: Tensor | None = None) -> Tensor:
        """As for one layer."""
        *earlier, last = self.layers
        for layer in earlier:
            states = layer(states)
        return last(states, wanted)
