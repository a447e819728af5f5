"""Store features that were made elsewhere."""

import contextlib
import hashlib
import logging
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from featurize.clip import Clip, check_distinct
from featurize.errors import ClipError, InputError, some
from featurize.exchange.arrays import open_arrays, times_beside
from featurize.extraction.summary import Summary
from featurize.features import ArrayRow
from featurize.files.documents import PathLike
from featurize.inputs.names import plain_name
from featurize.recipe import IMPORTED, Recipe
from featurize.store.names import check_feature_name, escape, unescape
from featurize.store.record import Origin
from featurize.store.store import Store

log = logging.getLogger(__name__)


def _rows(array: np.ndarray) -> np.ndarray:
    """(width,), (rows, width), (1, rows, width) and (rows, width, 1, 1) all become (rows, width)."""
    shape = array.shape
    while array.ndim > 2 and array.shape[-1] == 1:
        array = array[..., 0]
    while array.ndim > 2 and array.shape[0] == 1:
        array = array[0]
    if array.ndim not in (1, 2) or not array.shape[-1]:
        raise ClipError(f"its shape is {shape}, and a feature is (rows, width)")
    exact = np.result_type(array.dtype, np.float16)
    return np.atleast_2d(array).astype(exact.name if exact.itemsize <= 8 else np.float64)


def _times(load: Callable[[], np.ndarray] | None, rows: int, fps: float) -> np.ndarray:
    if load is None:
        return (np.arange(rows)[:, None] + [0, 1]) / fps
    times = load()
    if times.shape != (rows, 2) or not np.isfinite(times).all():
        raise ClipError(f"its times must be a finite start and end for each of its {rows} rows, and are {times.shape}")
    return times


def _match(names: Iterable[str], clips: list[Clip]) -> dict[str, str]:
    """The array's name for each clip id. `id.avi`, `train/id` and an escaped id all mean `id`."""
    known = {clip.id for clip in clips}
    escaped = {escape(clip_id): clip_id for clip_id in known}  # `unescape` cannot restore a shortened name
    found: dict[str, str] = {}
    for name in names:
        forms = [name, escaped.get(name, unescape(name)), plain_name(name), plain_name(name).rpartition("/")[2]]
        own = plain_name(unescape(name) if escape(unescape(name)) == name else name)
        clip_id = next((form for form in forms if form in known), own)
        if found.setdefault(clip_id, name) != name:
            raise InputError(f"The arrays {found[clip_id]!r} and {name!r} are both for clip {clip_id!r}.")
    return found


def import_features(
    source: PathLike,
    feature: str,
    out: PathLike,
    clips: Iterable[Clip] | None = None,
    *,
    fps: float | None = None,
    recompute: bool = False,
) -> Summary:
    """Store a folder of `.npy`, an `.npz` or an HDF5 file, keyed by clip, as one feature. Values are kept exactly.

    `clips` gives the splits and captions. Rows are `1 / fps` seconds apart, or else one second.
    """
    check_feature_name(feature)
    source, store = Path(source).absolute(), Store(out)
    store.exists()
    with contextlib.ExitStack() as stack:
        arrays = stack.enter_context(open_arrays(source))
        beside = times_beside(source)
        times = stack.enter_context(open_arrays(beside)) if beside.exists() and not fps else {}
        listed = None if clips is None else list(clips)
        names = _match(arrays, store.clips() if listed is None else listed)
        chosen = [Clip(clip_id) for clip_id in names] if listed is None else listed
        check_distinct(chosen, source)
        store.check_ids(chosen)
        present = [clip.id for clip in chosen if clip.id in names]
        if not present:
            raise InputError(
                f"{source} has arrays for {some(names, 3)}, and the clips are {some((c.id for c in chosen), 3)}."
            )
        if extra := names.keys() - set(present):
            log.warning(
                "%s arrays belong to no listed clip, and are left out: %s",
                f"{len(extra):,}",
                some(sorted(extra)),
            )
        absent = [clip.id for clip in chosen if clip.id not in names]
        summary, recipe = Summary(store.location, missing=len(absent), missing_ids=absent), None
        for clip_id in present:
            try:
                values = _rows(arrays[names[clip_id]]())
                seconds = _times(times.get(names[clip_id]), len(values), fps or 1)
                if recipe is None:
                    recipe = Recipe(IMPORTED, 1, {"width": values.shape[1]}, notes={"source": str(source)})
                    _start(store, feature, recipe, chosen, recompute)
                _store(store, feature, clip_id, values, seconds, summary)
            except (ClipError, ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
                summary.failed += 1
                summary.failures[clip_id] = f"{names[clip_id]} in {source}: {error}"
        if recipe:
            store.flush()
    return summary


def _start(store: Store, feature: str, recipe: Recipe, clips: list[Clip], recompute: bool) -> None:
    store.create()
    if recompute:
        store.remove_feature(feature)
    store.add_feature(feature, recipe)
    store.add_clips(clips)


def _store(store: Store, feature: str, clip_id: str, values: np.ndarray, times: np.ndarray, summary: Summary) -> None:
    recipe = store.recipe(feature)
    digest = hashlib.sha256(values.tobytes() + times.tobytes()).hexdigest()
    origin = Origin(recipe.id, f"{IMPORTED}:{digest[:32]}")
    if store.is_current(feature, clip_id, origin):
        summary.skipped += 1
        return
    writer = store.writer(feature, clip_id, origin, ArrayRow((recipe.settings["width"],), values.dtype.name))
    try:
        writer.append(values, times)
        writer.commit()
    except ClipError:
        writer.discard()
        raise
    summary.done += 1
