"""The plain way: one pass over a clip that decodes all of it, feeds every extractor, and judges any damage."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack

import av

from featurize.clip import Clip, Span
from featurize.errors import ClipError, error_message
from featurize.files.locations import frame_files
from featurize.media.container import NeedsPillow, Opener, open_media
from featurize.media.frame_folder import FrameFolder
from featurize.media.frame_samplers import TOLERANCE, FrameSamplers
from featurize.media.image_files import ImageFile
from featurize.media.item import ROUNDING_SECONDS, Event, Item, StreamFault, Untreated
from featurize.media.packet_index import packet_index
from featurize.media.picture import Picture, Renderer
from featurize.media.sound_samplers import SoundSamplers
from featurize.media.sound_tracks import heard_tracks, is_main_track_alone
from featurize.media.streams import Timed
from featurize.media.timeline import Timeline
from featurize.media.track_sum import sum_of_tracks
from featurize.needs import Frames, Sound
from featurize.redaction import without_secrets

Needs = Mapping[str, Frames | Sound]
LONGER_SOUND_SECONDS = 1.0  # in ordinary files, the sound outlasts the picture by less


def decode_fully(clip: Clip, needs: Needs, sound_opener: Opener = open_media) -> Iterator[tuple[str, Event]]:
    """Yields and raises as `decode.decode` does. `sound_opener` opens a file for a span's sound alone."""
    needs_by_span: dict[Span, dict[str, Frames | Sound]] = {}
    for name, need in needs.items():
        span = clip.span(sound=isinstance(need, Sound))
        needs_by_span.setdefault(span, {})[name] = need
    for span, span_needs in needs_by_span.items():
        if span.location == clip.video:
            yield from _decode_span(span, span_needs, sound_opener)
        else:
            yield from _decode_sound_file(span, span_needs, sound_opener)


def duration(span: Span) -> float:
    """The seconds that the picture, or else the sound, lasts within a span, by the file's packets and not its header.

    Raises ClipError if the file cannot be used, and OSError if it cannot be read.
    """
    files = frame_files(span.location)
    if files is not None:
        return FrameFolder(span, files).duration
    try:
        index = packet_index(span.location)
    except NeedsPillow:
        return ImageFile(span).duration
    return end_on_screen(span, max(TOLERANCE, index.seconds), index.longest_seconds) - (span.start or 0)


def end_on_screen(span: Span, picture_end: float, file_end: float) -> float:
    """Where a span's pictures end. As in a player, a span that reaches past the last picture keeps that picture."""
    starts_after_picture = (span.start or 0) + TOLERANCE > picture_end
    sound_goes_on = file_end > picture_end + LONGER_SOUND_SECONDS
    keeps_last_picture = (span.start and starts_after_picture) or (span.end and sound_goes_on)
    end = max(picture_end, file_end) if keeps_last_picture else picture_end
    return min(end, span.end or math.inf)


def _decode_sound_file(span: Span, needs: Needs, opener: Opener) -> Iterator[tuple[str, Event]]:
    """A separate sound file's trouble is not the picture's."""
    prefix = f"its sound file {without_secrets(span.location)}: "
    try:
        for name, event in _decode_span(span, needs, opener):
            if isinstance(event, StreamFault):
                event = StreamFault(prefix + event.cause, event.extent)
            yield name, event
    except (ClipError, OSError) as error:
        for name in needs:
            yield name, StreamFault(prefix + error_message(error), "unreadable")


def _decode_span(span: Span, needs: Needs, sound_opener: Opener) -> Iterator[tuple[str, Event]]:
    frame_needs = {name: need for name, need in needs.items() if isinstance(need, Frames)}
    sound_needs = {name: need for name, need in needs.items() if isinstance(need, Sound)}
    files = frame_files(span.location)
    if files is not None:
        yield from _decode_images(FrameFolder(span, files), frame_needs)
        return
    is_span_of_sound = not frame_needs and bool(span.start or span.end)
    try:
        yield from _decode_file(span, frame_needs, sound_needs, sound_opener if is_span_of_sound else open_media)
    except NeedsPillow:
        yield from _decode_images(ImageFile(span), frame_needs)


def _decode_images(images: FrameFolder | ImageFile, needs: Mapping[str, Frames]) -> Iterator[tuple[str, Event]]:
    samplers = FrameSamplers(needs, lambda: images.duration)
    for picture, until in images.pictures():
        yield from samplers.push(picture, until, is_last=until >= images.duration)
    yield from picture_notes(needs, samplers, images.renderer, images.fault())


def _decode_file(
    span: Span, frame_needs: Mapping[str, Frames], sound_needs: Mapping[str, Sound], opener: Opener
) -> Iterator[tuple[str, Event]]:
    with ExitStack() as files:
        timeline = Timeline(span, files, pictures=bool(frame_needs), sound=bool(sound_needs), opener=opener)
        if not sound_needs or is_main_track_alone(timeline.media, span.location):
            yield from _feed(span, frame_needs, sound_needs, timeline)
            return
    if frame_needs:
        yield from _decode_file(span, frame_needs, {}, open_media)
    readers = [functools.partial(_decode_track, span, track) for track in heard_tracks(span.location)]
    yield from sum_of_tracks(readers, sound_needs)


