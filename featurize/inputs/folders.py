"""Clips from the user's own files and folders."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from featurize.clip import Clip
from featurize.errors import InputError, some
from featurize.files.documents import PathLike
from featurize.files.listing import SOUND, VIDEO, suffix, walk
from featurize.files.locations import absolute, filesystem, is_url, pure_path
from featurize.inputs.captions import gather, read_captions
from featurize.inputs.identity import Claims, assign_ids
from featurize.inputs.names import VideoNames

log = logging.getLogger(__name__)
CAPTION_FILES = [f"captions.{kind}" for kind in ("csv", "tsv", "jsonl", "json")]


def _shortest_ids(paths: Sequence[PathLike]) -> dict[str, str]:
    ids: dict[str, str] = {}
    for given in paths:
        top = absolute(given)
        if not (filesystem(top).exists(top) if is_url(top) else Path(top).exists()):
            raise InputError(f"There is no file or folder {given}.")
        if suffix(top) in (".jsonl", ".csv", ".tsv") and Path(top).is_file():
            raise InputError(f"{given} is no video. Give a manifest with --manifest, or captions with --captions.")
        if not (filesystem(top).isdir(top) if is_url(top) else Path(top).is_dir() or suffix(top) == ".zip"):
            ids.setdefault(top, pure_path(top).stem)
            continue
        passed_over: Counter[str] = Counter()
        for location in walk(top, zips=suffix(top) == ".zip"):
            if suffix(location) in VIDEO | SOUND:
                ids.setdefault(location, str(pure_path(location).relative_to(pure_path(top)).with_suffix("")))
            elif pure_path(location).name not in CAPTION_FILES:
                passed_over[suffix(location) or "(no extension)"] += 1
        if passed_over:
            kinds = some(f"{count} {kind}" for kind, count in passed_over.most_common())
            log.info("%s: passed over files that are not named as video or sound: %s", given, kinds)
    if not ids:
        raise InputError(f"There is no video in {some(paths)}.")
    return ids


def list_files(paths: Sequence[PathLike], claims: Claims = lambda name, location: None) -> dict[str, str]:
    """The id of each video or sound file, by its location."""
    return assign_ids(_shortest_ids(paths), claims)


def read_folders(paths: Sequence[PathLike], captions: Sequence[PathLike], claims: Claims) -> list[Clip]:
    """`captions` names files of captions; without it, a `captions.csv` or the like in a named folder is read."""
    ids = list_files(paths, claims)
    folders = [folder for top in paths if (folder := Path(absolute(top))).is_dir()]
    files = list(captions) or [file for top in folders for name in CAPTION_FILES if (file := top / name).is_file()]
    described = gather(read_captions(files), VideoNames(ids, folders[0] if folders else Path()))
    if files:
        log.info("Captions from %s", some(files))
        if not any(clip.video in ids for clip in described):
            theirs = f"it names {some((clip.id for clip in described), 3)}" if described else "it has no rows"
            raise InputError(
                f"{some(files)} names none of the videos: {theirs}, and the videos are {some(ids.values(), 3)}."
            )
    named = {clip.video for clip in described}
    return described + [Clip(clip_id, location) for location, clip_id in ids.items() if location not in named]
