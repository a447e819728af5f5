"""Kim et al. (2020): feature temporal attention (FTA) and feature word attention (FWA)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from caption.models.base import Captioner, Step
from caption.models.layers.attention import AttentionWeights
from caption.models.layers.inputs import Modality, Prepared, on_common_steps
from caption.models.layers.lstm import State, step_lstm, zero_state
from caption.models.settings import ModelSettings, Size


class FtaFwaSettings(ModelSettings):
    projection: Size = 512
    steps: Size = 8
    fta: bool = True
    fwa: bool = True


class VideoMemory(NamedTuple):
    vector: Tensor  # (clips, projection)
    step_weights: Tensor | None  # a_T: (clips, steps), or None without FTA


class FeatureTemporalAttention(nn.Module):
    def __init__(self, size: int, steps: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(size, size, batch_first=True)  # LSTM_T
        self.gate = nn.Linear(size, 1)  # W_T, b_T
        nn.init.constant_(self.gate.bias, -math.log(steps))  # so that the weights start with a sum near 1

    def forward(self, features: Tensor) -> Tensor:
        """a_T, (clips, steps), from v, (clips, steps, size)."""
        states, _ = self.lstm(features)  # (1)
        return self.gate(states)[..., 0].sigmoid()  # (2)


class FtaFwa(Captioner):
    settings_class = FtaFwaSettings
    settings: FtaFwaSettings

    def __init__(self, modalities: list[Modality], vocabulary_size: int, settings: FtaFwaSettings) -> None:
        super().__init__(modalities, vocabulary_size, settings, output_bias=False)  # W_o of (6)
        size = settings.projection
        self.projection = nn.Linear(sum(modality.width for modality in modalities), size)
        self.fta = FeatureTemporalAttention(size, settings.steps) if settings.fta else None
        self.fwa = nn.Linear(settings.hidden + size, size) if settings.fwa else None  # W_U, b_U
        self.decoder = nn.LSTM(size + settings.embedding, settings.hidden)  # LSTM_U

    def encode_memory(self, prepared: Prepared) -> VideoMemory:
        features = self.projection(self.dropout(on_common_steps(prepared, self.settings.steps)))
        if self.fta is None:
            return VideoMemory(features.mean(1), None)
        step_weights = self.fta(features)
        return VideoMemory((step_weights[..., None] * features).sum(1), step_weights)  # (3)

    def initial_state(self, memory: VideoMemory, clip_index: Tensor) -> State:
        return zero_state(clip_index, self.settings.hidden)

    def step(self, memory: VideoMemory, clip_index: Tensor, state: State, words: Tensor) -> Step:
        video = self.dropout(memory.vector.index_select(0, clip_index))
        if self.fwa is not None:
            video = self.fwa(torch.cat([state[0], video], 1)).sigmoid() * video  # (4)
        state = step_lstm(self.decoder, torch.cat([video, self.embed(words)], 1), state)  # (5)
        step_weights = None if memory.step_weights is None else memory.step_weights[clip_index]
        return Step(state[0], state, AttentionWeights(fta=step_weights))
