"""Gather the clips that a command names, give them splits, and report what was found."""

import dataclasses
import functools
import hashlib
import logging
import os
from collections.abc import Mapping, Sequence

from featurize.clip import SPLITS, Clip, check_distinct, split_name
from featurize.errors import DamagedError, InputError, some
from featurize.files.documents import PathLike
from featurize.files.locations import fingerprint, pure_path, size_of
from featurize.inputs import datasets
from featurize.inputs.captions import gather, read_captions
from featurize.inputs.folders import read_folders
from featurize.inputs.identity import Claims
from featurize.inputs.manifest import read_manifest
from featurize.store.store import Store

log = logging.getLogger(__name__)
SHARES = {"train": 0.8, "val": 0.9, "test": 1.0}  # cumulative


def _claims(store: Store | None) -> Claims:
    """An id in the store keeps its video, which is known by its path or, after a move, by its content."""
    known, features = (store.manifest, store.features) if store else ({}, [])

    def claims(clip_id: str, location: str) -> bool | None:
        clip = known.get(clip_id)
        if store is None or clip is None or clip.video is None:
            return None
        if clip.video == location:
            return True
        try:
            sources = {record.origin.source for name in features if (record := store.record(name, clip_id))}
        except DamagedError:
            sources = set()
        if not sources and size_of(clip.video) is None:
            return None
        try:
            return fingerprint(location) in (sources or {fingerprint(clip.video)})
        except OSError:
            return False

    return claims


def seeded_split(clip: Clip, seed: int) -> str:
    """By a hash of the video's name, so that its spans stay together and other clips change nothing."""
    name = pure_path(clip.video).stem if clip.video else clip.id
    digest = hashlib.sha256(f"{seed}:{name}".encode(errors="surrogatepass")).digest()
    return next(split for split, share in SHARES.items() if int.from_bytes(digest[:6]) / 2**48 < share)


def _select(clips: list[Clip], split: str | None, limit: int | None, videos: bool) -> tuple[list[Clip], set[str]]:
    """The chosen clips, and the ids of those without a video, which do not count towards the limit."""
    chosen: list[Clip] = []
    absent: set[str] = set()
    size = functools.cache(size_of)
    for clip in clips:
        if split in (None, clip.split) and (limit is None or len(chosen) - len(absent) < limit):
            chosen.append(clip)
            if videos and (clip.video is None or size(clip.video) is None):
                absent.add(clip.id)
    return chosen, absent


def _report(everything: list[Clip], chosen: list[Clip], absent: set[str], expected: Mapping[str, int]) -> None:
    captioned = any(clip.captions for clip in everything)
    for split in (*SPLITS, None):
        listed = sum(clip.split == split for clip in everything)
        if not listed and split not in expected:
            continue
        clips = [clip for clip in chosen if clip.split == split]
        words = [f"{listed:,} clips" + (f" of {expected[split]:,} expected" if split and split in expected else "")]
        words += [f"{len(clips):,} chosen"] * (len(clips) < listed)
        if clips and captioned:
            words.append(f"{sum(len(clip.captions) for clip in clips):,} captions")
        unseen = [clip.id for clip in clips if clip.id in absent]
        silent = [clip.id for clip in clips if captioned and not clip.captions]
        words += [
            f"{len(ids):,} without {what} ({some(ids, 3)})"
            for what, ids in (("a video", unseen), ("a caption", silent))
            if ids
        ]
        log.info("%s: %s", split or "no split", ", ".join(words))


def _many(paths: PathLike | Sequence[PathLike]) -> Sequence[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else paths


def find_clips(
    *paths: PathLike,
    dataset: str | None = None,
    root: PathLike | None = None,
    annotations: PathLike | Sequence[PathLike] = (),
    videos: PathLike | Sequence[PathLike] = (),
    audio: PathLike | None = None,
    manifest: PathLike | None = None,
    split: str | None = None,
    limit: int | None = None,
    split_seed: int = 0,
    store: PathLike | None = None,
    need_videos: bool = True,
) -> list[Clip]:
    """The clips of files and folders, a dataset or a manifest, those whose video is absent included.

    With `store`, files keep the ids and splits that they have there. Without `need_videos`, none is looked for.
    """
    annotations, videos = _many(annotations), _many(videos)
    opened = Store(store) if store else None
    opened = opened if opened and opened.exists() else None
    captions_alone = bool(annotations) and not (need_videos or paths or dataset or manifest)
    if sum(map(bool, (paths, dataset, manifest, captions_alone))) != 1:
        raise InputError("Name one source of clips: video files or folders, or --dataset NAME, or --manifest FILE.")
    if not dataset and (root or videos or audio):
        raise InputError("--root, --videos and --audio go with --dataset. For your own videos, name their folder.")
    if manifest and annotations:
        raise InputError("A manifest holds its own captions; --captions goes with a folder or a dataset.")
    expected: Mapping[str, int] = {}
    if dataset:
        clips, expected = datasets.load(dataset, root, annotations, videos, audio, need_videos)
    elif manifest:
        clips = read_manifest(manifest)
        if need_videos and (bare := next((clip for clip in clips if clip.video is None), None)):
            raise InputError(f'{manifest}: clip {bare.id!r} has no "video".')
    elif captions_alone:
        clips = gather(read_captions(annotations))
    else:
        clips = read_folders(paths, annotations, _claims(opened))
    check_distinct(clips, dataset or manifest or some(paths))
    known, given = opened.manifest if opened else {}, any(clip.split for clip in clips)
    for index, clip in enumerate(clips):
        if clip.split is None:
            kept = known[clip.id].split if clip.id in known else None
            clips[index] = dataclasses.replace(clip, split=kept or (None if given else seeded_split(clip, split_seed)))
    chosen, absent = _select(clips, split and split_name(split), limit, need_videos)
    _report(clips, chosen, absent, expected)
    if not chosen:
        raise InputError(f"There is no clip in the {split} split." if split else "There is no clip to work on.")
    return chosen
