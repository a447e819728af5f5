"""The whole of `caption describe`: cut videos into cues, extract into a store, and read the captions from it."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import psutil

import featurize
from caption.inference.black_clips import caption_if_black
from caption.inference.captions import Caption, failed, failures_last
from caption.inference.cues import Timing, cues_of, flattened, list_videos, with_made_up_id
from caption.inference.loading import load_runs
from caption.inference.pretrained import FEATURE, caption_of, make_captioner
from caption.inference.sources import PretrainedSource, locate
from caption.inference.unfinished import work_folder
from caption.inference.video import group_by_precision
from caption.runs.local_paths import check_weights_are_known
from featurize import Clip, Extractor, InputError, Summary
from featurize.clip import seconds_label
from featurize.engines.runtime import resolve_device
from featurize.errors import unknown
from featurize.extraction.weight_sizes import loaded_bytes
from featurize.files.documents import PathLike
from featurize.inputs.collect import as_clips
from featurize.pipeline import pipeline_of
from featurize.redaction import without_secrets

if TYPE_CHECKING:
    from caption.inference.describer import Describer

log = logging.getLogger(__name__)
# The options of `extract` that say where and how the work is done.
EXTRACT_OPTIONS = (
    "workers",
    "device",
    "precision",
    "engine",
    "scheduler",
    "cluster",
    "shard",
    "recompute",
    "allow_partial",
    "timeout",
    "decoders",
)
NEED_A_STORE = ("scheduler", "cluster", "shard", "recompute")
SHOT_OPTIONS = ("workers", "scheduler", "cluster", "allow_partial", "timeout")
MIN_CLIPS_PER_WORKER = 4  # fewer are done before workers have started
MEMORY_PER_WEIGHT_BYTE = 3  # the weights in float32, their copy for the CPU kernels, and a batch


class _Cue(NamedTuple):
    named: Clip  # with the id that its caption gets, which is its video's
    stored: Clip  # with the id that it has in the store


def describe(
    videos: PathLike | Clip | Iterable[PathLike | Clip],
    model: PathLike | None = None,
    *,
    prompt: str | None = None,
    every: float | None = None,
    shots: bool = False,
    max_seconds: float | None = None,
    frames: int | None = None,
    size: int | None = None,
    max_tokens: int | None = None,
    transcript: bool | PathLike = False,
    store: PathLike | None = None,
    feature: str = FEATURE,
    **options: Any,
) -> list[Caption]:
    """Return a caption for each video in these files and folders, for each `every` seconds of it, or for each shot.

    `videos` may also hold manifests and `Clip`s. With `max_seconds`, a longer video or shot is cut into equal parts.

    `model` is a pretrained model or a run, as `load` takes it. A pretrained model sees `frames` frames of `size` by
    `size` pixels, and writes one sentence, or else answers `prompt` in at most `max_tokens`. `transcript` is True, or a
    Whisper model, to put the clip's speech in the prompt.

    With `store`, the captions are kept there as the text feature `feature`, and those that it has are not written
    again. For a run, the store keeps the run's features. Without `store`, what a stopped call has finished stays in the
    cache, and the same call goes on from there. `options` are those of `featurize.extract` for workers, devices and
    clusters.

    A video that fails gets a caption with an `error`, after the others. Raises InputError for a wrong argument, a path
    that does not exist, or a model that cannot be had.
    """
    timing = Timing(every, shots, max_seconds)
    _check_options(options, store)
    listed = list_videos(flattened([videos]))
    source = PretrainedSource() if model is None else locate(model)
    settings = {"prompt": prompt, "frames": frames, "size": size, "max_tokens": max_tokens, "transcript": transcript}
    if isinstance(source, PretrainedSource):
        return _describe_with_model(make_captioner(source, settings), feature, listed, timing, store, options)
    others = {"precision": options.get("precision") == "fast", "feature": feature != FEATURE}
    _check_nothing_is_set(source, settings | others)
    device = "auto" if _is_remote(options) else options.get("device", "auto")
    return _describe_with_run(load_runs([source], device, None, {}), listed, timing, store, options)


def _is_remote(options: Mapping[str, Any]) -> bool:
    return bool(options.get("scheduler") or options.get("cluster"))


def _check_options(options: Mapping[str, Any], store: PathLike | None) -> None:
    for name, value in options.items():
        if name not in EXTRACT_OPTIONS:
            raise InputError(f"describe has no option {name!r}. Of extract's, it takes {', '.join(EXTRACT_OPTIONS)}.")
        if value and name in NEED_A_STORE and store is None:
            raise InputError(f"--{name} needs --store, where the workers leave their captions.")


def _check_nothing_is_set(run: Path, settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if value:
            raise InputError(
                f"--{name.replace('_', '-')} goes with a pretrained model. {run} is taken for a run, which sees and"
                " writes as it was trained to. Leave the option out, or name another --model."
            )


def _describe_with_model(
    captioner: Extractor,
    feature: str,
    videos: list[Clip],
    timing: Timing,
    store: PathLike | None,
    options: Mapping[str, Any],
) -> list[Caption]:
    with _store_or_own(store, videos, {feature: captioner.recipe()}, options) as location:
        spans, captions = _cut(videos, timing, location, options)
        if not spans:
            return captions
        if options.get("workers") is None and not _is_remote(options):
            options = {**options, "workers": _default_workers(captioner, len(spans), options.get("device", "auto"))}
        cues = _as_stored(spans, timing, location)
        summary = featurize.extract([cue.stored for cue in cues], location, {feature: captioner}, **options)
        _report(summary, store)
        opened = featurize.open_store(location)
        captions += _failures(cues, [summary])
        for named, stored in cues:
            if _cause(stored, [summary]) is None and opened.has(feature, stored.id):  # or it is another shard's
                captions.append(caption_of(named, opened.read(feature, stored.id)))
    return failures_last(captions)


def _describe_with_run(
    describer: "Describer", videos: list[Clip], timing: Timing, store: PathLike | None, options: Mapping[str, Any]
) -> list[Caption]:
    with _store_or_own(store, videos, describer.recipes, options) as location:
        spans, captions = _cut(videos, timing, location, options)
        if not spans:
            return captions
        if store is None and not options.get("workers") and not options.get("allow_partial"):
            return describer.videos(spans) + captions
        cues = _as_stored(spans, timing, location)
        summaries = _extract_as_trained(describer.recipes, [cue.stored for cue in cues], location, options)
        for summary in summaries:
            _report(summary, store)
        opened = featurize.open_store(location)
        ready = {}
        for named, stored in cues:
            if _cause(stored, summaries) is None and all(opened.has(name, stored.id) for name in describer.recipes):
                ready[stored.id] = named
        captions += _failures(cues, summaries)
        for caption, named in zip(describer.decode(location, ids=list(ready)), ready.values()):
            written = dataclasses.replace(caption, id=named.id, start=named.start, end=named.end)
            captions.append(caption_if_black(named, describer.recipes) or written)
    return failures_last(captions)


def _cut(
    videos: list[Clip], timing: Timing, store: PathLike, options: Mapping[str, Any]
) -> tuple[list[Clip], list[Caption]]:
    """`cues_of`, with the shots kept in the store."""
    shot_options = {name: options[name] for name in SHOT_OPTIONS if name in options}
    if options.get("workers") is None and not _is_remote(options) and len(videos) < MIN_CLIPS_PER_WORKER:
        shot_options["workers"] = 0
    return cues_of(videos, timing, store=store, **shot_options)


def _extract_as_trained(
    recipes: Mapping[str, featurize.Recipe], clips: list[Clip], store: PathLike, options: Mapping[str, Any]
) -> list[Summary]:
    """Each feature is computed at the precision, and stored in the type, that it had in the training store."""
    recompute = options.get("recompute") or ()
    if isinstance(recompute, str):
        recompute = [recompute]
    for name in recompute:
        if name not in recipes:
            raise unknown("feature to recompute", name, recipes)
    check_weights_are_known(recipes, {})
    extractors = pipeline_of(recipes)
    pipelines: dict[tuple[str, str], dict[str, Extractor]] = {}
    for precision, group in group_by_precision(recipes).items():
        for name, recipe in group.items():
            pipelines.setdefault((precision, recipe.notes.get("dtype", "float32")), {})[name] = extractors[name]
    summaries = []
    for (precision, dtype), pipeline in pipelines.items():
        own_recompute = [name for name in recompute if name in pipeline]
        own_options = {**options, "precision": precision, "dtype": dtype, "recompute": own_recompute}
        summaries.append(featurize.extract(clips, store, pipeline, **own_options))
    return summaries


def _default_workers(captioner: Extractor, clips: int, device: str) -> int | None:
    """The `workers` to give `extract`: None for its default of one for each core or GPU, or 0 for this process alone.

    Workers of one thread are faster than one process of many threads, but each loads and holds the whole model. So
    they are started only where there are enough clips and enough memory.
    """
    if clips < MIN_CLIPS_PER_WORKER:
        return 0
    if resolve_device(device) == "cuda":
        return None
    # Dask is slow to import. Unlike psutil, it knows a container's limits.
    from dask.system import CPU_COUNT

    if clips < CPU_COUNT * MIN_CLIPS_PER_WORKER:
        return 0
    from distributed.system import MEMORY_LIMIT

    needed_bytes = CPU_COUNT * MEMORY_PER_WEIGHT_BYTE * loaded_bytes({FEATURE: captioner})
    return None if needed_bytes <= min(MEMORY_LIMIT, psutil.virtual_memory().available) else 0


@contextlib.contextmanager
def _store_or_own(
    store: PathLike | None, videos: list[Clip], recipes: Mapping[str, featurize.Recipe], options: Mapping[str, Any]
) -> Iterator[PathLike]:
    """The user's store, or else one in the cache that lasts until these videos have their captions."""
    if store is not None:
        yield store
        return
    locations = [(video.id, without_secrets(video.video or "")) for video in videos]
    features = {name: recipe.id for name, recipe in recipes.items()}
    with work_folder(locations, features, options.get("precision"), options.get("allow_partial")) as folder:
        yield folder / "captions.zarr"


