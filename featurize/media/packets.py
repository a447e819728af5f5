"""Read a file's packets on one clock, go on after errors, and note the signs that packets were lost."""

import bisect
import math
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import av
from av.stream import Discard

from featurize.media import structure
from featurize.media.container import Media
from featurize.media.damage import DamageLog
from featurize.media.joins import Joiner
from featurize.media.track_headers import has_several_edits

MAX_ERRORS_IN_A_ROW = 100
# These demuxers skip what they cannot parse, and report nothing. In a healthy file fewer bytes lie between packets.
MAX_BYTES_BETWEEN_PACKETS = {"matroska": 128, "flv": 128, "avi": 64, "ogg": 512, "mpegts": 1 << 16}
# A header's duration is called too long if the packets fall short of it by this share, and these seconds more.
DURATION_SLACK_SHARE = 0.03
DURATION_SLACK_SECONDS = 0.25
# Tools that edit these formats leave the old size in the header. It counts only if the duration is too long as well.
LOOSELY_SIZED_FORMATS = {"flv", "mp3"}
# MPEG-TS and MPEG-PS have no trailer, so more than this after the last packet is not padding.
MAX_PADDING_SHARE = 0.1
MAX_PADDING_BYTES = 8192
ADTS_SAMPLE_RATES = (96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000, 7350)
ADTS_HEADER_BYTES = 7
AAC_FRAME_SAMPLES = 1024
SAMPLE_RATE_SLACK = 0.04  # the listed rates differ by twice this or more


class _AacTimer:
    """Mends the times of AAC packets after a change of sample rate, in raw AAC and MPEG-TS.

    FFmpeg works out most of their times from the first sample rate that it saw. Each packet's header has the true one.
    """

    def __init__(self, media: Media) -> None:
        self.has_mended = False
        self._time_base = float(media.audio.time_base)
        self._is_raw = media.format == "aac"
        self._next_tick: int | None = None

    def mend(self, packet: Any) -> None:
        header = bytes(memoryview(packet)[:ADTS_HEADER_BYTES])
        if len(header) < ADTS_HEADER_BYTES or header[0] != 0xFF or packet.pts is None or not packet.duration:
            return
        rate_index = header[2] >> 2 & 0xF
        frames = (header[6] & 0x3) + 1
        if rate_index < len(ADTS_SAMPLE_RATES):
            duration = round(frames * AAC_FRAME_SAMPLES / ADTS_SAMPLE_RATES[rate_index] / self._time_base)
            if abs(duration - packet.duration) > SAMPLE_RATE_SLACK * duration:
                self.has_mended = True
                packet.duration = duration
        is_stamped_in_file = not self._is_raw and packet.pos is not None
        if self.has_mended and not is_stamped_in_file and self._next_tick is not None:
            packet.pts = self._next_tick
            packet.dts = self._next_tick
        self._next_tick = packet.pts + packet.duration


