"""Hori et al.'s attention over time (equations 10, 15, 16) and over modalities (18 to 22).

A query is the decoder's state s at one word of one sentence. `clip_index`, (queries,), gives its clip.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from caption.models.layers.inputs import Prepared, Rows


class AttentionWeights(NamedTuple):
    """What a model looked at to choose a word. Each part is None where the model has no such mechanism."""

    time: list[Tensor] | None = None  # for each modality, (sentences, rows)
    modality: Tensor | None = None  # (sentences, modalities)
    fta: Tensor | None = None  # (sentences, steps)


class TimeMemory(NamedTuple):
    keys: Tensor  # V_A h_t + b_A: (clips, rows, attention)
    values: Tensor  # h_t: (clips, rows, width)
    mask: Tensor


class FusionMemory(NamedTuple):
    modalities: list[TimeMemory]
    present: Tensor  # (clips, modalities)


class OverTime(nn.Module):
    def __init__(self, width: int, hidden: int, size: int) -> None:
        super().__init__()
        self.query = nn.Linear(hidden, size, bias=False)  # W_A
        self.key = nn.Linear(width, size)  # V_A, b_A
        self.score = nn.Linear(size, 1, bias=False)  # w_A

    def encode_memory(self, rows: Rows) -> TimeMemory:
        return TimeMemory(self.key(rows.values), rows.values, rows.mask)

    def forward(self, memory: TimeMemory, clip_index: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """The content vector c, (queries, width), and the weights alpha, (queries, rows)."""
        keys = memory.keys.index_select(0, clip_index)
        energies = self.score(keys.add_(self.query(queries)[:, None]).tanh_())[..., 0]  # (16)
        alpha = energies.masked_fill(~memory.mask[clip_index], -torch.inf).softmax(1)  # (15)
        # (10), as one product in which a query's weights for other clips' rows are zero: cheaper than copying rows.
        clips, rows, width = memory.values.shape
        query_index = torch.arange(len(queries), device=queries.device)
        over_all_clips = alpha.new_zeros(len(queries), clips, rows).index_put((query_index, clip_index), alpha)
        return over_all_clips.flatten(1) @ memory.values.reshape(-1, width), alpha


class OverModalities(nn.Module):
    def __init__(self, widths: list[int], hidden: int, size: int) -> None:
        super().__init__()
        self.query = nn.Linear(hidden, size, bias=False)  # W_B
        self.keys = nn.ModuleList(nn.Linear(width, size) for width in widths)  # V_Bk, b_Bk
        self.score = nn.Linear(size, 1, bias=False)  # w_B

    def forward(self, contents: list[Tensor], present: Tensor, queries: Tensor) -> Tensor:
        """The weights beta, (queries, modalities)."""
        if len(contents) == 1:
            return queries.new_ones(len(queries), 1)
        projected = self.query(queries)
        energies = [self.score((projected + key(content)).tanh()) for key, content in zip(self.keys, contents)]  # (22)
        return torch.cat(energies, 1).masked_fill(~present, -torch.inf).softmax(1)  # (21)


class Fusion(nn.Module):
    """Attend over time within each modality, then sum the modalities: weighted (19, 20), or plainly (18)."""

    def __init__(self, widths: list[int], hidden: int, size: int, weighted: bool = True) -> None:
        super().__init__()
        self.over_time: Any = nn.ModuleList(OverTime(width, hidden, size) for width in widths)
        self.contents = nn.ModuleList(nn.Linear(width, hidden, bias=weighted) for width in widths)  # W_ck, b_ck
        self.over_modalities = OverModalities(widths, hidden, size) if weighted else None

    def encode_memory(self, encoded: Prepared) -> FusionMemory:
        memories = [attention.encode_memory(rows) for attention, rows in zip(self.over_time, encoded.rows)]
        return FusionMemory(memories, encoded.present)

    def forward(self, memory: FusionMemory, clip_index: Tensor, queries: Tensor) -> tuple[Tensor, AttentionWeights]:
        """The fused content, (queries, hidden), and the weights behind it."""
        contents = []
        alphas = []
        for attention, own_memory in zip(self.over_time, memory.modalities):
            content, alpha = attention(own_memory, clip_index, queries)
            contents.append(content)
            alphas.append(alpha)
        present = memory.present[clip_index]
        beta = None if self.over_modalities is None else self.over_modalities(contents, present, queries)
        projected = torch.stack([project(content) for project, content in zip(self.contents, contents)], 1)  # d_k
        weights = present if beta is None else beta
        return (weights[..., None] * projected).sum(1), AttentionWeights(alphas, beta)
