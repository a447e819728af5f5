"""Mel-frequency cepstral coefficients, with librosa's values.

librosa itself is not used, because at its first import it compiles for 20 seconds, in every worker.
"""

import numpy as np

from featurize.engines.runtime import Compute, Runtime
from featurize.extractors.base import Count, Extractor
from featurize.needs import Sound

SAMPLE_RATE = 16_000
WINDOW = 800  # samples
HOP = 400
POWER_FLOOR = 1e-10
# Slaney's mel scale is linear up to a knee, and logarithmic above it.
KNEE_HERTZ = 1000
KNEE_MEL = 15
LOG_HERTZ_PER_MEL = np.log(6.4) / 27


def _mel_filters(bands: int) -> np.ndarray:
    """(frequency bins, bands): triangles of equal area, evenly spaced in mels up to half the sample rate."""
    highest_mel = KNEE_MEL + np.log(SAMPLE_RATE / 2 / KNEE_HERTZ) / LOG_HERTZ_PER_MEL
    mels = np.linspace(0, highest_mel, bands + 2)
    edges = KNEE_HERTZ * np.where(mels < KNEE_MEL, mels / KNEE_MEL, np.exp(LOG_HERTZ_PER_MEL * (mels - KNEE_MEL)))
    low, peak, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(WINDOW, 1 / SAMPLE_RATE)[:, None]
    triangles = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).clip(0)
    # Rounded to float32 at the two points where librosa rounds, so that stores which were begun with it go on alike.
    return (triangles.astype(np.float32) * (2 / (high - low))).astype(np.float32).astype(np.float64)


def _dct_matrix(bands: int) -> np.ndarray:
    """(bands, coefficients) of the orthonormal DCT-II."""
    numbers = np.arange(bands)
    matrix = np.sqrt(2 / bands) * np.cos(np.pi / bands * np.outer(numbers + 0.5, numbers))
    matrix[:, 0] /= np.sqrt(2)
    return matrix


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
        periodic_hann = np.hanning(WINDOW + 1)[:-1]
        filters = _mel_filters(self.mel_bands)
        cosines = _dct_matrix(self.mel_bands)[:, : self.coefficients]

        def compute(batch: np.ndarray) -> np.ndarray:
            # In float64, so that no float32 value depends on the batch.
            frames = np.lib.stride_tricks.sliding_window_view(batch, WINDOW, axis=-1)[:, ::HOP]
            power = np.abs(np.fft.rfft(frames * periodic_hann)) ** 2  # (batch, stack, frequency bins)
            decibels = 10 * np.log10(np.maximum(power @ filters, POWER_FLOOR))
            cepstra = decibels @ cosines  # (batch, stack, coefficients)
            return cepstra.reshape(len(batch), -1).astype(np.float32)

        return compute
