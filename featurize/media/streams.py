"""Decode one stream's packets into frames with times, and note the errors on the way."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import av

from featurize.media.container import Media, picture_decoder
from featurize.media.damage import DamageLog
from featurize.media.item import ROUNDING_SECONDS
from featurize.media.structure import id3_tag_size
from featurize.media.track_headers import edit_gaps, has_several_edits

DEFAULT_FPS = 25
DISORDER_SECONDS = 0.5  # a picture that comes this much too late has a wrong timestamp, or follows one
SOUND_GAP_SECONDS = 0.05
# Where two MPEG-TS files meet, the demuxer calls one of the last packets of the first corrupt. A key frame follows.
PACKETS_FROM_JOIN_TO_KEY_FRAME = 3
BAD_PACKETS_AT_ENDS = 3  # padding and half packets at the ends of a sound stream often fail to decode
TAG_SIGNATURES = (b"ID3", b"TAG", b"LYRICS")  # "TAG" also finds APE's "APETAGEX"
MAX_MP3_FRAME_BYTES = 2881


@dataclass(slots=True)
class Timed:
    """A decoded frame, the second at which it starts, and the seconds that it lasts."""

    frame: Any
    second: float
    duration: float
    is_picture: bool
    pixel_aspect: float = 1.0

    @property
    def end(self) -> float:
        return self.second + self.duration


class StreamDecoder:
    """Decodes one stream, and goes on after errors. Seconds are on the container's clock, and never run backwards."""

    def __init__(self, media: Media, stream: Any, log: DamageLog) -> None:
        self.stream = stream
        self.log = log
        self.last: Timed | None = None
        self.origin: float | None = None  # where the stream starts; known once a frame has been decoded
        self.has_failed = False
        self.last_packet_failed = False
        self._codec = stream.codec_context
        self._time_base = float(stream.time_base)
        self._edit_gaps = edit_gaps(media, stream)

    @property
    def end(self) -> float:
        """The end of the last frame so far."""
        return self.last.end if self.last else -math.inf

    def decode(self, packet: Any) -> Iterable[Timed]:
        """The frames that are ready after this packet. None asks for those that the decoder still holds."""
        raise NotImplementedError

    def close(self) -> None:
        """Frees the packets and frames that are held for later."""

    def _try_decode(self, packet: Any) -> list[Any] | None:
        """None if the packet cannot be decoded."""
        try:
            try:
                frames = self._codec.decode(packet)
            except av.error.BlockingIOError:  # a decoder that has failed may take no more until it is reset
                self._codec.flush_buffers()
                frames = self._codec.decode(packet)
        except av.FFmpegError:
            self.has_failed = True
            frames = None
        if packet is not None:
            self.last_packet_failed = frames is None or packet.is_corrupt
        if frames and self._edit_gaps:
            return [frame for frame in frames if not self._fills_a_gap(self._seconds(frame.pts))]
        return frames

    def _fills_a_gap(self, second: float) -> bool:
        """With B-frames, what FFmpeg puts into a gap starts early, and so steps back."""
        lead = DISORDER_SECONDS if self.last and second <= self.last.second else 0
        return any(start - lead <= second + ROUNDING_SECONDS < end for start, end in self._edit_gaps)

    def _seconds(self, ticks: int | None) -> float:
        """What has no timestamp follows the last frame."""
        if ticks is not None:
            return ticks * self._time_base
        return self.last.end if self.last else 0.0

    def _packet_second(self, packet: Any) -> float:
        return self._seconds(packet.dts if packet.pts is None else packet.pts)

    def _append(self, timed: Timed, longest_step: float) -> Timed:
        if self.last:
            if timed.second > self.last.end + longest_step:
                self.log.add_gap(self.last.end, timed.second)
            timed.second = max(timed.second, self.last.second)
        elif self.origin is None:
            self.origin = timed.second
        self.last = timed
        return timed


