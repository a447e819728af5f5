from typing import TYPE_CHECKING

import numpy as np

from featurize.engines.runtime import Compute, Runtime
from featurize.extractors.base import Extractor
from featurize.extractors.checkpoints import load_state, read_state
from featurize.files.downloads import Weights, from_file
from featurize.needs import Sound

if TYPE_CHECKING:
    import torch

URL = "https://github.com/harritaylor/torchvggish/releases/download/v0.1/vggish-10086976.pth"
SHA256 = "10086976245803799d9194e9a73d9b6c1549c71d1b80106f5cade5608a561f4b"
RATE, WINDOW, HOP, FFT, FRAMES, BANDS = 16_000, 400, 160, 512, 96, 64


def log_mel(batch: np.ndarray) -> np.ndarray:
    """(batch, samples) to (batch, 96, 64). The triangles are straight on the mel scale, unlike librosa's."""

    def mel(hertz: np.ndarray) -> np.ndarray:
        return 1127 * np.log1p(hertz / 700)

    frames = np.lib.stride_tricks.sliding_window_view(batch, WINDOW, axis=-1)[:, ::HOP]
    magnitude = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1], FFT))
    low, high = mel(np.array([125, 7500]))
    centres, spacing = np.linspace(low, high, BANDS + 2, retstep=True)
    triangles = 1 - np.abs(mel(np.fft.rfftfreq(FFT, 1 / RATE))[:, None] - centres[1:-1]) / spacing
    return np.log(magnitude @ triangles.clip(0) + 0.01).astype(np.float32)


class VGGish(Extractor):
    """VGGish's embedding, without PCA or quantising: 128 values for each 0.96 s of sound."""

    name = "vggish"

    weights: str | None = None

    def needs(self) -> Sound:
        return Sound(RATE, WINDOW + HOP * (FRAMES - 1), HOP * FRAMES)

    def width(self) -> int:
        return 128

    def checkpoint(self) -> Weights:
        return from_file(self.weights) if self.weights else from_file(URL, SHA256)

    def network(self) -> "torch.nn.Module":
        from torch import nn

        features, embeddings, before = nn.Sequential(), nn.Sequential(), 1
        for stage in ([64], [128], [256, 256], [512, 512]):
            for width in stage:
                features += nn.Sequential(nn.Conv2d(before, width, 3, padding=1, device="meta"), nn.ReLU(True))
                before = width
            features.append(nn.MaxPool2d(2))
        for before, width in ((12288, 4096), (4096, 4096), (4096, 128)):
            embeddings += nn.Sequential(nn.Linear(before, width, device="meta"), nn.ReLU(True))
        network = nn.ModuleDict({"features": features, "embeddings": embeddings})
        # The weights come from TensorFlow, which flattens (time, mel, channel).
        network.forward = lambda mels: embeddings(features(mels[:, None]).movedim(1, -1).flatten(1))
        path = self.checkpoint().path
        return load_state(network, read_state(path), path)

    def load(self, runtime: Runtime) -> Compute:
        embed = runtime.module(self.network())
        return lambda batch: embed(log_mel(batch))
