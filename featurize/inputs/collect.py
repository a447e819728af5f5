"""Gather the clips that a command or a call names, whatever their source."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from featurize.clip import FIELDS, MAX_FPS, Clip, check_distinct
from featurize.errors import InputError, argument, some
from featurize.files.documents import PathLike
from featurize.files.listing import suffix
from featurize.files.locations import absolute, is_folder, size_of
from featurize.inputs import datasets
from featurize.inputs.annotations.columns import ColumnChoices, ColumnMap
from featurize.inputs.annotations.own_manifests import MANIFEST_KEYS
from featurize.inputs.captions import clips_without_videos
from featurize.inputs.folders import read_folders
from featurize.inputs.identity import StoredVideos, resolve_against, resolve_ids, tell_apart
from featurize.inputs.manifest import clip_of_fields, read_manifest
from featurize.inputs.report import report_splits
from featurize.inputs.splits import with_seeded_splits
from featurize.inputs.stored import ClipRow, chosen_split, is_store
from featurize.store.store import Store, open_store

ClipLike = PathLike | Clip | Mapping[str, Any]
ClipsLike = ClipLike | Iterable[ClipLike]
MANIFESTS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")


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
    columns: ColumnChoices | None = None,
    language: str | None = None,
    frame_rate: float | None = None,
    where: str | None = None,
    per: str | None = None,
    splits: bool = True,
) -> list[Clip]:
    """The clips of one source, those whose video is absent included. What was found is logged.

    The source is one of these:

    - `paths`: videos, folders, or zip and tar archives. `annotations` may name files of captions or subtitles.
    - `dataset`: a published one under `root`. `annotations`, `videos` and `audio` name its parts that lie elsewhere,
      and `language` ("en" or "zh") chooses VATEX's captions.
    - `manifest`: a JSONL, CSV or Parquet file with one clip on each line. It may also be the only path.
    - a store, as the only path. `per="shot"` gives its shots, and `where` is a SQL condition, as for `select`.

    `columns` says which column or key holds what, as in `{"caption": "desc"}`. With `frame_rate`, a folder of numbered
    pictures is a video. `split` and `limit` choose some of the clips. If no clip has a split, `split_seed` seeds one.
    With `splits=False` none is seeded unless `split` needs it, and the splits' counts are not logged.
    With `store`, clips get the ids and splits that they have there. Without `need_videos`, no video is looked for, and
    `annotations` alone may be the source.

    Raises InputError for a source that cannot be read, for two clips with one id, and if no clip is chosen.
    """
    annotations = _as_sequence(annotations)
    videos = _as_sequence(videos)
    split = chosen_split(split)
    if len(paths) == 1 and not manifest and _is_manifest(paths[0]):
        manifest = paths[0]
        paths = ()
    from_store = any(map(is_store, paths))
    if from_store and len(paths) > 1:
        raise InputError("Name one store, and nothing beside it. `featurize copy` merges stores.")
    if not from_store and (where is not None or per == "shot"):
        raise InputError("`where=` and `per=` choose among a store's clips. Name a store in the place of the videos.")
    captions_alone = bool(annotations) and not (need_videos or paths or dataset or manifest)
    if sum(map(bool, (paths, dataset, manifest, captions_alone))) != 1:
        raise InputError(
            "Name one source of clips: video files or folders, a store, `dataset='NAME'` or `manifest='FILE'`."
        )
    if not dataset and (root or videos or audio):
        raise InputError("`root=`, `videos=` and `audio=` go with `dataset=`. For your own videos, name their folder.")
    if (manifest or from_store) and annotations:
        raise InputError(
            "A manifest or a store holds its own captions; `annotations=` goes with a folder or a dataset."
        )
    if dataset and columns:
        raise InputError("`columns=` goes with your own captions or manifest. A dataset's columns are known.")
    if language and not dataset:
        raise InputError(
            "`language=` goes with `dataset='vatex'`. In your own file, choose with `columns={'caption': 'NAME'}`."
            " A transcript's `language` is a setting in the pipeline file."
        )
    if frame_rate is not None and not 0 < frame_rate <= MAX_FPS:
        raise InputError(f"The frame rate must be above 0 and at most {MAX_FPS:,}, not {frame_rate}.")
    stored = StoredVideos(store or None, need_videos)

    expected: Mapping[str, int] = {}
    if dataset:
        places = datasets.Places(root, annotations, videos, audio)
        clips, expected = datasets.load(dataset, places, need_videos, language, frame_rate)
    elif manifest:
        clips = _manifest_clips(manifest, columns, need_videos, frame_rate)
    elif from_store:
        clips = _stored_clips(paths[0], where, per, store)
    elif captions_alone:
        clips = clips_without_videos(annotations, ColumnMap.of(columns))
    else:
        clips = tell_apart(read_folders(paths, annotations, ColumnMap.of(columns), frame_rate))
    check_distinct(clips, dataset or manifest or some(paths or annotations))

    if (splits or split) and not any(clip.split for clip in clips):
        clips = with_seeded_splits(clips, split_seed)
    if stored.clips:
        clips = resolve_against(clips, stored)
    chosen, absent = _select(clips, split, limit, need_videos)
    if splits:
        report_splits(clips, chosen, absent, expected)
    if not chosen:
        raise InputError(f"There is no clip in the {split} split." if split else "There is no clip to work on.")
    return chosen


def as_clips(
    given: ClipsLike, store: Store | PathLike | None = None, *, need_videos: bool = True, splits: bool = True
) -> list[Clip]:
    """The clips that a Python call is given, with their ids in `store`, which need not exist.

    `given` is a Clip, a dict with its keys, the path of a video, folder, archive, manifest or store, or any number of
    those. Raises InputError as `find_clips` does, for two clips with one id, and for anything else.
    """
    is_single = isinstance(given, str | os.PathLike | Clip | Mapping) or not isinstance(given, Iterable)
    items = [given] if is_single else list(given)  # type: ignore[arg-type]
    clips = []
    paths = []
    for item in items:
        if isinstance(item, Clip):
            clips.append(item)
        elif isinstance(item, Mapping):
            clips.append(_clip_of_dict(item))
        elif not isinstance(item, str | os.PathLike):
            raise InputError(f"Clips are given as paths, dicts or featurize.Clip, not as {repr(item)[:60]}.")
        elif lists_clips(item):
            clips += find_clips(item, need_videos=need_videos, splits=splits)
        else:
            paths.append(item)
    if paths:
        clips += find_clips(*paths, splits=splits)
    resolved = resolve_ids(clips, store, need_videos=need_videos)
    check_distinct(resolved, "The clips")
    return resolved


def _clip_of_dict(fields: Mapping[str, Any]) -> Clip:
    """Keys that are not a clip's are passed over."""
    if isinstance(fields, ClipRow):
        return fields.clip
    own = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in fields.items()}
    return clip_of_fields({key: own[key] for key in own.keys() & {*FIELDS, "caption", "label", *MANIFEST_KEYS}})