class PictureDecoder(StreamDecoder):
    """A stream may begin between key frames, so errors count only from the first key frame on.

    With `from_key_frame`, frames before that one are left out, as they must be after a seek.
    """

    def __init__(self, media: Media, log: DamageLog, from_key_frame: bool = False) -> None:
        super().__init__(media, media.video, log)
        self._codec = picture_decoder(self.stream)
        self._from_key_frame = from_key_frame
        self._has_several_edits = has_several_edits(media)  # FFmpeg may place each part a few frames early
        self._usual_duration = 1 / float(self.stream.average_rate or self.stream.guessed_rate or DEFAULT_FPS)
        # AVI has no presentation times: those that FFmpeg makes up for B-frames are out of order.
        self._uses_dts = media.format == "avi"
        self._pixel_aspect = float(self.stream.sample_aspect_ratio or 1)
        self._aspect_may_change = media.is_broadcast_format
        self._first_key_second = math.inf
        self._first_shown_second = math.inf
        self._latest_packet_second = -math.inf
        self._corrupt_packets: list[tuple[int, float]] = []  # the number and second of those not judged yet
        self._packets = 0

    def decode(self, packet: Any) -> Iterable[Timed]:
        if packet is not None:
            self._inspect(packet)
        frames = self._try_decode(packet)
        if frames is None:
            self._spoil(self._seconds(None) if packet is None else self._packet_second(packet))
        found = []
        for frame in frames or ():
            if self.last or frame.key_frame or not self._from_key_frame:
                found.append(self._stamp(frame))
        if packet is None:
            self._finish()
        return found

    def _inspect(self, packet: Any) -> None:
        second = self._packet_second(packet)
        self._packets += 1
        if packet.is_keyframe or (self._packets == 1 and self._is_listed_as_first_key(packet)):
            self._corrupt_packets.clear()
            if self._first_key_second == math.inf:
                self._first_key_second = second
        if second >= self._first_key_second and not packet.is_discard:
            self._first_shown_second = min(self._first_shown_second, second)
            self._latest_packet_second = max(self._latest_packet_second, second)
        if self._corrupt_packets and self._packets - self._corrupt_packets[0][0] >= PACKETS_FROM_JOIN_TO_KEY_FRAME:
            self._spoil(self._corrupt_packets.pop(0)[1])
        if packet.is_corrupt:
            self.log.add_sign(second)
            self._corrupt_packets.append((self._packets, second))

    def _is_listed_as_first_key(self, packet: Any) -> bool:
        """A key frame that is badly damaged no longer looks like one, but the index still knows."""
        entries = self.stream.index_entries
        return len(entries) > 0 and entries[0].is_keyframe and entries[0].timestamp in (packet.pts, packet.dts)

    def _spoil(self, second: float) -> None:
        if second >= self._first_key_second:
            self.log.add_spoiled(second, self._usual_duration)

    def _stamp(self, frame: Any) -> Timed:
        second = self._seconds(frame.dts if self._uses_dts else frame.best_effort_timestamp)
        duration = frame.duration * self._time_base if frame.duration > 0 else self._usual_duration
        if self.last is None and self.log.spoiled and self._first_shown_second < second:
            # The first pictures are lost. The clock still starts where they did.
            self.origin = self._first_shown_second
            self.log.add_gap(self.origin, second)
        is_out_of_order = self.last is not None and second < self.last.second - DISORDER_SECONDS
        if frame.is_corrupt or (is_out_of_order and not self._has_several_edits):
            self._spoil(second)
        if self._aspect_may_change and frame.key_frame:
            self._pixel_aspect = float(self._codec.sample_aspect_ratio or self._pixel_aspect)
        return self._append(Timed(frame, second, duration, True, self._pixel_aspect), longest_step=duration / 2)

    def _finish(self) -> None:
        for _, second in self._corrupt_packets:
            self._spoil(second)
        self._corrupt_packets.clear()
        if self.last and self._latest_packet_second > self.last.end:  # the last packets gave no frames
            self.log.add_gap(self.last.end, self._latest_packet_second + self._usual_duration)


