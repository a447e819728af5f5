"""Choose, by their headers, the picture and the sound that a file means to be played."""

import re
from typing import Any

from av.stream import Disposition

NO_PICTURE = Disposition.attached_pic | Disposition.timed_thumbnails
# Sound that a listener must ask for.
ON_REQUEST = (
    Disposition.comment
    | Disposition.descriptions
    | Disposition.dub
    | Disposition.hearing_impaired
    | Disposition.visual_impaired
    | Disposition.karaoke
    | Disposition.clean_effects
)
ON_REQUEST_TITLE = re.compile(r"[ck]omm?enta|descri|\bdub", re.IGNORECASE)
TITLE_KEYS = ("title", "name", "handler_name")
MAX_RECORDER_CHANNELS = 2  # a track with more is a finished mix


def main_picture(container: Any) -> Any:
    """Of those that move, the default one, or else the largest. None if there is only cover art."""
    pictures = [stream for stream in container.streams.video if not stream.disposition & NO_PICTURE]
    if len(pictures) < 2:
        return next(iter(pictures), None)
    best = container.streams.best("video")

    def rank(stream: Any) -> tuple[bool, bool, int, bool]:
        decoder = stream.codec_context
        pixels = decoder.width * decoder.height if decoder else 0
        return pixels > 0 and stream.frames != 1, _is_default(stream), pixels, stream is best

    return max(pictures, key=rank)


def main_sound(container: Any, picture: Any) -> Any:
    """The one that FFmpeg calls best in the picture's programme, unless that is a commentary or cannot be decoded."""
    best = container.streams.best("audio", related=picture) or container.streams.best("audio")
    if best is None or (best.codec_context and (_is_default(best) or not is_on_request(best))):
        return best
    return next((track for track in container.streams.audio if track.codec_context and not is_on_request(track)), best)


def is_on_request(track: Any) -> bool:
    """Whether its flags or its title call a sound track a commentary, a description or the like."""
    titles = " ".join(track.metadata.get(key, "") for key in TITLE_KEYS)
    return bool(track.disposition & ON_REQUEST or ON_REQUEST_TITLE.search(titles))


def recorded_with(main: Any, container: Any) -> list[Any]:
    """The sound tracks that hold other sources of the same recording, such as a microphone.

    A recorder writes all its tracks alike. Another language, codec or programme is an alternative to the main track,
    and so are all tracks once somebody has made a later one the default.
    """
    tracks = container.streams.audio
    was_chosen = _is_default(main) and not _is_default(tracks[0])
    has_programmes = container.format.name == "mpegts" and len(container.streams.video) > 1
    if was_chosen or has_programmes or not _may_be_one_source(main):
        return []
    others = [track for track in tracks if track is not main and _may_be_one_source(track)]
    return [track for track in others if (track.name, _language(track)) == (main.name, _language(main))]


def _is_default(stream: Any) -> bool:
    return bool(stream.disposition & Disposition.default)


def _may_be_one_source(track: Any) -> bool:
    decoder = track.codec_context
    return decoder is not None and decoder.channels <= MAX_RECORDER_CHANNELS and not is_on_request(track)


def _language(track: Any) -> str:
    return track.language or "und"
