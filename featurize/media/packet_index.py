"""Measure a file from its packets, since headers are often wrong. Packets are far cheaper to read than to decode."""

import contextlib
import functools
import itertools
import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import av

from featurize.files.locations import fingerprint
from featurize.media.container import Media, check_length, open_media, why_undecodable
from featurize.media.damage import DamageLog
from featurize.media.packets import PacketReader
from featurize.media.streams import PictureDecoder
from featurize.media.structure import has_full_index, is_cut_short
from featurize.media.track_headers import edit_gaps, has_several_edits

REMEMBERED_FILES = 64
HEADER_SLACK_FRAMES = 2  # by which an MP4 header's duration may differ from its index, and be believed
IDLE_SECONDS = 0.25  # two ways to find where the picture ends differ by less, unless the screen stood still near there
TAIL_PACKETS = 64  # the picture that is shown last is among so many last packets


@dataclass(frozen=True)
class PacketIndex:
    """What one pass over a file's packets shows.

    `seconds` is where the picture ends, or the sound if there is no picture. `longest_seconds` is where the longer
    of the two ends, on the same clock. `key_seconds` are the times of the key frames, on the container's clock with its
    joins closed. `can_seek` says that the file's own timestamps name each moment once.
    """

    seconds: float
    longest_seconds: float
    can_seek: bool
    key_seconds: Sequence[float] = ()


def packet_index(location: str) -> PacketIndex:
    """Reads a file's packets, or its index if that lists them all. Raises ClipError and OSError as decoding does."""
    return _packet_index(location, fingerprint(location))


@functools.lru_cache(maxsize=REMEMBERED_FILES)
def _packet_index(location: str, content: str) -> PacketIndex:
    """Remembered by content, because a long video has many spans."""
    with open_media(location) as media:
        found = _from_index(media) or _from_packets(media)
    check_length(found.longest_seconds)
    return found


def _from_index(media: Media) -> PacketIndex | None:
    """For a whole MP4 file whose header agrees with its index."""
    if not has_full_index(media) or is_cut_short(media) or has_several_edits(media):
        return None
    leader = media.streams[0]
    starts_late = media.clock_start(_start_second(leader)) < _start_second(leader)
    if starts_late or not (leader.duration and leader.frames):
        return None
    seconds = float(leader.duration * leader.time_base)
    if abs(_indexed_seconds(leader) - seconds) > HEADER_SLACK_FRAMES * seconds / leader.frames:
        return None
    if is_reordered_mp4(media):  # its header and index count up to the last picture's decoding, and not its showing
        tail = tail_extent(media)
        shown_seconds = tail.seconds(tail.shown_end) - _start_second(leader)
        if shown_seconds > seconds + IDLE_SECONDS:
            seconds = shown_seconds
    longest_seconds = seconds
    if media.video and media.audio:
        sound_start = _start_second(media.audio) - _start_second(media.video)
        longest_seconds = max(seconds, sound_start + _indexed_seconds(media.audio))
    return PacketIndex(seconds, longest_seconds, can_seek=True)


def is_reordered_mp4(media: Media) -> bool:
    """Whether this is an MP4 file with B-frames. A packet's duration is then the time until the next is decoded."""
    decoder = media.video and media.video.codec_context
    return media.format == "mov" and bool(decoder and decoder.has_b_frames)


def tail_extent(media: Media) -> "Extent":
    """That of the last packets of an MP4 file's picture. Moves in the file."""
    extent = Extent(media, media.video)
    entries = media.video.index_entries
    shown = (entries[number] for number in reversed(range(len(entries))) if not entries[number].is_discard)
    with contextlib.suppress(av.FFmpegError):
        if first := next(itertools.islice(shown, TAIL_PACKETS, None), None):
            media.container.seek(first.timestamp, stream=media.video, any_frame=True)
        for packet in media.container.demux(media.video):
            if packet.size:
                extent.add(packet)
    return extent


