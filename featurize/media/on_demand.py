"""List a stream's pictures from its packets, and decode one only when it is asked for.

To give a picture, the decoder starts at the last key frame that is shown before it, unless it is past that already. On
the way it skips the pictures that no other refers to and that nobody wants. What comes out is compared with what the
packets promised. Any surprise, and any sign of damage, raises NoShortcut, and the caller then decodes everything.
"""

import bisect
import heapq
import math
import re
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import av
from av.video.frame import PictureType

from featurize.media.container import Media
from featurize.media.damage import DamageLog
from featurize.media.streams import PictureDecoder, Timed

# Whether a picture that is on screen between these two seconds may be asked for.
IsWanted = Callable[[float, float], bool]

FORMATS = {"mov", "matroska", "mpegts", "flv", "avi"}  # which hold one picture in each packet, with its time
# A key frame of these may rely on headers that came with an earlier one. Their decoders can also skip single pictures.
MPEG_CODECS = {"h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4"}
CODECS = MPEG_CODECS | {"vp8", "vp9", "libdav1d", "mjpeg", "prores", "dnxhd"}
# Packets that are read before a picture is listed. A decoder holds a picture back until a few more have been decoded,
# and up to 16 that are skipped may lie between two of those.
LOOKAHEAD_PACKETS = 64
MAX_WAITING_BYTES = 64 << 20  # where key frames are further apart than this, the decoder keeps up with the packets
# The start of HEVC's video parameter set. Bits 1 to 3 of the byte in brackets count the temporal layers, less one.
HEVC_LAYERS = re.compile(rb"\x40\x01.(.)\xff\xff", re.DOTALL)
# DivX and Xvid may put a B-frame into the packet of the frame before it, and say so by a "p" after their version.
PACKED_B_FRAMES = re.compile(rb"DivX\d+(?:b|Build)\d+p")
HEAD_BYTES = 8  # no packet of these codecs starts with so many zeros
# In MP4 and Matroska, each NAL unit follows its size. The low bits of this byte of extradata give that size's width.
UNIT_SIZE_WIDTH_AT = {"h264": 4, "hevc": 21}
UNIT_SIZE_BYTES = 4


class NoShortcut(Exception):
    """This stream must be decoded in full. The message says why."""


@dataclass(slots=True)
class ListedFrame:
    """Stands in for a frame that has not been decoded. `key_number` is that of the packet to start decoding at."""

    decoder: "OnDemandDecoder"
    tick: int
    key_number: int
    key_frame: bool
    interlaced_frame: bool = False  # those are refused

    def decode(self) -> av.VideoFrame:
        """Raises NoShortcut. Only the last two frames that were given out may be asked for, and in order."""
        return self.decoder.frame_of(self)


