"""Open a media file safely, and say what it holds."""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import IO, Any

import av
from av.video.reformatter import ColorTrc

from featurize.errors import ClipError
from featurize.files.listing import suffix
from featurize.files.locations import open_location
from featurize.media.image_formats import is_animated_webp, is_heif
from featurize.media.stream_choice import main_picture, main_sound

MAX_SIDE = 8192
MAX_PIXELS = MAX_SIDE * MAX_SIDE
MAX_HOURS = 24
MAX_SECONDS = MAX_HOURS * 3600
HEAD_BYTES = 512
MAX_EXTENSION_CHARACTERS = 8
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
PLAYLIST_SIGNATURES = (b"#EXTM3U", b"ffconcat", b"v=0", b"[playlist]")
MEDIA_SIGNATURES = (b"OggS", b"RIFF", b"FLV", b"fLaC", b"\x1a\x45\xdf\xa3")
TEXT_FORMATS = {"tty", "hls", "concat", "dash", "sdp", "imf", "bin", "idf", "xbin", "adf"}
# PyAV 18 refuses a file whose title is not UTF-8 unless told otherwise. PyAV 19 accepts it, and has no such argument.
ANY_TITLE: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
# These decoders hide errors without marking the frame, unless they are told to raise them.
ERROR_DETECTION = {
    "hevc": "explode",
    "mjpeg": "explode",
    "flac": "crccheck+explode",
    "ac3": "crccheck+explode",
    "eac3": "crccheck+explode",
}
# FFmpeg's own decoders leave out the alpha channel that WebM keeps beside these codecs' packets.
ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)  # PQ and HLG
# In ordinary files, the coders' delays put the first sound less than this before the first picture.
LATE_PICTURE_SECONDS = 0.25
AVI_DELAY_FRAMES = 2  # AVI has only the times at which pictures are decoded
JUMP_SECONDS = 10.0  # in a broadcast format, a longer silence of all streams is a jump, as for the ffmpeg command
ALL_CORES = 0  # as FFmpeg's count of threads
# One, because there is usually a worker, or a decoding thread, for each core already.
_picture_threads = ContextVar("picture_threads", default=1)


class NeedsPillow(ClipError):
    """The file is a picture or an animation of which FFmpeg reads nothing, or only a part. `image_files` reads it."""

    def __init__(self) -> None:
        super().__init__("it is a picture or an animation, and has no streams")


@dataclass(frozen=True)
class Media:
    """An open file, and the two streams that are read from it. Either stream may be None."""

    file: IO[bytes]
    container: Any
    format: str
    video: Any
    audio: Any
    reader: "_Reader"
    boxes: list[tuple[bytes, int]] = field(default_factory=list)  # of an MP4 file; `structure` fills it
    edits: dict[int, list[Any]] = field(default_factory=dict)  # of its streams; `track_headers` fills it
    sound_decoder: Any = None  # in place of the stream's own, which an earlier read has used

    @property
    def streams(self) -> list[Any]:
        """Those that exist. The first one sets the clock."""
        return [stream for stream in (self.video, self.audio) if stream is not None]

    @property
    def declared_seconds(self) -> float | None:
        """The duration in the header, or FFmpeg's guess. It is often wrong."""
        if not self.container.duration:
            return None
        return self.container.duration / av.time_base

    @property
    def is_broadcast_format(self) -> bool:
        """Whether this is MPEG-TS or its kin, whose timestamps may start anywhere and jump at any moment."""
        may_jump = self.container.format.flags & av.format.Flags.ts_discont.value
        return bool(may_jump) and self.format != "ogg"

    def clock_start(self, first_frame: float) -> float:
        """Where second 0 lies on the container's clock, given where the first of `streams` has its first frame.

        That is at this frame, unless some sound starts clearly earlier.
        """
        leader = self.streams[0]
        tracks = [track for track in self.container.streams.audio if track is not leader]
        starts = [float(track.start_time * track.time_base) for track in tracks if track.start_time is not None]
        first_sound = min(starts, default=first_frame)
        lead = first_frame - first_sound
        if self.format == "avi":
            lead -= AVI_DELAY_FRAMES * float(leader.time_base)
        is_jump = self.is_broadcast_format and lead > JUMP_SECONDS
        return first_sound if lead > LATE_PICTURE_SECONDS and not is_jump else first_frame

    def demux(self) -> Iterator[Any]:
        """The packets of all streams, from where the container stands."""
        return iter(self.container.demux())

    def seek(self, tick: int, stream: Any) -> None:
        """Go to the last key frame at or before this tick, and empty the decoders. Raises av.FFmpegError."""
        self.container.seek(tick, stream=stream)

    def raise_read_error(self) -> None:
        """To FFmpeg, a read that fails looks like the end of the file."""
        if self.reader.error:
            raise self.reader.error


Opener = Callable[[str], AbstractContextManager[Media]]


