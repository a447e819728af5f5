"""List the videos to caption, and cut them into cues: the spans that get a caption each."""

import dataclasses
import itertools
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

import featurize
from caption.inference.captions import Caption, failed
from featurize import Clip, ClipError, InputError
from featurize.clip import seconds_label
from featurize.files.documents import PathLike
from featurize.inputs.collect import as_clips, lists_clips
from featurize.inputs.folders import list_files

SHORTEST_CUE = 0.25  # as a share of `every`; a shorter rest joins the cue before it
MIN_CUE_SECONDS = 0.1


def flattened(paths: Iterable[Any]) -> list[Any]:
    """Lets a call take paths and Clips one by one, or in a list."""
    flat: list[Any] = []
    for given in paths:
        flat += [given] if isinstance(given, str | os.PathLike | Clip) else given
    return flat


def list_videos(paths: Sequence[PathLike | Clip]) -> list[Clip]:
    """The Clips among these and in the manifests and stores, and then the videos in the other files and folders.

    Two videos of one name get different ids. Captions that lie among the videos are not read: they may be our own
    earlier output, and their spans would take the place of the videos.
    """
    clips = []
    locations = []
    for given in paths:
        if isinstance(given, Clip):
            clips.append(given)
        elif lists_clips(given):
            clips += featurize.find_clips(given, splits=False)
        else:
            locations.append(given)
    if locations or not clips:
        for location, clip_id in list_files(locations).items():
            clips.append(with_made_up_id(Clip(clip_id, location), clip_id))
    return clips


def with_made_up_id(clip: Clip, clip_id: str) -> Clip:
    """The clip with an id that a store may lengthen, where it has another video of that name."""
    return dataclasses.replace(clip, id=clip_id, made_up=clip.made_up._replace(id=clip_id))


@dataclasses.dataclass(frozen=True)
class Timing:
    """How videos are cut: at `every` so many seconds, at their `shots`, or not at all.

    A video or a shot of over `max_seconds` is cut into equal parts too. Raises InputError for both `every` and `shots`,
    and for cues that are too short.
    """

    every: float | None = None
    shots: bool = False
    max_seconds: float | None = None

    def __post_init__(self) -> None:
        if self.every is not None and self.shots:
            raise InputError("Give `every=` or `shots=True`, not both.")
        for name, seconds in (("`every=`", self.every), ("`max_seconds=`", self.max_seconds)):
            if seconds is not None and not seconds >= MIN_CUE_SECONDS:
                raise InputError(f"{name} must be at least {MIN_CUE_SECONDS} seconds.")

    @property
    def cuts(self) -> bool:
        """False where each video is one cue."""
        return bool(self.every or self.shots or self.max_seconds)


def cues_of(videos: list[Clip], timing: Timing, **shot_options: Any) -> tuple[list[Clip], list[Caption]]:
    """The cues, each with its video's id, and the failures of the videos that could not be cut.

    `shot_options` are those of `featurize.find_shots`, such as the store that keeps the shots.
    """
    if not timing.cuts:
        return videos, []
    if timing.shots:
        spans, failures = _shots(videos, shot_options)
    else:
        spans, failures = _even_spans(videos, timing.every or math.inf)
    cues = []
    for span in spans:
        cues += _equal_parts(span, timing.max_seconds or math.inf)
    return cues, failures


def part_of_its_own(cue: Clip) -> Clip:
    """A part of a video with an id of its own, `VIDEO_START_END`, as a store or a manifest needs it."""
    return with_made_up_id(cue, cue.id + seconds_label(cue.start, cue.end))


def _shots(videos: list[Clip], options: dict[str, Any]) -> tuple[list[Clip], list[Caption]]:
    # A store may know a video by a longer id than its own.
    stored = as_clips(videos, options.get("store"))
    video_of = {clip.id: video for clip, video in zip(stored, videos)}
    failures: list[Caption] = []

    def add_failure(clip: Clip, error: ClipError) -> None:
        failures.append(failed(video_of[clip.id], error))

    shots = []
    for shot in featurize.find_shots(stored, on_error=add_failure, **options):
        video = video_of[shot.id.removesuffix(seconds_label(shot.start, shot.end))]
        shots.append(dataclasses.replace(shot, id=video.id))
    return shots, failures


def _even_spans(videos: list[Clip], every: float) -> tuple[list[Clip], list[Caption]]:
    from featurize.media.decode import duration  # `caption --help` loads no codec

    spans = []
    failures = []
    for video in videos:
        try:
            seconds = duration(video.span())
        except (ClipError, OSError) as error:
            failures.append(failed(video, f"{video.video}: {error}"))
            continue
        count = max(1, math.ceil(seconds / every - SHORTEST_CUE))
        spans += _cut(video, [0.0, *(every * index for index in range(1, count)), seconds])
    return spans, failures


def _equal_parts(span: Clip, max_seconds: float) -> list[Clip]:
    seconds = (span.end or 0) - (span.start or 0)
    count = math.ceil(seconds / max_seconds)
    if count <= 1:
        return [span]
    return _cut(span, [seconds * index / count for index in range(count + 1)])


def _cut(clip: Clip, edges: list[float]) -> list[Clip]:
    """The parts between these seconds, which count from the clip's start. Its captions are of none of them."""
    picture_start = clip.start or 0
    sound_start = clip.audio_start or 0
    parts = []
    for start, end in itertools.pairwise(edges):
        part = dataclasses.replace(clip, start=picture_start + start, end=picture_start + end, captions=())
        if clip.audio:
            part = dataclasses.replace(part, audio_start=sound_start + start, audio_end=sound_start + end)
        parts.append(part.with_inherited_split())
    return parts
