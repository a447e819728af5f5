"""The whole of `featurize extract`: fit the pipeline to the store, plan what is lacking, and have it computed."""

import dataclasses
import time
from collections.abc import Iterable, Sequence

from featurize.clip import Clip
from featurize.engines.runtime import resolve_device
from featurize.extraction.extraction_run import ExtractionRun
from featurize.extraction.options import ExtractOptions
from featurize.extraction.summary import Summary
from featurize.files.documents import PathLike
from featurize.inputs.collect import as_clip_list, store_for
from featurize.pipeline import PipelineLike, load_pipeline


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
    store = store_for(clips, out, saves_catalogue=not options.dry_run)
    return ExtractionRun(as_clip_list(clips, store, looks_later=True), store, extractors, options, started).run()
