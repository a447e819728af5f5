"""Tell a file that was cut short by the sizes that its container declares.

FFmpeg reads such a file to where it stops and reports nothing.
"""

import io
import struct
from collections.abc import Iterator
from typing import IO

UNKNOWN_RIFF_SIZE = 0x7FFF0000  # programs that write to a pipe leave 0, or a size from here up
MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
MAX_ELEMENTS = 200_000


def _read(file: IO[bytes], at: int, count: int) -> bytes:
    file.seek(at)
    return file.read(count).ljust(count, b"\0")


def _boxes(file: IO[bytes], size: int) -> Iterator[int]:
    at = 0
    while at + 8 <= size:
        length, kind, long_length = struct.unpack(">I4sQ", _read(file, at, 16))
        length = long_length if length == 1 else length
        if length < 8:
            return
        at += length
        yield at if kind in (b"mdat", b"moof", b"moov") else 0


def _riff(file: IO[bytes], size: int) -> Iterator[int]:
    at = 0
    while at < size:
        kind, length = struct.unpack("<4sI", _read(file, at, 8))
        if kind != b"RIFF" or not 0 < length < UNKNOWN_RIFF_SIZE:
            return
        at += 8 + length + length % 2
        yield at - 16  # some programs count the header in, or a padding byte that they leave out


def _ebml(file: IO[bytes], size: int) -> Iterator[int]:
    at = 0
    while at < size:
        head = _read(file, at, 12)
        id_bytes = 9 - head[0].bit_length()
        if id_bytes > 4 or not head[id_bytes]:
            return
        size_bytes = 9 - head[id_bytes].bit_length()
        unknown = (1 << 7 * size_bytes) - 1
        length = int.from_bytes(head[id_bytes : id_bytes + size_bytes]) & unknown
        at += id_bytes + size_bytes + (0 if length == unknown else length)  # step into an element of unknown size
        yield at
        if head[:4] == MATROSKA_SEGMENT and length != unknown:
            return


def _transport(file: IO[bytes], size: int) -> Iterator[int]:
    for packet, sync in ((188, 0), (192, 4)):
        if _read(file, sync, 4 * packet)[::packet] == b"GGGG":
            yield size + -size % packet


def _ogg(file: IO[bytes], size: int) -> Iterator[int]:
    start = max(0, size - (1 << 16))
    at = start + _read(file, start, size - start).rfind(b"OggS\0")
    if at >= start:
        segments = _read(file, at + 26, 1)[0]
        yield at + 27 + segments + sum(_read(file, at + 27, segments))


ENDS = {"mov": _boxes, "avi": _riff, "wav": _riff, "matroska": _ebml, "mpegts": _transport, "ogg": _ogg}


def cut_short(file: IO[bytes], container: str) -> bool:
    if container not in ENDS:
        return False
    size = file.seek(0, io.SEEK_END)
    return any(end > size for _, end in zip(range(MAX_ELEMENTS), ENDS[container](file, size)))
