"""S2VT (Venugopalan et al., 2015): two stacked LSTMs read the frames, and then go on to write the words."""

import torch
from torch import Tensor, nn

from caption.models.base import Captioner, Step
from caption.models.layers.inputs import Modality, Prepared, on_common_steps
from caption.models.layers.lstm import State, run_lstm, select_state, step_lstm
from caption.models.settings import ModelSettings, Size

# The memory and the state hold the hidden and cell state of the lower LSTM, then those of the upper one.
LOWER = slice(0, 2)
UPPER = slice(2, 4)


class S2vtSettings(ModelSettings):
    projection: Size = 512
    steps: Size = 8


class S2vt(Captioner):
    """While frames are read the word input is zero, and while words are written the frame input is."""

    settings_class = S2vtSettings
    settings: S2vtSettings

    def __init__(self, modalities: list[Modality], vocabulary_size: int, settings: S2vtSettings) -> None:
        super().__init__(modalities, vocabulary_size, settings)
        self.projection = nn.Linear(sum(modality.width for modality in modalities), settings.projection)
        self.frames = nn.LSTM(settings.projection, settings.hidden, batch_first=True)
        self.language = nn.LSTM(settings.hidden + settings.embedding, settings.hidden, batch_first=True)

    def encode_memory(self, prepared: Prepared) -> State:
        features = self.projection(self.dropout(on_common_steps(prepared, self.settings.steps)))
        lower_outputs, lower_state = self.frames(features)
        _, upper_state = self.language(nn.functional.pad(lower_outputs, (0, self.settings.embedding)))
        return tuple(part[0] for part in (*lower_state, *upper_state))

    def initial_state(self, memory: State, clip_index: Tensor) -> State:
        return select_state(memory, clip_index)

    def step(self, memory: State, clip_index: Tensor, state: State, words: Tensor) -> Step:
        no_frame = state[0].new_zeros(len(words), self.settings.projection)
        lower_state = step_lstm(self.frames, no_frame, state[LOWER])
        upper_state = step_lstm(self.language, torch.cat([lower_state[0], self.embed(words)], 1), state[UPPER])
        return Step(upper_state[0], (*lower_state, *upper_state))

    def teacher_force(self, memory: State, clip_index: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        # The lower LSTM never sees a word, so it runs once for each clip.
        hidden, cell = memory[LOWER]
        no_frames = hidden.new_zeros(len(hidden), words.shape[1], self.settings.projection)
        lower_outputs, _ = self.frames(no_frames, (hidden[None], cell[None]))
        upper_inputs = torch.cat([lower_outputs.index_select(0, clip_index), self.embed(words)], 2)
        upper_outputs, _ = run_lstm(self.language, upper_inputs, mask, select_state(memory[UPPER], clip_index))
        return upper_outputs[mask]
