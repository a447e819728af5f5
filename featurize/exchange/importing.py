"""Store features that were made elsewhere."""

import contextlib
import functools
import gc
import hashlib
import itertools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from featurize.clip import Clip
from featurize.errors import ClipError, InputError
from featurize.exchange import rows
from featurize.exchange.formats import READ_ERRORS
from featurize.exchange.import_plan import ImportPlan, plan_for_export, plan_for_listed_clips, plan_for_stored_clips
from featurize.exchange.import_source import ImportSource, open_source
from featurize.exchange.matching import Match, Seconds
from featurize.exchange.receipts import Receipts
from featurize.extraction.summary import Summary
from featurize.extraction.upkeep import ARRAYS_BETWEEN_LISTINGS, LONG_RUN_CLIPS, suggest_packing
from featurize.features import Features
from featurize.files.documents import PathLike
from featurize.files.locations import absolute, size_of, stem_of
from featurize.files.progress_bar import with_progress
from featurize.inputs import clip_list
from featurize.inputs.clip_list import ClipList
from featurize.inputs.collect import ClipsLike, as_clip_list, store_for
from featurize.recipe import IMPORTED, Recipe
from featurize.spans import MOMENT_NOTE
from featurize.store.names import check_feature_name
from featurize.store.record import Origin
from featurize.store.staleness import set_aside_stale
from featurize.store.store import Store

MIN_CLIPS_FOR_RECEIPTS = 256  # fewer arrays are quickly read again


def import_features(
    source: PathLike,
    feature: str,
    out: PathLike,
    clips: ClipsLike | None = None,
    *,
    fps: float | None = None,
    recompute: bool = False,
    key: str | None = None,
) -> Summary:
    """Store arrays as one feature of the store at `out`, with their values kept exactly. Returns the counts.

    `source` is a folder with a file for each clip, a pattern such as `i3d/*_rgb.npy` whose star is the clip's name, or
    one file that is keyed by clip. `.npy`, `.npz`, HDF5, `.pt`, `.mat` and `.safetensors` are read. So is a
    Parquet table with the columns `clip` and `vector`, and with `start` and `end` for its times, as one file or as a
    folder or pattern of shards. `key` picks one of several arrays in each clip's file or group, or a table's column of
    values. What `export` wrote comes back with its times, types and clips.

    `clips` gives the splits and captions, as Clips or a manifest's path. With `fps`, rows are `1 / fps` seconds apart,
    and a clip that is a span gets its rows of a whole video's array. `recompute` deletes the feature first.

    An array that cannot be stored fails alone. Raises InputError if the source cannot be read, if none of it is for
    these clips, if it is not clear which clip an array is for, and if the store has the feature in another shape.
    """
    check_feature_name(feature)
    if fps is not None and not 0 < fps < math.inf:
        raise InputError(f"fps must be a number above 0, not {fps}.")
    path = Path(absolute(source))
    store = store_for(clips, out)
    store.check_format()
    listed = None if clips is None else as_clip_list(clips, store, need_videos=False)
    with contextlib.ExitStack() as stack:
        summary = _import(open_source(path, key, fps, stack), listed, store, feature, key, recompute)
    if summary.done >= LONG_RUN_CLIPS:
        gc.collect()  # the source's list of arrays makes room for the catalogue's
    if feature in store.features:
        store.flush()
    suggest_packing(store, [feature], summary.done)
    return summary


def _import(
    source: ImportSource, listed: ClipList | None, store: Store, feature: str, key: str | None, recompute: bool
) -> Summary:
    if listed is not None:
        plan = plan_for_listed_clips(source, listed)
    elif source.exported_clips:
        plan = plan_for_export(source, source.exported_clips, store)
    else:
        plan = plan_for_stored_clips(source, store)
    plan.clips.check_distinct(source.path)
    for batch in plan.clips.unlisted_batches() if store.manifest else ():
        store.check_ids(batch)
    summary = _Import(source, plan, store, feature, key).run(recompute)
    plan.clips.clear()
    return summary


