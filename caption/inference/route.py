"""The one route from videos to captions: cut them into cues, extract a text feature into a store, and read it."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import featurize
from caption.inference.captions import Caption, failed, failures_last
from caption.inference.cues import Timing, cues_of, part_of_its_own
from caption.inference.pretrained import caption_of
from caption.inference.unfinished import work_folder
from featurize import Clip, Extractor, Store, Summary
from featurize.clip import seconds_label
from featurize.files.documents import PathLike
from featurize.inputs.collect import as_clips
from featurize.redaction import without_secrets

log = logging.getLogger(__name__)
SHOT_OPTIONS = ("workers", "scheduler", "cluster", "allow_partial", "timeout")
MIN_VIDEOS_FOR_WORKERS = 4  # the shots of fewer are found before workers have started


class Extraction(NamedTuple):
    """One call of `featurize.extract`, with the options that are its own."""

    pipeline: Mapping[str, Extractor]
    options: Mapping[str, Any] = {}


@dataclasses.dataclass(frozen=True)
class Route:
    """The extractions that lead to captions, in order. The last gives the text feature `feature`.

    `rows_are_json` says that its rows are `written_json`. With `takes_corrections`, a caption that a person has
    corrected in the store takes the place of the model's.
    """

    extractions: Sequence[Extraction]
    feature: str
    rows_are_json: bool = False
    takes_corrections: bool = True


class _Cue(NamedTuple):
    named: Clip  # with the id that its caption gets, which is its video's
    stored: Clip  # with the id that it has in the store


def write_captions(
    route: Route, videos: list[Clip], timing: Timing, store: PathLike | None, options: Mapping[str, Any]
) -> list[Caption]:
    """A caption for each cue of these videos. `options` are those of `featurize.extract`."""
    with _store_or_own(store, route, videos, options) as location:
        spans, captions = _cut(videos, timing, location, options)
        if not spans:
            return captions
        cues = _as_stored(spans, timing, location)
        causes: dict[str, str] = {}  # of failures, by stored id
        for pipeline, own_options in route.extractions:
            if clips := [cue.stored for cue in cues if cue.stored.id not in causes]:
                summary = featurize.extract(clips, location, pipeline, **{**options, **own_options})
                causes |= dict.fromkeys(summary.missing_ids, "the file is no longer there") | summary.failures
                _report(summary, store)
        captions += _read(route, cues, causes, featurize.open_store(location))
    return failures_last(captions)


@contextlib.contextmanager
def _store_or_own(
    store: PathLike | None, route: Route, videos: list[Clip], options: Mapping[str, Any]
) -> Iterator[PathLike]:
    """The user's store, or else one in the cache that lasts until these videos have their captions."""
    if store is not None:
        yield store
        return
    locations = [(video.id, without_secrets(video.video or "")) for video in videos]
    recipe = route.extractions[-1].pipeline[route.feature].recipe()
    with work_folder(
        locations, route.feature, recipe.id, options.get("precision"), options.get("allow_partial")
    ) as own:
        yield own / "captions.zarr"


def _cut(
    videos: list[Clip], timing: Timing, store: PathLike, options: Mapping[str, Any]
) -> tuple[list[Clip], list[Caption]]:
    """`cues_of`, with the shots kept in the store."""
    shot_options = {name: options[name] for name in SHOT_OPTIONS if options.get(name) is not None}
    if len(videos) < MIN_VIDEOS_FOR_WORKERS and not shot_options.keys() & {"workers", "scheduler", "cluster"}:
        shot_options["workers"] = 0
    return cues_of(videos, timing, store=store, **shot_options)


def _as_stored(spans: list[Clip], timing: Timing, store: PathLike) -> list[_Cue]:
    """In a store, a video's id grows longer if the store has a namesake."""
    if not timing.cuts:
        return [_Cue(clip, clip) for clip in as_clips(spans, store)]
    cues = []
    for span, stored in zip(spans, as_clips(map(part_of_its_own, spans), store)):
        video_id = stored.id.removesuffix(seconds_label(span.start, span.end))
        cues.append(_Cue(dataclasses.replace(span, id=video_id), stored))
    return cues


def _report(summary: Summary, store: PathLike | None) -> None:
    for clip_id, cause in summary.damage.items():
        log.warning("%s: %s", clip_id, cause)
    if store is not None:
        counts = f"{summary.done:,} done, {summary.skipped:,} already in the store, {summary.failed:,} failed"
        log.info("%s: %s", counts, summary.store)
    elif summary.skipped:
        log.info("%s done, %s already done before the stop.", f"{summary.done:,}", f"{summary.skipped:,}")


def _read(route: Route, cues: list[_Cue], causes: Mapping[str, str], store: Store) -> Iterator[Caption]:
    """A cue that has neither a row nor a failure is another shard's."""
    corrections = _corrections(store, [cue.stored for cue in cues]) if route.takes_corrections else {}
    for named, stored in cues:
        if stored.id in corrections:
            caption = Caption(named.id, corrections[stored.id], start=named.start, end=named.end)
        elif stored.id in causes:
            caption = failed(named, f"{named.video}: {causes[stored.id]}")
        elif store.has(route.feature, stored.id):
            caption = caption_of(named, store.read(route.feature, stored.id), route.rows_are_json)
        else:
            continue
        yield dataclasses.replace(caption, clip=stored.without_secrets())


def _corrections(store: Store, clips: list[Clip]) -> dict[str, str]:
    """By id, the captions that a person has written for these clips, or for the shots of a video that they are."""
    decisions = store.decisions()
    decided_ids = set(decisions.ids)
    ids_by_video: dict[str | None, list[str]] = {}
    for decided in store.clips():
        if decided.id in decided_ids:
            ids_by_video.setdefault(decided.video, []).append(decided.id)
    corrections = {}
    for clip in clips:
        found = [decisions.of(clip.id)]
        if clip.end is not None:
            video_ids = ids_by_video.get(clip.without_secrets().video, [])
            found += [decisions.of(video_id, clip.start or 0, clip.end) for video_id in video_ids]
        if captions := next((decision.captions for decision in found if decision.captions), None):
            corrections[clip.id] = captions[0]
    return corrections
