"""Give splits to clips that come without one."""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from featurize.clip import SPLIT_NAMES, Clip, SplitRank
from featurize.errors import counted, some
from featurize.files.locations import pure_path
from featurize.store.splits import followers, with_better_split

log = logging.getLogger(__name__)
CUMULATIVE_SHARES = {"train": 0.8, "val": 0.9, "test": 1.0}
HASH_BYTES = 6


def split_in_name(name: str) -> str | None:
    """The one split that a file's name mentions, as `Charades_v1_train.csv` does."""
    words = re.findall(r"[a-z]+", name.lower())
    splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def with_seeded_splits(clips: list[Clip], seed: int) -> list[Clip]:
    """The clips with 80% train, 10% val and 10% test, by a hash of each video's name.

    So the spans of a video stay together, and other videos change nothing.
    """
    names = _names_to_hash(clip.video for clip in clips if clip.video)
    splits = [_hashed_split(names[clip.video] if clip.video else clip.id, seed) for clip in clips]
    return [clip.with_made_up_split(split, seed) for clip, split in zip(clips, splits)]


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
    """The clips with the splits that they get in a store, by the rule in `store/splits.py`.

    A new video is hashed apart from stored ones of the same name.
    """
    has_new_clips = stored and any(clip.id not in stored for clip in clips)
    videos = (clip.video for clip in [*stored.values(), *clips] if clip.video)
    names = _names_to_hash(videos) if has_new_clips else {}

    def with_own_split(clip: Clip) -> Clip:
        if clip.id in stored:
            return with_better_split(clip, stored[clip.id])
        seed = clip.made_up.split_seed or 0
        name = names.get(clip.video or "", "")
        has_namesakes = clip.split_rank == SplitRank.RANDOM and "/" in name
        return clip.with_made_up_split(_hashed_split(name, seed), seed) if has_namesakes else clip

    own = list(map(with_own_split, clips))
    moved = followers(own, stored)
    resolved = [clip.with_split_of(moved[clip.id]) if clip.id in moved else clip for clip in own]
    _mention_overruled(clips, resolved)
    return resolved


def _mention_overruled(clips: list[Clip], resolved: list[Clip]) -> None:
    overruled = [
        clip.id
        for clip, final in zip(clips, resolved)
        if clip.split_rank == SplitRank.DERIVED and clip.split != final.split and clip.start is None
    ]
    if overruled:
        log.warning(
            "The split that was stated for %s counts, and not the one from a folder's or file's name (%s)."
            " To change it, give another in a `split` column.",
            counted(len(overruled), "clip"),
            some(overruled, 3),
        )
