"""Mel-frequency cepstral coefficients, by librosa."""

import numpy as np

from featurize.engines.runtime import Compute, Runtime
from featurize.extractors.base import Count, Extractor
from featurize.needs import Sound

SAMPLE_RATE = 16_000
WINDOW = 800  # samples
HOP = 400
POWER_FLOOR = 1e-10


class Mfcc(Extractor):
    """13 MFCCs of 50 ms windows every 25 ms, 20 frames to a row: 260 values for each half second."""

    name = "mfcc"

    coefficients: Count = 13
    mel_bands: Count = 40
    stack: Count = 20

    def needs(self) -> Sound:
        return Sound(SAMPLE_RATE, WINDOW + HOP * (self.stack - 1), HOP * self.stack)

    def width(self) -> int:
        return min(self.coefficients, self.mel_bands) * self.stack

    def load(self, runtime: Runtime) -> Compute:
        from librosa import power_to_db
        from librosa.feature import melspectrogram, mfcc

        def compute(batch: np.ndarray) -> np.ndarray:
            # In float64, so that no float32 value depends on the batch. `top_db` would depend on the batch's peak.
            power = melspectrogram(
                y=batch.astype(np.float64),
                sr=SAMPLE_RATE,
                n_fft=WINDOW,
                hop_length=HOP,
                n_mels=self.mel_bands,
                center=False,
            )
            decibels = power_to_db(power, amin=POWER_FLOOR, top_db=None)
            cepstra = mfcc(S=decibels, n_mfcc=self.coefficients)  # (batch, coefficients, stack)
            return cepstra.transpose(0, 2, 1).reshape(len(batch), -1).astype(np.float32)

        return compute