def _decode_track(span: Span, track: int, need: Sound) -> Iterator[Event]:
    with ExitStack() as files:
        opener = functools.partial(open_media, sound_track=track)
        timeline = Timeline(span, files, pictures=False, sound=True, opener=opener)
        for _, event in _feed(span, {}, {"track": need}, timeline):
            yield event


def _feed(
    span: Span, frame_needs: Mapping[str, Frames], sound_needs: Mapping[str, Sound], timeline: Timeline
) -> Iterator[tuple[str, Event]]:
    pictures = _PictureFeatures(span, frame_needs, timeline)
    sounds = _SoundFeatures(span, sound_needs, timeline)
    for timed in timeline.frames():
        if timed.is_picture:
            yield from pictures.push(timed)
        else:
            yield from sounds.push(timed)
    start = span.start or 0
    if timeline.reached <= start:
        cause = timeline.why_ended_early(picture=timeline.has_picture)
        raise ClipError(cause or f"its span starts at {start:g} s, and the file ends at {timeline.reached:.2f} s")
    if frame_needs:
        yield from pictures.finish()
    if sound_needs:
        yield from sounds.finish()


def picture_notes(
    needs: Mapping[str, Frames], samplers: FrameSamplers, renderer: Renderer, fault: StreamFault | None
) -> Iterator[tuple[str, Event]]:
    """What follows the last items of the features that read a picture."""
    for name, need in needs.items():
        for video_filter in sorted(renderer.filters_asked):
            if not getattr(need, video_filter):
                yield name, Untreated(video_filter)
        if name in samplers.failures:
            yield name, StreamFault(samplers.failures[name], "unreadable")
        elif fault:
            yield name, fault


class _PictureFeatures:
    """Feeds a file's pictures to the features that need them. A picture is on screen until the next one starts."""

    def __init__(self, span: Span, needs: Mapping[str, Frames], timeline: Timeline) -> None:
        self._span = span
        self._start = span.start or 0.0
        self._end = span.end or math.inf
        self._needs = needs
        self._timeline = timeline
        self._samplers = FrameSamplers(needs if timeline.has_picture else {}, functools.partial(duration, span))
        self._renderer = Renderer()
        self._on_screen: Picture | None = None
        self._latest: Timed | None = None

    def push(self, timed: Timed) -> Iterator[tuple[str, Event]]:
        previous = self._on_screen
        picture = Picture(timed.frame, self._renderer, self._timeline.display, timed.pixel_aspect)
        self._latest = timed
        if previous is not None:
            if previous.after is None:
                previous.after = picture.frame
            if timed.second >= self._end - ROUNDING_SECONDS:
                return
            picture.before = previous.frame
            yield from self._samplers.push(previous, timed.second - self._start)
        self._on_screen = picture

    def finish(self) -> Iterator[tuple[str, Event]]:
        fault = self._timeline.fault(picture=True)
        if self._on_screen is not None and self._latest is not None:
            picture_end = self._timeline.end_of_last(self._latest)
            file_end = self._timeline.reached
            if fault and self._timeline.why_ended_early(picture=True):
                file_end = picture_end  # the last picture that was read is not the last one
            end = end_on_screen(self._span, picture_end, file_end)
            if end > self._start:
                yield from self._samplers.push(self._on_screen, end - self._start, is_last=True)
            elif fault:
                fault = StreamFault(fault.cause, "unreadable")
        yield from picture_notes(self._needs, self._samplers, self._renderer, fault)


class _SoundFeatures:
    """Feeds a file's sound, mixed to mono, to the features that need it."""

    def __init__(self, span: Span, needs: Mapping[str, Sound], timeline: Timeline) -> None:
        start = span.start or 0.0
        end = span.end or math.inf
        self._names = list(needs)
        self._samplers = SoundSamplers(needs, start, end)
        self._timeline = timeline
        self._second = start
        self._failure: StreamFault | None = None
        self._features_with_items: set[str] = set()

    def push(self, timed: Timed) -> Iterator[tuple[str, Event]]:
        self._second = timed.second
        if self._failure:
            return iter(())
        return self._guarded(self._samplers.push(timed.frame, timed.second))

    def finish(self) -> Iterator[tuple[str, Event]]:
        if not self._failure:
            yield from self._guarded(self._samplers.finish())
        if fault := self._failure or self._timeline.fault(picture=False):
            for name in self._names:
                has_items = name in self._features_with_items
                yield name, fault if has_items else StreamFault(fault.cause, "unreadable")

    def _guarded(self, items: Iterable[tuple[str, Item]]) -> Iterator[tuple[str, Event]]:
        try:
            for name, item in items:
                self._features_with_items.add(name)
                yield name, item
        except av.FFmpegError as error:
            cause = f"its sound at {self._second:.1f} s cannot be resampled ({error.strerror})"
            self._failure = StreamFault(cause, "unreadable")
