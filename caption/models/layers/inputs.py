"""What every model does to its features first: normalise them, and deal with absent and dropped rows."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from caption.models.settings import ModelSettings


@dataclass(frozen=True)
class Modality:
    """One of a model's inputs: a feature whose rows have `width` values."""

    name: str
    width: int
    sound: bool = False


class Rows(NamedTuple):
    """One modality of a batch, padded to at least one row. The real rows come first."""

    values: Tensor  # (clips, rows, width)
    mask: Tensor  # (clips, rows)


class Prepared(NamedTuple):
    """Every clip has at least one real row of each modality: zeros where `present` is false."""

    rows: list[Rows]
    present: Tensor  # (clips, modalities); all true unless the setting `absent` is "mask"


class Normalizer(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.std


class Preparation(nn.Module):
    def __init__(self, modalities: list[Modality], settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.normalizers = nn.ModuleList(Normalizer(modality.width) for modality in modalities)

    def forward(self, inputs: list[Rows]) -> Prepared:
        present = torch.stack([rows.mask.any(1) for rows in inputs], 1)
        if self.training and self.settings.modality_dropout:
            present = _drop(present, self.settings.modality_dropout)
        prepared = []
        for (values, mask), normalize, has_modality in zip(inputs, self.normalizers, present.T):
            mask = mask & has_modality[:, None]
            if self.training and self.settings.frame_dropout:
                values, mask = _drop_rows(Rows(values, mask), self.settings.frame_dropout)
            values = normalize(values) * mask[..., None]
            is_first_row = torch.arange(mask.shape[1], device=mask.device) == 0
            prepared.append(Rows(values, mask | is_first_row))
        if self.settings.absent == "zeros":
            return Prepared(prepared, torch.ones_like(present))
        has_nothing = ~present.any(1, keepdim=True)  # such a clip gets zeros, because attention needs something
        return Prepared(prepared, present | has_nothing)


def _drop(mask: Tensor, share: float) -> Tensor:
    """Clear a share of each clip's true values, but never all of them."""
    kept = mask & (torch.rand(mask.shape, device=mask.device) >= share)
    return torch.where(kept.any(1, keepdim=True), kept, mask)


def _drop_rows(rows: Rows, share: float) -> Rows:
    """The rows that are left move to the front."""
    mask, order = _drop(rows.mask, share).sort(dim=1, descending=True, stable=True)
    return Rows(rows.values.take_along_dim(order[..., None], 1), mask)


def rows_at_steps(lengths: Tensor, steps: int) -> Tensor:
    """(clips, steps): the row at the middle of each of `steps` equal parts of a clip."""
    return (2 * torch.arange(steps, device=lengths.device) + 1) * lengths[:, None] // (2 * steps)


def on_common_steps(prepared: Prepared, steps: int) -> Tensor:
    """All modalities side by side, (clips, steps, total width), for the models that take one sequence."""
    resampled = []
    for values, mask in prepared.rows:
        chosen = rows_at_steps(mask.sum(1), steps)
        resampled.append(values.take_along_dim(chosen[..., None], 1))
    return torch.cat(resampled, 2)