class SoundDecoder(StreamDecoder):
    """Tags among the packets, and a few bad packets at either end, are no damage."""

    def __init__(self, media: Media, log: DamageLog) -> None:
        super().__init__(media, media.audio, log)
        self._codec = media.sound_decoder or self._codec
        self._may_hold_tags = media.format in ("mp3", "aac", "ac3")
        self._has_numbered_frames = media.format == "flac"  # so that every gap is a loss
        self._packets_end = -math.inf
        self._tag_end = 0  # the byte at which the last tag ends
        self._failures: list[tuple[float, float]] = []  # the start and length of each since the last good packet

    def decode(self, packet: Any) -> list[Timed]:
        if packet is None:
            return self._finish()
        if self._tag_end and (packet.pos or 0) + packet.size <= self._tag_end:
            return []  # bytes of a tag's cover art that look like sound
        if packet.is_corrupt:
            self.log.add_sign(self._packet_second(packet))
        frames = self._try_decode(packet)
        if frames is None:
            self._note_failure(packet)
            return []
        if self._failures:
            self._log_failures(at_an_end=self.last is None)
        if packet.pts is not None:
            self._packets_end = self._seconds(packet.pts + (packet.duration or 0))
        return [self._stamp(frame) for frame in frames]

    def _finish(self) -> list[Timed]:
        self._log_failures(at_an_end=True)
        found = [self._stamp(frame) for frame in self._try_decode(None) or ()]
        if self.last and self._packets_end > self.last.end + SOUND_GAP_SECONDS:  # Ogg's last packet spans a lost page
            self.log.add_gap(self.last.end, self._packets_end)
        return found

    def _note_failure(self, packet: Any) -> None:
        if self._may_hold_tags and self._holds_tag(packet):
            return
        second = self._packet_second(packet)
        seconds = (packet.duration or 0) * self._time_base or SOUND_GAP_SECONDS
        if self._may_hold_tags and packet.size > MAX_MP3_FRAME_BYTES and self._codec.bit_rate:
            seconds = 8 * packet.size / self._codec.bit_rate  # the parser has gathered all that was not a frame
        self._failures.append((second, seconds))

    def _holds_tag(self, packet: Any) -> bool:
        """Files that were joined with their tags have them in the middle."""
        data = bytes(packet)
        position = packet.pos or 0
        if self._tag_end and position < self._tag_end + MAX_MP3_FRAME_BYTES:
            return True
        for version in (b"ID3\x02\0", b"ID3\x03\0", b"ID3\x04\0"):
            if (at := data.find(version)) >= 0:
                self._tag_end = position + at + id3_tag_size(data[at:])
        if (at := data.find(b"APETAGEX")) >= 0 and data.count(b"APETAGEX") == 1:  # its footer is still to come
            self._tag_end = max(self._tag_end, position + at + int.from_bytes(data[at + 12 : at + 16], "little"))
        return any(signature in data for signature in TAG_SIGNATURES)

    def _log_failures(self, at_an_end: bool) -> None:
        if not at_an_end or len(self._failures) > BAD_PACKETS_AT_ENDS:
            for second, seconds in self._failures:
                self.log.add_spoiled(second, seconds)
        self._failures.clear()

    def _stamp(self, frame: Any) -> Timed:
        second = self._seconds(frame.pts)
        duration = frame.samples / frame.sample_rate
        if frame.is_corrupt and self.last:
            self.log.add_spoiled(second, duration)
        if self._has_numbered_frames and self.last and second > self.last.end + duration / 2:
            self.log.add_spoiled(self.last.end, second - self.last.end)
        return self._append(Timed(frame, second, duration, False), longest_step=SOUND_GAP_SECONDS)
