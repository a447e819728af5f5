"""Find where someone speaks, with Silero VAD (Silero Team, 2024).

The weights are those of the `silero-vad` package. The package itself is not imported: that would set PyTorch to one
thread for the whole process, and its TorchScript model takes one frame a call.
"""

from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional

FRAME = 512  # samples at 16 kHz
FRAME_SECONDS = 0.032
CONTEXT = 64  # samples of the frame before
# A run of frames above the lower probability is speech if part of it is above the higher one.
LOW_PROBABILITY = 0.2
HIGH_PROBABILITY = 0.5
MIN_HIGH_FRAMES = 4


class VoiceActivity(nn.Module):
    """From frames of samples, (frames, FRAME), to the probability that each holds speech."""

    def __init__(self, weights: Path) -> None:
        super().__init__()
        self.stft_conv = nn.Conv1d(1, 258, 256, stride=128, bias=False)
        self.conv1 = nn.Conv1d(129, 128, 3, padding=1)
        self.conv2 = nn.Conv1d(128, 64, 3, stride=2, padding=1)
        self.conv3 = nn.Conv1d(64, 64, 3, stride=2, padding=1)
        self.conv4 = nn.Conv1d(64, 128, 3, padding=1)
        self.lstm = nn.LSTM(128, 128)
        self.final_conv = nn.Conv1d(128, 1, 1)
        state = safetensors.torch.load_file(weights)
        for key in [key for key in state if key.startswith("lstm_cell.")]:
            state[f"lstm.{key.removeprefix('lstm_cell.')}_l0"] = state.pop(key)
        self.load_state_dict(state)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        context = functional.pad(frames[:-1, -CONTEXT:], (0, 0, 1, 0))
        samples = functional.pad(torch.cat([context, frames], 1), (0, CONTEXT), "reflect")
        real, imaginary = self.stft_conv(samples[:, None]).chunk(2, 1)
        states = torch.hypot(real, imaginary)  # (frames, 129, 4)
        for convolution in (self.conv1, self.conv2, self.conv3, self.conv4):
            states = convolution(states).relu()
        states, _ = self.lstm(states[:, :, 0])  # (frames, 128)
        return self.final_conv(states.relu().T).sigmoid()[0]

    @torch.inference_mode()
    def find_speech(self, frames: np.ndarray) -> np.ndarray:
        """For each frame of speech its probability, and for the other frames 0."""
        probabilities = self(torch.from_numpy(frames)).numpy()
        is_speech = np.zeros(len(frames), bool)
        for run in runs_of(probabilities > LOW_PROBABILITY):
            is_speech[run] = (probabilities[run] > HIGH_PROBABILITY).sum() >= MIN_HIGH_FRAMES
        return probabilities * is_speech


def runs_of(flags: np.ndarray) -> list[slice]:
    """Each run of true values. `flags` may be empty, as for a window in which nobody speaks."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return [slice(start, stop) for start, stop in zip(edges[::2], edges[1::2])]
