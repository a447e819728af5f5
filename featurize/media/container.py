"""Open a media file safely, and say what it holds."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import av
from av.stream import Disposition

from featurize.errors import ClipError
from featurize.files.locations import open_location

MAX_PIXELS = 8192 * 8192
MAX_SECONDS = 24 * 3600
PLAYLISTS = (b"#EXTM3U", b"ffconcat", b"v=0", b"[playlist]")
SIGNATURES = (b"OggS", b"RIFF", b"FLV", b"fLaC", b"\x1a\x45\xdf\xa3")
TEXT_FORMATS = {"tty", "hls", "concat", "dash", "sdp", "imf", "bin", "idf", "xbin", "adf"}
# PyAV 18 refuses a file whose title is not UTF-8 unless told otherwise. PyAV 19 accepts it, and has no such argument.
ANY_TITLE: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


@dataclass(frozen=True)
class Media:
    file: IO[bytes]
    container: Any
    video: Any
    audio: Any

    @property
    def format(self) -> str:
        return str(self.container.format.name.split(",")[0])

    @property
    def declared_seconds(self) -> float | None:
        return self.container.duration / av.time_base if self.container.duration else None


def _best_picture(container: Any) -> Any:
    pictures = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    best = container.streams.best("video")
    return best if best in pictures else next(iter(pictures), None)


def _explain(head: bytes, error: object) -> str:
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if text.startswith(PLAYLISTS) or b"<MPD" in text:
        return "it is a playlist, and playlists are not followed"
    if text.startswith(b"<"):
        return "it is an HTML or XML page, not a video"
    if text.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not a video; run `git lfs pull`"
    if head[4:8] == b"ftyp" or head.startswith(SIGNATURES):
        return f"it is truncated or damaged: its index cannot be read ({error})"
    return f"it is not a video or sound file that FFmpeg can read ({error})"


class _Reader(io.RawIOBase):
    """Keeps a read error for later. Raised inside FFmpeg, it could pass for the end of the file."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.file, self.name = file, name
        self.error: Exception | None = None

    def read(self, size: int = -1) -> bytes:
        try:
            return self.file.read(size)
        except Exception as error:  # noqa: BLE001  (raised again by open_media)
            self.error = error
            return b""

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        try:
            return self.file.seek(offset, whence)
        except (OSError, ValueError):  # FFmpeg probes before the start of a very short file
            return -1

    def tell(self) -> int:
        return self.file.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


@contextmanager
def open_media(location: str) -> Iterator[Media]:
    with open_location(location) as file:
        head = file.read(512)
        if not head:
            raise ClipError("the file is empty")
        file.seek(0)
        # FFmpeg gets our open file, a name that says only the extension, and no protocol to open anything else.
        extension = "".join(filter(str.isalnum, location.partition("::")[0].rpartition(".")[2][:8]))
        reader = _Reader(file, "clip." + extension.encode("ascii", "ignore").decode())
        options = {"protocol_whitelist": "none", "max_pixels": str(MAX_PIXELS)}
        try:
            container = av.open(reader, "r", options=options, **ANY_TITLE)
        except av.FFmpegError as error:
            raise reader.error or ClipError(_explain(head, error.strerror)) from error
        with container:
            media = Media(file, container, _best_picture(container), container.streams.best("audio"))
            _check(media, head)
            try:
                yield media
            finally:
                if reader.error:
                    raise reader.error


def _check(media: Media, head: bytes) -> None:
    if media.format in TEXT_FORMATS or not (media.video or media.audio):
        raise ClipError(_explain(head, "it has no picture and no sound"))
    if (media.declared_seconds or 0) > MAX_SECONDS * 1.01:
        raise ClipError(f"it is longer than {MAX_SECONDS // 3600} hours, the limit")
    if media.video and media.video.codec_context:
        decoder = media.video.codec_context
        if decoder.width * decoder.height > MAX_PIXELS or not decoder.width:
            size = f"{decoder.width}x{decoder.height} pixels" if decoder.width else "unreadable or too large"
            raise ClipError(f"its frames are {size}; the limit is 8192x8192")
        decoder.thread_count = 1  # there is a worker, or a decoding thread, for each core already
