"""Give splits to clips that come without one."""

import dataclasses
import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from featurize.clip import SPLIT_NAMES, Clip
from featurize.errors import counted, some
from featurize.files.locations import pure_path

log = logging.getLogger(__name__)
CUMULATIVE_SHARES = {"train": 0.8, "val": 0.9, "test": 1.0}
HASH_BYTES = 6


def split_in_name(name: str) -> str | None:
    """The one split that a file's name mentions, as `Charades_v1_train.csv` does."""
    words = re.findall(r"[a-z]+", name.lower())
    splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def with_made_up_split(clip: Clip, split: str | None, seed: int | None = None) -> Clip:
    """The clip with a split that the user did not state."""
    # A string object of its own, so that `replace(clip, split="test")` is the user's word even if it was "test" before.
    own = split and "".join(split)
    return dataclasses.replace(clip, split=own, made_up=clip.made_up._replace(split=own, split_seed=seed))


def _has_stated_split(clip: Clip) -> bool:
    return clip.split is not None and clip.split is not clip.made_up.split


def with_seeded_splits(clips: list[Clip], seed: int) -> list[Clip]:
    """The clips with 80% train, 10% val and 10% test, by a hash of each video's name.

    So the spans of a video stay together, and other videos change nothing.
    """
    names = _names_to_hash(clip.video for clip in clips if clip.video)
    splits = [_hashed_split(names[clip.video] if clip.video else clip.id, seed) for clip in clips]
    return [with_made_up_split(clip, split, seed) for clip, split in zip(clips, splits)]


def _hashed_split(name: str, seed: int) -> str:
    digest = hashlib.sha256(f"{seed}:{name}".encode(errors="surrogatepass")).digest()
    share = int.from_bytes(digest[:HASH_BYTES]) / 256**HASH_BYTES
    return next(split for split, bound in CUMULATIVE_SHARES.items() if share < bound)


def _names_to_hash(videos: Iterable[str]) -> dict[str, str]:
    """Each video's stem. Videos of one stem also get the folders that set them apart."""
    by_stem: dict[str, dict[str, PurePosixPath]] = defaultdict(dict)
    for video in set(videos):
        path = pure_path(video)
        by_stem[path.stem][video] = path
    names = {}
    for stem, paths in by_stem.items():
        folders = {video: path.parts[:-1] for video, path in paths.items()}
        shared = _shared_depth(list(folders.values()))
        for video, parts in folders.items():
            names[video] = "/".join([*parts[shared:], stem])
    return names


def _shared_depth(folders: list[tuple[str, ...]]) -> int:
    """How many parts all of these folders have in common at their start."""
    for depth, names in enumerate(zip(*folders)):
        if len(set(names)) > 1:
            return depth
    return min(map(len, folders))


def with_stored_splits(clips: list[Clip], stored: Mapping[str, Clip]) -> list[Clip]:
    """The clips, with a store's splits in place of made-up or absent ones. A stated split is left alone.

    A new span joins the stored spans of its video. A new video is hashed apart from stored ones of the same name.
    """
    if not stored:
        return clips
    split_of_video = {clip.video: clip.split for clip in stored.values() if clip.video}
    has_new_clips = any(clip.id not in stored for clip in clips)
    names = _names_to_hash([*split_of_video, *(clip.video for clip in clips if clip.video)]) if has_new_clips else {}

    def settled_split(clip: Clip) -> str | None:
        if _has_stated_split(clip):
            return clip.split
        if clip.id in stored:
            return stored[clip.id].split or clip.split
        seed = clip.made_up.split_seed
        if seed is None or clip.split is None or not clip.video:
            return clip.split
        has_namesakes = "/" in names[clip.video]
        own = _hashed_split(names[clip.video], seed) if has_namesakes else clip.split
        return split_of_video.get(clip.video) or own

    settled = [_with_final_split(clip, settled_split(clip)) for clip in clips]
    _warn_of_overruled_names(clips, settled)
    return settled


def _with_final_split(clip: Clip, split: str | None) -> Clip:
    if split == clip.split and clip.made_up.split is None:
        return clip
    return dataclasses.replace(clip, split=split, made_up=clip.made_up._replace(split=None, split_seed=None))


def _warn_of_overruled_names(clips: list[Clip], settled: list[Clip]) -> None:
    overruled = [
        clip.id
        for clip, final in zip(clips, settled)
        if clip.split not in (None, final.split) and clip.made_up.split_seed is None
    ]
    if overruled:
        log.warning(
            "The store keeps its split for %s whose folder or file is named after another (%s)."
            " To change it, write a manifest with `featurize manifest`, and extract that.",
            counted(len(overruled), "clip"),
            some(overruled, 3),
        )
