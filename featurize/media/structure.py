"""What a container's own bytes say about a file: whether it was cut short, and whether others may be joined to it.

FFmpeg reads a cut file to where it stops and reports nothing, so the sizes that the container declares are read here.
"""

import io
import itertools
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from featurize.media.container import Media

MAX_ELEMENTS = 200_000
HEADER_BYTES = 4096  # within which FLV and MP3 declare their size
UNKNOWN_RIFF_SIZE = 0x7FFF0000  # programs that write to a pipe leave 0, or a size from here up
RIFF_SLACK_BYTES = 16  # some programs count the header in, or a padding byte that they leave out
MATROSKA_HEADER = b"\x1a\x45\xdf\xa3"
MATROSKA_SEGMENT = 0x18538067
MAX_OGG_PAGE_BYTES = 1 << 16
OGG_HEADER_BYTES = 27
ID3_HEADER_BYTES = 10
# The demuxer counts these formats' times, so they cannot restart.
COUNTED_FORMATS = {"avi", "wav", "asf", "flac", "mp3"}
# What follows the last packet in a healthy file, within so many bytes: an index, tags or padding.
TRAILER_WITHIN_BYTES = 128
TRAILERS = {
    "matroska": (
        b"\x1c\x53\xbb\x6b",
        b"\x12\x54\xc3\x67",
        b"\x11\x4d\x9b\x74",
        b"\x19\x41\xa4\x69",
        b"\x10\x43\xa7\x70",
    ),
    "avi": (b"idx1", b"ix0", b"JUNK", b"dc\0\0\0\0"),
    "flv": (b"onMetaData", b"onLastSecond"),
}


class Element(NamedTuple):
    """Of Matroska. Its `size` bytes begin at `start`. A file that was written to a pipe does not say that size."""

    id: int
    start: int
    size: int | None


class FileBytes:
    """Reads a file at any place. Past its end there are zeros."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.size = file.seek(0, io.SEEK_END)

    def read(self, at: int, count: int) -> bytes:
        self.file.seek(min(at, self.size))
        return self.file.read(count).ljust(count, b"\0")

    def matroska_element(self, at: int) -> Element | None:
        """An element starts with its id and its size. In both, the number of leading zero bits gives the width."""
        head = self.read(at, 12)
        id_bytes = 9 - head[0].bit_length()
        if id_bytes > 4 or not head[id_bytes]:
            return None
        size_bytes = 9 - head[id_bytes].bit_length()
        all_ones = (1 << 7 * size_bytes) - 1
        size = int.from_bytes(head[id_bytes : id_bytes + size_bytes]) & all_ones
        return Element(int.from_bytes(head[:id_bytes]), at + id_bytes + size_bytes, None if size == all_ones else size)


@contextmanager
def bytes_of(media: Media) -> Iterator[FileBytes]:
    """FFmpeg reads the same open file, so its position is put back."""
    position = media.file.tell()
    try:
        yield FileBytes(media.file)
    finally:
        media.file.seek(position)


def file_size(media: Media) -> int:
    """In bytes."""
    with bytes_of(media) as data:
        return data.size


def is_cut_short(media: Media) -> bool:
    """Whether the file ends before a part that its container declares or its index lists."""
    if has_full_index(media):
        return is_index_cut(media) or any(lists_missing_data(media, stream) for stream in media.streams)
    if media.format not in DECLARED_ENDS:
        return False
    with bytes_of(media) as data:
        ends = itertools.islice(DECLARED_ENDS[media.format](data), MAX_ELEMENTS)
        return any(end > data.size for end in ends)


def has_full_index(media: Media) -> bool:
    """Whether this is an ordinary MP4 or MOV file, whose index lists every packet. A fragmented one is not."""
    if media.format != "mov":
        return False
    return all(kind != b"moof" for kind, _ in _top_level_boxes(media))


def _top_level_boxes(media: Media) -> list[tuple[bytes, int]]:
    """The kind and the end of each box of an MP4 file. They are read once for each open file."""
    if not media.boxes:
        with bytes_of(media) as data:
            media.boxes.extend(itertools.islice(_boxes(data), MAX_ELEMENTS))
    return media.boxes


def is_index_cut(media: Media) -> bool:
    """Whether an MP4 file ends within its index, so that whole streams may be absent."""
    if media.format != "mov":
        return False
    index_end = next((end for kind, end in _top_level_boxes(media) if kind == b"moov"), 0)
    return index_end > file_size(media)


def has_recording_after(media: Media, last_byte: int) -> bool:
    """Whether another file is joined on after the last packet. FFmpeg reads only one MP4 file, and two of Matroska."""
    with bytes_of(media) as data:
        if media.format == "matroska":
            ends = itertools.islice(_matroska_ends(data), MAX_ELEMENTS)
            return any(end >= last_byte and data.read(end, 4) == MATROSKA_HEADER for end in ends)
        if has_full_index(media):
            kinds = [kind for kind, _ in _top_level_boxes(media)]
            return kinds.count(b"ftyp") > 1 and kinds.count(b"moov") > 1
    return False


def lists_missing_data(media: Media, stream: Any) -> bool:
    """Whether the last packet in a stream's index lies beyond the file's end."""
    entries = stream.index_entries
    if not len(entries):
        return False
    last = entries[len(entries) - 1]
    return bool(last.pos + last.size > file_size(media))


def has_unread_packets(media: Media, last_byte: int) -> bool:
    """Whether something other than an index or tags follows the last packet that FFmpeg found."""
    if media.format not in TRAILERS:
        return False
    with bytes_of(media) as data:
        if data.size - last_byte <= TRAILER_WITHIN_BYTES:
            return False
        following = data.read(last_byte, TRAILER_WITHIN_BYTES)
    return not any(trailer in following for trailer in TRAILERS[media.format])


def may_be_joined(media: Media) -> bool:
    """Whether the file could hold several recordings, each with its own timestamps. Only its packets can tell."""
    if media.format in COUNTED_FORMATS or has_full_index(media):
        return False
    if media.format == "matroska":
        with bytes_of(media) as data:
            first_elements = list(itertools.islice(_matroska_ends(data), 2))  # the header, then the segment
            return max(first_elements, default=0) < data.size
    return True


def id3_tag_size(header: bytes) -> int:
    """The bytes in an ID3v2 tag that starts with `header`. Its size is written with seven bits in each byte."""
    size = 0
    for byte in header[6:ID3_HEADER_BYTES]:
        size = size << 7 | byte & 0x7F
    return ID3_HEADER_BYTES + size


def _boxes(data: FileBytes) -> Iterator[tuple[bytes, int]]:
    """The kind and the end of each top-level box of an MP4 file."""
    at = 0
    while at + 8 <= data.size:
        length, kind, long_length = struct.unpack(">I4sQ", data.read(at, 16))
        if length == 1:
            length = long_length
        if length < 8:
            return
        at += length
        yield kind, at


def _mp4_ends(data: FileBytes) -> Iterator[int]:
    return (end for kind, end in _boxes(data) if kind in (b"mdat", b"moof", b"moov"))


def _riff_ends(data: FileBytes) -> Iterator[int]:
    at = 0
    while at < data.size:
        kind, length = struct.unpack("<4sI", data.read(at, 8))
        if kind != b"RIFF" or not 0 < length < UNKNOWN_RIFF_SIZE:
            return
        at += 8 + length + length % 2
        yield at - RIFF_SLACK_BYTES


def _matroska_ends(data: FileBytes) -> Iterator[int]:
    at = 0
    while at < data.size and (element := data.matroska_element(at)):
        at = element.start + (element.size or 0)  # without a size, go on with the elements inside
        yield at
        if element.size is not None and element.id == MATROSKA_SEGMENT and data.read(at, 4) != MATROSKA_HEADER:
            return


def _transport_stream_ends(data: FileBytes) -> Iterator[int]:
    """Packets have one size, and each has a sync byte, "G". Blu-ray's have four more bytes before it."""
    for packet_bytes, sync_at in ((188, 0), (192, 4)):
        if data.read(sync_at, 4 * packet_bytes)[::packet_bytes] == b"GGGG":
            yield data.size + -data.size % packet_bytes


