"""The whole of `featurize extract`."""

import contextlib
import dataclasses
import json
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import numpy as np

from featurize.clip import Clip, check_distinct
from featurize.engines.runtime import Runtime, resolve_device
from featurize.errors import InputError, StorageError, some, unknown
from featurize.extraction.job import DISTRIBUTION, Arguments, Job
from featurize.extraction.plan import Plan, estimate, in_shard, make_plan
from featurize.extraction.summary import Summary
from featurize.files.documents import PathLike, check
from featurize.files.locations import absolute
from featurize.needs import Sound
from featurize.pipeline import DEFAULT, Pipeline, PipelineLike, load_pipeline
from featurize.store.store import Store
from featurize.store.upkeep import RUNS

LIBRARIES = (DISTRIBUTION, "torch", "av", "librosa", "timm")


def extract(
    clips: Iterable[Clip],
    out: PathLike,
    pipeline: PipelineLike = DEFAULT,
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
) -> Summary:
    """Compute the features that the store at `out` lacks for these clips. A failed clip stops nothing.

    Workers are new processes, so a script must call this under `if __name__ == "__main__"`. With `workers=0`
    the work is done in this process, where a clip that crashes or hangs takes the caller with it.
    `max_missing` is a count, or below 1 a share.
    """
    started = time.perf_counter()
    choices = {"device": device, "precision": precision, "engine": engine, "dtype": dtype}
    numbers = {"workers": workers, "decoders": decoders, "timeout": timeout, "max_missing": max_missing}
    check(Arguments, choices | numbers, "extract")
    if scheduler and cluster:
        raise InputError("Give --scheduler or --cluster, not both.")
    if workers == 0 and (scheduler or cluster):
        raise InputError("--workers 0 works in this process. Leave it out to use --scheduler or --cluster.")
    if recompute and shard:
        raise InputError(
            "With --shard, each job would erase the others' work. Run --recompute once, with --limit 1, first."
        )
    if not (scheduler or cluster):
        device = resolve_device(device)
    extractors, store = load_pipeline(pipeline), Store(out)
    for name in recompute:
        if name not in extractors:
            raise unknown("feature to recompute", name, extractors)
    clips = [_with_absolute_paths(clip) for clip in clips]
    check_distinct(clips, "The clips")
    kept = [name for name in store.features if name not in recompute] if store.exists() else []
    store.check_ids(clips)
    # A dry run downloads no weights that it has nothing to compare with.
    recipes = {name: extractor.recipe() for name, extractor in extractors.items() if name in kept or not dry_run}
    for name, recipe in recipes.items():
        if name in kept and store.recipe(name) != recipe and not store.backend.arrays(name):
            recompute = [*recompute, name]  # left by a run that stored nothing, as with a wrong checkpoint
        elif name not in recompute:
            store.check_recipe(name, recipe)
    sound = frozenset(name for name, extractor in extractors.items() if isinstance(extractor.needs(), Sound))
    job = Job(
        id=uuid.uuid4().hex,
        store=store.location,
        pipeline=extractors,
        recipes=recipes,
        sound=sound,
        device=device,
        precision=precision,
        engine=engine,
        dtype=dtype,
        allow_partial=allow_partial,
        timeout=timeout,
        decoders=decoders,
    )

    mine = in_shard(clips, shard) if shard else clips
    plan = make_plan(mine, job, store, kept)
    _check_missing(plan, mine, max_missing, whole=len(mine) == len(clips))
    summary = Summary(store.location, skipped=len(plan.skipped), missing=len(plan.missing), missing_ids=plan.missing)
    summary.seconds["plan"] = time.perf_counter() - started
    if dry_run:
        summary.estimate = estimate(plan, extractors, store, np.dtype(dtype).itemsize)
        return summary

    store.create()
    # A clip whose video is not there keeps the place and span that its features came from.
    store.add_clips(
        [_unplaced(clip) if clip.id in plan.vanished and clip.id in store.manifest else clip for clip in mine]
    )
    with _recorded(store, job, summary, started):
        if recompute:
            _check_loadable({name: extractors[name] for name in recompute})
        _add_features(store, job, recompute)
        if plan.work:
            from featurize.extraction.executors.launch import (
                launch,  # a run with nothing to do need not load the codecs
            )

            needed = {name for item in plan.work for name in item.features}
            job = dataclasses.replace(job, pipeline={name: extractors[name] for name in extractors if name in needed})
            launch(job, plan.work, summary, workers, scheduler, cluster)
            store.backend.sweep()
    return summary


def _with_absolute_paths(clip: Clip) -> Clip:
    paths: dict[str, Any] = {key: absolute(path) for key in ("video", "audio") if (path := getattr(clip, key))}
    return (
        clip if all(getattr(clip, key) == path for key, path in paths.items()) else dataclasses.replace(clip, **paths)
    )


def _unplaced(clip: Clip) -> Clip:
    return Clip(clip.id, split=clip.split, captions=clip.captions)


def _check_missing(plan: Plan, clips: list[Clip], allowed: float | None, whole: bool) -> None:
    missing = len(plan.missing)
    if missing and missing == len(clips) and whole:
        example = f", such as {clips[0].video}" if clips[0].video else ""
        raise InputError(
            f"None of the {missing:,} clips' videos was found{example}. Check --root, --videos or the paths."
        )
    if allowed is not None and missing > (allowed * len(clips) if allowed < 1 else allowed):
        raise InputError(
            f"{missing:,} of {len(clips):,} videos are missing ({some(plan.missing)}): more than --max-missing allows."
        )


def _check_loadable(extractors: Pipeline) -> None:
    """A wrong checkpoint must not cost the user the feature that it was meant to replace."""
    for extractor in extractors.values():
        extractor.load(Runtime(engine="torch"))


def _add_features(store: Store, job: Job, recompute: Sequence[str]) -> None:
    for name, recipe in job.recipes.items():
        if name in recompute:
            store.remove_feature(name)
        notes = recipe.notes | job.choices | {"versions": {library: version(library) for library in LIBRARIES}}
        store.add_feature(name, dataclasses.replace(recipe, notes=notes))


@contextlib.contextmanager
def _recorded(store: Store, job: Job, summary: Summary, started: float) -> Iterator[None]:
    """Leave a record of the run in the store, however it ends."""
    began, ended = datetime.now(UTC), "stopped"
    try:
        yield
        ended = "finished"
    except StorageError:
        ended = ""  # there is no writing to it
        raise
    finally:
        summary.seconds["wall"] = time.perf_counter() - started
        if ended:
            record = (
                {"format": 1, "began": began.isoformat(), "ended": ended} | job.choices | dataclasses.asdict(summary)
            )
            key = f"{RUNS}/{began:%Y%m%dT%H%M%S.%f}Z-{job.id[:8]}.json"
            with contextlib.suppress(StorageError):
                store.backend.put(key, json.dumps(record, indent=1).encode())
