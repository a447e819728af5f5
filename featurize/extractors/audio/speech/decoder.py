"""Whisper's text decoder, a few tokens at a time, on the layers of the transformers model.

`generate` keeps a copy of the sound's keys and values for each beam, and copies them all again at each step. Here the
beams share one, which makes beam search several times faster.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

KeysAndValues = tuple[torch.Tensor, torch.Tensor]  # each (beams, heads, length, head width)
VOCABULARY_MULTIPLE = 64  # the CPU kernels take layers of such widths
TRIAL_POSITIONS = 16


class DecoderNetwork(nn.Module):
    """The layers of a transformers model that write text."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.config = model.config
        self.decoder = model.model.decoder
        weight = model.proj_out.weight.detach()
        padded = functional.pad(weight, (0, 0, 0, -len(weight) % VOCABULARY_MULTIPLE))
        self.output = nn.Linear(padded.shape[1], len(padded), bias=False, device="meta")
        self.output.weight = nn.Parameter(padded)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """One step of as many beams, on made-up states of the encoder. Engines are tried on this."""
        return Decoder(self, self.decoder.embed_positions.weight[None, :TRIAL_POSITIONS]).feed(tokens.tolist())


class Decoder:
    """Decodes one piece of sound, whose encoder `states` are (1, positions, width). It remembers what it is fed."""

    def __init__(self, network: DecoderNetwork, states: torch.Tensor) -> None:
        self.network = network.decoder
        self.output = network.output
        self.vocabulary_size = network.config.vocab_size
        self.device = states.device
        self.max_length = network.config.max_target_positions
        self.sound = [_keys_and_values(layer.encoder_attn, states) for layer in self.network.layers]
        self.past: list[KeysAndValues] = []
        self.sound_queries: list[torch.Tensor] = []  # of the tokens fed last, for each layer

    def restart(self) -> None:
        """Forget the tokens, and keep the sound."""
        self.past = []

    def keep_beams(self, beams: Sequence[int]) -> None:
        """Go on from these beams. One may be named several times."""
        chosen = torch.tensor(beams, device=self.device)
        self.past = [(keys[chosen], values[chosen]) for keys, values in self.past]

    def feed(self, tokens: Sequence[Sequence[int]]) -> torch.Tensor:
        """The logits of each beam's next token, as (beams, vocabulary).

        The first call after a restart takes any number of tokens for each beam, and later calls take one.
        """
        position = self.past[0][0].shape[2] if self.past else 0
        hidden = self.network.embed_tokens(torch.tensor(tokens, device=self.device))  # (beams, tokens, width)
        hidden = hidden + self.network.embed_positions.weight[position : position + hidden.shape[1]]
        past = []
        self.sound_queries = []
        for number, layer in enumerate(self.network.layers):
            normalized = layer.self_attn_layer_norm(hidden)
            keys, values = _keys_and_values(layer.self_attn, normalized)
            if position:
                keys = torch.cat([self.past[number][0], keys], 2)
                values = torch.cat([self.past[number][1], values], 2)
            past.append((keys, values))
            queries = _queries(layer.self_attn, normalized)
            hidden = hidden + _attend(layer.self_attn, queries, (keys, values), is_causal=not position)

            # All beams' tokens are queries of one sequence, because they attend to the same sound.
            normalized = layer.encoder_attn_layer_norm(hidden).flatten(0, 1)[None]
            queries = _queries(layer.encoder_attn, normalized)
            self.sound_queries.append(queries)
            hidden = hidden + _attend(layer.encoder_attn, queries, self.sound[number]).view_as(hidden)

            hidden = hidden + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))
        self.past = past
        last = self.network.layer_norm(hidden[:, -1])
        return self.output(last)[:, : self.vocabulary_size].float()

    def sound_attention(self, tokens: Sequence[int], heads: Sequence[Sequence[int]], positions: int) -> torch.Tensor:
        """How each token attends to the sound's first positions, as (heads, tokens, positions).

        Each of `heads` is the number of a layer, and of a head in it.
        """
        self.restart()
        self.feed([tokens])
        queries = torch.stack([self.sound_queries[layer][0, head] for layer, head in heads])
        keys = torch.stack([self.sound[layer][0][0, head, :positions] for layer, head in heads])
        return (queries @ keys.mT / keys.shape[-1] ** 0.5).float().softmax(-1)


def _split_heads(attention: Any, projected: torch.Tensor) -> torch.Tensor:
    return projected.unflatten(2, (attention.num_heads, -1)).transpose(1, 2).contiguous()


def _queries(attention: Any, inputs: torch.Tensor) -> torch.Tensor:
    return _split_heads(attention, attention.q_proj(inputs))


def _keys_and_values(attention: Any, inputs: torch.Tensor) -> KeysAndValues:
    return _split_heads(attention, attention.k_proj(inputs)), _split_heads(attention, attention.v_proj(inputs))


def _attend(attention: Any, queries: torch.Tensor, memory: KeysAndValues, is_causal: bool = False) -> torch.Tensor:
    attended = functional.scaled_dot_product_attention(queries, *memory, is_causal=is_causal)
    return attention.out_proj(attended.transpose(1, 2).flatten(2))
