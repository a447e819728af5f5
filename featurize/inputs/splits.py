"""Give splits to clips that come without one."""

import bisect
import hashlib
import logging
import re
from collections.abc import Iterable, Mapping

import numpy as np

from featurize.clip import SPLIT_NAMES, SPLITS, Clip, SplitRank
from featurize.errors import counted, some
from featurize.files.locations import pure_path, stem_of
from featurize.inputs.clip_list import ClipList, has_other_values
from featurize.store.splits import followers, with_better_split

log = logging.getLogger(__name__)
CUMULATIVE_SHARES = (0.8, 0.9)  # of train, and of train and val
HASH_BYTES = 6


def split_in_name(name: str) -> str | None:
    """The one split that a file's name mentions, as `Charades_v1_train.csv` does."""
    words = re.findall(r"[a-z]+", name.lower())
    splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def seed_splits(clips: ClipList, seed: int) -> None:
    """Give the clips 80% train, 10% val and 10% test, by a hash of each video's name.

    So the spans of a video stay together, and other videos change nothing.
    """
    has_namesakes = has_other_values(clips.columns["stem"], clips.columns["video"]) | clips.columns["is_on_the_web"]
    names = _NamesToHash(clip.video for clip in clips.take(np.flatnonzero(has_namesakes)) if clip.video)
    clips.draw_splits(lambda clip: _hashed_split(names.of(clip.video) if clip.video else clip.id, seed), seed)


def _hashed_split(name: str, seed: int) -> str:
    digest = hashlib.sha256(f"{seed}:{name}".encode(errors="surrogatepass")).digest()
    share = int.from_bytes(digest[:HASH_BYTES]) / 256**HASH_BYTES
    return SPLITS[bisect.bisect(CUMULATIVE_SHARES, share)]


class _NamesToHash:
    """Each video's stem. Where several of `videos` have one stem, they also get the folders that set them apart."""

    def __init__(self, videos: Iterable[str]) -> None:
        self._shared: dict[str, tuple[str, ...]] = {}  # by stem, the folders that all its paths start with
        for video in videos:
            stem = stem_of(video)
            folders = _folders_of(video)
            self._shared[stem] = _shared_start(self._shared.get(stem, folders), folders)

    def of(self, video: str) -> str:
        stem = stem_of(video)
        if stem not in self._shared:
            return stem
        return "/".join([*_folders_of(video)[len(self._shared[stem]) :], stem])


def _folders_of(video: str) -> tuple[str, ...]:
    if video.startswith("/") and "//" not in video:  # it has been tidied, and a path object is slow
        return "/", *video.split("/")[1:-1]
    return pure_path(video).parts[:-1]


def _shared_start(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    while first != second[: len(first)]:
        first = first[:-1]
    return first


def with_stored_splits(clips: list[Clip], stored: Mapping[str, Clip], store_has_clips: bool) -> list[Clip]:
    """The clips with the splits that they get in a store, by the rule in `store/splits.py`.

    `stored` has those of its clips that may bear on these. A new video is hashed apart from others of the same name.
    """
    has_new_clips = any(clip.split_rank == SplitRank.RANDOM and clip.id not in stored for clip in clips)
    videos = {clip.video for clip in [*stored.values(), *clips] if clip.video}
    names = _NamesToHash(videos if has_new_clips and store_has_clips else ())

    def with_own_split(clip: Clip) -> Clip:
        if clip.id in stored:
            return with_better_split(clip, stored[clip.id])
        seed = clip.made_up.split_seed or 0
        name = names.of(clip.video) if clip.video and clip.split_rank == SplitRank.RANDOM else ""
        return clip.with_made_up_split(_hashed_split(name, seed), seed) if "/" in name else clip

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