class _Import:
    """Carries out a plan. The store is not touched until the first array has been read."""

    def __init__(self, source: ImportSource, plan: ImportPlan, store: Store, feature: str, key: str | None) -> None:
        self._source = source
        self._plan = plan
        self._store = store
        self._feature = feature
        self._key = key
        self._manifest = store.manifest
        numbers = plan.matches.numbers
        # The spans of one video follow each other, and share its array.
        self._rows = np.argsort(numbers, kind="stable")[np.count_nonzero(numbers < 0) :]
        self._read = functools.lru_cache(maxsize=1)(lambda name: source.read(name, plan.arrays[name]))
        absent = [clip.id for clip in plan.clips.take(np.flatnonzero(numbers < 0))] + list(plan.left_out)
        self._summary = Summary(store.location, missing=len(absent), missing_ids=absent)

    def run(self, recompute: bool) -> Summary:
        summary = self._summary
        recipe = self._start_with_first_array(recompute)
        if recipe is None:
            return summary
        receipts = self._receipts()
        pending = self._pending(self._rows[summary.failed :], receipts)
        for clip, match, described in with_progress(pending, "Importing", len(self._rows), "clips", summary.failed):
            if match is None:
                summary.skipped += 1
                continue
            try:
                origin = self._write(clip.id, match.name, self._features(clip, match), recipe)
            except READ_ERRORS as error:
                self._note_failure(clip, match, error)
                continue
            if receipts and described:
                receipts.add(clip.id, described, origin.source)
        if receipts:
            receipts.save()
        return summary

    def _start_with_first_array(self, recompute: bool) -> Recipe | None:
        """The clips before the first whose array can be read have failed. None if all have."""
        for batch in self._batches(self._rows):
            for clip, match in batch:
                try:
                    return self._start(self._features(clip, match), recompute)
                except READ_ERRORS as error:
                    self._note_failure(clip, match, error)
        return None

    def _note_failure(self, clip: Clip, match: Match, error: Exception) -> None:
        self._summary.failed += 1
        self._summary.failures[clip.id] = f"{match.name} in {self._source.path}: {error}"

    def _batches(self, numbers: np.ndarray) -> Iterator[list[tuple[Clip, Match]]]:
        """These clips with their arrays. Where spans may be cut, a clip without a video stands as the store has it."""
        for start in range(0, len(numbers), clip_list.BATCH_CLIPS):
            own = numbers[start : start + clip_list.BATCH_CLIPS]
            clips = self._plan.clips.at(own)
            if self._source.fps:
                lines = self._manifest.find(clip.id for clip in clips if not clip.video)
                clips = [lines.get(clip.id, clip) for clip in clips]
            yield list(zip(clips, self._plan.matches.at(own)))

    def _receipts(self) -> Receipts | None:
        if len(self._rows) < MIN_CLIPS_FOR_RECEIPTS:
            return None
        source = self._source
        settings = [self._key, source.fps, source.description is not None, source.row_moment]
        return Receipts(self._store, self._feature, str(source.path), settings, len(self._rows))

    def _pending(
        self, numbers: np.ndarray, receipts: Receipts | None
    ) -> Iterator[tuple[Clip, Match | None, str | None]]:
        """Each clip, its array unless that need not be read, and the words for it on a receipt."""
        for batch in self._batches(numbers):
            if receipts is None:
                yield from ((clip, match, None) for clip, match in batch)
                continue
            inputs = list(itertools.starmap(self._describe, batch))
            holding = receipts.still_hold([clip.id for clip, _ in batch], inputs)
            for (clip, match), described, holds in zip(batch, inputs, holding):
                yield clip, None if holds else match, described

    def _describe(self, clip: Clip, match: Match) -> str | None:
        """All that the clip's rows depend on, beside the settings. None where that is not known."""
        version = self._source.version_of(match.name, self._plan.arrays[match.name])
        own_span = (stem_of(clip.video), clip.start, clip.end) if self._source.fps and clip.video else None
        return version and f"{version} {match.name} {match.span} {own_span}"

    def _features(self, clip: Clip, match: Match) -> Features:
        whole = self._read(match.name)
        span = match.span or self._span_within(whole, clip)
        return whole if span is None else rows.cut(whole, *span, self._source.row_moment)

    def _span_within(self, features: Features, clip: Clip) -> Seconds | None:
        """A span's id may be its video's name. Its array is then of the whole video if it is too long for the span."""
        fps = self._source.fps
        if not fps or self._source.description or not clip.video or (clip.start is None and clip.end is None):
            return None
        if clip.id.rpartition("/")[2] != stem_of(clip.video):
            return None
        start = clip.start or 0
        longest_if_cut = 0 if clip.end is None else clip.end - start + 1 / fps
        is_whole_video = len(features) / fps > max(start, longest_if_cut) + rows.TOLERANCE
        return (clip.start, clip.end) if is_whole_video else None

    def _start(self, first: Features, recompute: bool) -> Recipe:
        notes = {"source": str(self._source.path), MOMENT_NOTE: self._source.row_moment}
        recipe = Recipe(IMPORTED, 1, _settings(first), notes=notes)
        is_known_as_time = self._source.description or self._source.times or self._source.fps
        if len(first) > 1 and recipe.settings == {"width": 1} and not is_known_as_time:
            raise InputError(
                f"The first array of {self._source.path} is a column of {len(first)} values. If each is a row, give"
                " their rate with `fps=`. If they are one vector, transpose it."
            )
        if not recompute and self._store.exists():
            self._store.check_recipe(self._feature, recipe)
        self._store.create()
        if recompute:
            self._store.remove_feature(self._feature)
        self._store.add_feature(self._feature, recipe)
        for batch in self._plan.clips.unlisted_batches():
            lines = self._manifest.find(clip.id for clip in batch)
            clips = [_as_stored(clip, lines.get(clip.id)) for clip in batch]
            set_aside_stale(self._store, clips)
            self._store.add_clips(clips)
        return recipe

    def _write(self, clip_id: str, name: str, features: Features, recipe: Recipe) -> Origin:
        """Store one clip's rows, unless the store has them already."""
        if _settings(features) != recipe.settings:
            raise ClipError(f"its rows are {_in_words(_settings(features))}, not {_in_words(recipe.settings)}")
        timed = self._source.is_timed(name)
        origin = Origin(recipe.id, f"{IMPORTED}:{_digest(features, stated_rate=self._source.fps)}")
        if self._store.is_current(self._feature, clip_id, origin):
            self._summary.skipped += 1
            return origin
        writer = self._store.writer(self._feature, clip_id, origin, self._source.row_type(features.values))
        try:
            writer.append(features.values, features.times)
            writer.commit(self._source.damage(name), timed=timed)
        except ClipError:
            writer.discard()
            raise
        self._summary.done += 1
        if self._summary.done % ARRAYS_BETWEEN_LISTINGS == 0:
            self._store.list_written()
        return origin


def _as_stored(clip: Clip, known: Clip | None) -> Clip:
    """A path at which there is no video does not replace the one that the store has."""
    if known is None or not known.video or clip.without_secrets().video in (None, known.video):
        return clip
    return clip.without_files() if size_of(clip.video or "") is None else clip


def _settings(features: Features) -> dict[str, Any]:
    """What all the clips of an imported feature must share."""
    if rows.is_text(features.values):
        return {"text": True}
    shape = features.values.shape[1:]
    return {"width": shape[0]} if len(shape) == 1 else {"shape": list(shape)}


def _in_words(settings: dict[str, Any]) -> str:
    if "width" in settings:
        return f"{settings['width']} wide"
    return f"of shape {tuple(settings['shape'])}" if "shape" in settings else "text"


def _digest(features: Features, stated_rate: float | None) -> str:
    is_text = rows.is_text(features.values)
    values = json.dumps(features.values.tolist()).encode() if is_text else features.values.tobytes()
    digest = hashlib.sha256(values + features.times.tobytes())
    if stated_rate == 1:
        digest.update(b"timed")  # these times are also those of rows without a rate
    return digest.hexdigest()[:32]