def _start_second(stream: Any) -> float:
    return float((stream.start_time or 0) * stream.time_base)


def _indexed_seconds(stream: Any) -> float:
    """The length of the packets that the edit list keeps. The last one is taken to be as long as their mean."""
    entries = stream.index_entries
    numbers = range(len(entries))
    first = next((number for number in numbers if not entries[number].is_discard), 0)
    last = next((number for number in reversed(numbers) if not entries[number].is_discard), 0)
    if first == last:
        return 0.0
    mean_ticks = (entries[last].timestamp - entries[first].timestamp) / (last - first)
    return (last - first + 1) * mean_ticks * float(stream.time_base)


class Extent:
    """The first and last tick of a stream's packets."""

    def __init__(self, media: Media, stream: Any) -> None:
        self.time_base = stream.time_base
        self.first = math.inf
        self.end = -math.inf
        self.has_timestamps = False
        self._uses_dts = media.format == "avi"
        self._is_reordered = stream is media.video and is_reordered_mp4(media)
        self._elapsed = 0
        self._latest = -math.inf
        self._last_duration = 0

    @property
    def shown_end(self) -> float:
        """Like `end`, unless a packet has the duration of an idle stretch that was shown before it."""
        end = self._latest + self._last_duration
        return end if self._is_reordered and self.seconds(self.end - end) > IDLE_SECONDS else self.end

    def add(self, packet: Any) -> int:
        """Returns the packet's tick."""
        tick = packet.dts if self._uses_dts or packet.pts is None else packet.pts
        if tick is None:
            tick = self._elapsed
        else:
            self.has_timestamps = True
        duration = packet.duration or 0
        self._elapsed += duration
        if not packet.is_discard:
            self.first = min(self.first, tick)
            self.end = max(self.end, tick + duration)
            self._latest = max(self._latest, tick)
            self._last_duration = duration
        return tick

    def seconds(self, ticks: float) -> float:
        return float(ticks * self.time_base) if math.isfinite(ticks) else ticks


def _from_packets(media: Media) -> PacketIndex:
    reader = PacketReader(media, join=True)
    extents = {stream.index: Extent(media, stream) for stream in media.streams}
    has_picture = media.video is not None and why_undecodable(media.video) is None
    pictures = PictureDecoder(media, DamageLog()) if has_picture else None
    has_gaps = has_picture and edit_gaps(media, media.video)  # whose key frames are no place to start
    key_seconds = array("d")
    for packet in reader:
        extent = extents[packet.stream_index]
        tick = extent.add(packet)
        check_length((tick - extent.first) * reader.joiner.tracks[packet.stream_index].time_base)
        if pictures and packet.stream_index == media.video.index:
            if packet.is_keyframe and not packet.is_discard and not has_gaps:
                key_seconds.append(extent.seconds(tick))
            if pictures.origin is None:
                pictures.decode(packet)
    if pictures and pictures.origin is None:
        pictures.decode(None)

    origin = pictures.origin if pictures else None
    leader = extents[(media.streams[-1] if origin is None else media.video).index]
    if leader.first == math.inf:
        return PacketIndex(0.0, 0.0, can_seek=False)
    start = leader.first
    if origin is not None and media.format != "avi":  # the first packets of a broadcast may give no picture
        start = max(start, round(origin / float(leader.time_base)))
    first_frame = leader.seconds(start) if origin is None else origin
    if (clock_start := media.clock_start(first_frame)) < first_frame:
        start = clock_start / float(leader.time_base)
    seconds = leader.seconds(leader.shown_end - start)
    end = max(extent.seconds(extent.shown_end) for extent in extents.values())
    longest_seconds = max(seconds, end - leader.seconds(start))
    if not leader.has_timestamps:
        return PacketIndex(seconds, longest_seconds, can_seek=False)
    can_seek = not (reader.has_changed_times or has_several_edits(media))
    return PacketIndex(seconds, longest_seconds, can_seek, key_seconds)
