"""Hori et al.'s attention over time (equations 10, 15, 16) and over modalities (18 to 22).

A query is one word of one sentence; `owner`, (queries,), gives its clip.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from caption.models.base import Attention
from caption.models.layers.inputs import Prepared, Rows


class Keyed(NamedTuple):
    keys: Tensor  # V_A h_t + b_A: (clips, rows, attention)
    values: Tensor  # h_t: (clips, rows, width)
    mask: Tensor


class OverTime(nn.Module):
    def __init__(self, width: int, hidden: int, size: int) -> None:
        super().__init__()
        self.query = nn.Linear(hidden, size, bias=False)  # W_A
        self.key = nn.Linear(width, size)  # V_A, b_A
        self.score = nn.Linear(size, 1, bias=False)  # w_A

    def remember(self, rows: Rows) -> Keyed:
        return Keyed(self.key(rows.values), *rows)

    def forward(self, memory: Keyed, owner: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
        """The content vector (queries, width), and the weights (queries, rows)."""
        e = self.score(memory.keys.index_select(0, owner).add_(self.query(s)[:, None]).tanh_())[..., 0]  # (16)
        alpha = e.masked_fill(~memory.mask[owner], -torch.inf).softmax(1)  # (15)
        # (10), as one product in which a query's weights for other clips' rows are zero: cheaper than copying rows.
        clips, rows, width = memory.values.shape
        spread = alpha.new_zeros(len(s), clips, rows).index_put((torch.arange(len(s), device=s.device), owner), alpha)
        return spread.flatten(1) @ memory.values.reshape(-1, width), alpha


class OverModalities(nn.Module):
    def __init__(self, widths: list[int], hidden: int, size: int) -> None:
        super().__init__()
        self.query = nn.Linear(hidden, size, bias=False)  # W_B
        self.keys = nn.ModuleList(nn.Linear(width, size) for width in widths)  # V_Bk, b_Bk
        self.score = nn.Linear(size, 1, bias=False)  # w_B

    def forward(self, contents: list[Tensor], present: Tensor, s: Tensor) -> Tensor:
        """The weights (queries, modalities)."""
        if len(contents) == 1:
            return s.new_ones(len(s), 1)
        query = self.query(s)
        v = torch.cat([self.score((query + key(c)).tanh()) for key, c in zip(self.keys, contents)], 1)  # (22)
        return v.masked_fill(~present, -torch.inf).softmax(1)  # (21)


class Fusion(nn.Module):
    """Attend over time within each modality, then sum the modalities: weighted (19, 20), or plainly (18)."""

    def __init__(self, widths: list[int], hidden: int, size: int, weighted: bool = True) -> None:
        super().__init__()
        self.over_time = nn.ModuleList(OverTime(width, hidden, size) for width in widths)
        self.contents = nn.ModuleList(nn.Linear(width, hidden, bias=weighted) for width in widths)  # W_ck, b_ck
        self.over_modalities = OverModalities(widths, hidden, size) if weighted else None

    def remember(self, encoded: Prepared) -> tuple[list[Keyed], Tensor]:
        return [OverTime.remember(attend, rows) for attend, rows in zip(self.over_time, encoded.rows)], encoded.present  # type: ignore[arg-type]

    def forward(self, memory: tuple[list[Keyed], Tensor], owner: Tensor, s: Tensor) -> tuple[Tensor, Attention]:
        keyed, present = memory[0], memory[1][owner]
        contents, alphas = map(list, zip(*(attend(rows, owner, s) for attend, rows in zip(self.over_time, keyed))))
        beta = None if self.over_modalities is None else self.over_modalities(contents, present, s)
        d = torch.stack([project(c) for project, c in zip(self.contents, contents)], 1)
        return ((present if beta is None else beta)[..., None] * d).sum(1), Attention(alphas, beta)
