"""Decide which clips an import is for, and which array each of them gets."""

import dataclasses
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from featurize.clip import Clip
from featurize.errors import InputError, counted, some
from featurize.exchange.arrays import I3D_STREAMS, by_group, has_group_for_each_clip, streams
from featurize.exchange.formats import Arrays
from featurize.exchange.import_source import ImportSource
from featurize.exchange.matching import Matches, match_arrays, own_id, stored_candidates
from featurize.inputs.clip_list import ClipList, clip_batches
from featurize.inputs.identity import StoredVideos
from featurize.inputs.names import plain_name
from featurize.inputs.resolution import resolve
from featurize.store.names import escape
from featurize.store.store import Store

log = logging.getLogger(__name__)


@dataclass
class ImportPlan:
    """The clips to tell the store of, and the array of each that has one."""

    clips: ClipList
    arrays: Arrays
    matches: Matches
    left_out: Sequence[str] = ()  # the ids that an export lists, and has no array for


def plan_for_listed_clips(source: ImportSource, clips: ClipList) -> ImportPlan:
    """Raises InputError if none has an array, or if one is a span of an array without times."""
    plan = _matched(source, lambda names: clips)
    if not plan.matches:
        ids = some((clip.id for clip in clips), 3)
        raise InputError(
            f"{source.path} has arrays for {some(plan.arrays, 3)}, and the clips are {ids}."
            " Where a file's name has more than the clip's, give a pattern such as 'features/*_rgb.npy'."
        )
    for row in _cut_from_untimed(source, plan.matches)[:1]:
        raise InputError(
            f"The array {plan.matches.names[plan.matches.numbers[row]]!r} is of a whole video, and clip"
            f" {clips[row].id!r} is a span of it. To cut it, give its rows for each second with `fps=`."
        )
    if extra := sorted(plan.matches.names[number] for number in plan.matches.unused()):
        log.warning("Left out %s of no listed clip: %s", counted(len(extra), "array"), some(extra))
    return plan


def plan_for_stored_clips(source: ImportSource, store: Store) -> ImportPlan:
    """An array that is for none of the store's clips makes a new one."""
    stored = _matched(source, lambda names: ClipList(stored_candidates(names, store.manifest)))
    stored.clips.columns["is_listed"] = True
    found = stored.matches
    found.numbers[_cut_from_untimed(source, found)] = -1
    rows = np.flatnonzero(found.numbers >= 0)
    clips = stored.clips.take(rows)
    unused = found.unused()
    new_ids = _ids_of_new_clips([found.names[number] for number in unused.tolist()], stored.clips)
    clips.extend(map(Clip, new_ids))

    matches = Matches(found.names, len(clips))
    matches.numbers[:] = np.concatenate([found.numbers[rows], unused])
    matches.spans[: len(rows)] = found.spans[rows]
    names: dict[str, str] = {}
    for row in clips.with_repeated_ids().tolist():
        name = found.names[matches.numbers[row]]
        if (first := names.setdefault(clips[row].id, name)) != name:
            raise InputError(f"The arrays {first!r} and {name!r} are both for clip {clips[row].id!r}.")
    return ImportPlan(clips, stored.arrays, matches)


def _ids_of_new_clips(names: list[str], stored: ClipList) -> Iterator[str]:
    """`y.mp4` and `y.webm` keep their extensions, and so does an array whose id without it is a stored clip's."""
    ids = [plain_name(own_id(name)) for name in names]
    shortened = {clip_id for clip_id, name in zip(ids, names) if clip_id != own_id(name)}
    all_ids = itertools.chain(ids, (clip.id for clip in stored)) if shortened else ()
    wanted = Counter(filter(shortened.__contains__, all_ids))
    return (own_id(name) if wanted[clip_id] > 1 else clip_id for clip_id, name in zip(ids, names))


def plan_for_export(source: ImportSource, exported: ClipList, store: Store) -> ImportPlan:
    """Each array is for the clip that it was, which gets a longer id if the store has another video under its own."""
    names = list(source.arrays)
    rows = {escape(clip.id): row for row, clip in enumerate(exported)}
    with_arrays = exported.take(np.array([rows.pop(name) for name in names]))
    left_out = [exported[row].id for row in rows.values()]
    stored = StoredVideos(store, need_videos=False)
    clips = ClipList(clip for batch in clip_batches(with_arrays) for clip in _for_this_store(batch, stored))
    resolve(clips, stored)
    matches = Matches(names, len(clips))
    matches.numbers[:] = np.arange(len(clips))
    return ImportPlan(clips, source.arrays, matches, left_out)


def _for_this_store(clips: list[Clip], stored: StoredVideos) -> Iterator[Clip]:
    videos = stored.near([])  # which forgets this batch's files afterwards
    for clip, holder in zip(clips, stored.lines_of(clips)):
        if holder is None or not holder.video:
            yield clip
        elif clip.video and videos.is_another_video(holder, clip.video):
            yield dataclasses.replace(clip, made_up=clip.made_up._replace(id=clip.id))
        else:
            yield Clip(clip.id)


def _cut_from_untimed(source: ImportSource, matches: Matches) -> list[int]:
    """The rows of the clips that are spans of an array without times."""
    rows = np.flatnonzero(matches.is_cut).tolist()
    return [row for row in rows if not source.is_timed(matches.names[matches.numbers[row]])]


def _matched(source: ImportSource, clips_for: Callable[[list[str]], ClipList]) -> ImportPlan:
    """The first way to name the source's arrays that fits some of the clips: as they are, by group, or by stream.

    `clips_for` gives the clips that arrays of these names may be for.
    """

    def plan_for(arrays: Arrays) -> ImportPlan:
        names = list(arrays)
        clips = clips_for(names)
        return ImportPlan(clips, arrays, match_arrays(names, clips, source.folder))

    as_they_are = plan_for(source.arrays)
    if as_they_are.matches:
        return as_they_are
    grouped = plan_for(by_group(source.arrays))
    if grouped.matches:
        return grouped
    endings = streams(source.arrays)
    only_stream = plan_for(*endings.values()) if len(endings) == 1 else None
    if only_stream and only_stream.matches:
        return only_stream
    has_fps_files = any(name.endswith("_fps") for name in source.arrays)
    if source.path.is_dir() and endings and (has_fps_files or endings.keys() == I3D_STREAMS):
        if only_stream:
            return only_stream
        raise InputError(
            f"{source.path} has several arrays for each clip ({some(endings)}). Pick one with a pattern whose star"
            f" is the clip's name, in quotes: '{source.path}/*_{max(endings)}.npy'."
        )
    return grouped if source.path.is_file() and has_group_for_each_clip(source.arrays) else as_they_are
