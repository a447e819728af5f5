"""Kim et al. (2020): feature temporal attention (FTA) and feature word attention (FWA)."""

import math

import torch
from torch import Tensor, nn

from caption.models.base import Attention, Captioner, State, Step, step_lstm, zero_state
from caption.models.layers.inputs import Modality, Prepared, on_common_steps
from caption.runs.settings import TrainSettings


class FeatureEncoder(nn.Module):
    def __init__(self, size: int, steps: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(size, size, batch_first=True)  # LSTM_T
        self.gate = nn.Linear(size, 1)  # W_T, b_T
        nn.init.constant_(self.gate.bias, -math.log(steps))  # so that the weights start with a sum near 1

    def forward(self, v: Tensor) -> Tensor:
        """a_T, (clips, steps), from v, (clips, steps, size)."""
        return self.gate(self.lstm(v)[0])[..., 0].sigmoid()  # (1), (2)


class FtaFwa(Captioner):
    def __init__(self, modalities: list[Modality], words: int, settings: TrainSettings) -> None:
        super().__init__(modalities, words, settings, output_bias=False)  # W_o of (6)
        size = settings.projection
        self.projection = nn.Linear(sum(modality.width for modality in modalities), size)
        self.fta = FeatureEncoder(size, settings.steps) if settings.fta else None
        self.fwa = nn.Linear(settings.hidden + size, size) if settings.fwa else None  # W_U, b_U
        self.decoder = nn.LSTM(size + settings.embedding, settings.hidden)  # LSTM_U

    def remember(self, prepared: Prepared) -> tuple[Tensor, Tensor | None]:
        v = self.projection(self.dropout(on_common_steps(prepared, self.settings.steps)))
        if self.fta is None:
            return v.mean(1), None
        a = self.fta(v)
        return (a[..., None] * v).sum(1), a  # (3)

    def start(self, memory: tuple[Tensor, Tensor | None], owner: Tensor) -> State:
        return zero_state(owner, self.settings.hidden)

    def step(self, memory: tuple[Tensor, Tensor | None], owner: Tensor, state: State, words: Tensor) -> Step:
        x, a = self.dropout(memory[0].index_select(0, owner)), memory[1]
        if self.fwa is not None:
            x = self.fwa(torch.cat([state[0], x], 1)).sigmoid() * x  # (4)
        state = step_lstm(self.decoder, torch.cat([x, self.embed(words)], 1), state)  # (5)
        return Step(state[0], state, Attention(fta=None if a is None else a[owner]))
