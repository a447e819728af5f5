"""What the headers of an MP4 or Matroska track say about how it is shown, where PyAV does not pass that on."""

import itertools
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from featurize.media.container import Media
from featurize.media.structure import MATROSKA_SEGMENT, FileBytes, bytes_of

MAX_CHILDREN = 1024  # of one box or element
MAX_EDITS = 100_000
EMPTY_EDIT = -1
VISUAL_ENTRY_BYTES = 78  # the fixed fields of a picture's sample description, before its boxes
# The ids of Matroska's elements.
CLUSTER = 0x1F43B675
TRACKS = 0x1654AE6B
TRACK_ENTRY = 0xAE
VIDEO = 0xE0
PIXEL_CROPS = {0x54BB: "top", 0x54AA: "bottom", 0x54CC: "left", 0x54DD: "right"}


class Crop(NamedTuple):
    """The pixels that are hidden on each side of a frame, before it is turned upright."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0


NO_CROP = Crop()


class _Edit(NamedTuple):
    seconds: float
    is_empty: bool


class _Part(NamedTuple):
    """The bytes inside a box or an element."""

    start: int
    end: int


def has_several_edits(media: Media) -> bool:
    """Whether an MP4 file's edit list does more than delay a stream and trim its ends.

    FFmpeg then gives the packets of each part in turn, with those that only lead up to it, so their times step back.
    """
    for stream in media.streams:
        parts = list(itertools.dropwhile(lambda edit: edit.is_empty, _edits(media, stream)))
        if len(parts) > 1:
            return True
    return False


def edit_gaps(media: Media, stream: Any) -> list[tuple[float, float]]:
    """The seconds in which an MP4 file's edit list shows nothing of a stream, once that has begun.

    FFmpeg fills them with the stream's beginning.
    """
    gaps = []
    second = 0.0
    has_begun = False
    for edit in _edits(media, stream):
        if edit.is_empty and has_begun:
            gaps.append((second, second + edit.seconds))
        has_begun = has_begun or not edit.is_empty
        second += edit.seconds
    return gaps


def crop_of(media: Media) -> Crop:
    """The picture's clean aperture in MP4 and MOV, or its pixel crop in Matroska."""
    with bytes_of(media) as data:
        if media.format == "mov":
            return _clean_aperture(data, media.video)
        if media.format == "matroska":
            return _pixel_crop(data, media.container.streams.video.index(media.video))
    return NO_CROP


def _boxes(data: FileBytes, within: _Part, kind: bytes, *inner_kinds: bytes) -> Iterator[_Part]:
    """The boxes at this path."""
    at = within.start
    for _ in range(MAX_CHILDREN):
        length, own_kind, long_length = struct.unpack(">I4sQ", data.read(at, 16))
        header_bytes = 16 if length == 1 else 8
        length = long_length if length == 1 else length or within.end - at
        if length < header_bytes or at + length > within.end or own_kind == b"moof":
            return
        if own_kind == kind:
            part = _Part(at + header_bytes, at + length)
            yield from _boxes(data, part, *inner_kinds) if inner_kinds else [part]
            if kind != b"trak":  # the one kind that comes several times
                return
        at += length


def _number_after_times(data: FileBytes, header: _Part) -> int:
    """A track's id, or the movie's ticks in a second."""
    has_long_times = data.read(header.start, 1) == b"\1"
    return int.from_bytes(data.read(header.start + (20 if has_long_times else 12), 4))


def _track_boxes(data: FileBytes, stream: Any, *kinds: bytes) -> Iterator[_Part]:
    for track in _boxes(data, _Part(0, data.size), b"moov", b"trak"):
        if any(_number_after_times(data, header) == stream.id for header in _boxes(data, track, b"tkhd")):
            return _boxes(data, track, *kinds)
    return iter(())


def _edits(media: Media, stream: Any) -> list[_Edit]:
    if media.format != "mov":
        return []
    if stream.index not in media.edits:
        with bytes_of(media) as data:
            media.edits[stream.index] = list(_read_edits(data, stream))
    return media.edits[stream.index]


def _read_edits(data: FileBytes, stream: Any) -> Iterator[_Edit]:
    for edits in _track_boxes(data, stream, b"edts", b"elst"):
        version, count = struct.unpack(">B3xI", data.read(edits.start, 8))
        entry = struct.Struct(">Qq4x" if version else ">Ii4x")
        count = max(0, min(count, MAX_EDITS, (edits.end - edits.start - 8) // entry.size))
        for header in _boxes(data, _Part(0, data.size), b"moov", b"mvhd"):
            ticks_per_second = _number_after_times(data, header) or 1
            for ticks, first_tick in entry.iter_unpack(data.read(edits.start + 8, count * entry.size)):
                yield _Edit(ticks / ticks_per_second, first_tick == EMPTY_EDIT)


def _clean_aperture(data: FileBytes, stream: Any) -> Crop:
    for descriptions in _track_boxes(data, stream, b"mdia", b"minf", b"stbl", b"stsd"):
        first = descriptions.start + 8  # after the version and the count
        length, width, height = struct.unpack(">I28xHH", data.read(first, 36))
        for aperture in _boxes(data, _Part(first + 8 + VISUAL_ENTRY_BYTES, first + length), b"clap"):
            return _around(struct.unpack(">8i", data.read(aperture.start, 32)), width, height)
    return NO_CROP


def _around(aperture: tuple[int, ...], width: int, height: int) -> Crop:
    """An aperture is four fractions: its width and height, and how far its centre is from the frame's."""
    if min(aperture[1::2]) <= 0:
        return NO_CROP
    kept_width, kept_height, x, y = (top / bottom for top, bottom in zip(aperture[::2], aperture[1::2]))
    left = int((width - kept_width) / 2 + x)
    top = int((height - kept_height) / 2 + y)
    crop = Crop(top, height - top - round(kept_height), left, width - left - round(kept_width))
    return crop if min(crop) >= 0 else NO_CROP


def _elements(data: FileBytes, within: _Part) -> Iterator[tuple[int, _Part]]:
    """The id and the bytes of each Matroska element, up to the first cluster of packets."""
    at = within.start
    for _ in range(MAX_CHILDREN):
        element = data.matroska_element(at) if at < within.end else None
        if element is None or element.id == CLUSTER:
            return
        at = within.end if element.size is None else element.start + element.size
        yield element.id, _Part(element.start, at)


def _elements_at(data: FileBytes, within: _Part, wanted: int, *inner: int) -> Iterator[_Part]:
    for element_id, part in _elements(data, within):
        if element_id == wanted:
            yield from _elements_at(data, part, *inner) if inner else [part]


def _pixel_crop(data: FileBytes, number: int) -> Crop:
    """Of the video track with this number, from 0."""
    videos = _elements_at(data, _Part(0, data.size), MATROSKA_SEGMENT, TRACKS, TRACK_ENTRY, VIDEO)
    sides = {}
    for video in itertools.islice(videos, number, number + 1):
        for element_id, part in _elements(data, video):
            if element_id in PIXEL_CROPS:
                sides[PIXEL_CROPS[element_id]] = int.from_bytes(data.read(part.start, min(8, part.end - part.start)))
    return Crop(**sides)