@contextmanager
def open_media(location: str, sound_track: int | None = None) -> Iterator[Media]:
    """Opens a file in such a way that FFmpeg can open no other file and no address.

    `sound_track` is the index of a stream to read in place of the main sound.

    Raises ClipError if it is no video or sound file, and OSError if it cannot be read.
    """
    with open_location(location) as file:
        head = file.read(HEAD_BYTES)
        if not head:
            raise ClipError("the file is empty")
        if is_animated_webp(head):
            raise NeedsPillow
        file.seek(0)
        reader = _Reader(file, _neutral_name(location))
        options = {"protocol_whitelist": "none", "max_pixels": str(MAX_PIXELS)}
        try:
            container = av.open(reader, "r", options=options, **ANY_TITLE)
        except av.FFmpegError as error:
            raise reader.error or ClipError(_why_not_media(head, error.strerror)) from error
        with container:
            try:
                yield _choose_streams(reader, container, head, sound_track)
            finally:
                if reader.error:
                    raise reader.error


def why_undecodable(stream: Any) -> str | None:
    """The reason not to try to decode a stream, or None."""
    decoder = stream.codec_context
    if decoder is None:
        return f"FFmpeg has no decoder for its {stream.type} stream"
    if stream.type != "video":
        return None
    limit = f"the limit is {MAX_SIDE}x{MAX_SIDE}"
    if not decoder.width:
        return f"its frames are unreadable or too large; {limit}"
    if decoder.width * decoder.height > MAX_PIXELS:
        return f"its frames are {decoder.width}x{decoder.height} pixels; {limit}"
    return None


def stream_noun(stream: Any) -> str:
    """What messages call a stream."""
    return "picture" if stream.type == "video" else "sound"


def check_length(seconds: float) -> None:
    """Raises ClipError for a moment that is too far from a file's start."""
    if seconds > MAX_SECONDS:
        raise ClipError(f"it is longer than {MAX_HOURS} hours, the limit")


def _neutral_name(location: str) -> str:
    """A name that tells FFmpeg the extension, and holds no protocol or pattern."""
    extension = suffix(location)[1:][:MAX_EXTENSION_CHARACTERS]
    return "clip." + "".join(letter for letter in extension if letter.isascii() and letter.isalnum())


def _choose_streams(reader: "_Reader", container: Any, head: bytes, sound_track: int | None) -> Media:
    if is_heif(head) and _is_better_read_by_pillow(container.streams.video):
        raise NeedsPillow
    picture = main_picture(container)
    sound = main_sound(container, picture) if sound_track is None else container.streams[sound_track]
    media = Media(reader.file, container, container.format.name.split(",")[0], picture, sound, reader)
    if media.format in TEXT_FORMATS or not media.streams:
        raise ClipError(_why_not_media(head, "it has no picture and no sound"))
    for stream in media.streams:
        if stream.codec_context is not None:
            configure_decoder(stream.codec_context)
    return media


def _is_better_read_by_pillow(streams: Any) -> bool:
    """FFmpeg gives each tile and each alpha channel of a HEIF or AVIF file as a stream. Pillow knows nothing of HDR."""
    if moving := [stream for stream in streams if stream.frames > 1]:
        return len(moving) > 1
    return not (len(streams) == 1 and streams[0].codec_context and streams[0].color_trc in HDR_TRANSFERS)


def picture_decoder(stream: Any) -> Any:
    """The stream's own decoder, or a new one that gives its alpha channel too."""
    own = stream.codec_context
    has_alpha = any(key.lower() == "alpha_mode" and value == "1" for key, value in stream.metadata.items())
    if not has_alpha or own.name not in ALPHA_DECODERS:
        return own
    decoder = av.CodecContext.create(ALPHA_DECODERS[own.name], "r")
    for tag in ("color_primaries", "color_trc", "colorspace", "color_range"):
        setattr(decoder, tag, getattr(own, tag))
    configure_decoder(decoder)
    return decoder


@contextmanager
def decoding_on_all_cores() -> Iterator[None]:
    """For files that this thread opens meanwhile. The frames are the same, but damage is placed a few frames late."""
    token = _picture_threads.set(ALL_CORES)
    try:
        yield
    finally:
        _picture_threads.reset(token)


def configure_decoder(decoder: Any) -> None:
    """Set a new decoder's threads, limits and detection of errors."""
    decoder.thread_count = _picture_threads.get() if decoder.type == "video" else 1
    if decoder.thread_count != 1:
        decoder.thread_type = "AUTO"
    options = {"max_pixels": str(MAX_PIXELS)}  # frames may grow in mid-stream
    if decoder.name in ERROR_DETECTION:
        options["err_detect"] = ERROR_DETECTION[decoder.name]
    decoder.options = options


def _why_not_media(head: bytes, error: object) -> str:
    text = head.removeprefix(BYTE_ORDER_MARK).lstrip()
    if text.startswith(PLAYLIST_SIGNATURES) or b"<MPD" in text:
        return "it is a playlist, and playlists are not followed"
    if text.startswith(b"<"):
        return "it is an HTML or XML page, not a video"
    if text.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not a video; run `git lfs pull`"
    if head[4:8] == b"ftyp" or head.startswith(MEDIA_SIGNATURES):
        return f"it is truncated or damaged: its index cannot be read ({error})"
    return f"it is not a video or sound file that FFmpeg can read ({error})"


class _Reader(io.RawIOBase):
    """Keeps a read error for later. Raised inside FFmpeg, it could pass for the end of the file."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.file = file
        self.name = name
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
