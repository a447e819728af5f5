"""Gather the clips that a command or a call names, whatever their source."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from featurize.clip import FIELDS, MAX_FPS, Clip
from featurize.errors import InputError, argument, some
from featurize.files.documents import PathLike
from featurize.files.listing import suffix
from featurize.files.locations import absolute, is_folder, size_of
from featurize.inputs import clip_list, datasets
from featurize.inputs.annotations.columns import ColumnChoices, ColumnMap
from featurize.inputs.annotations.own_manifests import MANIFEST_KEYS
from featurize.inputs.captions import clips_without_videos
from featurize.inputs.clip_list import SPLIT_NUMBERS, ClipList, clip_batches
from featurize.inputs.folders import read_folders
from featurize.inputs.identity import StoredVideos
from featurize.inputs.manifest import clip_of_fields, list_manifest
from featurize.inputs.report import report_splits
from featurize.inputs.resolution import resolve, tell_apart, warn_of_replaced_videos, with_absolute_paths
from featurize.inputs.source import Source
from featurize.inputs.splits import seed_splits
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
    source = Source(
        paths=paths,
        dataset=dataset,
        root=root,
        annotations=_as_sequence(annotations),
        videos=_as_sequence(videos),
        audio=audio,
        manifest=manifest,
        columns=columns,
        language=language,
        frame_rate=frame_rate,
        where=where,
        per=per,
        split=split,
        limit=limit,
        split_seed=split_seed,
    )
    return list(list_clips(source, Store(store) if store else None, need_videos=need_videos, splits=splits))


def list_clips(
    source: Source,
    store: Store | None = None,
    *,
    need_videos: bool = True,
    splits: bool = True,
    looks_later: bool = False,
) -> ClipList:
    """What `find_clips` gives, in little memory.

    `looks_later` says that the caller will look for each video. Then those of a long list are not looked for here too.
    """
    split = chosen_split(source.split)
    if len(source.paths) == 1 and not source.manifest and _is_manifest(source.paths[0]):
        source = dataclasses.replace(source, manifest=source.paths[0], paths=())
    _check(source, need_videos)
    stored = StoredVideos(store, need_videos)
    clips, expected = _read(source, store, need_videos)
    clips.check_distinct(source.dataset or source.manifest or some(source.paths or source.annotations))

    if (splits or split) and not clips.columns["split"].any():
        seed_splits(clips, source.split_seed)
    if store:
        resolve(clips, stored)
        clips.store = store
    chosen = clips.take(np.flatnonzero(clips.columns["split"] == SPLIT_NUMBERS[split])) if split else clips
    is_long = len(chosen) > clip_list.BATCH_CLIPS and not source.dataset  # whose report is about its missing videos
    may_skip_looking = source.limit is None and (not splits or (looks_later and is_long))
    chosen, is_absent = _up_to_limit(chosen, source.limit, looks_for_videos=need_videos and not may_skip_looking)
    if splits:
        report_splits(clips, chosen, is_absent, expected)
    if not chosen:
        raise InputError(f"There is no clip in the {split} split." if split else "There is no clip to work on.")
    return chosen


def _check(source: Source, need_videos: bool) -> None:
    """Raises InputError for arguments that do not go together."""
    from_store = any(map(is_store, source.paths))
    if from_store and len(source.paths) > 1:
        raise InputError("Name one store, and nothing beside it. `featurize copy` merges stores.")
    if not from_store and (source.where is not None or source.per == "shot"):
        raise InputError("`where=` and `per=` choose among a store's clips. Name a store in the place of the videos.")
    named = [kind for kind in (source.paths, source.dataset, source.manifest) if kind]
    captions_alone = source.annotations and not (need_videos or named)
    if len(named) != 1 and not captions_alone:
        raise InputError(
            "Name one source of clips: video files or folders, a store, `dataset='NAME'` or `manifest='FILE'`."
        )
    if not source.dataset and (source.root or source.videos or source.audio):
        raise InputError("`root=`, `videos=` and `audio=` go with `dataset=`. For your own videos, name their folder.")
    if (source.manifest or from_store) and source.annotations:
        raise InputError(
            "A manifest or a store holds its own captions; `annotations=` goes with a folder or a dataset."
        )
    if source.dataset and source.columns:
        raise InputError("`columns=` goes with your own captions or manifest. A dataset's columns are known.")
    if source.language and not source.dataset:
        raise InputError(
            "`language=` goes with `dataset='vatex'`. In your own file, choose with `columns={'caption': 'NAME'}`."
            " A transcript's `language` is a setting in the pipeline file."
        )
    if source.frame_rate is not None and not 0 < source.frame_rate <= MAX_FPS:
        raise InputError(f"The frame rate must be above 0 and at most {MAX_FPS:,}, not {source.frame_rate}.")


def _read(source: Source, store: Store | None, need_videos: bool) -> tuple[ClipList, Mapping[str, int]]:
    """The source's clips and, for a dataset, the published size of each split."""
    if source.dataset:
        places = datasets.Places(source.root, source.annotations, source.videos, source.audio)
        published, expected = datasets.load(source.dataset, places, need_videos, source.language, source.frame_rate)
        return ClipList(published), expected
    if source.manifest:
        return _manifest_clips(source.manifest, source.columns, need_videos, source.frame_rate), {}
    if not source.paths:
        return ClipList(clips_without_videos(source.annotations, ColumnMap.of(source.columns))), {}
    if is_store(source.paths[0]):
        return ClipList(_stored_clips(source.paths[0], source.where, source.per, store)), {}
    clips = ClipList(read_folders(source.paths, source.annotations, ColumnMap.of(source.columns), source.frame_rate))
    tell_apart(clips)
    return clips, {}


