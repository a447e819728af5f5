"""Hori et al., equations 1 to 5: the encoder's last state starts the decoder."""

from typing import Any

import torch
from torch import Tensor, nn

from caption.models.base import Captioner, Step
from caption.models.layers.inputs import Modality, Prepared
from caption.models.layers.lstm import State, run_lstm, select_state, step_lstm
from caption.models.settings import ModelSettings


class Seq2Seq(Captioner):
    """Each feature has its own encoder, and their last states are averaged."""

    def __init__(self, modalities: list[Modality], vocabulary_size: int, settings: ModelSettings) -> None:
        super().__init__(modalities, vocabulary_size, settings)
        self.encoders: Any = nn.ModuleList(nn.LSTM(modality.width, settings.hidden) for modality in modalities)
        self.decoder = nn.LSTM(settings.embedding, settings.hidden)

    def encode_memory(self, prepared: Prepared) -> State:
        hidden_states = []
        cell_states = []
        for encoder, (values, mask) in zip(self.encoders, prepared.rows):
            _, (hidden, cell) = run_lstm(encoder, self.dropout(values), mask)  # (1)
            hidden_states.append(hidden)
            cell_states.append(cell)
        shares = (prepared.present / prepared.present.sum(1, keepdim=True)).T[..., None]  # (modalities, clips, 1)
        return (shares * torch.stack(hidden_states)).sum(0), (shares * torch.stack(cell_states)).sum(0)

    def initial_state(self, memory: State, clip_index: Tensor) -> State:
        return select_state(memory, clip_index)

    def step(self, memory: State, clip_index: Tensor, state: State, words: Tensor) -> Step:
        state = step_lstm(self.decoder, self.embed(words), state)  # (4); `output` is (2)
        return Step(state[0], state)

    def teacher_force(self, memory: State, clip_index: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        outputs, _ = run_lstm(self.decoder, self.embed(words), mask, self.initial_state(memory, clip_index))
        return outputs[mask]
