"""Write a clip as an MP4 file that browsers play: 8-bit H.264 with tagged colours, AAC, and its index in front."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc

from featurize.clip import Clip
from featurize.curation.clip_format import ClipFormat, FrameCount, Framing
from featurize.engines.threads import cpu_threads
from featurize.errors import ClipError, StorageError, counted
from featurize.media.bars import Box, may_have_bars, picture_box
from featurize.media.decode import decode_items
from featurize.media.playback import MediaFacts, Shown, media_facts, played_sound, shown_frames
from featurize.needs import Frames, View

QUALITY = "18"  # x264's CRF, at which the loss is hard to see
TICK = Fraction(1, 120_000)  # seconds. All usual frame rates have a whole number of these to a frame
SAMPLE_RATE = 48_000
SOUND_BIT_RATE = 160_000
FRAMES_FOR_BARS = 4
BAR_MARGIN = 2  # pixels, over which scaling and compression have spread a bar's edge
BLACK = 16  # the levels of black and white in video
WHITE = 235


class TooShort(ClipError):
    """A clip has fewer frames than were asked for."""

    def __init__(self, least: int) -> None:
        super().__init__(f"it has fewer than {counted(least, 'frame')}")


def encode_clip(
    clip: Clip,
    path: Path,
    clip_format: ClipFormat,
    *,
    comment: str | None = None,
    facts: MediaFacts | None = None,
    heartbeat: Callable[[], None] = lambda: None,
) -> None:
    """Frames are taken from the clip's start, and the sound ends with the last of them.

    `comment` goes into the file's metadata. `facts` are those of the clip's video, where the caller has them already.
    `heartbeat` is called for each frame.

    Raises TooShort, ClipError for a video that cannot be decoded, OSError for one that cannot be read, and StorageError
    where `path` cannot be written. What is then at `path` is of no use.
    """
    facts = facts or media_facts(clip.span())
    if not facts.height:
        raise ClipError("it has no picture")
    framing, frames = _framed(clip, clip_format, facts)
    with contextlib.closing(played_sound(clip, SAMPLE_RATE)) as blocks:  # type: ignore[type-var]
        sound = _Sound(blocks if facts.has_sound or clip.audio else iter(()))
        writer = _Writer(path, framing.box, clip_format, facts, sound.exists, comment)
        try:
            for shown in _counted(frames, clip_format.frames):
                end = shown.start + 1 / clip_format.fps if clip_format.fps else shown.end
                writer.add_frame(_cropped(shown.frame, framing), shown.start, end)
                if sound.exists:
                    writer.add_sound(sound.until(end))
                heartbeat()
            writer.finish()
        finally:
            writer.close()


def _framed(clip: Clip, clip_format: ClipFormat, facts: MediaFacts) -> tuple[Framing, Iterator[Shown]]:
    """Finding the bars takes a pass of its own. Most clips are spared it, since their first frame has none."""
    framing = clip_format.framing(facts.height, facts.width)
    frames = shown_frames(clip, framing.scaled, clip_format.fps, facts.matrix)
    if not clip_format.crop_bars:
        return framing, frames
    first = next(frames, None)
    if first is None:
        raise ClipError("it has no picture")
    luma = first.frame.to_ndarray()[: first.frame.height]
    if may_have_bars((luma.astype(np.float32) - BLACK) * 255 / (WHITE - BLACK)):
        within_bars = clip_format.framing(facts.height, facts.width, _picture_within_bars(clip, facts))
        if within_bars.scaled != framing.scaled:
            return within_bars, shown_frames(clip, within_bars.scaled, clip_format.fps, facts.matrix)
        framing = within_bars
    return framing, itertools.chain([first], frames)


def _picture_within_bars(clip: Clip, facts: MediaFacts) -> Box:
    need = Frames(View((facts.height, facts.width), interpolation="area"), count=FRAMES_FOR_BARS)
    samples = [item.data for _, item in decode_items(clip, {"bars": need}) if item.data is not None]
    top, bottom, left, right = picture_box(np.stack(samples))
    return Box(
        top + BAR_MARGIN if top else 0,
        bottom - BAR_MARGIN if bottom < facts.height else bottom,
        left + BAR_MARGIN if left else 0,
        right - BAR_MARGIN if right < facts.width else right,
    )


def _counted(frames: Iterable[Shown], count: FrameCount) -> Iterator[Shown]:
    """As many of the first frames as `count` allows. Raises TooShort after them where it allows no such number."""
    number = 0
    waiting = []
    for number, shown in enumerate(frames, 1):
        waiting.append(shown)
        if number <= count.least or count.allows(number):
            yield from waiting
            waiting.clear()
        if number == count.least and count.step == 0:
            break
    if number < count.least:
        raise TooShort(count.least)


def _cropped(frame: av.VideoFrame, framing: Framing) -> av.VideoFrame:
    top, bottom, left, right = framing.box
    if (bottom - top, right - left) == framing.scaled:
        return frame
    parts = []
    for plane, step in zip(frame.planes, (1, 2, 2)):  # colour has half the resolution
        values = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)  # type: ignore[call-overload]
        parts.append(values[top // step : bottom // step, left // step : right // step].ravel())
    return av.VideoFrame.from_ndarray(np.concatenate(parts).reshape(-1, right - left), "yuv420p")


class _Sound:
    """Hands out a clip's sound in step with its frames, and silence after its end."""

    def __init__(self, blocks: Iterator[np.ndarray]) -> None:
        self._blocks = blocks
        self._waiting = next(blocks, np.empty((2, 0), np.float32))
        self._given = 0  # samples
        self.exists = self._waiting.size > 0

    def until(self, second: float) -> np.ndarray:
        """(2, samples), from where the last call ended."""
        wanted = round(second * SAMPLE_RATE) - self._given
        while self._waiting.shape[1] < wanted:
            silence = np.zeros((2, wanted), np.float32)
            self._waiting = np.hstack([self._waiting, next(self._blocks, silence)])
        samples, self._waiting = np.hsplit(self._waiting, [wanted])
        self._given += wanted
        return samples


