"""Whisper's text decoder, a few tokens at a time, on the layers of the transformers model.

`generate` keeps a copy of the sound's keys and values for each beam, and copies them all again at each step. Here the
beams share one, which makes beam search several times faster.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from featurize.engines.pytorch import check_finite

KeysAndValues = tuple[torch.Tensor, torch.Tensor]  # each (beams or pieces, heads, length, head width)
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
        decoder = Decoder(self, self.decoder.embed_positions.weight[None, :TRIAL_POSITIONS])
        decoder.restart([0] * len(tokens))
        return decoder.feed(tokens.tolist())


class Decoder:
    """Decodes pieces of sound, whose encoder `states` are (pieces, positions, width). It remembers what it is fed.

    Each step reads all the weights, so the beams of all pieces take their steps together.
    """

    def __init__(self, network: DecoderNetwork, states: torch.Tensor) -> None:
        self.network = network.decoder
        self.output = network.output
        self.vocabulary_size = network.config.vocab_size
        self.device = states.device
        self.max_length = network.config.max_target_positions
        self.sound = [_keys_and_values(layer.encoder_attn, states) for layer in self.network.layers]
        self.sound = [(keys.mT.contiguous().mT, values) for keys, values in self.sound]  # as a product reads them best
        self.sound_queries: list[torch.Tensor] = []  # of the tokens fed last, for each layer
        self.restart(range(len(states)))

    def restart(self, pieces: Iterable[int]) -> None:
        """Forget the tokens and keep the sound, with one beam for each of these pieces."""
        self.past: list[KeysAndValues] = []
        self.piece_of_beam = list(pieces)

    def keep_beams(self, beams: Sequence[int]) -> None:
        """Go on from these beams. One may be named several times, and those of one piece must be neighbours."""
        chosen = torch.tensor(beams, device=self.device)
        self.past = [(keys.index_select(0, chosen), values.index_select(0, chosen)) for keys, values in self.past]
        self.piece_of_beam = [self.piece_of_beam[beam] for beam in beams]

    def feed(self, tokens: Sequence[Sequence[int]], hears: torch.Tensor | None = None) -> torch.Tensor:
        """The logits of each beam's next token, as (beams, vocabulary).

        The first call after a restart takes any number of tokens for each beam, and later calls take one.
        With one token for each beam of one piece, `hears`, (beams, positions), can say which of the sound each beam
        attends to. Raises FloatingPointError if the network overflows.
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
            attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=not position)
            hidden = hidden + layer.self_attn.out_proj(attended.transpose(1, 2).flatten(2))

            queries = _queries(layer.encoder_attn, layer.encoder_attn_layer_norm(hidden))
            self.sound_queries.append(queries)
            hidden = hidden + layer.encoder_attn.out_proj(self._listen(queries, self.sound[number], hears))

            hidden = hidden + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden))))
        self.past = past
        last = self.network.layer_norm(hidden[:, -1])
        logits = self.output(last)[:, : self.vocabulary_size].float()
        check_finite(logits)
        return logits

    def _listen(self, queries: torch.Tensor, sound: KeysAndValues, hears: torch.Tensor | None) -> torch.Tensor:
        """From (beams, heads, tokens, head width) to (beams, tokens, width). A piece's beams read its sound once."""
        beams_of_piece = Counter(self.piece_of_beam)
        attended = []
        for piece, own in zip(beams_of_piece, queries.split(list(beams_of_piece.values()))):
            as_one_sequence = own.transpose(0, 1).flatten(1, 2)
            keys, values = (part[piece] for part in sound)
            scores = as_one_sequence * keys.shape[-1] ** -0.5 @ keys.mT
            if hears is not None:
                scores = scores.masked_fill(~hears, -torch.inf)
            weights = scores.softmax(-1)
            attended.append((weights @ values).transpose(0, 1).reshape(len(own), own.shape[2], -1))
        return torch.cat(attended)

    def sound_attention(
        self, piece: int, tokens: Sequence[int], heads: Sequence[Sequence[int]], positions: int
    ) -> torch.Tensor:
        """How each token attends to a piece's first positions, as (heads, tokens, positions).

        Each of `heads` is the number of a layer, and of a head in it.
        """
        self.restart([piece])
        self.feed([tokens])
        queries = torch.stack([self.sound_queries[layer][0, head] for layer, head in heads])
        keys = torch.stack([self.sound[layer][0][piece, head, :positions] for layer, head in heads])
        return (queries @ keys.mT / keys.shape[-1] ** 0.5).float().softmax(-1)


def _split_heads(attention: Any, projected: torch.Tensor) -> torch.Tensor:
    return projected.unflatten(2, (attention.num_heads, -1)).transpose(1, 2).contiguous()


def _queries(attention: Any, inputs: torch.Tensor) -> torch.Tensor:
    return _split_heads(attention, attention.q_proj(inputs))


def _keys_and_values(attention: Any, inputs: torch.Tensor) -> KeysAndValues:
    return _split_heads(attention, attention.k_proj(inputs)), _split_heads(attention, attention.v_proj(inputs))
