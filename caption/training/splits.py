"""Choose the clips that a run trains on, and those that it validates on."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from caption.runs.clips import usable_clips
from caption.runs.settings import DataSettings
from featurize import Clip, InputError, Store

log = logging.getLogger(__name__)
DEFAULT_FOLD = (0, 10)


class Splits(NamedTuple):
    train: list[Clip]
    val: list[Clip]
    held_out: list[str]  # the ids of `val`, where it is not the store's own validation split


def _video_names(locations: Collection[str]) -> dict[str, str]:
    """Each video's file name, with as many of its folders as tell it from others of that name.

    Full paths would do too, but the folds would then change when the data moves.
    """
    namesakes = defaultdict(list)
    for location in locations:
        namesakes[Path(location).name].append(location)
    names: dict[str, str] = {}
    for group in namesakes.values():
        paths = [Path(location).parts for location in group]
        depth = 1
        while len({parts[-depth:] for parts in paths}) < len(set(paths)):
            depth += 1
        names.update((location, "/".join(parts[-depth:])) for location, parts in zip(group, paths))
    return names


def fold_ids(clips: list[Clip], index: int, count: int) -> set[str]:
    """The clips of part `index` of `count`. The spans of one video stay together."""
    cut_videos = {clip.video for clip in clips if clip.video and (clip.start, clip.end) != (None, None)}
    names = _video_names(cut_videos)
    sources = {clip.id: names.get(clip.video or "", clip.id) for clip in clips}
    shuffled = sorted(set(sources.values()), key=lambda source: hashlib.sha256(json.dumps(source).encode()).digest())
    chosen = set(shuffled[index::count])
    return {clip_id for clip_id, source in sources.items() if source in chosen}


def split_clips(store: Store, settings: DataSettings, held_out_before: Collection[str] = ()) -> Splits:
    """A run that goes on keeps the clips that it has held out so far."""
    train = usable_clips(store, settings.stored_features, "train", captioned=True)
    val = usable_clips(store, settings.stored_features, "val", captioned=True)
    if not train:
        raise InputError(
            f"{store.location} has no clip with features and captions in the train split. `featurize inspect` counts"
            " both. To add captions, run `featurize extract --captions FILE` again."
        )
    if not settings.fold:
        if val:
            return Splits(train, val, held_out=[])
        log.warning("There is no validation clip, so a tenth of the training clips is held out.")
    clips = sorted(train + val, key=lambda clip: clip.id)
    index, count = settings.fold or DEFAULT_FOLD
    held_out = {clip.id for clip in clips}.intersection(held_out_before) or fold_ids(clips, index, count)
    train = [clip for clip in clips if clip.id not in held_out]
    val = [clip for clip in clips if clip.id in held_out]
    if not (train and val):
        raise InputError(f"{store.location} has too few videos with captions to both train and validate.")
    return Splits(train, val, held_out=[clip.id for clip in val])
