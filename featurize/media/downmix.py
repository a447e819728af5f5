"""Mix a track's channels to mono: their mean, except where that would cancel what a listener hears."""

from typing import NamedTuple

import av
import numpy as np

# With more, a filter graph starts threads, and a forked child that frees the graph waits for them for ever.
RESAMPLER_THREADS = 1
SILENT_LEVEL = 1e-3  # -60 dB
# Polarity is judged in cells on the file's clock, so a span is mixed as its whole file is. A span's sound is decoded
# from this long before it.
CELL_SECONDS = 0.5
CANCELLED_SHARE = 0.05  # of the power that the mean would have with the right polarity
FULL_SCALE = 2**31  # of 32-bit samples


def form_of(frame: av.AudioFrame) -> tuple[str, str, int]:
    """What may change in mid-stream."""
    return frame.format.name, frame.layout.name, frame.sample_rate


class Channels:
    """Gives a frame's samples as (samples, channels) float32, whatever its form.

    With `as_stereo`, more than two channels are mixed down to two, as FFmpeg does that.
    """

    def __init__(self, as_stereo: bool = False) -> None:
        self._as_stereo = as_stereo
        self._form: tuple[object, ...] = ()

    def __call__(self, frame: av.AudioFrame) -> np.ndarray:
        is_mixed = self._as_stereo and frame.layout.nb_channels > 2
        if form_of(frame) != self._form:
            self._form = form_of(frame)
            # Only for whole numbers does FFmpeg scale a mix so that it cannot clip.
            sample_format, layout = ("s32", "stereo") if is_mixed else ("flt", None)
            self._converter = av.AudioResampler(sample_format, layout, threads=RESAMPLER_THREADS)
        parts = [part.to_ndarray()[0] for part in self._converter.resample(frame)]
        interleaved = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if is_mixed:
            return interleaved.reshape(-1, 2).astype(np.float32) / FULL_SCALE
        return interleaved.reshape(-1, frame.layout.nb_channels)


class Block(NamedTuple):
    """Mono samples at `rate`. `position` counts such samples from the file's start."""

    samples: np.ndarray
    rate: int
    position: int


class Downmix:
    """Takes the mean of the channels. In a cell where they cancel, those that oppose the loudest are inverted first.

    A mono microphone on a stereo plug gives such channels. `has_inverted` says whether any cell was like that.
    """

    def __init__(self) -> None:
        self.has_inverted = False
        self._cell: tuple[int, ...] = ()
        self._parts: list[tuple[np.ndarray, np.ndarray]] = []  # the channels of the open cell, and views of their mean
        self._held: list[Block] = []  # those that reach into the open cell

    def push(self, channels: np.ndarray, rate: int, position: int) -> list[Block]:
        """The blocks that are final, now that these (samples, channels) have come."""
        length, count = channels.shape
        block = Block(channels @ np.full(count, 1 / count, np.float32), rate, position)
        if count == 1:
            return [*self.finish(), block]
        ready = []
        size = max(1, round(CELL_SECONDS * rate))
        for cell_start in range(position - position % size, position + length, size):
            if (cell_start, rate, count) != self._cell:
                ready += self.finish()
                self._cell = (cell_start, rate, count)
            part = slice(max(0, cell_start - position), cell_start + size - position)
            self._parts.append((channels[part], block.samples[part]))
        self._held.append(block)
        return ready

    def finish(self) -> list[Block]:
        """Judges the open cell, and gives the blocks that waited for it."""
        if (weights := self._better_weights()) is not None:
            self.has_inverted = True
            for channels, mean in self._parts:
                mean[:] = channels @ weights
        ready = self._held
        self._held = []
        self._parts = []
        return ready

    def _better_weights(self) -> np.ndarray | None:
        if not self._parts:
            return None
        count = self._parts[0][0].shape[1]
        mean_energy = sum(np.vdot(mean, mean) for _, mean in self._parts)
        most_energy = sum(np.vdot(channels, channels) for channels, _ in self._parts) / count  # of any such mix
        if not mean_energy < CANCELLED_SHARE * most_energy:
            return None
        cell = np.concatenate([channels for channels, _ in self._parts])
        products = cell.T @ cell
        weights = np.where(products[products.diagonal().argmax()] < 0, -1, 1).astype(np.float32) / count
        weights *= np.sign(weights[0])  # whichever channel is the loudest in this cell
        energy = weights @ products @ weights
        is_audible = energy > SILENT_LEVEL**2 * len(cell)
        return weights if is_audible and mean_energy < CANCELLED_SHARE * energy else None
