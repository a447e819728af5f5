"""The whole of `featurize extract`: fit the pipeline to the store, plan what is lacking, and have it computed."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from featurize.clip import Clip, check_distinct
from featurize.engines.runtime import Runtime, resolve_device
from featurize.errors import InputError, StorageError, counted, some
from featurize.extraction.continuation import Continuation, add_extractors, fit_to_store
from featurize.extraction.estimate import estimate
from featurize.extraction.extraction_job import ExtractionJob
from featurize.extraction.misread import CHECKED_MARK, READING_NOTE
from featurize.extraction.options import ExtractOptions
from featurize.extraction.plan import Plan, in_shard, make_plan
from featurize.extraction.summary import Summary
from featurize.files.documents import PathLike
from featurize.inputs.collect import as_clips
from featurize.pipeline import Pipeline, PipelineLike, load_pipeline
from featurize.reading import READING
from featurize.store.store import Store

log = logging.getLogger(__name__)
RECORDED_OPTIONS = ("device", "precision", "engine", "dtype")


def extract(
    clips: PathLike | Iterable[Clip | PathLike],
    out: PathLike,
    pipeline: PipelineLike | None = None,
    *,
    workers: int | None = None,
    device: str = "auto",
    precision: str = "exact",
    engine: str = "auto",
    dtype: str = "float32",
    scheduler: str | None = None,
    cluster: PathLike | None = None,
    shard: tuple[int, int] | None = None,
    recompute: Sequence[str] = (),
    max_missing: float | None = None,
    allow_partial: bool = False,
    timeout: float = 300,
    decoders: int | None = None,
    dry_run: bool = False,
    features: str | Sequence[str] | None = None,
    model: PathLike | None = None,
    fps: float | None = None,
    count: int | None = None,
    layer: str | Sequence[str] | None = None,
    pool: str | None = None,
    window: int | None = None,
    stride: int | None = None,
    hop: int | None = None,
    crops: int | None = None,
    last_window: str | None = None,
) -> Summary:
    """Compute the features that the store at `out` lacks for these clips, and return what was done.

    `clips` is a video, a folder, a manifest, or a list of paths or of `Clip`s. `pipeline` is what `load_pipeline`
    takes, and `features` chooses among its features. `model` names one model in its place, with the settings from `fps`
    to `last_window`, as for `load_pipeline`. The other arguments are the options of `featurize extract`.
    The features that its extractors read are computed too, for the clips that need them.
    `max_missing` is a count, or below 1 a share. With `workers=0` the work is done in this process, where a clip that
    crashes or hangs takes the caller with it.

    A clip that fails stops nothing, and is listed in the summary. Raises InputError for a wrong argument, pipeline or
    recipe, before any work, and StorageError where the store cannot be written.
    """
    started = time.perf_counter()
    given = {
        "workers": workers,
        "device": device,
        "precision": precision,
        "engine": engine,
        "dtype": dtype,
        "scheduler": scheduler,
        "cluster": cluster,
        "shard": shard,
        "recompute": [recompute] if isinstance(recompute, str) else recompute,
        "max_missing": max_missing,
        "allow_partial": allow_partial,
        "timeout": timeout,
        "decoders": decoders,
        "dry_run": dry_run,
    }
    options = ExtractOptions.from_arguments("extract", given)
    if not options.is_remote:
        options = dataclasses.replace(options, device=resolve_device(options.device))
    extractors = load_pipeline(
        pipeline,
        features=features,
        model=model,
        fps=fps,
        count=count,
        layer=layer,
        pool=pool,
        window=window,
        stride=stride,
        hop=hop,
        crops=crops,
        last_window=last_window,
    )
    store = Store(out)
    return _run(as_clips(clips, store), store, extractors, options, started)


def _run(clips: list[Clip], store: Store, pipeline: Pipeline, options: ExtractOptions, started: float) -> Summary:
    check_distinct(clips, "The clips")
    store.check_format()
    store.check_ids(clips)
    fitted = fit_to_store(pipeline, store, options.recompute, options.dry_run)
    job = ExtractionJob(store=store.location, pipeline=dict(fitted.pipeline), recipes=fitted.recipes, options=options)

    own_clips = in_shard(clips, options.shard) if options.shard else clips
    if not ("sound" in job.input_kinds.values() or job.may_read_sound_file):
        own_clips = [_with_stored_sound(clip, store) for clip in own_clips]
    plan = make_plan(own_clips, job, store, fitted)
    _check_missing(plan, own_clips, options.max_missing, is_whole_set=len(own_clips) == len(clips))
    add_extractors(fitted, {*plan.features, *fitted.replaced}, store)
    job = dataclasses.replace(job, pipeline=fitted.pipeline)
    summary = Summary(store.location, skipped=len(plan.skipped), missing=len(plan.missing), missing_ids=plan.missing)
    summary.seconds["plan"] = time.perf_counter() - started
    if options.dry_run:
        summary.estimate = estimate(job, plan.work)
        return summary

    for name, change in fitted.changed_code.items():
        from featurize.extraction.same_rows import check_same_rows  # seldom needed, and it loads the decoder

        check_same_rows(name, change, job, store, own_clips, plan)
    # A wrong checkpoint must not cost the user the feature that it was meant to replace, or what is made of that.
    for name in fitted.replaced:
        job.pipeline[name].load(Runtime(engine="torch"))
    store.create()
    _set_aside_stale_rows(store, plan)
    store.add_clips([_as_listed(clip, store, plan) for clip in own_clips])
    with _recorded(store, job, summary, started):
        displaced = {*plan.displaced, *_replace_features(store, job, fitted.replaced)}
        _add_features(store, job, {*fitted.named, *fitted.replaced, *plan.features})
        if plan.work:
            from featurize.extraction.executors.launch import launch  # a run with nothing to do need not load Dask

            launch(_narrowed_to_work(job, plan), plan.work, summary)
            store.sweep()
        if displaced:
            _bring_back_unaffected(displaced, own_clips, job, store, fitted)
    return summary


def _check_missing(plan: Plan, clips: list[Clip], allowed: float | None, is_whole_set: bool) -> None:
    missing = len(plan.missing)
    if missing and missing == len(clips) and is_whole_set:
        example = f", such as {clips[0].without_secrets().video}" if clips[0].video else ""
        raise InputError(
            f"None of the {counted(missing, 'video')} was found{example}. Check `root=`, `videos=` or the paths."
        )
    if allowed is None:
        return
    most = allowed * len(clips) if allowed < 1 else allowed
    if missing > most:
        raise InputError(
            f"{missing:,} of {len(clips):,} videos are missing ({some(plan.missing)}): more than `max_missing=` allows."
        )


def _as_listed(clip: Clip, store: Store, plan: Plan) -> Clip:
    """A clip whose video is not there keeps the place and span that its features came from."""
    if clip.id in plan.vanished and clip.id in store.manifest:
        return clip.without_files()
    return clip


def _set_aside_stale_rows(store: Store, plan: Plan) -> None:
    """Before any work, so that no failure or kill leaves them in sight."""
    store.set_aside([*plan.displaced, *plan.stale])
    store.bring_back(plan.returned)
    plan.sources.save()
    plan.misreadings.save()
    for feature in plan.checked:
        store.add_mark(feature, CHECKED_MARK)
    arriving = {item.clip.id: item.features for item in plan.work}
    left = [(feature, clip_id) for feature, clip_id in plan.stale if feature not in arriving.get(clip_id, ())]
    if left:
        clip_ids = dict.fromkeys(clip_id for _, clip_id in left)
        log.warning(
            "The video or span of %s has changed (%s), or this release reads it differently."
            " Until you extract it again, the store has no %s for it.",
            counted(len(clip_ids), "clip"),
            some(clip_ids, 3),
            some(dict.fromkeys(feature for feature, _ in left)),
        )


def _with_stored_sound(clip: Clip, store: Store) -> Clip:
    """For a run that reads no sound: it has no say in which file that comes from."""
    stored = store.manifest.get(clip.id)
    if clip.audio or not (stored and stored.audio) or stored.span() != clip.without_secrets().span():
        return clip
    return dataclasses.replace(clip, audio=stored.audio, audio_start=stored.audio_start, audio_end=stored.audio_end)


def _replace_features(store: Store, job: ExtractionJob, names: list[str]) -> list[tuple[str, str]]:
    """Delete these features. Returns the arrays that were computed from them, which are set aside first."""
    downstream = {feature for name in names for feature in store.downstream_of(name)}.difference(names)
    displaced = [(feature, clip_id) for feature in sorted(downstream) for clip_id in store.ids(feature)]
    store.set_aside(displaced)
    for name in reversed(names):  # so that no kill leaves rows without the upstream that tells that they are stale
        store.remove_feature(name)
    return displaced


def _add_features(store: Store, job: ExtractionJob, names: set[str]) -> None:
    for name, recipe in job.recipes.items():
        if name in names and name in job.pipeline:
            notes = recipe.notes | {"dtype": job.options.dtype, READING_NOTE: READING}
            store.add_feature(name, dataclasses.replace(recipe, notes=notes))
    store.renew_upstream_notes()


def _narrowed_to_work(job: ExtractionJob, plan: Plan) -> ExtractionJob:
    """No worker loads a network that no clip needs."""
    needed = plan.features
    pipeline = {name: extractor for name, extractor in job.pipeline.items() if name in needed}
    return dataclasses.replace(job, pipeline=pipeline)


def _bring_back_unaffected(
    displaced: set[tuple[str, str]], clips: list[Clip], job: ExtractionJob, store: Store, fitted: Continuation
) -> None:
    """An upstream feature that was computed again may have the rows that it had. Warn of the rest."""
    features = store.features
    settled = dataclasses.replace(fitted, kept=[name for name in fitted.upstream if name in features], replaced=[])
    store.bring_back(make_plan(clips, job, store, settled).returned)
    arrays = {feature: store.array_names(feature) for feature in {feature for feature, _ in displaced}}
    left = [(name, clip_id) for name, clip_id in sorted(displaced) if store.array_name(clip_id) not in arrays[name]]
    if left:
        clip_ids = dict.fromkeys(clip_id for _, clip_id in left)
        log.warning(
            "What %s is computed from has changed. Until you extract it again, the store lacks it for %s (%s).",
            some(dict.fromkeys(feature for feature, _ in left)),
            counted(len(clip_ids), "clip"),
            some(clip_ids, 3),
        )


@contextlib.contextmanager
def _recorded(store: Store, job: ExtractionJob, summary: Summary, started: float) -> Iterator[None]:
    """Leave a record of the run in the store, however it ends, unless the store itself is what failed."""
    began = datetime.now(UTC)

    def record(ending: str) -> None:
        with contextlib.suppress(StorageError):
            store.flush()
        summary.seconds["wall"] = time.perf_counter() - started
        options = {name: getattr(job.options, name) for name in RECORDED_OPTIONS}
        with contextlib.suppress(StorageError):
            store.add_run(job.id, began, {"ended": ending, **options, **dataclasses.asdict(summary)})

    try:
        yield
    except StorageError:
        raise
    except BaseException:
        record("stopped")
        raise
    record("finished")
