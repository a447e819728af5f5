"""The attention-based sentence generators of Hori et al. (2017)."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from caption.models.base import Attention, Captioner, State, Step, run_lstm, step_lstm, zero_state
from caption.models.layers.attention import Fusion, OverTime
from caption.models.layers.encoders import Encoders
from caption.models.layers.inputs import Modality, Prepared, Rows
from caption.runs.settings import TrainSettings


class _Generator(Captioner):
    """The decoder's state depends on the words alone, so a known sentence is attended to in one pass."""

    def __init__(self, modalities: list[Modality], words: int, settings: TrainSettings) -> None:
        super().__init__(modalities, words, settings)
        self.encoders = Encoders(modalities, settings)
        self.decoder = nn.LSTM(settings.embedding, settings.hidden)
        self.from_state = nn.Linear(settings.hidden, settings.hidden)  # W_s, b_s

    @abstractmethod
    def attend(self, memory: Any, owner: Tensor, s: Tensor) -> tuple[Tensor, Attention]: ...

    def _fuse(self, memory: Any, owner: Tensor, s: Tensor) -> tuple[Tensor, Attention]:
        d, attention = self.attend(memory, owner, s)
        return (self.from_state(s) + d).tanh(), attention  # g of (13), (17) or (19); `output` is (14)

    def start(self, memory: Any, owner: Tensor) -> State:
        return zero_state(owner, self.settings.hidden)

    def step(self, memory: Any, owner: Tensor, state: State, words: Tensor) -> Step:
        state = step_lstm(self.decoder, self.embed(words), state)  # (4)
        g, attention = self._fuse(memory, owner, state[0])
        return Step(g, state, attention)

    def teach(self, memory: Any, owner: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        s = run_lstm(self.decoder, self.embed(words), mask)[0][mask]
        return self._fuse(memory, owner[:, None].expand_as(mask)[mask], s)[0]


class TemporalAttention(_Generator):
    """Equations 6 to 16. Several features are attended to as one sequence."""

    def __init__(self, modalities: list[Modality], words: int, settings: TrainSettings) -> None:
        super().__init__(modalities, words, settings)
        self.width = max(self.encoders.widths)
        self.over_time = OverTime(self.width, settings.hidden, settings.attention)
        self.content = nn.Linear(self.width, settings.hidden, bias=False)  # W_c

    def remember(self, prepared: Prepared) -> Any:
        rows, present = self.encoders(prepared)
        values = torch.cat([nn.functional.pad(part.values, (0, self.width - part.values.shape[2])) for part in rows], 1)
        mask = torch.cat([part.mask & here[:, None] for part, here in zip(rows, present.T)], 1)
        return self.over_time.remember(Rows(values, mask)), [part.mask.shape[1] for part in rows]

    def attend(self, memory: Any, owner: Tensor, s: Tensor) -> tuple[Tensor, Attention]:
        c, alpha = self.over_time(memory[0], owner, s)
        return self.content(c), Attention(list(alpha.split(memory[1], 1)))


class AttentionalFusion(_Generator):
    """Equations 19 to 22."""

    weighted = True

    def __init__(self, modalities: list[Modality], words: int, settings: TrainSettings) -> None:
        super().__init__(modalities, words, settings)
        self.fusion = Fusion(self.encoders.widths, settings.hidden, settings.attention, self.weighted)

    def remember(self, prepared: Prepared) -> Any:
        return self.fusion.remember(self.encoders(prepared))

    def attend(self, memory: Any, owner: Tensor, s: Tensor) -> tuple[Tensor, Attention]:
        return self.fusion(memory, owner, s)


class NaiveFusion(AttentionalFusion):
    """Equations 17 and 18."""

    weighted = False