def as_clips(
    given: ClipsLike, store: Store | PathLike | None = None, *, need_videos: bool = True, splits: bool = True
) -> list[Clip]:
    """The clips that a Python call is given, with their ids in `store`, which need not exist.

    `given` is a Clip, a dict with its keys, the path of a video, folder, archive, manifest or store, or any number of
    those. Raises InputError as `find_clips` does, for two clips with one id, and for anything else.
    """
    opened = store if isinstance(store, Store) or store is None else Store(store)
    return list(as_clip_list(given, opened, need_videos=need_videos, splits=splits))


def as_clip_list(
    given: ClipsLike, store: Store | None, *, need_videos: bool = True, splits: bool = True, looks_later: bool = False
) -> ClipList:
    """What `as_clips` gives, in little memory. It warns of an id that the store has for another video."""
    stored = StoredVideos(store, need_videos)
    if isinstance(given, ClipList) and store and given.store is store:
        clips = given
    else:
        listed = functools.partial(list_clips, need_videos=need_videos, splits=splits, looks_later=looks_later)
        if isinstance(given, str | os.PathLike):
            clips = listed(Source([given]), need_videos=need_videos or not lists_clips(given))
        else:
            clips = ClipList(map(with_absolute_paths, _each_clip(given, listed)))
        resolve(clips, stored)
        clips.store = store
    warn_of_replaced_videos(clips, stored)
    clips.check_distinct("The clips")
    return clips


def store_for(given: object, location: PathLike, saves_catalogue: bool = True) -> Store:
    """The store at `location`. A command that has resolved these clips in it has opened it already."""
    if isinstance(given, ClipList) and given.store and given.store.location == absolute(location):
        return given.store
    return Store(location, saves_catalogue=saves_catalogue)


def _each_clip(given: ClipsLike, listed: Callable[..., ClipList]) -> Iterator[Clip]:
    """Videos and folders come last, and are read as one source."""
    is_single = isinstance(given, str | os.PathLike | Clip | Mapping) or not isinstance(given, Iterable)
    paths = []
    for item in [given] if is_single else given:  # type: ignore[union-attr]
        if isinstance(item, Clip):
            yield item
        elif isinstance(item, Mapping):
            yield _clip_of_dict(item)
        elif not isinstance(item, str | os.PathLike):
            raise InputError(f"Clips are given as paths, dicts or featurize.Clip, not as {repr(item)[:60]}.")
        elif lists_clips(item):
            yield from listed(Source([item]))
        else:
            paths.append(item)
    if paths:
        yield from listed(Source(paths), need_videos=True)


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


def _stored_clips(location: PathLike, where: str | None, per: str | None, target: Store | None) -> Iterable[Clip]:
    from featurize.table.clip_table import clips_where

    opened = open_store(location)
    clips = clips_where(opened, where, per or "clip")  # type: ignore[arg-type]  # which checks it
    if not target or os.path.realpath(target.location) != os.path.realpath(opened.location):
        return clips
    # Within their store, corrected captions stay decisions, which can be taken back.
    return itertools.chain.from_iterable(_as_listed(batch, opened) for batch in clip_batches(clips))


def _as_listed(clips: list[Clip], store: Store) -> list[Clip]:
    lines = store.manifest.find(clip.id for clip in clips)
    return [lines.get(clip.id, clip) for clip in clips]


def _as_sequence(paths: PathLike | Sequence[PathLike] | None) -> Sequence[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else paths or ()


def _manifest_clips(
    manifest: PathLike, columns: ColumnChoices | None, need_videos: bool, frame_rate: float | None
) -> ClipList:
    clips = list_manifest(manifest, columns)
    if need_videos and not clips.columns["has_video"].all():
        first = clips[int(np.argmin(clips.columns["has_video"]))]
        choice = argument("columns", {"video": "NAME"})
        raise InputError(f'{manifest}: clip {first.id!r} has no "video". Name its key with {choice}.')
    for row, clip in enumerate(clips) if frame_rate else ():
        if clip.fps is None and is_folder(clip.video or ""):
            clips[row] = dataclasses.replace(clip, fps=frame_rate)
    return clips


def _up_to_limit(clips: ClipList, limit: int | None, looks_for_videos: bool) -> tuple[ClipList, np.ndarray]:
    """The first clips, and which of them are without a video. Those do not count towards the limit."""
    most = len(clips) if limit is None else max(0, limit)
    if looks_for_videos:
        size = functools.lru_cache(clip_list.BATCH_CLIPS)(size_of)
        absences = []
        found = 0
        for clip in clips:
            if found == most:
                break
            absences.append(clip.video is None or size(clip.video) is None)
            found += not absences[-1]
        is_absent = np.array(absences, bool)
    else:
        is_absent = np.zeros(min(most, len(clips)), bool)
    return clips if len(is_absent) == len(clips) else clips.take(np.arange(len(is_absent))), is_absent
