"""Check that an extractor whose code has changed still gives the rows that a feature holds, before any are added."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from featurize.clip import Clip
from featurize.engines.runtime import Runtime, resolve_device
from featurize.errors import ClipError, DamagedError, InputError, argument
from featurize.extraction.continuation import CodeChange
from featurize.extraction.extraction_job import ExtractionJob
from featurize.extraction.featurizer import compute_in_memory
from featurize.extraction.network import load_networks
from featurize.extraction.upstream import UpstreamRows
from featurize.extractors.base import upstream_names
from featurize.features import Features
from featurize.store.record import Record
from featurize.store.staleness import Sources, upstream_has_changed
from featurize.store.store import Store

MAX_CANDIDATES = 16  # of which the shortest is computed again
# A share of each channel's range. Engines and batch sizes round differently, and `fast` does so in 16 bits.
TOLERANCE = {"exact": 2e-3, "fast": 0.1}


def check_same_rows(
    feature: str, change: CodeChange, job: ExtractionJob, store: Store, clips: Iterable[Clip], arriving: set[str]
) -> None:
    """Compute one stored clip again, in this process, and note the code in the store if it passes.

    `arriving` has the ids that the run will add. Raises InputError if its rows differ, or if rows are to be added
    and no stored clip can be computed again.
    """
    advice = f"Use another feature name or store, or replace it with {argument('recompute', [feature])}."
    staying = set(store.ids(feature)) - arriving
    if not staying or not (arriving or change.is_certain):
        return
    in_order = _each_once(itertools.chain(clips, store.manifest.values()), staying)
    candidates = list(itertools.islice(_with_videos_at_hand(feature, in_order, job, store), MAX_CANDIDATES))
    if not candidates:
        if arriving and change.is_certain:
            raise InputError(
                f"{change.description}, and none of its videos is at hand to check that the rows are the same."
                f" Extract one of them too. {advice}"
            )
        return
    _, _, clip = min(candidates, key=lambda candidate: candidate[:2])
    precisions = store.recipe(feature).notes.get("precision", "exact")
    precision = "fast" if "fast" in precisions else "exact"
    device = "cpu" if job.options.is_remote else job.options.device
    runtime = Runtime(resolve_device(device), "exact", job.options.engine)
    records = _upstream_records(feature, clip, job, store) or {}
    upstream = {name: UpstreamRows.in_store(store, name, record) for name, record in records.items()}
    (result,) = compute_in_memory(load_networks({feature: job.pipeline[feature]}, runtime), [clip], [upstream])
    if isinstance(result, ClipError):
        raise InputError(f"{change.description}, and now fails on a stored clip ({result}). {advice}") from result
    if not are_alike(store.read(feature, clip.id), result[feature], TOLERANCE[precision]):
        raise InputError(f"{change.description}, and the rows of {clip.id!r} now differ from the stored ones. {advice}")
    if change.mark:
        store.add_mark(feature, change.mark)


def _each_once(clips: Iterable[Clip], ids: set[str]) -> Iterator[Clip]:
    """The first clip with each of these ids, which it takes out of the set."""
    for clip in clips:
        if clip.id in ids:
            ids.remove(clip.id)
            yield clip


def _upstream_records(feature: str, clip: Clip, job: ExtractionJob, store: Store) -> dict[str, Record] | None:
    """Of all that the feature reads. None if the clip lacks one."""
    records = {}
    for name in upstream_names(job.pipeline[feature]):
        record = store.record(name, clip.id)
        if record is None:
            return None
        records[name] = record
    return records


def _with_videos_at_hand(
    feature: str, clips: Iterator[Clip], job: ExtractionJob, store: Store
) -> Iterator[tuple[bool, float, Clip]]:
    """The clips with rows of their present videos: whether those rows say little, how long they last, and the clip."""
    sources = Sources([])
    for clip in clips:
        try:
            record = store.record(feature, clip.id)
            upstream = _upstream_records(feature, clip, job, store)
            if record is None or record.partial or upstream is None:
                continue
            if upstream_has_changed(record.origin, upstream, ()):
                continue
            if job.input_kinds[feature] != "features" and (
                not sources.is_present(clip) or sources.has_changed(record.origin, *job.spans(clip, feature))
            ):
                continue
        except (DamagedError, OSError):
            continue
        is_monotonous = record.rows == 0 or len(set(record.row_crc32.tolist())) == 1  # as black or silence is
        yield is_monotonous, float(record.times.max(initial=0)), dataclasses.replace(clip, captions=())


def are_alike(stored: Features, computed: Features, tolerance: float) -> bool:
    """Whether two computations differ by no more than rounding."""
    if stored.values.shape != computed.values.shape or not np.allclose(stored.times, computed.times, 0, 1e-5):
        return False
    if stored.values.dtype.kind != "f" or not len(stored):
        return bool(np.array_equal(stored.values, computed.values))
    sizes = np.abs(stored.values.astype(np.float64))
    scale = np.maximum(sizes.max(axis=0), np.median(sizes.max(axis=0)))
    difference = np.abs(stored.values.astype(np.float64) - computed.values)
    return bool((difference <= tolerance * scale + np.finfo(stored.values.dtype).smallest_subnormal).all())
