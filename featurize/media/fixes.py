"""Find the clips that the decoder reads differently than it did at reading 0, so that only they are computed again."""

import functools
from contextlib import ExitStack

import av

from featurize.clip import Span
from featurize.errors import ClipError
from featurize.files.locations import fingerprint, frame_files
from featurize.media.container import Media, NeedsPillow, open_media
from featurize.media.filters import VisiblePart, may_be_transparent
from featurize.media.frame_folder import read_picture
from featurize.media.packet_index import IDLE_SECONDS, is_reordered_mp4, tail_extent
from featurize.media.picture import Renderer
from featurize.media.sound_samplers import SoundSamplers
from featurize.media.sound_tracks import is_main_track_alone
from featurize.media.stream_choice import NO_PICTURE
from featurize.media.timeline import Timeline
from featurize.media.track_headers import NO_CROP, has_several_edits
from featurize.needs import Frames, Sound

REMEMBERED_CLIPS = 64


def is_read_differently(span: Span, need: Frames | Sound) -> bool:
    """Whether a feature with this need gets other inputs from the span than it did. Raises OSError.

    Headers decide, except that sound with several channels is decoded, and so are pictures with an alpha channel. A
    file that cannot be decoded gives False.
    """
    is_sound = isinstance(need, Sound)
    is_counted = isinstance(need, Frames) and bool(need.count)
    return _is_read_differently(span, fingerprint(span.location), is_sound, is_counted)


@functools.lru_cache(maxsize=REMEMBERED_CLIPS)
def _is_read_differently(span: Span, content: str, is_sound: bool, is_counted: bool) -> bool:
    """Remembered by content, because a clip has several features."""
    try:
        files = frame_files(span.location)
        if files is not None:
            return not is_sound and _folder_looks_different(files)
        with ExitStack() as opened:
            timeline = Timeline(span, opened, pictures=not is_sound, sound=is_sound)
            if has_several_edits(timeline.media) or timeline.lead_seconds:
                return True
            if timeline.media.video is not _earlier_picture(timeline.media):  # which sets the clock too
                return True
            if is_sound:
                return _sounds_different(timeline, span)
            return timeline.has_picture and (_looks_different(timeline) or _ends_elsewhere(span, is_counted))
    except NeedsPillow:
        return not is_sound
    except (ClipError, av.FFmpegError):
        return False


def _earlier_picture(media: Media) -> object:
    pictures = [stream for stream in media.container.streams.video if not stream.disposition & NO_PICTURE]
    best = media.container.streams.best("video")
    return best if best in pictures else next(iter(pictures), None)


def _sounds_different(timeline: Timeline, span: Span) -> bool:
    media = timeline.media
    if media.audio is not media.container.streams.best("audio") or not is_main_track_alone(media, span.location):
        return True
    if media.audio is None or media.audio.codec_context is None:
        return False
    may_gain_channels = media.format in ("mp3", "aac", "mpegts", "mpeg", "ogg")  # where recordings are joined
    if media.audio.channels == 1 and not may_gain_channels:
        return False
    samplers = SoundSamplers({}, start=0, end=0)
    for timed in timeline.frames():
        list(samplers.push(timed.frame, timed.second))
        if samplers.downmix.has_inverted:
            return True
    list(samplers.finish())
    return samplers.downmix.has_inverted


def _looks_different(timeline: Timeline) -> bool:
    if timeline.display.crop != NO_CROP or timeline.display.to_srgb:
        return True
    visible_part = VisiblePart()
    for timed in timeline.frames():
        if not may_be_transparent(timed.frame.format.name):
            return False
        if visible_part.is_transparent(timed.frame):
            return True
    return False


def _ends_elsewhere(span: Span, is_counted: bool) -> bool:
    """A screen recording that stands still near its end had its last picture for too long, or too short a duration."""
    with open_media(span.location) as media:
        if not is_reordered_mp4(media):
            return False
        tail = tail_extent(media)
        header_end = (media.video.start_time or 0) + (media.video.duration or 0)
        return tail.shown_end < tail.end or (is_counted and tail.seconds(tail.shown_end - header_end) > IDLE_SECONDS)


def _folder_looks_different(files: list[str]) -> bool:
    """The first picture stands for the others, unless it has an alpha channel."""
    renderer = Renderer()
    for file in files:
        picture = read_picture(file, renderer)
        if picture.display.to_srgb or renderer.visible_part.is_transparent(picture.frame):
            return True
        if not may_be_transparent(picture.frame.format.name):
            return False
    return False
