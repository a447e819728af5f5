"""The attention-based sentence generators of Hori et al. (2017)."""

from abc import abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from caption.models.base import Captioner, Step
from caption.models.layers.attention import AttentionWeights, Fusion, FusionMemory, OverTime, TimeMemory
from caption.models.layers.encoders import AttentionSettings, Encoders
from caption.models.layers.inputs import Modality, Prepared, Rows
from caption.models.layers.lstm import State, run_lstm, step_lstm, zero_state


class _Generator(Captioner):
    """The decoder's state s depends on the words alone, so a known sentence is attended to in one pass."""

    settings_class = AttentionSettings

    def __init__(self, modalities: list[Modality], vocabulary_size: int, settings: AttentionSettings) -> None:
        super().__init__(modalities, vocabulary_size, settings)
        self.encoders = Encoders(modalities, settings)
        self.decoder = nn.LSTM(settings.embedding, settings.hidden)
        self.from_state = nn.Linear(settings.hidden, settings.hidden)  # W_s, b_s

    @abstractmethod
    def attend(self, memory: Any, clip_index: Tensor, queries: Tensor) -> tuple[Tensor, AttentionWeights]:
        """What the video adds to each decoder state, (queries, hidden), and the weights behind it."""

    def _fuse(self, memory: Any, clip_index: Tensor, queries: Tensor) -> tuple[Tensor, AttentionWeights]:
        content, attention = self.attend(memory, clip_index, queries)
        return (self.from_state(queries) + content).tanh(), attention  # g of (13), (17) or (19); `output` is (14)

    def initial_state(self, memory: Any, clip_index: Tensor) -> State:
        return zero_state(clip_index, self.settings.hidden)

    def step(self, memory: Any, clip_index: Tensor, state: State, words: Tensor) -> Step:
        state = step_lstm(self.decoder, self.embed(words), state)  # (4)
        fused, attention = self._fuse(memory, clip_index, state[0])
        return Step(fused, state, attention)

    def teacher_force(self, memory: Any, clip_index: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        states, _ = run_lstm(self.decoder, self.embed(words), mask)
        clip_of_word = clip_index[:, None].expand_as(mask)[mask]
        fused, _ = self._fuse(memory, clip_of_word, states[mask])
        return fused


class JoinedMemory(NamedTuple):
    sequence: TimeMemory  # the rows of all modalities, end to end
    lengths: list[int]  # of each modality's part


class TemporalAttention(_Generator):
    """Equations 6 to 16. Several features are attended to as one sequence."""

    def __init__(self, modalities: list[Modality], vocabulary_size: int, settings: AttentionSettings) -> None:
        super().__init__(modalities, vocabulary_size, settings)
        self.width = max(self.encoders.widths)
        self.over_time = OverTime(self.width, settings.hidden, settings.attention)
        self.content = nn.Linear(self.width, settings.hidden, bias=False)  # W_c

    def encode_memory(self, prepared: Prepared) -> JoinedMemory:
        parts, present = self.encoders(prepared)
        widened = [nn.functional.pad(part.values, (0, self.width - part.values.shape[2])) for part in parts]
        masks = [part.mask & has_modality[:, None] for part, has_modality in zip(parts, present.T)]
        sequence = Rows(torch.cat(widened, 1), torch.cat(masks, 1))
        return JoinedMemory(self.over_time.encode_memory(sequence), [mask.shape[1] for mask in masks])

    def attend(self, memory: JoinedMemory, clip_index: Tensor, queries: Tensor) -> tuple[Tensor, AttentionWeights]:
        content, alpha = self.over_time(memory.sequence, clip_index, queries)
        return self.content(content), AttentionWeights(time=list(alpha.split(memory.lengths, 1)))


class AttentionalFusion(_Generator):
    """Equations 19 to 22."""

    weighted = True

    def __init__(self, modalities: list[Modality], vocabulary_size: int, settings: AttentionSettings) -> None:
        super().__init__(modalities, vocabulary_size, settings)
        self.fusion = Fusion(self.encoders.widths, settings.hidden, settings.attention, self.weighted)

    def encode_memory(self, prepared: Prepared) -> FusionMemory:
        return self.fusion.encode_memory(self.encoders(prepared))

    def attend(self, memory: FusionMemory, clip_index: Tensor, queries: Tensor) -> tuple[Tensor, AttentionWeights]:
        return self.fusion(memory, clip_index, queries)


class NaiveFusion(AttentionalFusion):
    """Equations 17 and 18."""

    weighted = False