class PacketReader:
    """Iterates once over the packets of a file's picture and sound, from where the container stands.

    `join` is for a read from the file's start, and puts joined recordings on one clock. `logs` has a DamageLog for
    each stream, by its index.
    """

    def __init__(self, media: Media, *, join: bool) -> None:
        self.media = media
        self.joiner = Joiner(media, enabled=join and not has_several_edits(media))
        self.logs = {stream.index: DamageLog() for stream in media.streams}
        self.is_at_end = False
        self._error: av.FFmpegError | None = None  # set if no packet could be read after it
        self._max_bytes_between = MAX_BYTES_BETWEEN_PACKETS.get(media.format, math.inf)
        self._previous: Any = None
        self._last_byte = 0
        self._last_positions: dict[int, int] = {}
        self._entries_passed: dict[int, int] = {}
        self._joins_logged = 0
        self._last_skip = -1  # the position of the last packet that came after skipped bytes
        is_adts = media.format in ("aac", "mpegts") and media.audio and media.audio.name == "aac"
        self._aac_timer = _AacTimer(media) if is_adts else None

    @property
    def has_changed_times(self) -> bool:
        """Whether some timestamps are no longer the file's own, so that a seek would land elsewhere."""
        has_mended_raw_aac = self.media.format == "aac" and self._aac_timer and self._aac_timer.has_mended
        return bool(self.joiner.joins or has_mended_raw_aac)

    def __iter__(self) -> Iterator[Any]:
        for packet in self._demux():
            self._follow_bytes(packet)
            if self._aac_timer and packet.stream_index == self.media.audio.index:
                self._aac_timer.mend(packet)
            if packet.stream_index in self.logs:
                ready = self.joiner.push(packet)
                if self.joiner.joins:
                    self._log_joins()
                yield from ready
        ready = self.joiner.flush()
        self._log_joins()
        yield from ready
        self.is_at_end = True

    def _demux(self) -> Iterator[Any]:
        yield from self._demux_past_errors()
        if structure.has_full_index(self.media):
            # The demuxer stops at the first packet that is missing, though the other stream may be whole.
            cut = [stream for stream in self.media.streams if structure.lists_missing_data(self.media, stream)]
            if len(cut) == 1 and len(self.media.streams) > 1:
                cut[0].discard = Discard.all
                yield from self._demux_past_errors()
                cut[0].discard = Discard.default

    def _demux_past_errors(self) -> Iterator[Any]:
        errors_in_a_row = 0
        while errors_in_a_row < MAX_ERRORS_IN_A_ROW:
            try:
                for packet in self.media.demux():
                    if packet.size:
                        errors_in_a_row = 0
                        self._error = None
                        yield packet
                return
            except IndexError:  # PyAV's, after the last packet, if a stream has appeared in mid-file
                return
            except av.FFmpegError as error:
                errors_in_a_row += 1
                self._error = error
                self._add_sign()
                if isinstance(error, av.error.PatchWelcomeError):  # what follows is of a kind that FFmpeg cannot read
                    return

    def _add_sign(self) -> None:
        for index, log in self.logs.items():
            log.add_sign(self.joiner.tracks[index].end)

    def _log_joins(self) -> None:
        while self._joins_logged < len(self.joiner.joins):
            second = self.joiner.joins[self._joins_logged]
            self._joins_logged += 1
            for log in self.logs.values():
                log.add_join(second)

    def _follow_bytes(self, packet: Any) -> None:
        """Keeps track of the place in the file, to see bytes that the demuxer skipped."""
        position = packet.pos
        if position is None:
            return
        if position - self._last_byte > self._max_bytes_between and self._previous is not None:
            self._note_skip(position)
        if self.media.format == "avi" and packet.stream_index in self.logs:
            self._compare_with_index(packet)
        self._previous = packet
        self._last_byte = max(self._last_byte, position) + packet.size  # several packets may share one position
        self._last_positions[packet.stream_index] = position

    def _note_skip(self, position: int) -> None:
        self._last_skip = position
        has_alpha_plane = self._previous.has_sidedata("matroska_block_additional")
        if not has_alpha_plane and self.media.format != "avi":  # AVI has empty packets for the frames that repeat
            self._add_sign()

    def _compare_with_index(self, packet: Any) -> None:
        """AVI counts its packets to time them, so lost ones leave no gap. Its index shows them."""
        index = packet.stream_index
        passed = bisect.bisect_left(packet.stream.index_entries, packet.pos, key=attrgetter("pos"))
        lost = passed - self._entries_passed.get(index, passed) - 1
        self._entries_passed[index] = passed
        if lost > 0 and self._last_skip > self._last_positions[index]:
            track = self.joiner.tracks[index]
            self.logs[index].add_spoiled(track.next_dts, lost * (packet.duration or 1) * track.time_base)

    def why_ended_early(self, stream: Any, at: float, last_packet_failed: bool) -> str | None:
        """Once all packets are read: why a part of this stream is missing after second `at`, or None if none is."""
        truncated = f"it is truncated: the file stops at {at:.1f} s, before its declared end"
        media = self.media
        if structure.is_cut_short(media):
            if structure.has_full_index(media) and self._has_read_all(stream):
                return None
            if media.format not in LOOSELY_SIZED_FORMATS or self._declares_more():
                return truncated
        if self._error is not None:
            return f"it is damaged or truncated at {at:.1f} s ({self._error.strerror})"
        if self._declares_more():
            if last_packet_failed and media.format in ("flv", "flac"):
                return truncated
            if structure.has_unread_packets(media, self._last_byte):
                return f"it is damaged: nothing can be read after {at:.1f} s, which is before its declared end"
        leaves_much_unread = media.format in ("mpegts", "mpeg") and self._leaves_much_unread()
        if leaves_much_unread or structure.has_recording_after(media, self._last_byte):
            return f"it is damaged after {at:.1f} s, or a recording that FFmpeg cannot reach is joined on there"
        return None

    def _has_read_all(self, stream: Any) -> bool:
        if structure.is_index_cut(self.media) or structure.lists_missing_data(self.media, stream):
            return False
        entries = stream.index_entries
        return not len(entries) or self._last_positions.get(stream.index) == entries[len(entries) - 1].pos

    def _declares_more(self) -> bool:
        declared = self.media.declared_seconds or 0
        return declared * (1 - DURATION_SLACK_SHARE) - DURATION_SLACK_SECONDS > self.joiner.reached

    def _leaves_much_unread(self) -> bool:
        positions = [self._last_positions[index] for index in self.logs if index in self._last_positions]
        if not positions:
            return False
        size = structure.file_size(self.media)
        unread = size - max(positions) - self._previous.size
        return unread > max(MAX_PADDING_BYTES, MAX_PADDING_SHARE * size)
