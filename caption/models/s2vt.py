"""S2VT (Venugopalan et al., 2015): two stacked LSTMs read the frames, and then go on to write the words."""

import torch
from torch import Tensor, nn

from caption.models.base import Captioner, State, Step, run_lstm, step_lstm
from caption.models.layers.inputs import Modality, Prepared, on_common_steps
from caption.runs.settings import TrainSettings


class S2vt(Captioner):
    """While frames are read the word input is zero, and while words are written the frame input is."""

    def __init__(self, modalities: list[Modality], words: int, settings: TrainSettings) -> None:
        super().__init__(modalities, words, settings)
        self.projection = nn.Linear(sum(modality.width for modality in modalities), settings.projection)
        self.frames = nn.LSTM(settings.projection, settings.hidden, batch_first=True)
        self.language = nn.LSTM(settings.hidden + settings.embedding, settings.hidden, batch_first=True)

    def remember(self, prepared: Prepared) -> State:
        seen, lower = self.frames(self.projection(self.dropout(on_common_steps(prepared, self.settings.steps))))
        _, upper = self.language(nn.functional.pad(seen, (0, self.settings.embedding)))
        return tuple(part[0] for part in (*lower, *upper))

    def start(self, memory: State, owner: Tensor) -> State:
        return tuple(part.index_select(0, owner) for part in memory)

    def step(self, memory: State, owner: Tensor, state: State, words: Tensor) -> Step:
        lower = step_lstm(self.frames, state[0].new_zeros(len(words), self.settings.projection), state[:2])
        upper = step_lstm(self.language, torch.cat([lower[0], self.embed(words)], 1), state[2:])
        return Step(upper[0], (*lower, *upper))

    def teach(self, memory: State, owner: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        # The lower LSTM never sees a word, so it runs once for each clip.
        blank = memory[0].new_zeros(len(memory[0]), words.shape[1], self.settings.projection)
        lower = self.frames(blank, (memory[0][None], memory[1][None]))[0].index_select(0, owner)
        joined = torch.cat([lower, self.embed(words)], 2)
        return run_lstm(self.language, joined, mask, self.start(memory[2:], owner))[0][mask]
