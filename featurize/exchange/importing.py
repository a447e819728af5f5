"""Store features that were made elsewhere."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from featurize.clip import Clip, check_distinct
from featurize.errors import ClipError, InputError, counted, some
from featurize.exchange import layout, rows
from featurize.exchange.arrays import (
    I3D_STREAMS,
    by_group,
    has_group_for_each_clip,
    is_pattern,
    open_arrays,
    streams,
    table_shards,
)
from featurize.exchange.formats import READ_ERRORS, Arrays
from featurize.exchange.matching import Match, Seconds, match_arrays, own_id
from featurize.extraction.summary import Summary
from featurize.features import ArrayRow, Features, RowType, TextRow
from featurize.files.documents import PathLike
from featurize.files.locations import absolute, pure_path, size_of
from featurize.inputs.collect import ClipsLike, as_clips
from featurize.inputs.identity import StoredVideos, resolve_against
from featurize.inputs.manifest import read_manifest
from featurize.inputs.names import plain_name
from featurize.recipe import IMPORTED, Recipe
from featurize.spans import MOMENT_NOTE, RowMoment
from featurize.store.names import check_feature_name, escape
from featurize.store.record import Origin
from featurize.store.staleness import set_aside_stale
from featurize.store.store import Store

log = logging.getLogger(__name__)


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
    store = Store(out)
    stored = store.clips() if store.exists() else []
    listed = None if clips is None else as_clips(clips, store, need_videos=False)
    with contextlib.ExitStack() as stack:
        opened = _open_source(path, key, fps, stack)
        if listed is not None:
            plan = _plan_for_listed_clips(opened, listed)
        elif opened.exported_clips:
            plan = _plan_for_export(opened, store)
        else:
            plan = _plan_for_stored_clips(opened, stored)
        check_distinct(plan.clips, path)
        store.check_ids(plan.clips)
        return _Import(opened, plan, store, feature).run(recompute)


@dataclass
class _Source:
    """The opened arrays, and what lies beside them. `times` is empty where a rate is given."""

    path: Path
    arrays: Arrays
    times: Arrays
    fps: float | None
    description: layout.Description | None
    exported_clips: dict[str, Clip]  # by the name of their array

    @property
    def folder(self) -> Path:
        """Where the names of the arrays start from."""
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def row_moment(self) -> RowMoment:
        """Only an export says how its rows were sampled."""
        return self.description.row_moment if self.description else "middle"

    def is_timed(self, name: str) -> bool:
        return bool(self.fps) or (name in self.times and name not in self._untimed)

    def damage(self, name: str) -> str | None:
        return self._damage.get(name)

    @functools.cached_property
    def _untimed(self) -> set[str]:
        return set(map(escape, self.description.untimed if self.description else ()))

    @functools.cached_property
    def _damage(self) -> dict[str, str]:
        causes = self.description.damage if self.description else {}
        return {escape(clip_id): cause for clip_id, cause in causes.items()}

    def read(self, name: str, load: Callable[[], np.ndarray]) -> Features:
        array = load()
        first_axis_is_time = self.description or (name in self.times and not rows.is_vectors(array))
        values = rows.as_stored(array) if first_axis_is_time else rows.as_vectors(array)
        if name in self.times:
            return Features(values, rows.checked_times(self.times[name](), len(values)))
        return Features(values, rows.even_times(len(values), self.fps or 1))

    def row_type(self, values: np.ndarray) -> RowType:
        if rows.is_text(values):
            return TextRow()
        dimensions = self.description.dimensions if self.description else ()
        return ArrayRow(values.shape[1:], values.dtype.name, dimensions if len(dimensions) == values.ndim - 1 else ())


def _open_source(path: Path, key: str | None, fps: float | None, stack: contextlib.ExitStack) -> _Source:
    if shards := table_shards(path):
        return _open_table(path, shards, key, fps)
    arrays = stack.enter_context(open_arrays(path, key))
    values = path.parent if is_pattern(path) else path
    description = layout.read_description(layout.description_beside(values, values.is_dir()))
    if description and not description.whole:
        raise InputError(f"{values} is part of an export that was stopped. Run that export again to finish it.")
    if is_pattern(path):
        return _Source(path, arrays, {}, fps, None, {})
    times_path = layout.beside(path, "times", path.is_dir())
    if times_path.exists():
        times = stack.enter_context(open_arrays(times_path))
    elif description and "npz" in description.contents:
        times = stack.enter_context(open_arrays(path, "times"))
    else:
        return _Source(path, arrays, {}, fps, description, {})
    exported = _exported_clips(path.with_name(layout.MANIFEST), arrays)
    return _Source(path, arrays, {} if fps else times, fps, description, exported)


def _open_table(path: Path, shards: list[Path], key: str | None, fps: float | None) -> _Source:
    from featurize.exchange.parquet_rows import ParquetRows

    table = ParquetRows(shards, key)
    if not table.arrays:
        raise InputError(f"{path} has no rows.")
    exported = _exported_clips(path.with_name(layout.CLIP_TABLE), table.arrays) if table.description else {}
    return _Source(path, table.arrays, {} if fps else table.times, fps, table.description, exported)


def _exported_clips(manifest: Path, arrays: Arrays) -> dict[str, Clip]:
    """By the name of its array, each clip of the manifest. None of them unless it lists the clips of all arrays."""
    exported = {escape(clip.id): clip for clip in read_manifest(manifest)} if manifest.is_file() else {}
    return exported if exported.keys() >= arrays.keys() else {}


@dataclass
class _Plan:
    """The clips to tell the store of, and the array of each that has one."""

    clips: list[Clip]
    arrays: Arrays
    matches: dict[str, Match]
    left_out: Sequence[str] = ()  # the ids that an export lists, and has no array for


def _matched(source: _Source, clips: list[Clip]) -> tuple[Arrays, dict[str, Match]]:
    """The first way to name the source's arrays that fits some of the clips: as they are, by group, or by stream."""
    endings = streams(source.arrays)
    ways = [source.arrays, by_group(source.arrays), *(endings.values() if len(endings) == 1 else ())]
    for arrays in ways:
        if matches := match_arrays(arrays, clips, source.folder):
            return arrays, matches
    has_fps_files = any(name.endswith("_fps") for name in source.arrays)
    if source.path.is_dir() and endings and (has_fps_files or endings.keys() == I3D_STREAMS):
        if len(endings) == 1:
            return next(iter(endings.values())), {}
        raise InputError(
            f"{source.path} has several arrays for each clip ({some(endings)}). Pick one with a pattern whose star"
            f" is the clip's name, in quotes: '{source.path}/*_{max(endings)}.npy'."
        )
    in_groups = source.path.is_file() and has_group_for_each_clip(source.arrays)
    return by_group(source.arrays) if in_groups else source.arrays, {}


