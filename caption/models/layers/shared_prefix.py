"""Run a Llama network over many sentences that follow one prompt, without repeating the prompt or its cache.

The network's layers are transformers' own modules. They are given a flat list of tokens, (tokens, width), so padding
costs nothing outside attention. Only the attention is written here, in one form for each of three passes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

# From a layer's number and its queries, keys and values, each (tokens, heads, head size), to what the queries read.
Attention = Callable[[int, Tensor, Tensor, Tensor], Tensor]


class Prefix(NamedTuple):
    """The keys and values of each clip's prompt: for each layer, (clips, key heads, longest prompt, head size)."""

    keys: list[Tensor]
    values: list[Tensor]
    mask: Tensor  # (clips, longest prompt)

    @property
    def lengths(self) -> Tensor:
        return self.mask.sum(1)


class _Grid:
    """Lays flat tokens, which are sorted by clip, out in a padded row for each clip."""

    def __init__(self, clip_index: Tensor, clips: int) -> None:
        counts = torch.bincount(clip_index, minlength=clips)
        self.mask = torch.arange(int(counts.max()), device=counts.device) < counts[:, None]
        self.places = self.mask.flatten().nonzero()[:, 0]

    def pad(self, flat: Tensor) -> Tensor:
        """(tokens, heads, size) to (clips, heads, longest, size)."""
        padded = flat.new_zeros(self.mask.numel(), *flat.shape[1:]).index_copy(0, self.places, flat)
        return padded.unflatten(0, self.mask.shape).transpose(1, 2)

    def unpad(self, padded: Tensor) -> Tensor:
        """The inverse of `pad`."""
        return padded.transpose(1, 2).flatten(0, 1).index_select(0, self.places)


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotary position embeddings."""
    first, second = heads.chunk(2, -1)
    return heads * cos.to(heads.dtype) + torch.cat([-second, first], -1) * sin.to(heads.dtype)


def _run_layers(network: Any, hidden: Tensor, positions: Tensor, attend: Attention) -> Tensor:
    cos, sin = (part[0, :, None] for part in network.rotary_emb(hidden, positions[None]))
    for number, layer in enumerate(network.layers):
        attention = layer.self_attn
        heads = (-1, attention.head_dim)
        normed = layer.input_layernorm(hidden)
        queries = _rotate(attention.q_proj(normed).unflatten(1, heads), cos, sin)
        keys = _rotate(attention.k_proj(normed).unflatten(1, heads), cos, sin)
        values = attention.v_proj(normed).unflatten(1, heads)
        hidden = hidden + attention.o_proj(attend(number, queries, keys, values).flatten(1))
        hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
    return network.norm(hidden)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Causal where there is no mask."""
    return scaled_dot_product_attention(queries, keys, values, mask, is_causal=mask is None, enable_gqa=True)