def lists_clips(path: PathLike) -> bool:
    """Whether a path is a manifest or a store, and not videos."""
    return _is_manifest(path) or is_store(path)


def _is_manifest(path: PathLike) -> bool:
    return suffix(os.fspath(path)) in MANIFESTS and not is_folder(absolute(path))


def _stored_clips(store: PathLike, where: str | None, per: str | None, target: PathLike | None) -> list[Clip]:
    from featurize.table.clip_table import clips_where

    opened = open_store(store)
    clips = clips_where(opened, where, per or "clip")  # type: ignore[arg-type]  # which checks it
    if target and os.path.realpath(absolute(target)) == os.path.realpath(opened.location):
        # Within their store, corrected captions stay decisions, which can be taken back.
        return [opened.manifest.get(clip.id, clip) for clip in clips]
    return clips


def _as_sequence(paths: PathLike | Sequence[PathLike] | None) -> Sequence[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else paths or ()


def _manifest_clips(
    manifest: PathLike, columns: ColumnChoices | None, need_videos: bool, frame_rate: float | None
) -> list[Clip]:
    clips = read_manifest(manifest, columns=columns)
    for clip in clips:
        if need_videos and clip.video is None:
            choice = argument("columns", {"video": "NAME"})
            raise InputError(f'{manifest}: clip {clip.id!r} has no "video". Name its key with {choice}.')
    if frame_rate is None:
        return clips
    return [
        dataclasses.replace(clip, fps=frame_rate) if clip.fps is None and is_folder(clip.video or "") else clip
        for clip in clips
    ]


def _select(clips: list[Clip], split: str | None, limit: int | None, need_videos: bool) -> tuple[list[Clip], set[str]]:
    """The chosen clips, and the ids of those without a video, which do not count towards the limit."""
    chosen: list[Clip] = []
    absent: set[str] = set()
    size = functools.cache(size_of)
    for clip in clips:
        if limit is not None and len(chosen) - len(absent) >= limit:
            break
        if split in (None, clip.split):
            chosen.append(clip)
            if need_videos and (clip.video is None or size(clip.video) is None):
                absent.add(clip.id)
    return chosen, absent
