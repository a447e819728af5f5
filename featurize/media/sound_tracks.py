"""Find which of a file's several sound tracks are heard."""

import contextlib
import functools
import itertools
from collections.abc import Iterator

import av
import numpy as np

from featurize.files.locations import fingerprint
from featurize.media.container import Media, open_media
from featurize.media.damage import DamageLog
from featurize.media.downmix import SILENT_LEVEL, Channels
from featurize.media.item import Item
from featurize.media.packets import PacketReader
from featurize.media.sound_samplers import SoundSamplers
from featurize.media.stream_choice import is_on_request, recorded_with
from featurize.media.streams import SoundDecoder, Timed
from featurize.needs import Sound

REMEMBERED_FILES = 64
# Two tracks are compared in an excerpt that begins where both have become audible.
EXCERPT = Sound(rate=4000, window=40_000, hop=40_000)
MAX_LAG_SAMPLES = 400  # two encodings of one sound may have different delays
SAME_SOUND_CORRELATION = 0.7


def is_main_track_alone(media: Media, location: str) -> bool:
    """Whether `media.audio` is all that is heard in this open file."""
    if media.audio is None or len(media.container.streams.audio) == 1:
        return True
    return heard_tracks(location) == (media.audio.index,)


def heard_tracks(location: str) -> tuple[int, ...]:
    """The indices of the streams whose sum is the file's sound. Raises ClipError and OSError as decoding does.

    They are the main track and those that were recorded with it, without those that are silent or repeat another.
    If all of them are silent, it is the first other track that is not.
    """
    return _heard_tracks(location, fingerprint(location))


@functools.lru_cache(maxsize=REMEMBERED_FILES)
def _heard_tracks(location: str, content: str) -> tuple[int, ...]:
    """Remembered by content, because a silent track is decoded to its end."""
    with open_media(location) as media:
        together = [track.index for track in (media.audio, *recorded_with(media.audio, media.container))]
        tracks = sorted(media.container.streams.audio, key=is_on_request)
        others = [track.index for track in tracks if track.index not in together and track.codec_context]
    audible_from: dict[int, float] = {}
    for index in together:
        second = _first_audible_second(location, index)
        if second is None:
            continue
        if not any(_are_alike(location, index, other, max(second, own)) for other, own in audible_from.items()):
            audible_from[index] = second
    if audible_from:
        return tuple(audible_from)
    return (next((index for index in others if _first_audible_second(location, index) is not None), together[0]),)


def _frames(location: str, index: int) -> Iterator[Timed]:
    with open_media(location, sound_track=index) as media:
        if media.audio.codec_context is not None:
            decoder = SoundDecoder(media, DamageLog())
            for packet in PacketReader(media, join=True):
                if packet.stream_index == index:
                    yield from decoder.decode(packet)


def _first_audible_second(location: str, index: int) -> float | None:
    channels = Channels()
    with contextlib.suppress(av.FFmpegError):
        for timed in _frames(location, index):
            if np.abs(channels(timed.frame)).max(initial=0) > SILENT_LEVEL:
                return timed.second
    return None


def _excerpt(location: str, index: int, start: float) -> np.ndarray:
    end = start + EXCERPT.window / EXCERPT.rate
    samplers = SoundSamplers({"excerpt": EXCERPT}, start, end)
    items: list[tuple[str, Item]] = []
    with contextlib.suppress(av.FFmpegError):
        for timed in itertools.takewhile(lambda timed: timed.second < end, _frames(location, index)):
            items += samplers.push(timed.frame, timed.second)
        items += samplers.finish()
    return next((item.data for _, item in items if item.data is not None), np.zeros(EXCERPT.window))


def _are_alike(location: str, index: int, other_index: int, start: float) -> bool:
    """Whether one track repeats the other: at another rate, or as the loudest part of a mix."""
    one = _excerpt(location, index, start)
    other = _excerpt(location, other_index, start)
    products = np.correlate(np.pad(one, MAX_LAG_SAMPLES), other)
    return bool(np.abs(products).max() > SAME_SOUND_CORRELATION * np.linalg.norm(one) * np.linalg.norm(other))
