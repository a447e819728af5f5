"""Whether a browser can play a clip's file as it is, and at the same times as the store has."""

from pathlib import Path

from featurize.clip import Clip
from featurize.errors import ClipError, error_message
from featurize.files.locations import is_url
from featurize.media.container import open_media

CONTAINERS = {
    "mov",
    "ogg",
    "mp3",
    "wav",
    "flac",
}  # as FFmpeg names them; "mov" is MP4 too, and WebM is a kind of Matroska
PICTURE_CODECS = {"h264", "vp8", "vp9", "av1"}
SOUND_CODECS = {"aac", "mp3", "opus", "vorbis", "flac", "pcm_s16le"}
MAX_CLOCK_DIFFERENCE = 0.2  # seconds


def why_unplayable(clip: Clip) -> str | None:
    """None where it can. A file at an HTTP address is not looked at."""
    video = clip.video
    if not video:
        return "the store does not record a video"
    if video.startswith(("http://", "https://")):
        return None
    if is_url(video) or Path(video).is_dir():
        return "a browser cannot open a member of an archive, a file on S3, or a folder of frames"
    if clip.audio:
        return "its sound is in another file"
    try:
        with open_media(video) as media:
            if media.format not in CONTAINERS and not (media.format == "matroska" and video.lower().endswith(".webm")):
                return f"not all browsers play the format {media.format}"
            for stream, codecs in ((media.video, PICTURE_CODECS), (media.audio, SOUND_CODECS)):
                if stream is not None and stream.codec_context.codec.canonical_name not in codecs:
                    return f"not all browsers play the codec {stream.codec_context.codec.canonical_name}"
            if abs(media.container.start_time or 0) > MAX_CLOCK_DIFFERENCE * 1e6:
                return "its clock does not start at 0"
    except (ClipError, OSError) as error:
        return f"it cannot be read ({error_message(error)})"
    return None
