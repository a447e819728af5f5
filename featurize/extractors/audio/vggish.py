"""VGGish (Hershey et al., 2017), with the weights of the torchvggish port."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from featurize.engines.runtime import Compute, NetworkSpec, Runtime
from featurize.extractors.base import Build, NetworkExtractor
from featurize.extractors.checkpoints import load_state, read_state
from featurize.files.downloads import Weights, from_file
from featurize.needs import Sound

if TYPE_CHECKING:
    import torch

URL = "https://github.com/harritaylor/torchvggish/releases/download/v0.1/vggish-10086976.pth"
SHA256 = "10086976245803799d9194e9a73d9b6c1549c71d1b80106f5cade5608a561f4b"
SAMPLE_RATE = 16_000
WINDOW = 400  # samples
HOP = 160
FFT_SIZE = 512
FRAMES = 96
MEL_BANDS = 64
HERTZ_RANGE = (125, 7500)
LOG_OFFSET = 0.01
STAGES = ((64,), (128,), (256, 256), (512, 512))  # the widths of the convolutions before each max-pool
EMBEDDING_WIDTHS = (12288, 4096, 4096, 128)


def _htk_mel(hertz: np.ndarray) -> np.ndarray:
    return 1127 * np.log1p(hertz / 700)


def _mel_filters() -> np.ndarray:
    """(frequency bins, bands). The triangles are straight on the mel scale, unlike librosa's."""
    lowest, highest = _htk_mel(np.array(HERTZ_RANGE))
    edges, spacing = np.linspace(lowest, highest, MEL_BANDS + 2, retstep=True)
    bins = _htk_mel(np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE))
    return (1 - np.abs(bins[:, None] - edges[1:-1]) / spacing).clip(0)


def log_mel(batch: np.ndarray) -> np.ndarray:
    """(batch, samples) to the network's input, (batch, 96, 64)."""
    frames = np.lib.stride_tricks.sliding_window_view(batch, WINDOW, axis=-1)[:, ::HOP]
    periodic_hann = np.hanning(WINDOW + 1)[:-1]
    magnitude = np.abs(np.fft.rfft(frames * periodic_hann, FFT_SIZE))
    return np.log(magnitude @ _mel_filters() + LOG_OFFSET).astype(np.float32)


class VGGish(NetworkExtractor):
    """VGGish's embedding, without PCA or quantising: 128 values for each 0.96 s of sound."""

    name = "vggish"

    weights: str | None = None

    def needs(self) -> Sound:
        return Sound(SAMPLE_RATE, WINDOW + HOP * (FRAMES - 1), HOP * FRAMES)

    def width(self) -> int:
        return EMBEDDING_WIDTHS[-1]

    def checkpoint(self) -> Weights:
        return from_file(self.weights) if self.weights else from_file(URL, SHA256)

    def network(self) -> "torch.nn.Module":
        """From log-mel patches, (batch, 96, 64), to embeddings."""
        from torch import nn

        features = nn.Sequential()
        in_channels = 1
        for widths in STAGES:
            for width in widths:
                features.append(nn.Conv2d(in_channels, width, 3, padding=1, device="meta"))
                features.append(nn.ReLU(inplace=True))
                in_channels = width
            features.append(nn.MaxPool2d(2))

        embeddings = nn.Sequential()
        for in_features, out_features in itertools.pairwise(EMBEDDING_WIDTHS):
            embeddings.append(nn.Linear(in_features, out_features, device="meta"))
            embeddings.append(nn.ReLU(inplace=True))

        def forward(mels: "torch.Tensor") -> "torch.Tensor":
            maps = features(mels[:, None])
            # The weights come from TensorFlow, which flattens (time, mel, channel).
            return embeddings(maps.movedim(1, -1).flatten(1))

        network = nn.ModuleDict({"features": features, "embeddings": embeddings})
        network.forward = forward
        path = self.checkpoint().path
        return load_state(network, read_state(path), path)

    def input_shape(self) -> tuple[int, ...]:
        return (FRAMES, MEL_BANDS)

    def run(self, runtime: Runtime, build: Build, key: str) -> Compute:
        embed = runtime.load(NetworkSpec(build, key, self.input_shape()))
        return lambda batch: embed(log_mel(batch))
