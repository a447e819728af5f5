"""Hori et al., equations 1 to 5: the encoder's last state starts the decoder."""

from typing import Any

import torch
from torch import Tensor, nn

from caption.models.base import Captioner, State, Step, run_lstm, step_lstm
from caption.models.layers.inputs import Modality, Prepared
from caption.runs.settings import TrainSettings


class Seq2Seq(Captioner):
    """Each feature has its own encoder, and their last states are averaged."""

    def __init__(self, modalities: list[Modality], words: int, settings: TrainSettings) -> None:
        super().__init__(modalities, words, settings)
        self.encoders: Any = nn.ModuleList(nn.LSTM(modality.width, settings.hidden) for modality in modalities)
        self.decoder = nn.LSTM(settings.embedding, settings.hidden)

    def remember(self, prepared: Prepared) -> State:
        shares = (prepared.present / prepared.present.sum(1, keepdim=True)).T[..., None]
        last = [
            run_lstm(lstm, self.dropout(values), mask)[1] for lstm, (values, mask) in zip(self.encoders, prepared.rows)
        ]
        return tuple((shares * torch.stack(part)).sum(0) for part in zip(*last))  # (1)

    def start(self, memory: State, owner: Tensor) -> State:
        return tuple(part.index_select(0, owner) for part in memory)

    def step(self, memory: State, owner: Tensor, state: State, words: Tensor) -> Step:
        state = step_lstm(self.decoder, self.embed(words), state)  # (4); `output` is (2)
        return Step(state[0], state)

    def teach(self, memory: State, owner: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        return run_lstm(self.decoder, self.embed(words), mask, self.start(memory, owner))[0][mask]