class OnDemandDecoder(PictureDecoder):
    """Gives the times that PictureDecoder gives, with a ListedFrame in place of each frame. Raises NoShortcut."""

    def __init__(self, media: Media, log: DamageLog, from_key_frame: bool, is_wanted: IsWanted) -> None:
        super().__init__(media, log, from_key_frame)
        if media.format not in FORMATS or self._codec.name not in CODECS:
            raise NoShortcut(f"it is {self._codec.name} in {media.format}")
        if self._has_several_edits:
            raise NoShortcut("the parts of its edit list may overlap")
        self._media = media
        self._is_wanted = is_wanted
        self._can_skip_pictures = _can_skip_pictures(self._codec)
        self._has_unit_sizes = _has_unit_sizes(self._codec)

        # The packets' side.
        self._keys: deque[tuple[int, int]] = deque(maxlen=2)  # the number and tick of the latest key frames
        self._unlisted: list[tuple[int, int, int, bool]] = []  # a heap: tick, duration, key number, whether it is one
        self._ticks: list[int] = []  # in order, of the pictures that may still be asked for
        self._has_reordered_packets = False
        self._is_at_end = False

        # The decoder's side.
        self._waiting: deque[Any] = deque()  # packets that it has not been given
        self._waiting_bytes = 0
        self._ready: dict[int, av.VideoFrame] = {}  # by tick
        self._expected_key: int | None = None  # the tick of the key frame that it starts at, until that comes out
        self._last_decoded_tick = -math.inf
        self._has_left_packets_out = False

    def decode(self, packet: Any) -> Iterable[Timed]:
        if not self.log.is_clean or (packet is not None and self._looks_damaged(packet)):
            raise NoShortcut("it is damaged, or joined")
        if packet is None:
            self._media.raise_read_error()
            self._is_at_end = True
            return (self._list_next() for _ in range(len(self._unlisted)))
        self._add(packet)
        return [self._list_next()] if len(self._unlisted) > LOOKAHEAD_PACKETS else []

    def frame_of(self, listed: ListedFrame) -> av.VideoFrame:
        """Decodes as far as this frame."""
        self._leave_out_before(listed.key_number)
        self._forget_before(listed.tick)
        return self._decode_until(listed.tick, may_skip=self._can_skip_pictures)

    def close(self) -> None:
        self._waiting.clear()
        self._ready.clear()
        # These two lead back here. A cycle would keep FFmpeg's frames until Python's rare full collection.
        self.last = None
        self._is_wanted = lambda second, until: False

    # Listing pictures

    def _looks_damaged(self, packet: Any) -> bool:
        """Finds long stretches of wrong bytes without decoding, such as the zeros of a download that never came."""
        head = bytes(memoryview(packet)[:HEAD_BYTES])
        if packet.is_corrupt or head == bytes(HEAD_BYTES):
            return True
        return self._has_unit_sizes and int.from_bytes(head[:UNIT_SIZE_BYTES]) > packet.size

    def _tick(self, packet: Any) -> int:
        tick = packet.dts if self._uses_dts else packet.pts
        if tick is None:
            raise NoShortcut("a packet has no time")
        return tick

    def _add(self, packet: Any) -> None:
        tick = self._tick(packet)
        is_shown = not packet.is_discard
        is_key = packet.is_keyframe and is_shown
        if packet.is_keyframe and packet.has_sidedata("new_extradata"):
            raise NoShortcut("its headers change")
        if not self._packets:
            if self._from_key_frame and not is_key:
                return
            if not packet.is_keyframe:
                raise NoShortcut("it starts between key frames")
            if _has_packed_b_frames(self._codec, packet):
                raise NoShortcut("its B-frames are packed, so its packets do not match its pictures")
            self._expected_key = tick if is_shown else None
        number = self._packets
        if is_key or not number:
            self._keys.append((number, tick))
        self._packets += 1
        self._waiting.append(packet)
        self._waiting_bytes += packet.size
        if is_shown and (key_number := self._key_number(tick)) is not None:
            if self._ticks and tick < self._ticks[-1]:
                self._has_reordered_packets = True
            bisect.insort(self._ticks, tick)
            heapq.heappush(self._unlisted, (tick, packet.duration or 0, key_number, is_key))

    def _key_number(self, tick: int) -> int | None:
        """In an open group, the pictures that are shown before the key frame need the group before."""
        for number, key_tick in reversed(self._keys):
            if key_tick <= tick:
                return number
        if self._from_key_frame and len(self._keys) == 1:
            return None
        raise NoShortcut("a picture is shown before its key frame")

    def _list_next(self) -> Timed:
        tick, ticks_long, key_number, is_key = heapq.heappop(self._unlisted)
        if self.last and tick <= self.last.frame.tick:
            raise NoShortcut("its times are out of order")
        if self.last:
            self._let_go_before(self.last.frame)
        listed = ListedFrame(self, tick, key_number, is_key)
        if not self._can_trust_times():
            self._decode_until(tick, may_skip=False)
        duration = ticks_long * self._time_base if ticks_long > 0 else self._usual_duration
        self.last = Timed(listed, tick * self._time_base, duration, True, self._pixel_aspect)
        if self.origin is None:
            self.origin = self.last.second
        return self.last

    def _can_trust_times(self) -> bool:
        """Some files stamp B-frames in the order of decoding. Only a full decode shows that, by its order of frames."""
        return self.last is not None and (self._has_reordered_packets or not self._codec.has_b_frames)

    # Bounding memory

    def _let_go_before(self, listed: ListedFrame) -> None:
        """No frame before this one will be asked for."""
        self._leave_out_before(listed.key_number)
        self._forget_before(listed.tick)
        if self._waiting_bytes > MAX_WAITING_BYTES and len(self._waiting) > 2 * LOOKAHEAD_PACKETS:
            self.frame_of(listed)

    def _forget_before(self, tick: int) -> None:
        while self._ticks[0] < tick:
            self._ready.pop(self._ticks.pop(0), None)

    def _leave_out_before(self, key_number: int) -> None:
        """Drops the packets before a key frame, unless the decoder has had them."""
        count = key_number - (self._packets - len(self._waiting))
        for _ in range(count):
            packet = self._take_packet()
            if packet.is_keyframe and self._codec.name in MPEG_CODECS:
                self._read_headers(packet)
        if count > 0:
            self._has_left_packets_out = True
            self._expected_key = self._tick(self._waiting[0])

    # Decoding

    def _take_packet(self) -> Any:
        packet = self._waiting.popleft()
        self._waiting_bytes -= packet.size
        return packet

    def _read_headers(self, packet: Any) -> None:
        self._codec.skip_frame = "ALL"
        self._send(packet)

    def _send(self, packet: Any) -> list[av.VideoFrame]:
        try:
            return self._codec.decode(packet)
        except av.FFmpegError as error:
            raise NoShortcut(f"a packet cannot be decoded ({error.strerror})") from error

    def _decode_until(self, tick: int, may_skip: bool) -> av.VideoFrame:
        if self._has_left_packets_out:
            self._codec.flush_buffers()
            self._has_left_packets_out = False
        while self._last_decoded_tick < tick:
            if self._waiting:
                packet = self._take_packet()
                is_needless = may_skip and self._is_unwanted(self._tick(packet), tick)
                self._codec.skip_frame = "NONREF" if is_needless else "DEFAULT"
            elif self._is_at_end:
                packet = None  # asks for the frames that the decoder still holds, and fails the second time
            else:
                raise NoShortcut("its decoder holds pictures back for too long")
            for frame in self._send(packet):
                self._accept(frame)
        if tick not in self._ready:
            raise NoShortcut("a packet gave no picture")
        return self._ready[tick]

    def _is_unwanted(self, tick: int, wanted_tick: int) -> bool:
        if tick <= wanted_tick:
            return tick < wanted_tick
        following = bisect.bisect_right(self._ticks, tick)
        if following == len(self._ticks):
            return False
        return not self._is_wanted(tick * self._time_base, self._ticks[following] * self._time_base)

    def _accept(self, frame: av.VideoFrame) -> None:
        tick = frame.dts if self._uses_dts else frame.best_effort_timestamp
        if tick is None or (self._codec.has_b_frames if self._uses_dts else tick != frame.pts):
            raise NoShortcut("its packets do not say when its pictures are shown")
        if self._expected_key is not None:
            if tick < self._expected_key and not frame.key_frame:
                return  # of an open group, and not listed or not wanted
            if tick != self._expected_key or not frame.key_frame or frame.pict_type != PictureType.I:
                raise NoShortcut("a packet that is marked as a key frame is none")
            self._expected_key = None
        if tick <= self._last_decoded_tick:
            raise NoShortcut("its times are out of order")
        if frame.is_corrupt:
            raise NoShortcut("it is damaged")
        if frame.interlaced_frame:
            raise NoShortcut("it is interlaced, so each picture needs its neighbours")
        if self._aspect_may_change and float(self._codec.sample_aspect_ratio or 0) not in (0, self._pixel_aspect):
            raise NoShortcut("the shape of its pixels changes")
        self._last_decoded_tick = tick
        if tick >= self._ticks[0]:
            self._ready[tick] = frame


def _can_skip_pictures(codec: Any) -> bool:
    """In HEVC, a picture that is marked as no reference may still be one for a higher temporal layer."""
    if codec.name != "hevc":
        return codec.name in MPEG_CODECS
    found = HEVC_LAYERS.search(codec.extradata or b"")
    return found is not None and found[1][0] & 0b1110 == 0


def _has_packed_b_frames(codec: Any, key_packet: Any) -> bool:
    if codec.name != "mpeg4":
        return False
    headers = (codec.extradata or b"") + bytes(key_packet)
    return PACKED_B_FRAMES.search(headers) is not None


def _has_unit_sizes(codec: Any) -> bool:
    """Whether each packet starts with the size of its first NAL unit, in the usual width."""
    extradata = codec.extradata or b""
    at = UNIT_SIZE_WIDTH_AT.get(codec.name)
    if at is None or len(extradata) <= at or extradata[0] != 1:
        return False
    return bool((extradata[at] & 0b11) + 1 == UNIT_SIZE_BYTES)