def _plan_for_listed_clips(source: _Source, clips: list[Clip]) -> _Plan:
    arrays, matches = _matched(source, clips)
    if not matches:
        raise InputError(
            f"{source.path} has arrays for {some(arrays, 3)}, and the clips are {some((clip.id for clip in clips), 3)}."
            " Where a file's name has more than the clip's, give a pattern such as 'features/*_rgb.npy'."
        )
    for clip_id, match in matches.items():
        if match.span and not source.is_timed(match.name):
            raise InputError(
                f"The array {match.name!r} is of a whole video, and clip {clip_id!r} is a span of it."
                " To cut it, give its rows for each second with `fps=`."
            )
    extra = arrays.keys() - {match.name for match in matches.values()}
    if extra:
        log.warning("Left out %s of no listed clip: %s", counted(len(extra), "array"), some(sorted(extra)))
    return _Plan(clips, arrays, matches)


def _plan_for_stored_clips(source: _Source, stored: list[Clip]) -> _Plan:
    """An array that is for none of the store's clips makes a new one."""
    arrays, matches = _matched(source, stored)
    matches = {clip_id: match for clip_id, match in matches.items() if not match.span or source.is_timed(match.name)}
    used = {match.name for match in matches.values()}
    ids = {name: plain_name(own_id(name)) for name in arrays if name not in used}
    wanted = Counter([*ids.values(), *(clip.id for clip in stored)])
    for name, clip_id in ids.items():
        clip_id = clip_id if wanted[clip_id] == 1 else own_id(name)  # y.mp4 and y.webm keep their extensions
        if matches.setdefault(clip_id, Match(name)).name != name:
            raise InputError(f"The arrays {matches[clip_id].name!r} and {name!r} are both for clip {clip_id!r}.")
    return _Plan([Clip(clip_id) for clip_id in matches], arrays, matches)