class _Writer:
    """An MP4 file that is being written. Its errors are StorageErrors, so that none is blamed on the source."""

    def __init__(
        self, path: Path, box: Box, clip_format: ClipFormat, facts: MediaFacts, has_sound: bool, comment: str | None
    ) -> None:
        self._path = path
        self._samples = 0
        self._durations: dict[int, int] = {}  # by their starts, of the frames that the encoder still holds
        rate = Fraction(clip_format.fps or facts.frame_rate).limit_denominator(1001)
        with self._writing():
            self._file = av.open(f"file:{path}", "w", format="mp4", options={"movflags": "+faststart"})
            if comment:
                self._file.metadata["comment"] = comment
            self._video = self._file.add_stream("libx264", rate, {"preset": clip_format.preset, "crf": QUALITY})
            self._video.time_base = TICK
            encoder = self._video.codec_context
            encoder.time_base = TICK
            encoder.height = box.bottom - box.top
            encoder.width = box.right - box.left
            encoder.pix_fmt = "yuv420p"
            encoder.colorspace = facts.matrix
            encoder.color_range = ColorRange.MPEG
            encoder.color_primaries = ColorPrimaries.BT709
            encoder.color_trc = ColorTrc.BT709
            encoder.thread_type = "FRAME"
            encoder.thread_count = cpu_threads()
            if has_sound:
                self._audio = self._file.add_stream("aac", SAMPLE_RATE, {"aac_coder": "fast"}, layout="stereo")
                self._audio.bit_rate = SOUND_BIT_RATE

    def add_frame(self, frame: av.VideoFrame, start: float, end: float) -> None:
        frame.time_base = TICK
        frame.pts = round(start / TICK)
        self._durations[frame.pts] = round(end / TICK) - frame.pts
        self._encode_frame(frame)

    def _encode_frame(self, frame: av.VideoFrame | None) -> None:
        with self._writing():
            for packet in self._video.encode(frame):
                packet.duration = self._durations.pop(packet.pts, 0)  # type: ignore[arg-type]
                self._file.mux(packet)

    def add_sound(self, samples: np.ndarray) -> None:
        if samples.size == 0:
            return
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", "stereo")
        frame.sample_rate = SAMPLE_RATE
        frame.time_base = Fraction(1, SAMPLE_RATE)
        frame.pts = self._samples
        self._samples += frame.samples
        with self._writing():
            self._file.mux(self._audio.encode(frame))

    def finish(self) -> None:
        self._encode_frame(None)
        with self._writing():
            if self._samples:
                self._file.mux(self._audio.encode(None))
            self._file.close()

    def close(self) -> None:
        """After a failure, whose own error is the one to tell."""
        with contextlib.suppress(av.FFmpegError):
            self._file.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"Cannot write in {self._path.parent}: {error.strerror}.") from error
        except av.FFmpegError as error:
            raise ClipError(f"it cannot be encoded ({error.strerror})") from error
