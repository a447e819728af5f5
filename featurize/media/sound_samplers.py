"""Place decoded sound on the clip's clock, resample it, and cut it into windows."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import av
import numpy as np

from featurize.media.downmix import RESAMPLER_THREADS, Block, Channels, Downmix, form_of
from featurize.media.item import Item
from featurize.media.sound_windows import windows_for
from featurize.needs import Sound

SLACK_SECONDS = 0.05  # timestamps wobble; a step smaller than this is no gap
BLOCK_SAMPLES = 1 << 17  # frames are gathered into blocks of about this size, since each call costs more than its work
MAX_GATHERED_CHANNELS = 2  # with more, the rounding of their mean could depend on the block's length


@dataclass(frozen=True)
class Side(Sound):
    """The left (0) or the right (1) channel of the sound as stereo, in place of the mono mix."""

    side: int = 0


class SoundSampler:
    """Takes blocks of mono samples at their seconds in the file, and gives the windows from second `start` to `end`.

    Gaps are filled with silence. Where blocks overlap, the earlier one is kept.
    """

    def __init__(self, needs: Sound, start: float, end: float) -> None:
        self._rate = needs.rate
        self._windows = windows_for(needs)
        self._source_rate = 0
        # Positions count samples from the file's start: at the source's rate for the input, and else at the feature's.
        self._first_position = round(start * needs.rate)
        self._end_position = round(end * needs.rate) if math.isfinite(end) else math.inf
        self._input_position = 0
        self._output_position = 0

    def push(self, samples: np.ndarray, rate: int, second: float) -> Iterator[Item]:
        """The windows that these samples complete. `rate` is theirs, and may differ from call to call."""
        position = round(second * rate)
        if rate != self._source_rate:
            yield from self._flush()
            self._start_resampler(rate, position)
        elif _is_next(position, self._input_position, rate):
            position = self._input_position
        while self._input_position < position and self._output_position < self._end_position:
            yield from self._resample(_silence(position - self._input_position, at_most=rate))
        overlap = max(0, self._input_position - position)
        if len(samples) > overlap:
            yield from self._resample(samples[overlap:])

    def finish(self) -> Iterator[Item]:
        """The windows that are left at the end of the sound."""
        yield from self._flush()
        reaches_clip = self._input_position * self._rate > self._first_position * self._source_rate
        if reaches_clip and not self._windows.samples_seen:  # the sound is shorter than the resampler's filter
            yield from self._windows.push(np.zeros(1, np.float32))
        yield from self._windows.finish()

    def _start_resampler(self, rate: int, position: int) -> None:
        """Starts where a sample of each rate coincides, so that the filter's phase is the same after a seek."""
        period = rate // math.gcd(rate, self._rate)
        self._source_rate = rate
        self._input_position = position - position % period
        self._output_position = self._input_position * self._rate // rate
        self._resampler = av.AudioResampler("flt", "mono", self._rate, threads=RESAMPLER_THREADS)

    def _resample(self, samples: np.ndarray) -> Iterator[Item]:
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
        frame.sample_rate = self._source_rate
        self._input_position += len(samples)
        for resampled in self._resampler.resample(frame):
            yield from self._place(resampled.to_ndarray()[0])

    def _flush(self) -> Iterator[Item]:
        if self._source_rate:
            for resampled in self._resampler.resample(None):
                yield from self._place(resampled.to_ndarray()[0])

    def _place(self, block: np.ndarray) -> Iterator[Item]:
        """Passes on the part of a resampled block that lies in the clip, after silence if it starts late."""
        block_start = self._output_position
        self._output_position += len(block)
        while (missing := int(min(block_start, self._end_position)) - self._next_position()) > 0:
            yield from self._windows.push(_silence(missing, at_most=self._rate))
        first = max(0, self._next_position() - block_start)
        end = max(0, int(min(self._output_position, self._end_position)) - block_start)
        yield from self._windows.push(block[first:end])

    def _next_position(self) -> int:
        return self._first_position + self._windows.samples_seen


class SoundSamplers:
    """The samplers of several features, by name, for the seconds from `start` to `end`. Raises av.FFmpegError."""

    def __init__(self, needs: Mapping[str, Sound], start: float, end: float) -> None:
        self.downmix = Downmix()
        self._samplers = {name: SoundSampler(need, start, end) for name, need in needs.items()}
        self._sides = {name: need.side for name, need in needs.items() if isinstance(need, Side)}
        self._channels = Channels()
        self._stereo = Channels(as_stereo=True)
        self._rate = 0
        self._position = 0  # where the frames that have been passed on end, in samples at that rate
        self._form: tuple[object, ...] = ()  # of the frames that may be gathered
        self._block = av.AudioFifo()
        self._block_second = 0.0
        self._block_samples = 0

    def push(self, frame: av.AudioFrame, second: float) -> Iterable[tuple[str, Item]]:
        """Each feature's windows that are complete. Those of the last few frames may come with a later call."""
        if not self._follows_on(frame, second):
            return self._start_anew(frame, second)
        if not self._block_samples:
            self._block_second = second
        frame.pts = None  # or the FIFO would insist on exact times
        self._block.write(frame)
        self._block_samples += frame.samples
        return self._push_block() if self._block_samples >= BLOCK_SAMPLES else []

    def finish(self) -> Iterator[tuple[str, Item]]:
        """The windows that are left at the end of the sound."""
        yield from self._push_block()
        yield from self._push_mono(self.downmix.finish())
        for name, sampler in self._samplers.items():
            for item in sampler.finish():
                yield name, item

    def _follows_on(self, frame: av.AudioFrame, second: float) -> bool:
        if form_of(frame) != self._form:
            return False
        block_position = round(second * frame.sample_rate) - self._block_samples
        return _is_next(block_position, self._position, self._rate)

    def _start_anew(self, frame: av.AudioFrame, second: float) -> Iterator[tuple[str, Item]]:
        yield from self._push_block()
        self._block = av.AudioFifo()
        self._form = form_of(frame) if frame.layout.nb_channels <= MAX_GATHERED_CHANNELS else ()
        yield from self._push_now(frame, second)

    def _push_block(self) -> Iterator[tuple[str, Item]]:
        self._block_samples = 0
        if (block := self._block.read()) is not None:
            yield from self._push_now(block, self._block_second)

    def _push_now(self, frame: av.AudioFrame, second: float) -> Iterator[tuple[str, Item]]:
        rate = frame.sample_rate
        position = round(second * rate)
        if rate != self._rate:
            self._rate = rate
            self._position = position
        elif _is_next(position, self._position, rate):
            position = self._position
        self._position = max(self._position, position + frame.samples)
        if self._sides:
            stereo = self._stereo(frame)
            for name, side in self._sides.items():
                for item in self._samplers[name].push(stereo[:, side % stereo.shape[1]], rate, position / rate):
                    yield name, item
        yield from self._push_mono(self.downmix.push(self._channels(frame), rate, position))

    def _push_mono(self, blocks: list[Block]) -> Iterator[tuple[str, Item]]:
        for samples, rate, position in blocks:
            for name, sampler in self._samplers.items():
                if name not in self._sides:
                    for item in sampler.push(samples, rate, position / rate):
                        yield name, item


def _is_next(position: int, reached: int, rate: int) -> bool:
    """Whether samples at this position follow on from those that have reached the other."""
    return abs(position - reached) < SLACK_SECONDS * rate


def _silence(samples: int, at_most: int) -> np.ndarray:
    """A long gap is filled in pieces, to bound memory."""
    return np.zeros(min(samples, at_most), np.float32)
