"""Measure a file from its packets, since headers are often wrong. Packets are far cheaper to read than to decode."""

import functools
import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from featurize.files.locations import fingerprint
from featurize.media.container import Media, check_length, open_media, why_undecodable
from featurize.media.damage import DamageLog
from featurize.media.packets import PacketReader
from featurize.media.streams import PictureDecoder
from featurize.media.structure import has_full_index, is_cut_short

REMEMBERED_FILES = 64
HEADER_SLACK_FRAMES = 2  # by which an MP4 header's duration may differ from its index, and be believed


@dataclass(frozen=True)
class Survey:
    """What one pass over a file's packets shows.

    `seconds` is how long the picture lasts, or the sound if there is no picture. `longest_seconds` is where the longer
    of the two ends, on the same clock. `key_seconds` are the times of the key frames, on the container's clock with its
    joins closed. `can_seek` says that the file's own timestamps name each moment once.
    """

    seconds: float
    longest_seconds: float
    can_seek: bool
    key_seconds: Sequence[float] = ()


def survey(location: str) -> Survey:
    """Reads a file's packets, or its index if that lists them all. Raises ClipError and OSError as decoding does."""
    return _survey(location, fingerprint(location))


@functools.lru_cache(maxsize=REMEMBERED_FILES)
def _survey(location: str, content: str) -> Survey:
    """Remembered by content, because a long video has many spans."""
    with open_media(location) as media:
        found = _from_index(media) or _from_packets(media)
    check_length(found.longest_seconds)
    return found


def _from_index(media: Media) -> Survey | None:
    """For a whole MP4 file whose header agrees with its index."""
    if not has_full_index(media) or is_cut_short(media):
        return None
    leader = media.streams[0]
    if not (leader.duration and leader.frames):
        return None
    seconds = float(leader.duration * leader.time_base)
    if abs(_indexed_seconds(leader) - seconds) > HEADER_SLACK_FRAMES * seconds / leader.frames:
        return None
    longest_seconds = seconds
    if media.video and media.audio:
        sound_start = _start_second(media.audio) - _start_second(media.video)
        longest_seconds = max(seconds, sound_start + _indexed_seconds(media.audio))
    return Survey(seconds, longest_seconds, can_seek=True)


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


class _Extent:
    """The first and last tick of a stream's packets."""

    def __init__(self, media: Media, stream: Any) -> None:
        self.time_base = stream.time_base
        self.first = math.inf
        self.end = -math.inf
        self.has_timestamps = False
        self._uses_dts = media.format == "avi"
        self._elapsed = 0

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
        return tick

    def seconds(self, ticks: float) -> float:
        return float(ticks * self.time_base) if math.isfinite(ticks) else ticks


def _from_packets(media: Media) -> Survey:
    reader = PacketReader(media, join=True)
    extents = {stream.index: _Extent(media, stream) for stream in media.streams}
    has_picture = media.video is not None and why_undecodable(media.video) is None
    pictures = PictureDecoder(media, DamageLog()) if has_picture else None
    key_seconds = array("d")
    for packet in reader:
        extent = extents[packet.stream_index]
        tick = extent.add(packet)
        check_length((tick - extent.first) * reader.joiner.tracks[packet.stream_index].time_base)
        if pictures and packet.stream_index == media.video.index:
            if packet.is_keyframe:
                key_seconds.append(extent.seconds(tick))
            if pictures.origin is None:
                pictures.decode(packet)
    if pictures and pictures.origin is None:
        pictures.decode(None)

    origin = pictures.origin if pictures else None
    leader = extents[(media.streams[-1] if origin is None else media.video).index]
    if leader.first == math.inf:
        return Survey(0.0, 0.0, can_seek=False)
    start = leader.first
    if origin is not None and media.format != "avi":  # the first packets of a broadcast may give no picture
        start = max(start, round(origin / float(leader.time_base)))
    seconds = leader.seconds(leader.end - start)
    end = max(extent.seconds(extent.end) for extent in extents.values())
    longest_seconds = max(seconds, end - leader.seconds(start))
    if not leader.has_timestamps:
        return Survey(seconds, longest_seconds, can_seek=False)
    return Survey(seconds, longest_seconds, not reader.has_changed_times, key_seconds)