def _plan_for_export(source: _Source, store: Store) -> _Plan:
    """Each array is for the clip that it was, which gets a longer id if the store has another video under its own."""
    stored = StoredVideos(store, need_videos=False)

    def for_this_store(clip: Clip) -> Clip:
        holder = stored.clips.get(clip.id)
        if holder is None or not holder.video:
            return clip
        if clip.video and stored.is_another_video(holder, clip.video):
            return dataclasses.replace(clip, made_up=clip.made_up._replace(id=clip.id))
        return Clip(clip.id)

    clips = resolve_against([for_this_store(source.exported_clips[name]) for name in source.arrays], stored)
    matches = {clip.id: Match(name) for clip, name in zip(clips, source.arrays)}
    left_out = [clip.id for name, clip in source.exported_clips.items() if name not in source.arrays]
    return _Plan(clips, source.arrays, matches, left_out)


class _Import:
    """Carries out a plan. The store is not touched until the first array has been read."""

    def __init__(self, source: _Source, plan: _Plan, store: Store, feature: str) -> None:
        self._source = source
        self._plan = plan
        self._store = store
        self._feature = feature
        self._recipe: Recipe | None = None
        self._clips = {
            clip.id: clip for clip in [*(store.clips() if store.exists() else ()), *plan.clips] if clip.video
        }
        # The spans of one video follow each other, and share its array.
        self._read = functools.lru_cache(maxsize=1)(lambda name: source.read(name, plan.arrays[name]))

    def run(self, recompute: bool) -> Summary:
        absent = [clip.id for clip in self._plan.clips if clip.id not in self._plan.matches]
        absent += self._plan.left_out
        summary = Summary(self._store.location, missing=len(absent), missing_ids=absent)
        for clip_id, match in self._plan.matches.items():
            try:
                features = self._features(clip_id, match)
                recipe = self._recipe or self._start(features, recompute)
                if self._write(clip_id, match.name, features, recipe):
                    summary.done += 1
                else:
                    summary.skipped += 1
            except READ_ERRORS as error:
                summary.failed += 1
                summary.failures[clip_id] = f"{match.name} in {self._source.path}: {error}"
        if self._recipe:
            self._store.flush()
        return summary

    def _features(self, clip_id: str, match: Match) -> Features:
        whole = self._read(match.name)
        span = match.span or self._span_within(whole, self._clips.get(clip_id))
        return whole if span is None else rows.cut(whole, *span, self._source.row_moment)

    def _span_within(self, features: Features, clip: Clip | None) -> Seconds | None:
        """A span's id may be its video's name. Its array is then of the whole video if it is too long for the span."""
        fps = self._source.fps
        if not fps or self._source.description or clip is None or (clip.start is None and clip.end is None):
            return None
        if clip.id.rpartition("/")[2] != pure_path(clip.video or "").stem:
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
        clips = [self._as_stored(clip) for clip in self._plan.clips]
        set_aside_stale(self._store, clips)
        self._store.add_clips(clips)
        self._recipe = recipe
        return recipe

    def _as_stored(self, clip: Clip) -> Clip:
        """A path at which there is no video does not replace the one that the store has."""
        known = self._store.manifest.get(clip.id)
        if (
            known
            and known.video
            and clip.without_secrets().video not in (None, known.video)
            and size_of(clip.video or "") is None
        ):
            return clip.without_files()
        return clip

    def _write(self, clip_id: str, name: str, features: Features, recipe: Recipe) -> bool:
        """Store one clip's rows. False if the store already has them."""
        if _settings(features) != recipe.settings:
            raise ClipError(f"its rows are {_in_words(_settings(features))}, not {_in_words(recipe.settings)}")
        timed = self._source.is_timed(name)
        origin = Origin(recipe.id, f"{IMPORTED}:{_digest(features, stated_rate=self._source.fps)}")
        if self._store.is_current(self._feature, clip_id, origin):
            return False
        writer = self._store.writer(self._feature, clip_id, origin, self._source.row_type(features.values))
        try:
            writer.append(features.values, features.times)
            writer.commit(self._source.damage(name), timed=timed)
        except ClipError:
            writer.discard()
            raise
        return True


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
