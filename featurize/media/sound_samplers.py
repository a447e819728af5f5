"""Place decoded sound on the clip's clock, resample it, and cut it into windows."""

import math
from collections.abc import Iterator

import av
import numpy as np

from featurize.media.item import Item
from featurize.needs import Sound

SLACK_SECONDS = 0.05  # timestamps wobble; a step smaller than this is no gap


class Mixer:
    """The mean of a frame's channels, whatever its sample format."""

    def __init__(self) -> None:
        self.form: tuple[object, ...] = ()

    def __call__(self, frame: av.AudioFrame) -> np.ndarray:
        form = (frame.format.name, frame.layout.name, frame.sample_rate)
        if form != self.form:
            self.form, self.converter = form, av.AudioResampler("flt")
        packed = np.concatenate([part.to_ndarray()[0] for part in self.converter.resample(frame)])
        channels = frame.layout.nb_channels
        return packed.reshape(-1, channels) @ np.full(channels, 1 / channels, np.float32)


class SoundSampler:
    """Takes mono blocks at their seconds in the file, and gives the windows between `start` and `end`."""

    def __init__(self, needs: Sound, start: float, end: float) -> None:
        self.needs = needs
        self.first = round(start * needs.rate)
        self.last = round(end * needs.rate) if math.isfinite(end) else math.inf
        self.rate = 0  # of the source
        self.fed = self.made = 0  # the next sample's position in the file, before and after resampling
        self.taken = self.windows = 0  # samples and windows of the clip so far
        self.buffer = np.empty(0, np.float32)

    def hear(self, samples: np.ndarray, rate: int, second: float) -> Iterator[Item]:
        position = round(second * rate)
        if rate != self.rate:
            yield from self._resample(None)
            # Start where a sample of each rate coincides, so that the filter's phase is the same after a seek.
            self.fed = position - position % (rate // math.gcd(rate, self.needs.rate))
            self.rate, self.made = rate, self.fed * self.needs.rate // rate
            self.resampler = av.AudioResampler("flt", "mono", self.needs.rate)
        elif abs(position - self.fed) < SLACK_SECONDS * rate:
            position = self.fed
        while self.fed < position and self.made < self.last:
            yield from self._resample(np.zeros(min(rate, position - self.fed), np.float32))
        if len(samples := samples[max(0, self.fed - position) :]):
            yield from self._resample(samples)

    def _resample(self, samples: np.ndarray | None) -> Iterator[Item]:
        if not self.rate:
            return
        frame = None
        if samples is not None:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
            frame.sample_rate = self.rate
            self.fed += len(samples)
        for part in self.resampler.resample(frame):
            block, at = part.to_ndarray()[0], self.made
            self.made += len(block)
            while (gap := int(min(at, self.last)) - self.first - self.taken) > 0:
                yield from self._take(np.zeros(min(gap, self.needs.rate), np.float32))
            yield from self._take(
                block[max(0, self.first + self.taken - at) : int(max(0, min(self.made, self.last) - at))]
            )

    def _take(self, block: np.ndarray) -> Iterator[Item]:
        between = max(0, self.windows * self.needs.hop - self.taken)  # where the hop is longer than the window
        self.taken += len(block)
        self.buffer = np.concatenate([self.buffer, block[between:]])
        while len(self.buffer) >= self.needs.window:
            yield self._item(self.buffer[: self.needs.window])
            self.buffer = self.buffer[self.needs.hop :]

    def _item(self, samples: np.ndarray) -> Item:
        rate, at = self.needs.rate, self.windows * self.needs.hop
        self.windows += 1
        padded = np.pad(samples, (0, self.needs.window - len(samples)))
        return Item(padded, at / rate, self.needs.window / rate, (at + len(samples)) / rate)

    def finish(self) -> Iterator[Item]:
        yield from self._resample(None)
        if self.rate and not self.taken and self.fed * self.needs.rate > self.first * self.rate:
            yield from self._take(np.zeros(1, np.float32))  # a sound shorter than the filter
        covered = max(0, self.needs.window - self.needs.hop) if self.windows else 0
        if len(self.buffer) > covered:
            yield self._item(self.buffer)
