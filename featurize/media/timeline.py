"""A file's decoded frames, each with its second on the file's clock, from the start or from near a moment."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import av

from featurize.errors import ClipError
from featurize.media.container import MAX_SECONDS, Media
from featurize.media.structure import cut_short

INTERLEAVE_SECONDS = 10  # how far one stream may lag behind another in a file
PREROLL_SECONDS = 0.5  # for the sound's decoder and resampler to settle after a seek
BAD_SOUND_PACKETS = 3  # tags and padding at the ends of a sound stream often fail to decode


class Incomplete(ClipError):
    """The file is cut short or damaged. What came before is good."""


@dataclass(slots=True)
class Timed:
    frame: Any
    second: float
    duration: float
    is_picture: bool


class _Stamper:
    """Gives one stream's frames seconds that never run backwards."""

    def __init__(self, media: Media, stream: Any) -> None:
        self.is_picture, self.base = stream.type == "video", float(stream.time_base)
        self.usual = 1 / float(stream.average_rate or stream.guessed_rate or 25) if self.is_picture else 0
        # AVI has no presentation times: those that FFmpeg makes up for B-frames are out of order.
        self.by_order = self.is_picture and media.format == "avi"
        self.may_jump = bool(media.container.format.flags & av.format.Flags.ts_discont.value) and media.format != "ogg"
        self.last: Timed | None = None
        self.shift = 0.0

    def __call__(self, frame: Any) -> Timed:
        if self.is_picture:
            stamp = frame.dts if self.by_order else frame.best_effort_timestamp
            duration = frame.duration * self.base if frame.duration > 0 else self.usual
        else:
            stamp, duration = frame.pts, frame.samples / frame.sample_rate
        follows = self.last.second + self.last.duration if self.last else 0.0
        second = follows if stamp is None else stamp * self.base + self.shift
        if self.last:
            if second < self.last.second - 0.5 or (self.may_jump and second > follows + INTERLEAVE_SECONDS):
                self.shift, second = self.shift + follows - second, follows  # recordings joined end to end
            second = max(second, self.last.second)
        self.last = Timed(frame, second, duration, self.is_picture)
        return self.last


