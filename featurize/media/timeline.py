"""The decoded frames of a span of a file, each with its second on the file's clock, and what was wrong with them."""

import bisect
import math
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import av

from featurize.clip import Span
from featurize.errors import ClipError
from featurize.media.container import MAX_SECONDS, Media, Opener, check_length, open_media, stream_noun, why_undecodable
from featurize.media.damage import Interval, judge
from featurize.media.display import Display
from featurize.media.item import StreamFault
from featurize.media.on_demand import IsWanted, OnDemandDecoder
from featurize.media.packet_index import IDLE_SECONDS, is_reordered_mp4, packet_index
from featurize.media.packets import PacketReader
from featurize.media.streams import PictureDecoder, SoundDecoder, StreamDecoder, Timed
from featurize.media.structure import has_full_index, is_cut_short, is_index_cut, may_be_joined
from featurize.media.track_headers import has_several_edits

MP4_LAG_SECONDS = 10  # a stream that has no packet for this long after a span has none for the span
PREROLL_SECONDS = 0.5  # for the sound's decoder and resampler to settle after a seek
SOUND_MARGIN_SECONDS = 3 * PREROLL_SECONDS  # how long before a span the sound is read from
SEEK_FROM_SECONDS = 2.0  # a span that starts earlier is read from the file's start
SAME_PLACE_SECONDS = 1.0
MAX_PICTURES_BEFORE_SOUND = 32
MAX_HEAD_FRAMES = 4096  # of sound, while the first picture is awaited


class _Reading:
    """One read through a file, from where its container stands, with fresh decoders."""

    def __init__(
        self, media: Media, streams: list[Any], *, join: bool, from_key_frame: bool, is_wanted: IsWanted | None
    ) -> None:
        self.reader = PacketReader(media, join=join)
        self.decoders: dict[int, StreamDecoder] = {}
        for stream in streams:
            log = self.reader.logs[stream.index]
            if stream.type == "video" and is_wanted:
                self.decoders[stream.index] = OnDemandDecoder(media, log, from_key_frame, is_wanted)
            elif stream.type == "video":
                self.decoders[stream.index] = PictureDecoder(media, log, from_key_frame)
            else:
                self.decoders[stream.index] = SoundDecoder(media, log)
        self.head: deque[Timed] = deque()
        self._rest: Generator[Timed, None, None] | None = None

    def begin(self, frames: Generator[Timed, None, None]) -> None:
        """Decodes the head: until each stream has given a frame, or one is clearly not about to."""
        self._rest = frames
        pictures = 0
        for timed in frames:
            self.head.append(timed)
            pictures += timed.is_picture
            is_full = pictures > MAX_PICTURES_BEFORE_SOUND or len(self.head) >= MAX_HEAD_FRAMES
            if is_full or all(decoder.last for decoder in self.decoders.values()):
                break

    @property
    def awaits_first_picture(self) -> bool:
        return any(isinstance(decoder, PictureDecoder) and not decoder.last for decoder in self.decoders.values())

    def first(self, *, picture: bool) -> Timed | None:
        """The first picture, or the first sound, of the head."""
        return next((timed for timed in self.head if timed.is_picture == picture), None)

    def __iter__(self) -> Iterator[Timed]:
        while self.head:
            yield self.head.popleft()
        yield from self._rest or ()

    def close(self) -> None:
        """Frees the frames now. They are in a reference cycle, and large."""
        self.head.clear()
        if self._rest:
            self._rest.close()
        for decoder in self.decoders.values():
            decoder.close()


