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
# A track that stays below the first peak holds only hiss, if another reaches the second.
HISS_LEVEL = 0.02
CLEAR_LEVEL = 0.1
# A dub is loud when its original is. Two sources of one recording are not, over minutes.
LOUDNESS_WINDOWS = Sound(rate=4000, window=2000, hop=2000)
LOUDNESS_SECONDS = 300
MIN_LOUDNESS_WINDOWS = 10
MIN_LOUDNESS_SPREAD = 0.2  # of its mean; a steady sound tells nothing
DUB_CORRELATION = 0.7
MAX_DUB_GAIN = 3  # a microphone that picks up the loudspeakers is fainter


def is_main_track_alone(media: Media, location: str) -> bool:
    """Whether `media.audio` is all that is heard in this open file."""
    if media.audio is None or len(media.container.streams.audio) == 1:
        return True
    return heard_tracks(location) == (media.audio.index,)


def heard_tracks(location: str) -> tuple[int, ...]:
    """The indices of the streams whose sum is the file's sound. Raises ClipError and OSError as decoding does.

    They are the main track and those that were recorded with it, without those that are silent, or that repeat or dub
    another. If all of them are silent or only hiss, it is the first other track that is not.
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
    if others and not any(_reaches(location, index, HISS_LEVEL) for index in audible_from):
        level = CLEAR_LEVEL if audible_from else SILENT_LEVEL
        for index in others:
            if _reaches(location, index, level):
                return (index,)
    return tuple(audible_from) or (together[0],)


def _frames(location: str, index: int) -> Iterator[Timed]:
    with open_media(location, sound_track=index) as media:
        if media.audio.codec_context is not None:
            decoder = SoundDecoder(media, DamageLog())
            for packet in PacketReader(media, join=True):
                if packet.stream_index == index:
                    yield from decoder.decode(packet)


def _reaches(location: str, index: int, level: float) -> bool:
    return _first_audible_second(location, index, level) is not None


def _first_audible_second(location: str, index: int, level: float = SILENT_LEVEL) -> float | None:
    channels = Channels()
    with contextlib.suppress(av.FFmpegError):
        for timed in _frames(location, index):
            if np.abs(channels(timed.frame)).max(initial=0) > level:
                return timed.second
    return None


def _windows(location: str, index: int, need: Sound, start: float, seconds: float) -> list[np.ndarray]:
    end = start + seconds
    samplers = SoundSamplers({"excerpt": need}, start, end)
    items: list[tuple[str, Item]] = []
    with contextlib.suppress(av.FFmpegError):
        for timed in itertools.takewhile(lambda timed: timed.second < end, _frames(location, index)):
            items += samplers.push(timed.frame, timed.second)
        items += samplers.finish()
    return [item.data for _, item in items if item.data is not None] or [np.zeros(need.window)]


def _are_alike(location: str, index: int, other_index: int, start: float) -> bool:
    return _is_repeat(location, index, other_index, start) or _is_dub(location, index, other_index, start)


def _is_repeat(location: str, index: int, other_index: int, start: float) -> bool:
    """Whether one track repeats the other: at another rate, or as the loudest part of a mix."""
    seconds = EXCERPT.window / EXCERPT.rate
    one, other = (_windows(location, own, EXCERPT, start, seconds)[0] for own in (index, other_index))
    products = np.correlate(np.pad(one, MAX_LAG_SAMPLES), other)
    return bool(np.abs(products).max() > SAME_SOUND_CORRELATION * np.linalg.norm(one) * np.linalg.norm(other))


def _is_dub(location: str, index: int, other_index: int, start: float) -> bool:
    """Whether two tracks grow loud and quiet together, and are about as loud."""
    tracks = [_windows(location, own, LOUDNESS_WINDOWS, start, LOUDNESS_SECONDS) for own in (index, other_index)]
    count = min(map(len, tracks)) - 1  # the last window may be padded
    if count < MIN_LOUDNESS_WINDOWS:
        return False
    loudness = np.array([np.std(windows[:count], axis=1) for windows in tracks])
    means = loudness.mean(1)
    if np.any(loudness.std(1) <= MIN_LOUDNESS_SPREAD * means) or means.max() > MAX_DUB_GAIN * means.min():
        return False
    return bool(np.corrcoef(loudness)[0, 1] > DUB_CORRELATION)