def read_prompts(network: Any, prompts: list[Tensor]) -> Prefix:
    """The pass over each clip's prompt, whose embeddings are (tokens, width)."""
    lengths = torch.tensor([len(prompt) for prompt in prompts], device=prompts[0].device)
    grid = _Grid(torch.repeat_interleave(lengths), len(prompts))
    prefix = Prefix([], [], grid.mask)

    def attend(_: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        prefix.keys.append(grid.pad(keys))
        prefix.values.append(grid.pad(values))
        return grid.unpad(_attend(grid.pad(queries), prefix.keys[-1], prefix.values[-1]))

    _run_layers(network, torch.cat(prompts), grid.mask.nonzero()[:, 1], attend)
    return prefix


class Trie(NamedTuple):
    """Sentences as a tree of tokens for each clip, in which sentences that begin alike share their beginning."""

    clip_index: Tensor  # (nodes,), sorted
    words: Tensor  # (nodes,)
    depths: Tensor  # (nodes,)
    sees: Tensor  # (clips, most nodes, most nodes): each node sees itself and its ancestors
    node_of_word: Tensor  # (mask.sum(),)

    @classmethod
    def of(cls, clip_index: Tensor, words: Tensor, mask: Tensor, clips: int) -> "Trie":
        """`words` and `mask` are (sentences, length)."""
        # A node is named by its clip and the words up to it. Sorted by that name, it precedes its descendants.
        paths = []
        for clip, sentence, length in zip(clip_index.tolist(), words.tolist(), mask.sum(1).tolist()):
            paths += [(clip, *sentence[: depth + 1]) for depth in range(length)]
        nodes = {path: number for number, path in enumerate(sorted(set(paths)))}
        node_clips = torch.tensor([path[0] for path in nodes])
        counts = torch.bincount(node_clips, minlength=clips)
        first_nodes = (counts.cumsum(0) - counts).tolist()
        sees = torch.eye(int(counts.max()), dtype=torch.bool).repeat(clips, 1, 1).numpy()
        for path, number in nodes.items():
            clip = path[0]
            if (parent := nodes.get(path[:-1])) is not None:
                sees[clip, number - first_nodes[clip]] |= sees[clip, parent - first_nodes[clip]]
        parts = (
            node_clips,
            torch.tensor([path[-1] for path in nodes]),
            torch.tensor([len(path) - 2 for path in nodes]),
            torch.from_numpy(sees),
            torch.tensor([nodes[path] for path in paths]),
        )
        return cls(*(part.to(words.device) for part in parts))


def read_trie(network: Any, prefix: Prefix, trie: Trie, embeddings: Tensor) -> Tensor:
    """The hidden vector of each node, (nodes, width), from one pass over all of them."""
    grid = _Grid(trie.clip_index, len(prefix.mask))
    sees_prompt = prefix.mask[:, None].expand(-1, trie.sees.shape[1], -1)
    mask = torch.cat([sees_prompt, trie.sees], 2)[:, None]

    def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        all_keys = torch.cat([prefix.keys[layer], grid.pad(keys)], 2)
        all_values = torch.cat([prefix.values[layer], grid.pad(values)], 2)
        return grid.unpad(_attend(grid.pad(queries), all_keys, all_values, mask))

    return _run_layers(network, embeddings, prefix.lengths[trie.clip_index] + trie.depths, attend)


class Cache(NamedTuple):
    """The keys and values of some sentences' own tokens: for each layer, (sentences, key heads, length, head size)."""

    keys: list[Tensor]
    values: list[Tensor]


def read_next_tokens(
    network: Any, prefix: Prefix, clip_index: Tensor, cache: Cache, embeddings: Tensor
) -> tuple[Tensor, Cache]:
    """The hidden vector of one more token of each sentence, and the longer cache. `clip_index` must be sorted."""
    grid = _Grid(clip_index, len(prefix.mask))
    is_padding = ~prefix.mask[clip_index, None, None]
    longer = Cache([], [])

    def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        own_keys = torch.cat([cache.keys[layer], keys[:, :, None].float()], 2)
        own_values = torch.cat([cache.values[layer], values[:, :, None].float()], 2)
        longer.keys.append(own_keys)
        longer.values.append(own_values)
        with torch.autocast(queries.device.type, enabled=False):
            # (sentences, key heads, queries that share a key head, head size)
            grouped = queries.float().unflatten(1, (keys.shape[1], -1)) * queries.shape[2] ** -0.5
            on_prompt = _times_own_clip(grid, grouped, prefix.keys[layer].mT).masked_fill(is_padding, -torch.inf)
            on_sentence = grouped @ own_keys.mT
            weights = torch.cat([on_prompt, on_sentence], 3).softmax(3)
            on_prompt, on_sentence = weights.split([on_prompt.shape[3], on_sentence.shape[3]], 3)
            attended = _times_own_clip(grid, on_prompt, prefix.values[layer]) + _weighted_sum(on_sentence, own_values)
        return attended.flatten(1, 2).to(queries.dtype)

    positions = prefix.lengths[clip_index] + cache.keys[0].shape[2]
    return _run_layers(network, embeddings, positions, attend), longer


def _weighted_sum(weights: Tensor, values: Tensor) -> Tensor:
    """`weights @ values`. At the first word that is an outer product, which PyTorch would compile with Triton."""
    return weights * values if values.shape[-2] == 1 else weights @ values


def _times_own_clip(grid: _Grid, rows: Tensor, matrices: Tensor) -> Tensor:
    """`rows @ matrices[clip_index]`, without a copy of the matrices for each sentence."""
    padded = grid.pad(rows)  # (clips, key heads, sentences, queries, size)
    products = padded.flatten(2, 3) @ matrices.float()
    return grid.unpad(products.unflatten(2, padded.shape[2:4]))