class Timeline:
    """Reads a span of a file. Second 0 is where a player starts: see `Media.clock_start`.

    `files` closes what this opens. `pictures` and `sound` say which streams are wanted. Raises ClipError if no
    stream can be decoded, or the file is too long.

    With `is_wanted`, pictures are only listed, as `on_demand` describes, and NoShortcut may be raised.
    """

    def __init__(
        self,
        span: Span,
        files: ExitStack,
        *,
        pictures: bool,
        sound: bool,
        is_wanted: IsWanted | None = None,
        opener: Opener = open_media,
    ) -> None:
        self._open = opener
        self._is_wanted = is_wanted
        self._span = span
        self._files = files
        self._wants_pictures = pictures
        self._wants_sound = sound
        self.media = files.enter_context(opener(span.location))
        self._unreadable: dict[str, str] = {}  # the cause, for "picture" or "sound"
        for stream in self.media.streams:
            if cause := why_undecodable(stream):
                self._unreadable[stream_noun(stream)] = cause
        if (self.media.declared_seconds or 0) > MAX_SECONDS:
            packet_index(span.location)  # raises if the header is right

        # These are on the container's clock.
        self._stop = math.inf
        first_frame, first_picture = self._find_first_frame()
        self._origin = self.media.clock_start(first_frame)
        self._start = self._origin + (span.start or 0)
        self._stop = self._origin + (span.end or math.inf)
        self._last_key_before_start = -math.inf

        self.lead_seconds = first_frame - self._origin  # of sound before the first picture
        self.display = Display()
        if first_picture and pictures:
            frame = first_picture.frame.decode() if is_wanted else first_picture.frame
            self.display = Display.of(self.media, frame)

    @property
    def has_picture(self) -> bool:
        """Whether the file has a picture that can be decoded."""
        return self.media.video is not None and "picture" not in self._unreadable

    @property
    def has_whole_index(self) -> bool:
        """Whether an index lists every packet, so that none has to be read to know that it is there."""
        return has_full_index(self.media) and not is_cut_short(self.media)

    @property
    def reached(self) -> float:
        """How far the picture or the sound has been read."""
        ends = [decoder.end for decoder in self._reading.decoders.values()]
        return max(self._reading.reader.joiner.reached, *ends) - self._origin

    def frames(self) -> Iterator[Timed]:
        """The frames of the wanted streams, from at or before the span's start to past its end."""
        is_far = (self._span.start or 0) > SEEK_FROM_SECONDS
        return self._on_the_clock(self._from_near_start() if is_far else self._reading)

    def frames_from(self, second: float) -> Iterator[Timed]:
        """Gives up the frames so far, and goes on as if the span started at this later second."""
        self._start = self._origin + second
        return self._on_the_clock(self._from_near_start())

    def _on_the_clock(self, found: Iterable[Timed]) -> Iterator[Timed]:
        for timed in found:
            second = timed.second - self._origin
            check_length(second)
            if timed.is_picture and timed.second <= self._start and timed.frame.key_frame:
                self._last_key_before_start = timed.second
            if self._wants_pictures if timed.is_picture else self._wants_sound:
                yield Timed(timed.frame, second, timed.duration, timed.is_picture, timed.pixel_aspect)

    def end_of_last(self, picture: Timed) -> float:
        """Where the last picture ends. Its own duration may be that of an idle stretch before it."""
        if picture.duration > IDLE_SECONDS and is_reordered_mp4(self.media):
            end = packet_index(self._span.location).seconds
            if picture.second < end < picture.end - IDLE_SECONDS:
                return end
        return picture.end

    def fault(self, *, picture: bool) -> StreamFault | None:
        """After the last frame: what was wrong with the picture, or the sound, within the span."""
        stream = self.media.video if picture else self.media.audio
        if stream is None:
            if is_index_cut(self.media):
                return StreamFault("it is truncated: the file stops within its index", "unreadable")
            return None
        noun = stream_noun(stream)
        if noun in self._unreadable:
            return StreamFault(self._unreadable[noun], "unreadable")
        if cause := self.why_ended_early(picture=picture):
            return StreamFault(cause, "incomplete")
        decoder = self._reading.decoders[stream.index]
        if decoder.last is None and decoder.has_failed:
            return StreamFault(f"no {noun} in it can be decoded", "unreadable")
        return self._judge_damage(decoder)

    def why_ended_early(self, *, picture: bool) -> str | None:
        """After the last frame: why the end of the span's picture, or sound, is missing. None if it is not."""
        stream = self.media.video if picture else self.media.audio
        reader = self._reading.reader
        if stream is None or not reader.is_at_end:
            return None
        decoder = self._reading.decoders.get(stream.index)
        end = reader.joiner.tracks[stream.index].end
        if decoder is not None and decoder.last:
            end = decoder.end
        if end >= self._stop:
            return None
        if reader.joiner.reached - end < SAME_PLACE_SECONDS:  # so that both streams give one message
            end = reader.joiner.reached
        last_packet_failed = any(decoder.last_packet_failed for decoder in self._reading.decoders.values())
        return reader.why_ended_early(stream, max(0, end - self._origin), last_packet_failed)

    def _judge_damage(self, decoder: StreamDecoder) -> StreamFault | None:
        joiner = self._reading.reader.joiner
        start = self._start
        if isinstance(decoder, PictureDecoder):
            start = self._last_key_before_start  # errors spread up to the next key frame
            for second in joiner.joins_between_key_frames:
                decoder.log.add_spoiled(second, decoder.last.duration if decoder.last else 0)
        end = min(self._stop, max(decoder.end, joiner.tracks[decoder.stream.index].end))
        places = decoder.log.places(Interval(start, self._stop))
        read_seconds = max(0, end - max(start, self._origin))
        return judge(stream_noun(decoder.stream), places, read_seconds, self._origin)

    def _streams(self) -> list[Any]:
        """Those to decode. The first one sets the clock, so it is among them even if it is not wanted."""
        usable = [stream for stream in self.media.streams if stream_noun(stream) not in self._unreadable]
        return usable if self._wants_sound else usable[:1]

    def _find_first_frame(self) -> tuple[float, Timed | None]:
        """Where the first of the streams starts, and the first picture."""
        while streams := self._streams():
            self._read(join=True)
            leader = self._reading.decoders[streams[0].index]
            first_picture = self._reading.first(picture=True)
            if leader.origin is None:  # too much sound comes before the first picture to be held, or there is none
                first_picture = next((timed for timed in self._reading if timed.is_picture), None)
                if first_picture:
                    self._reopen()
                    self._read(join=True)
            if leader.origin is not None:
                return leader.origin, first_picture
            noun = stream_noun(streams[0])
            cause = self._reading.reader.why_ended_early(streams[0], at=0, last_packet_failed=False)
            self._unreadable[noun] = cause or f"no {noun} in it can be decoded"
            self._reopen()
        raise ClipError("; ".join(dict.fromkeys(self._unreadable.values())))

    def _reopen(self) -> None:
        """The one way back to the start that works in every format. The opener may know a quicker one."""
        self._files.close()
        self.media = self._files.enter_context(self._open(self._span.location))

    def _read(self, *, join: bool, from_key_frame: bool = False, skip_to: float | None = None) -> None:
        is_wanted = self._is_wanted_on_container_clock if self._is_wanted else None
        reading = _Reading(self.media, self._streams(), join=join, from_key_frame=from_key_frame, is_wanted=is_wanted)
        packets: Iterator[Any] = iter(reading.reader)
        if skip_to is not None:
            packets = self._skip(packets, skip_to)
        self._reading = reading
        self._files.callback(reading.close)
        reading.begin(self._decode(reading, packets))

    def _is_wanted_on_container_clock(self, second: float, until: float) -> bool:
        assert self._is_wanted
        return self._is_wanted(second - self._origin, until - self._origin)

    def _decode(self, reading: _Reading, packets: Iterator[Any]) -> Generator[Timed, None, None]:
        """Decodes each stream until it is past the span."""
        active = dict(reading.decoders)
        # Only MP4's demuxer is sure to give packets in order of time. Elsewhere a stream may lag by any amount.
        max_lag = MP4_LAG_SECONDS if self.media.format == "mov" else math.inf
        for packet in packets:
            if decoder := active.get(packet.stream_index):
                for timed in decoder.decode(packet):
                    yield timed
                    if timed.second > self._stop + PREROLL_SECONDS or (timed.is_picture and not self._wants_pictures):
                        active.pop(packet.stream_index, None)
            elif reading.reader.joiner.reached > self._stop + (max_lag if active else 0):
                if self._wants_pictures and reading.awaits_first_picture:
                    continue
                break
        for decoder in active.values():
            yield from decoder.decode(None)

    def _from_near_start(self) -> Iterable[Timed]:
        """Moves to a key frame shortly before the span. Where that cannot be done safely, reads from the start."""
        first_sound = self._reading.first(picture=False)
        times_may_repeat = may_be_joined(self.media) or has_several_edits(self.media)
        index = packet_index(self._span.location) if times_may_repeat else None
        if index is None or index.can_seek:
            has_moved = self._seek(first_sound)
        else:
            has_moved = self._fast_forward(index.key_seconds, first_sound)
        if has_moved:
            return self._settled(first_sound)
        self._reopen()
        self._read(join=True)
        return self._reading

    def _seek(self, first_sound: Timed | None) -> bool:
        """Some containers land after the place asked for, so look, and step further back if need be."""
        leader = self._streams()[0]
        has_sound = any(stream.type == "audio" for stream in self._streams())
        margin = SOUND_MARGIN_SECONDS if has_sound else 0.0
        while (place := self._start - margin) > self._origin:
            try:
                self.media.seek(math.floor(place / float(leader.time_base)), leader)
            except av.FFmpegError:
                return False
            self._reading.close()
            self._read(join=False, from_key_frame=True)
            if self._is_early_enough(first_sound):
                return True
            margin = margin * 4 + 1
        return False

    def _fast_forward(self, key_seconds: Sequence[float], first_sound: Timed | None) -> bool:
        """After joins or edits a timestamp may name several moments. So read all packets, and decode the last ones."""
        keys_before = bisect.bisect_right(key_seconds, self._start - PREROLL_SECONDS)
        if not keys_before:
            return False
        self._reopen()
        self._read(join=True, from_key_frame=True, skip_to=key_seconds[keys_before - 1])
        return self._is_early_enough(first_sound)

    def _skip(self, packets: Iterator[Any], key_second: float) -> Iterator[Any]:
        """Leaves out the pictures before a key frame, and the sound that lies well before the span."""
        has_reached_key = False
        for packet in packets:
            tick = packet.dts if packet.pts is None else packet.pts
            second = -math.inf if tick is None else float(tick * packet.time_base)
            if packet.stream.type == "video":
                is_shown_key = packet.is_keyframe and not packet.is_discard
                has_reached_key = has_reached_key or (is_shown_key and second >= key_second)
                if has_reached_key:
                    yield packet
            elif tick is None or second >= self._start - SOUND_MARGIN_SECONDS:
                yield packet

    def _is_early_enough(self, first_sound: Timed | None) -> bool:
        """Whether the frames from here on give the span exactly as a read from the file's start would."""
        picture = self._reading.first(picture=True)
        sound = self._reading.first(picture=False)
        if self.has_picture:
            if picture is None:
                return False
            # Deinterlacing needs the frame before the first one that is shown.
            lead = 2 * picture.duration if picture.frame.interlaced_frame else 0
            if picture.second + lead > self._start:
                return False
        if sound is None:
            return picture is not None
        return first_sound is None or sound.second <= max(self._start - 2 * PREROLL_SECONDS, first_sound.second)

    def _settled(self, first_sound: Timed | None) -> Iterator[Timed]:
        """Leaves out the first sound after a seek, whose timestamps may be guesses."""
        for timed in self._reading:
            if timed.is_picture:
                yield timed
            elif timed.end > self._start - PREROLL_SECONDS:
                yield self._to_exact_sample(timed, first_sound) if first_sound else timed

    def _to_exact_sample(self, timed: Timed, first_sound: Timed) -> Timed:
        """Matroska rounds times to milliseconds. Frames of one length give the exact sample back."""
        frames_between = round((timed.second - first_sound.end) / timed.duration)
        exact = first_sound.end + frames_between * timed.duration
        if abs(exact - timed.second) > 1.5 * float(self.media.audio.time_base):
            return timed
        return Timed(timed.frame, exact, timed.duration, is_picture=False)
