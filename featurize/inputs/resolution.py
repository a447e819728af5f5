"""Give any number of clips their ids and splits, by the rules of `identity.py` and `splits.py`.

Those rules look at clips side by side, as objects. But clips bear on each other only by way of a shared id, video or
file name. So they go through the rules in batches that keep such clips together, and no result depends on where a batch
ends. Clips that the rules could not change, as in a rerun, are passed over.
"""

import dataclasses
import logging

import numpy as np

from featurize.clip import Clip, seconds_label, values_of
from featurize.errors import counted, some
from featurize.files.locations import absolute, name_of, size_of, stem_of
from featurize.inputs.clip_list import ClipList, has_other_values, in_batches, is_repeated, linked_by, name_hash
from featurize.inputs.identity import StoredVideos, resolve_against
from featurize.store.manifest import merge
from featurize.store.splits import with_better_split

log = logging.getLogger(__name__)


def resolve(clips: ClipList, stored: StoredVideos) -> None:
    """Give the clips, whose paths are absolute, the ids and splits that they get in a store. Sets `is_listed`."""
    is_listed = _find_listed(clips, stored)
    may_change = ~is_listed if stored.clips else _may_clash(clips)
    if may_change.any():
        groups = _groups(clips)
        for rows in in_batches(np.flatnonzero(np.isin(groups, groups[may_change])), groups):
            batch = clips.at(rows)
            for row, clip, resolved in zip(rows.tolist(), batch, resolve_against(batch, stored)):
                if resolved is not clip:
                    clips[row] = resolved
                    is_listed[row] &= resolved == clip and resolved.split_rank == clip.split_rank
    if is_listed.any() and not is_listed.all():
        families = clips.families()
        is_listed &= ~np.isin(families, families[~is_listed])
    clips.columns["is_listed"] = is_listed


def tell_apart(clips: ClipList) -> None:
    """Give longer ids to clips whose made-up ones would be the same for different videos."""
    resolve(clips, StoredVideos(None))


def with_absolute_paths(clip: Clip) -> Clip:
    """For a clip that the user has made."""
    video = clip.video and absolute(clip.video)
    audio = clip.audio and absolute(clip.audio)
    if video == clip.video and audio == clip.audio:
        return clip
    return dataclasses.replace(clip, video=video, audio=audio)


def _find_listed(clips: ClipList, stored: StoredVideos) -> np.ndarray:
    """Whether each clip would leave its line in the store as it is. Such a clip takes that line's split.

    Sets `stored_video`.
    """
    is_listed = np.zeros(len(clips), bool)
    if not stored.clips:
        return is_listed
    for rows in in_batches(np.arange(len(clips))):
        batch = clips.at(rows)
        for row, clip, line in zip(rows.tolist(), batch, stored.lines_of(batch)):
            if line is None:
                continue
            if _is_same_line(clip, line):
                is_listed[row] = True
                continue
            if line.video and line.video != clip.video:
                clips.columns["stored_video"][row] = hash(line.video)
            if _adds_nothing(clip, line):
                clips[row] = clip.with_split_of(line)
                is_listed[row] = True
    return is_listed & ~clips.columns["is_on_the_web"]


def _is_same_line(clip: Clip, line: Clip) -> bool:
    if values_of(clip)[:-1] != values_of(line)[:-1]:
        return False
    are_both_stated = clip.made_up.split is None and line.made_up.split is None
    return are_both_stated or (clip.split_rank == line.split_rank and clip.made_up[1:] == line.made_up[1:])


def _adds_nothing(clip: Clip, line: Clip) -> bool:
    """As a video from a folder does, where a manifest has given it captions and a split."""
    if clip.split != line.split and clip.split and clip.made_up.split_seed is None:
        return False  # the rules may have something to say of a split that is overruled
    merged = merge(line, with_better_split(clip, line))
    return merged == line and merged.split_rank == line.split_rank


def _may_clash(clips: ClipList) -> np.ndarray:
    """Whether each clip's id or split may have to give way to another's, where there is no store."""
    columns = clips.columns
    found = np.zeros(len(clips), bool)
    if columns["has_made_up_id"].any():
        shares_name = has_other_values(columns["whole_id"], columns["video"])
        has_two_names = has_other_values(columns["video"], columns["whole_id"])
        is_in_doubt = is_repeated(columns["id"]) | shares_name | has_two_names | columns["is_on_the_web"]
        found |= columns["has_made_up_id"] & is_in_doubt
    if columns["has_made_up_split"].any():
        found |= has_other_values(clips.families(), columns["split"])
    return found


def _groups(clips: ClipList) -> np.ndarray:
    """A label for each clip, which it shares with all that may bear on its id or split."""
    columns = clips.columns
    if not (columns["has_made_up_id"].any() or columns["has_made_up_split"].any()):
        return clips.families()
    names = np.fromiter(map(_name_hashes, clips), np.dtype((np.int64, 5)), len(clips))
    return linked_by([*names.T, columns["video"], columns["stored_video"]])


def _name_hashes(clip: Clip) -> list[int]:
    """The last parts of the ids that the clip has or may get, with and without its span, and its video's stem."""
    label = seconds_label(clip.start, clip.end)
    own = clip.id.rpartition("/")[2]
    stem = stem_of(clip.video) if clip.video else own
    name = name_of(clip.video) if clip.video else own
    return [name_hash(each) for each in (own, own.removesuffix(label), stem, stem + label, name + label)]


def warn_of_replaced_videos(clips: ClipList, stored: StoredVideos) -> None:
    """For clips that have been resolved, and whose ids the user gave."""
    replacing = []
    first = None
    for batch in clips.unlisted_batches() if stored.clips else ():
        pairs = [(clip, line) for clip, line in zip(batch, stored.lines_of(batch)) if line and clip.video]
        near = stored.near([clip for clip, line in pairs if clip.video != line.video or "://" in (clip.video or "")])
        for clip, line in pairs:
            if near.is_another_video(line, clip.video or "") and size_of(clip.video or "") is not None:
                replacing.append(clip.id)
                first = first or (clip, line)
    if first:
        clip, line = first
        log.warning(
            "The store has another video for %s (%s): %r was %s, and is now %s. The new videos replace the old ones."
            " To keep both, give them different ids.",
            counted(len(replacing), "id"),
            some(replacing, 3),
            clip.id,
            line.video or "another",
            clip.without_secrets().video,
        )