def _as_stored(spans: list[Clip], timing: Timing, store: PathLike) -> list[_Cue]:
    """In a store, a part of a video is `VIDEO_START_END`. VIDEO grows longer if the store has a namesake."""
    if not timing.cuts:
        return [_Cue(clip, clip) for clip in as_clips(spans, store)]
    labels = [seconds_label(span.start, span.end) for span in spans]
    stored = as_clips([with_made_up_id(span, span.id + label) for span, label in zip(spans, labels)], store)
    cues = []
    for span, label, clip in zip(spans, labels, stored):
        cues.append(_Cue(dataclasses.replace(span, id=clip.id.removesuffix(label)), clip))
    return cues


def _cause(clip: Clip, summaries: list[Summary]) -> str | None:
    """Why the clip's extraction failed, if it did."""
    for summary in summaries:
        if clip.id in summary.failures:
            return summary.failures[clip.id]
        if clip.id in summary.missing_ids:
            return "the file is no longer there"
    return None


def _failures(cues: list[_Cue], summaries: list[Summary]) -> list[Caption]:
    failures = []
    for named, stored in cues:
        if cause := _cause(stored, summaries):
            failures.append(failed(named, f"{named.video}: {cause}"))
    return failures


def _report(summary: Summary, store: PathLike | None) -> None:
    for clip_id, cause in summary.damage.items():
        log.warning("%s: %s", clip_id, cause)
    if store is not None:
        counts = f"{summary.done:,} done, {summary.skipped:,} already in the store, {summary.failed:,} failed"
        log.info("%s: %s", counts, summary.store)
    elif summary.skipped:
        log.info("%s done, %s already done before the stop.", f"{summary.done:,}", f"{summary.skipped:,}")