def _ogg_ends(data: FileBytes) -> Iterator[int]:
    """The end of the last page. A page's header lists the sizes of its segments."""
    tail_at = max(0, data.size - MAX_OGG_PAGE_BYTES)
    found = data.read(tail_at, data.size - tail_at).rfind(b"OggS\0")
    if found >= 0:
        table_at = tail_at + found + OGG_HEADER_BYTES
        segments = data.read(table_at - 1, 1)[0]
        yield table_at + segments + sum(data.read(table_at, segments))


def _flv_ends(data: FileBytes) -> Iterator[int]:
    """The `filesize` of the metadata, a big-endian double."""
    found = re.search(rb"\x08filesize\x00(.{8})", data.read(0, HEADER_BYTES), re.DOTALL)
    if found:
        yield struct.unpack(">d", found[1])[0]


def _asf_ends(data: FileBytes) -> Iterator[int]:
    """The ends of the header object and the data object. Each starts with a 16-byte id and its size."""
    (header_end,) = struct.unpack("<Q", data.read(16, 8))
    (data_bytes,) = struct.unpack("<Q", data.read(header_end + 16, 8))
    yield header_end + data_bytes


def _mp3_ends(data: FileBytes) -> Iterator[int]:
    """The byte count that an encoder leaves in the first frame, after flags that say it is there and a frame count."""
    head = data.read(0, ID3_HEADER_BYTES)
    first_frame_at = id3_tag_size(head) if head.startswith(b"ID3") else 0
    pattern = rb"(?:(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....|VBRI\0\x01....)(....)"
    found = re.search(pattern, data.read(first_frame_at, HEADER_BYTES), re.DOTALL)
    if found:
        yield int.from_bytes(found[1])


DECLARED_ENDS = {
    "mov": _mp4_ends,
    "avi": _riff_ends,
    "wav": _riff_ends,
    "matroska": _matroska_ends,
    "mpegts": _transport_stream_ends,
    "ogg": _ogg_ends,
    "flv": _flv_ends,
    "asf": _asf_ends,
    "mp3": _mp3_ends,
}