class Timeline:
    """Second 0 is the first picture, or the first sample where there is no picture."""

    def __init__(self, media: Media, *, pictures: bool, sound: bool) -> None:
        self.media = media
        self.video: Any = media.video
        self.audio: Any = media.audio if sound else None
        self.wants_pictures = pictures
        for stream in (self.video, self.audio):
            if stream is not None and stream.codec_context is None:
                raise ClipError(f"FFmpeg has no decoder for its {stream.type} stream")
        self.origin = 0.0
        self.stop, self.reached = math.inf, -math.inf  # on the container's own clock

    def frames(self, start: float, end: float, seek: bool) -> Iterator[Timed]:
        """From at or before `start`, to past `end`. Raises Incomplete at the place where the file fails."""
        decoded = self._decode()
        head = self._head(decoded)
        first = next((timed for timed in head if timed.is_picture == (self.video is not None)), None)
        if first is None:
            raise ClipError(f"no {'picture' if self.video else 'sound'} in it can be decoded")
        self.origin, self.stop = first.second, first.second + end
        anchor = next((timed for timed in head if not timed.is_picture), None)
        found: Iterator[Timed] = itertools.chain(head, decoded)
        if seek and start > 4 * PREROLL_SECONDS:
            found = self._settled(self._seek(self.origin + start, anchor), self.origin + start, anchor)
        for timed in found:
            if timed.second - self.origin > MAX_SECONDS:
                raise ClipError(f"its timestamps pass {MAX_SECONDS // 3600} hours, the limit")
            yield Timed(timed.frame, timed.second - self.origin, timed.duration, timed.is_picture)

    def _head(self, decoded: Iterator[Timed]) -> list[Timed]:
        """Decode until each stream has given a frame, or the sound is clearly not about to."""
        head: list[Timed] = []
        waiting = {stream.type == "video" for stream in (self.video, self.audio) if stream is not None}
        pictures = 0
        for timed in decoded:
            head.append(timed)
            waiting.discard(timed.is_picture)
            pictures += timed.is_picture
            if not waiting or pictures > 32:
                break
        return head

    def _seek(self, target: float, anchor: Timed | None) -> Iterator[Timed]:
        """Some containers land after the place asked for, so look, and step further back if need be."""
        margin, stream = 3 * PREROLL_SECONDS if self.audio else 0.0, self.video or self.audio
        while (place := target - margin) > self.origin:
            try:
                self.media.container.seek(math.floor(place / stream.time_base), stream=stream)
                decoded = self._decode(after_seek=True)
                head = self._head(decoded)
            except (av.FFmpegError, Incomplete):
                break
            picture = next((timed.second for timed in head if timed.is_picture), math.inf)
            sound = next((timed.second for timed in head if not timed.is_picture), -math.inf)
            early = max(target - 2 * PREROLL_SECONDS, anchor.second if anchor else math.inf)
            if head and (self.video is None or picture <= target) and sound <= early:
                return itertools.chain(head, decoded)
            margin = margin * 4 + 1
        raise CannotSeek

    def _settled(self, found: Iterator[Timed], target: float, anchor: Timed | None) -> Iterator[Timed]:
        """Leave out the first sound after a seek, whose timestamps may be guesses."""
        for timed in found:
            if timed.is_picture:
                yield timed
            elif timed.second + timed.duration > target - PREROLL_SECONDS:
                if anchor:
                    # Matroska rounds times to milliseconds. Frames of one length give the exact sample back.
                    base = anchor.second + anchor.duration
                    exact = base + round((timed.second - base) / timed.duration) * timed.duration
                    if abs(exact - timed.second) <= 1.5 * self.audio.time_base:
                        timed = Timed(timed.frame, exact, timed.duration, is_picture=False)
                yield timed

    def _decode(self, after_seek: bool = False) -> Iterator[Timed]:
        streams = {
            stream.index: _Stamper(self.media, stream) for stream in (self.video, self.audio) if stream is not None
        }
        self.reached, bad_sound, shifted = -math.inf, 0, False
        try:
            for packet in self.media.container.demux():
                if packet.dts is not None or packet.pts is not None:
                    second = float(max(packet.pts or 0, packet.dts or 0) * packet.time_base)
                    self.reached = max(self.reached, second + float((packet.duration or 0) * packet.time_base))
                stamp = streams.get(packet.stream.index)
                if stamp is None:
                    if self.reached > self.stop + (INTERLEAVE_SECONDS if streams else 0) and not shifted:
                        return
                    continue
                try:
                    frames = packet.decode()
                except av.FFmpegError as error:
                    bad_sound += not stamp.is_picture
                    # A stream may begin between key frames, which is no damage.
                    if stamp.last and (stamp.is_picture or bad_sound > BAD_SOUND_PACKETS):
                        raise self._incomplete(stamp.last.second, error) from error
                    continue
                for frame in frames:
                    if stamp.is_picture and after_seek and not stamp.last and not frame.key_frame:
                        continue
                    timed = stamp(frame)
                    self.reached = max(self.reached, timed.second + timed.duration)
                    yield timed
                    if timed.second > self.stop + PREROLL_SECONDS or (timed.is_picture and not self.wants_pictures):
                        streams.pop(packet.stream.index, None)
                shifted |= bool(stamp.shift)
        except av.FFmpegError as error:
            raise self._incomplete(self.reached, error) from error
        if self.reached < self.stop and self._ends_early(self.reached):
            raise self._incomplete(self.reached, None)

    def _ends_early(self, reached: float) -> bool:
        media = self.media
        # An MP3's length is a guess unless its encoder left a header, which also gives it a start time.
        declares = media.format in ("flv", "asf", "flac") or (media.format == "mp3" and media.audio.start_time)
        if declares and (media.declared_seconds or 0) * 0.97 - 0.25 > reached:
            return True
        return cut_short(media.file, media.format)

    def _incomplete(self, second: float, error: av.FFmpegError | None) -> Incomplete:
        at = f"{max(0, second - self.origin):.1f} s"
        if error is None or cut_short(self.media.file, self.media.format):
            return Incomplete(f"it is truncated: the file stops at {at}, before its declared end")
        return Incomplete(f"it is damaged or truncated at {at} ({error.strerror})")


class CannotSeek(Exception):
    """The file has to be read from its start."""
