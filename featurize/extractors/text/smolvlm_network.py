"""SmolVLM (Marafioti et al., 2025): a SigLIP tower whose patches become tokens of a Llama model.

The tensors have the names that transformers gives them, and a test holds the two equal.
"""

from typing import TypedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from featurize.extractors.encoder_layers import Encoder, EncoderSizes, Table, layer_norm, split_heads


class VisionSizes(TypedDict):
    """`scale_factor` squared patches make one token."""

    encoder: EncoderSizes
    image_size: int
    patch_size: int
    scale_factor: int


class LlamaSizes(TypedDict):
    """These keys of a transformers config."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    rms_norm_eps: float
    rope_theta: float


class VisionTower(nn.Module):
    """From square frames, (batch, 3, size, size), to their tokens, (batch, tokens, the language model's width)."""

    def __init__(self, sizes: VisionSizes, token_width: int) -> None:
        super().__init__()
        width = sizes["encoder"]["hidden_size"]
        self.scale = sizes["scale_factor"]
        self.trained_side = sizes["image_size"] // sizes["patch_size"]
        self.patch_embedding = nn.Conv2d(3, width, sizes["patch_size"], stride=sizes["patch_size"])
        self.position_embedding = Table(self.trained_side**2, width)
        self.encoder = Encoder(sizes["encoder"])
        self.post_layernorm = layer_norm(sizes["encoder"])
        self.proj = nn.Linear(width * self.scale**2, token_width, bias=False)

    def interpolate_positions(self, size: int) -> None:
        """Make the position embeddings fit frames of this size, by bicubic interpolation."""
        side = size // self.patch_embedding.kernel_size[0]
        grid = self.position_embedding.weight.detach().T.reshape(1, -1, self.trained_side, self.trained_side)
        fitted = functional.interpolate(grid, (side, side), mode="bicubic")
        self.position_embedding.weight = nn.Parameter(fitted[0].flatten(1).T.contiguous())
        self.trained_side = side

    def forward(self, pixels: Tensor) -> Tensor:
        patches = self.patch_embedding(pixels)
        side = patches.shape[-1]
        # A smaller frame takes the trained position that each of its patches begins in.
        trained = torch.arange(side, device=pixels.device) * self.trained_side // side
        positions = self.position_embedding((trained[:, None] * self.trained_side + trained).flatten())
        states = self.post_layernorm(self.encoder(patches.flatten(2).transpose(1, 2).contiguous() + positions))
        tokens_per_side = side // self.scale
        squares = states.reshape(len(states), tokens_per_side, self.scale, tokens_per_side, -1).transpose(2, 3)
        return self.proj(squares.reshape(len(states), tokens_per_side**2, -1))


class Context:
    """The keys and values of the tokens so far. `is_token` is (batch, length), and False in the padding on the left."""

    def __init__(self, is_token: Tensor) -> None:
        self.is_token = is_token
        self.length = 0
        self.layers: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def branch(self, rows: list[int], lengths: list[int], is_next_token: Tensor) -> "Context":
        """A context of these rows, each with its first `lengths` places, and then room for `is_next_token`."""
        longest = max(lengths)
        device = self.is_token.device
        is_kept = torch.arange(longest, device=device) < torch.tensor(lengths, device=device)[:, None]
        branch = Context(torch.cat([self.is_token[rows, :longest] & is_kept, is_next_token], 1))
        branch.length = longest
        room = (0, 0, 0, is_next_token.shape[1])
        for layer, kept in self.layers.items():
            keys, values = (functional.pad(part[rows, :, :longest], room) for part in kept)
            branch.layers[layer] = (keys, values)
        return branch

    def advance(self, count: int) -> tuple[Tensor, Tensor]:
        """For the next tokens: their positions, (batch, count), and what each sees, (batch, 1, count, length)."""
        self.length += count
        is_token = self.is_token[:, : self.length]
        places = torch.arange(self.length, device=is_token.device)
        own_places = places[-count:, None]
        sees = (places <= own_places) & is_token[:, None] | (places == own_places)  # padding must see something too
        return is_token.cumsum(1)[:, -count:] - 1, sees[:, None]

    def extend(self, layer: nn.Module, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """All of a layer's keys and values, after the next tokens' are added."""
        if layer not in self.layers:
            shape = (*keys.shape[:2], self.is_token.shape[1], keys.shape[3])
            self.layers[layer] = (values.new_empty(shape), values.new_empty(shape))
        all_keys, all_values = (kept[:, :, : self.length] for kept in self.layers[layer])
        all_keys[:, :, -keys.shape[2] :] = keys
        all_values[:, :, -keys.shape[2] :] = values
        return all_keys, all_values


def _rotated(heads: Tensor, turns: tuple[Tensor, Tensor]) -> Tensor:
    """Rotary positions (Su et al., 2021). Each value of a head's first half is paired with one of its second."""
    cosines, signed_sines = turns
    return heads * cosines + heads.roll(heads.shape[-1] // 2, -1) * signed_sines


class LlamaAttention(nn.Module):
    def __init__(self, sizes: LlamaSizes) -> None:
        super().__init__()
        width = sizes["hidden_size"]
        self.heads = sizes["num_attention_heads"]
        self.key_heads = sizes["num_key_value_heads"]
        self.q_proj = nn.Linear(width, self.heads * sizes["head_dim"], bias=False)
        self.k_proj = nn.Linear(width, self.key_heads * sizes["head_dim"], bias=False)
        self.v_proj = nn.Linear(width, self.key_heads * sizes["head_dim"], bias=False)
        self.o_proj = nn.Linear(self.heads * sizes["head_dim"], width, bias=False)

    def forward(self, states: Tensor, turns: tuple[Tensor, Tensor], sees: Tensor, context: Context) -> Tensor:
        queries = _rotated(split_heads(self.q_proj(states), self.heads), turns)
        keys = _rotated(split_heads(self.k_proj(states), self.key_heads), turns)
        keys, values = context.extend(self, keys, split_heads(self.v_proj(states), self.key_heads))
        attended = functional.scaled_dot_product_attention(queries.to(keys.dtype), keys, values, sees, enable_gqa=True)
        return self.o_proj(attended.transpose(1, 2).flatten(2))


class LlamaMlp(nn.Module):
    def __init__(self, width: int, inner_width: int) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(width, inner_width, bias=False)
        self.act_fn = nn.SiLU()
        self.up_proj = nn.Linear(width, inner_width, bias=False)
        self.down_proj = nn.Linear(inner_width, width, bias=False)

    def forward(self, states: Tensor) -> Tensor:
        return self.down_proj(self.act_fn(self.gate_proj(states)) * self.up_proj(states))


class LlamaLayer(nn.Module):
    def __init__(self, sizes: LlamaSizes) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(sizes["hidden_size"], sizes["rms_norm_eps"])
        self.self_attn = LlamaAttention(sizes)
        self.post_attention_layernorm = nn.RMSNorm(sizes["hidden_size"], sizes["rms_norm_eps"])
        self.mlp = LlamaMlp(sizes["hidden_size"], sizes["intermediate_size"])

    def forward(self, states: Tensor, turns: tuple[Tensor, Tensor], sees: Tensor, context: Context) -> Tensor:
        states = states + self.self_attn(self.input_layernorm(states), turns, sees, context)
        return states + self.mlp(self.post_attention_layernorm(states))


class Llama(nn.Module):
    def __init__(self, sizes: LlamaSizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.embed_tokens = Table(sizes["vocab_size"], sizes["hidden_size"])
        self.layers = nn.ModuleList(LlamaLayer(sizes) for _ in range(sizes["num_hidden_layers"]))
        self.norm = nn.RMSNorm(sizes["hidden_size"], sizes["rms_norm_eps"])
        self.lm_head = nn.Linear(sizes["hidden_size"], sizes["vocab_size"], bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """The logits after whole sequences of tokens, (batch, vocabulary). Engines are tried on this."""
        return self.read(self.embed_tokens(tokens), Context(torch.ones_like(tokens, dtype=torch.bool)))

    def read(self, states: Tensor, context: Context) -> Tensor:
        """The logits after the next embeddings, (batch, tokens, width), which are added to the context."""
        positions, sees = context.advance(states.shape[1])
        head_width = self.sizes["head_dim"]
        rates = self.sizes["rope_theta"] ** -(torch.arange(0, head_width, 2, device=states.device) / head_width)
        angles = positions[:, None, :, None] * rates  # (batch, 1, tokens, head width / 2)
        turns = torch.cat([angles.cos(), angles.cos()], -1), torch.cat([-angles.sin(), angles.sin()], -1)
        for layer in self.layers:
            states = layer(states, turns, sees, context)
        return self.lm_head(self.norm(states[:, -1]))
