"""The interface that the training loop and the search use."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from caption.models.layers.inputs import Modality, Preparation, Prepared, Rows
from caption.runs.settings import TrainSettings

State = tuple[Tensor, ...]  # each has one entry for each sentence along its first axis


class Attention(NamedTuple):
    """What a model looked at to choose a word. Each part is None where the model has no such mechanism."""

    time: list[Tensor] | None = None  # for each modality, (sentences, rows)
    modality: Tensor | None = None  # (sentences, modalities)
    fta: Tensor | None = None  # (sentences, steps)


class Step(NamedTuple):
    hidden: Tensor  # (sentences, hidden), which `output` turns into word scores
    state: State
    attention: Attention = Attention()


class Captioner(nn.Module, ABC):
    """Encode each clip once, then step. `owner`, (sentences,), gives the clip that each sentence describes."""

    def __init__(
        self, modalities: list[Modality], words: int, settings: TrainSettings, output_bias: bool = True
    ) -> None:
        super().__init__()
        self.modalities, self.settings = modalities, settings
        self.prepare = Preparation(modalities, settings)
        self.embedding = nn.Embedding(words, settings.embedding)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(settings.hidden, words, bias=output_bias)

    @abstractmethod
    def remember(self, prepared: Prepared) -> Any:
        """All that does not depend on the words."""

    @abstractmethod
    def start(self, memory: Any, owner: Tensor) -> State: ...

    @abstractmethod
    def step(self, memory: Any, owner: Tensor, state: State, words: Tensor) -> Step:
        """Take in each sentence's previous word."""

    def encode(self, inputs: list[Rows]) -> Any:
        return self.remember(self.prepare(inputs))

    def embed(self, words: Tensor) -> Tensor:
        return self.dropout(self.embedding(words))

    def logits(self, hidden: Tensor) -> Tensor:
        return self.output(self.dropout(hidden))

    def teach(self, memory: Any, owner: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        """The hidden vector after each of `words[mask]`. A model that can do without the loop overrides this."""
        state, alive = self.start(memory, owner), torch.arange(len(words), device=words.device)
        found, places = [], []
        for position in range(words.shape[1]):
            going_on = mask[alive, position]
            alive, state = alive[going_on], tuple(part[going_on] for part in state)
            hidden, state, _ = self.step(memory, owner[alive], state, words[alive, position])
            found.append(hidden)
            places.append(alive * words.shape[1] + position)
        return torch.cat(found)[torch.cat(places).argsort()]


def zero_state(owner: Tensor, size: int) -> State:
    return (torch.zeros(len(owner), size, device=owner.device),) * 2


def run_lstm(lstm: nn.LSTM, values: Tensor, mask: Tensor, state: State | None = None) -> tuple[Tensor, State]:
    """Over the real rows alone, so that padding costs nothing and changes nothing."""
    packed = nn.utils.rnn.pack_padded_sequence(values, mask.sum(1).cpu(), batch_first=True, enforce_sorted=False)
    outputs, (h, c) = lstm(packed, state and tuple(part[None].contiguous() for part in state))
    padded, _ = nn.utils.rnn.pad_packed_sequence(outputs, batch_first=True, total_length=mask.shape[1])
    return padded, (h[0], c[0])


def step_lstm(lstm: nn.LSTM, values: Tensor, state: State) -> State:
    # The cell alone: for one step, the sequence kernel spends longer preparing its weights than using them.
    weights = lstm.weight_ih_l0, lstm.weight_hh_l0, lstm.bias_ih_l0, lstm.bias_hh_l0
    return tuple(torch.lstm_cell(values, [state[0], state[1]], *weights))  # type: ignore[arg-type]
