"""The one pass over a clip that feeds every extractor."""

import functools
import math
from collections.abc import Iterator, Mapping

from featurize.clip import Clip, Span
from featurize.errors import ClipError
from featurize.files.locations import fingerprint
from featurize.media.container import Media, open_media
from featurize.media.frame_samplers import TOLERANCE, CountSampler, RateSampler
from featurize.media.item import Item
from featurize.media.picture import Picture, Scaler
from featurize.media.sound_samplers import Mixer, SoundSampler
from featurize.media.timeline import CannotSeek, Incomplete, Timeline
from featurize.needs import Frames, Sound

Needs = Mapping[str, Frames | Sound]


def decode(clip: Clip, needs: Needs) -> Iterator[tuple[str, Item]]:
    """Each feature's items, in order. For a damaged file, Incomplete is raised after all that could be read."""
    by_span: dict[Span, dict[str, Frames | Sound]] = {}
    for name, need in needs.items():
        by_span.setdefault(clip.span(sound=isinstance(need, Sound)), {})[name] = need
    incomplete = None
    for span, group in by_span.items():
        try:
            try:
                yield from _decode_span(span, group, seek=True)
            except CannotSeek:
                yield from _decode_span(span, group, seek=False)
        except Incomplete as error:
            incomplete = error
        except ClipError as error:
            if span.location == clip.video:
                raise
            raise ClipError(f"its sound file {span.location}: {error}") from error
    if incomplete:
        raise incomplete


def decode_items(clip: Clip, needs: Needs) -> Iterator[tuple[str, Item]]:
    """Each feature's items and nothing else. Raises ClipError where a stream cannot be read whole."""
    return decode(clip, needs)


def duration(span: Span) -> float:
    """The seconds that the picture, or else the sound, lasts within the span."""
    return min(_known_duration(span.location, fingerprint(span.location)), span.end or math.inf) - (span.start or 0)


@functools.lru_cache(maxsize=64)
def _known_duration(location: str, content: str) -> float:
    """Remembered by content, because a long video has many spans."""
    with open_media(location) as media:
        return _whole_duration(media)


def _whole_duration(media: Media) -> float:
    stream = media.video or media.audio
    if media.format == "mov" and stream.duration and stream.frames:
        return float(stream.duration * stream.time_base)
    # Other headers give no duration, a guessed one, or the longest stream's. Packets are cheap to count.
    first, last, elapsed = math.inf, -math.inf, 0
    for packet in media.container.demux(stream):
        if packet.size:
            stamp = packet.dts if media.format == "avi" or packet.pts is None else packet.pts
            stamp, elapsed = elapsed if stamp is None else stamp, elapsed + (packet.duration or 0)
            first, last = min(first, stamp), max(last, stamp + (packet.duration or 0))
    return max(TOLERANCE, float((last - first) * stream.time_base))


def _frame_clock(need: Frames, span: Span) -> RateSampler | CountSampler:
    if need.count:
        return CountSampler(need, need.count, max(TOLERANCE, duration(span)))
    assert need.fps
    return RateSampler(need, need.fps)


def _decode_span(span: Span, needs: Needs, seek: bool) -> Iterator[tuple[str, Item]]:
    start, end = span.start or 0.0, span.end or math.inf
    with open_media(span.location) as media:
        eyes = {
            name: _frame_clock(need, span) for name, need in needs.items() if isinstance(need, Frames) and media.video
        }
        ears = {name: SoundSampler(need, start, end) for name, need in needs.items() if isinstance(need, Sound)}
        timeline = Timeline(media, pictures=bool(eyes), sound=bool(ears) or media.video is None)
        picture, mixer, incomplete = None, Mixer(), None
        picture_end = 0.0
        try:
            for timed in timeline.frames(start, end, seek):
                if not timed.is_picture:
                    mono = mixer(timed.frame)
                    for name, ear in ears.items():
                        yield from ((name, item) for item in ear.hear(mono, timed.frame.sample_rate, timed.second))
                    continue
                if picture is None:
                    scaler = Scaler(timed.frame, float(media.video.sample_aspect_ratio or 1))
                elif timed.second >= end:
                    picture_end = end
                    continue
                else:
                    for name, eye in eyes.items():
                        yield from ((name, item) for item in eye.show(picture, min(timed.second, end) - start))
                picture, picture_end = Picture(timed.frame, scaler), min(timed.second + timed.duration, end)
        except Incomplete as error:
            incomplete = error
        reached = picture_end if eyes else timeline.reached - timeline.origin
        if reached <= start:
            raise ClipError(str(incomplete or f"its span starts at {start:g} s, and the file ends at {reached:.2f} s"))
        for name, eye in eyes.items():
            assert picture is not None
            yield from ((name, item) for item in eye.show(picture, picture_end - start))
            yield from ((name, item) for item in eye.finish(picture, picture_end - start))
        for name, ear in ears.items():
            yield from ((name, item) for item in ear.finish())
        if incomplete:
            raise incomplete
