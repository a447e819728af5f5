"""Clips from the user's own files, folders and shards, with the captions and splits that lie among them."""

import dataclasses
import functools
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from featurize.clip import SPLIT_NAMES, Clip, DerivedNames
from featurize.errors import InputError, some
from featurize.files.documents import PathLike
from featurize.files.listing import folder_of, suffix
from featurize.files.locations import absolute, is_url, name_of, pure_path
from featurize.inputs.annotations.columns import ColumnMap
from featurize.inputs.annotations.lines import METADATA_FILES, read_lines
from featurize.inputs.annotations.record import NamesNoVideo
from featurize.inputs.annotations.subtitles import SUBTITLES
from featurize.inputs.captions import CaptionFile, FindVideo, Video, caption_locations, gather
from featurize.inputs.names import VideoNames
from featurize.inputs.scanning import Scan, scan
from featurize.inputs.sidecars import sidecar_captions, sidecar_files
from featurize.inputs.splits import split_in_name
from featurize.redaction import without_secrets

log = logging.getLogger(__name__)
MAX_SUBTITLE_TAGS = 2  # between a video's name and .srt: a language, and a word such as "forced"
REMEMBERED_FOLDERS = 1024
SPLIT_FOLDER = re.compile(r"(?:videos?[-_ ])?([a-z]+)(?:[-_ ](?:videos?|clips|set|data|split))?")
FOLDER_SPLIT_NAMES = SPLIT_NAMES | {"eval": "test", "evaluation": "test"}  # as Hugging Face reads them
SPLIT_WORD = re.compile("|".join(FOLDER_SPLIT_NAMES), re.IGNORECASE)
CAPTION_FILES = ("captions.csv", "captions.tsv", "captions.jsonl", "captions.json", "captions.parquet")


def list_files(paths: Sequence[PathLike]) -> dict[str, str]:
    """The id of each video or sound file, by its location. Raises InputError if there is none."""
    return scan(paths).names


def annotation_files(paths: Sequence[PathLike]) -> list[str]:
    """The files among these videos that captions may be read from. Raises InputError if there is no video."""
    found = scan(paths, with_frames=True)
    return [*_caption_tables(found.others), *sidecar_files(found.names, found.others)]


def read_folders(
    paths: Sequence[PathLike], captions: Sequence[PathLike], columns: ColumnMap, frame_rate: float | None = None
) -> Iterator[Clip]:
    """A clip for each video, or for each span of it that a file of captions lists.

    `captions` names such files. Without it, those that lie among the videos are read. With `frame_rate`, each folder
    of numbered pictures is a video. Raises InputError for a file that cannot be read, or that names none of the videos.
    """
    found = scan(paths, with_frames=frame_rate is not None)
    files = _named_files(captions, found, columns) if captions else _files_among_videos(found, columns)
    clips = gather(files)
    if files:
        log.info("Captions from %s", some(without_secrets(file.location) for file in files))
        _check_any_video_is_named(files, clips, found)
    listed = {clip.video for clip in clips}
    beside = {} if captions else sidecar_captions(_without_captions(clips, listed, found), found.others, columns)
    if not (captions or beside):
        _mention_unread_tables(clips, found)
    others = (
        Clip(name, video, made_up=DerivedNames(name)) for video, name in found.names.items() if video not in listed
    )
    split_of = _folder_splits(found)
    for clip in itertools.chain(clips, others):
        if clip.video in beside and _takes_sidecar(clip, found):
            clip = dataclasses.replace(clip, captions=beside[clip.video])
        if clip.video in found.frame_folders:
            clip = dataclasses.replace(clip, fps=frame_rate)
        if split_of and not clip.split:
            clip = clip.with_made_up_split(split_of(clip.video or ""))
        yield _with_sound_file(clip, found)


def _with_sound_file(clip: Clip, found: Scan) -> Clip:
    if clip.audio or clip.video not in found.sound_files:
        return clip
    return dataclasses.replace(clip, audio=found.sound_files[clip.video], audio_start=clip.start, audio_end=clip.end)


def _mention_unread_tables(clips: list[Clip], found: Scan) -> None:
    if any(clip.captions for clip in clips):
        return
    manifests = [file for file in found.others if suffix(file) == ".jsonl"]
    tables = [file for file in found.others if suffix(file) in (".csv", ".tsv", ".json", ".parquet")]
    if manifests:
        log.info(
            "%s is not read. If it lists these clips, name it with `manifest=` or `annotations=`.",
            without_secrets(manifests[0]),
        )
    elif tables:
        log.info(
            "No captions were found. If they are in a file such as %s, name it with `annotations=`.",
            without_secrets(tables[0]),
        )


def _finder(found: Scan, ids: dict[str, str]) -> FindVideo:
    """Looks among the videos of `ids`, and gives the name that a video has among all that were found."""
    names = VideoNames(ids)

    @functools.cache
    def find(name: str) -> Video | None:
        location = names.find(name)
        return Video(location, found.names[location]) if location else None

    return find


def _finder_by_path(found: Scan, folder: str) -> FindVideo:
    """Takes a name for a path from this folder or, if it has folders of its own, from the one above."""
    base = Path(folder)

    def find(name: str) -> Video | None:
        places = [absolute(name, base), absolute(name, base.parent)] if "/" in name else [f"{folder}/{name}"]
        return next((Video(place, found.names[place]) for place in places if place in found.names), None)

    return find


def _first_found(*finders: FindVideo) -> FindVideo:
    return lambda name: next(filter(None, (find(name) for find in finders)), None)


def _named_files(paths: Sequence[PathLike], found: Scan, columns: ColumnMap) -> list[CaptionFile]:
    anywhere = _finder(found, found.names)
    folder = Path(found.folders[0]) if found.folders else Path()
    finders_in = functools.cache(lambda top: _finder(found, _ids_under(top, found.names)))
    locations = caption_locations(paths)
    subtitles_of: dict[Video, str] = {}
    files = []
    for location in locations:
        find = _nearest_on_a_tie(anywhere, functools.partial(finders_in, folder_of(location)))
        if suffix(location) in SUBTITLES:
            video = _video_of_subtitles(location, find, found, is_only_file=len(locations) == 1)
            find = {pure_path(location).stem: video}.get
            if video and subtitles_of.setdefault(video, location) != location:
                places = map(without_secrets, [subtitles_of[video], location, video.location])
                log.warning("%s and %s both give captions to %s.", *places)
        files.append(CaptionFile(location, read_lines(location, columns), find, folder))
    return files


def _nearest_on_a_tie(anywhere: FindVideo, finder_beside_file: Callable[[], FindVideo]) -> FindVideo:
    """A name that fits several videos means the one in the folder of the file that has it, if there is such a one."""

    def find(name: str) -> Video | None:
        try:
            return anywhere(name)
        except InputError:
            if nearest := finder_beside_file()(name):
                return nearest
            raise

    return find


def _video_of_subtitles(location: str, find: FindVideo, found: Scan, is_only_file: bool) -> Video | None:
    """`talk.srt` and `talk.en.sdh.srt` go with `talk.mp4`; among several, with the one in a folder of the same name.

    One file and one video go together whatever their names.
    """
    path = pure_path(location)
    parts = path.stem.split(".")
    for dropped in range(min(len(parts), MAX_SUBTITLE_TAGS + 1)):
        stem = ".".join(parts[: len(parts) - dropped])
        if video := find(f"{path.parent}/{stem}") or find(stem):
            return video
    if is_only_file and len(found.names) == 1:
        return Video(*next(iter(found.names.items())))
    return None


def _ids_under(folder: str, videos: Iterable[str]) -> dict[str, str]:
    """The videos in a folder, at any depth, each with its path from there as its id."""
    prefix = f"{pure_path(folder)}/"
    paths = {video: str(pure_path(video)) if is_url(video) else video for video in videos}
    return {video: path.removeprefix(prefix) for video, path in paths.items() if path.startswith(prefix)}


def _files_among_videos(found: Scan, columns: ColumnMap) -> list[CaptionFile]:
    """Each file describes the videos in its own folder, and then those that no folder's file is meant for."""
    tables = _caption_tables(found.others)
    if not tables:
        return []
    by_folder = _videos_under(set(map(folder_of, tables)), found.names)
    covered = set().union(*by_folder.values())
    elsewhere = _finder(found, {video: name for video, name in found.names.items() if video not in covered})
    files = []
    for location in tables:
        folder = folder_of(location)
        inside = _finder(found, _ids_under(folder, by_folder[folder]))
        find = _first_found(_finder_by_path(found, folder), inside, elsewhere)
        if file := _read_found_file(CaptionFile(location, [], find, Path(pure_path(folder))), columns):
            files.append(file)
    return files


def _videos_under(folders: set[str], videos: Iterable[str]) -> dict[str, list[str]]:
    """The videos in each of these folders, at any depth."""
    by_path = {pure_path(folder): folder for folder in folders}

    @functools.cache
    def folders_above(own_folder: str) -> list[str]:
        path = pure_path(own_folder)
        return [by_path[parent] for parent in (path, *path.parents) if parent in by_path]

    under: dict[str, list[str]] = {folder: [] for folder in folders}
    for video in videos:
        for folder in folders_above(folder_of(video)):
            under[folder].append(video)
    return under


def _caption_tables(files: list[str]) -> list[str]:
    """A folder's `captions.*` files or, where it has none, its `metadata.*` files."""
    named = {file: pure_path(file).name.lower() for file in files}
    captions = [file for file, name in named.items() if name in CAPTION_FILES]
    folders = set(map(folder_of, captions))
    return captions + [
        file for file, name in named.items() if name in METADATA_FILES and folder_of(file) not in folders
    ]


def _read_found_file(file: CaptionFile, columns: ColumnMap) -> CaptionFile | None:
    """Anything may be called `metadata.csv`. One that is not about these videos is passed over."""
    is_metadata = pure_path(file.location).name.lower() in METADATA_FILES
    try:
        lines = read_lines(file.location, columns)
    except NamesNoVideo as error:
        if not is_metadata:
            raise
        log.warning("A file is passed over. %s", error)
        return None
    if is_metadata and file.find and not any(file.find(line.name) for line in lines):
        log.warning("%s is passed over: it names none of the videos.", without_secrets(file.location))
        return None
    return file._replace(lines=lines)


def _check_any_video_is_named(files: list[CaptionFile], clips: list[Clip], found: Scan) -> None:
    if any(clip.video in found.names for clip in clips):
        return
    theirs = f"it names {some((clip.id for clip in clips), 3)}" if clips else "it has no rows"
    raise InputError(
        f"{some(file.location for file in files)} names none of the videos: {theirs}, and the videos are"
        f" {some(found.names.values(), 3)}. If another column names them, say which with `columns={{'video': 'NAME'}}`."
    )


def _takes_sidecar(clip: Clip, found: Scan) -> bool:
    return not clip.captions and clip.start is None and clip.end is None and clip.video in found.names


def _without_captions(clips: list[Clip], listed: set[str | None], found: Scan) -> Iterator[str]:
    """The videos whose caption may lie beside them. `listed` are those of `clips`."""
    yield from (clip.video or "" for clip in clips if _takes_sidecar(clip, found))
    yield from (video for video in found.names if video not in listed)


def _folder_splits(found: Scan) -> Callable[[str], str | None] | None:
    """Gives a video's split, by folders such as `train/` and `test/`, and shards such as `train-0000.tar`.

    One such name alone may be chance: it counts only if it lies inside a named folder, and holds all of the videos.
    None where the names do not count.
    """
    split_of_folder = functools.lru_cache(REMEMBERED_FOLDERS)(_split_of_folder)

    def split_within(folder: str, top: str) -> str | None:
        return split_of_folder(folder, top, with_top=False) or split_of_folder(folder, top, with_top=True)

    splits = set()
    are_all_inside = True
    for (folder, top), _ in itertools.groupby((folder_of(video), top) for video, top in found.named_by.items()):
        splits.add(split_within(folder, top))
        are_all_inside &= bool(split_of_folder(folder, top, with_top=False))
    if len(splits - {None}) < 2 and not are_all_inside:
        return None

    def split_of(video: str) -> str | None:
        folder = folder_of(video)
        if video in found.named_by:
            return split_within(folder, found.named_by[video])
        return next(filter(None, (split_of_folder(folder, top, with_top=True) for top in found.folders)), None)

    return split_of


def _split_of_folder(folder: str, top: str, with_top: bool) -> str | None:
    """The split that the outermost such folder or shard from `top` down to `folder` is named after."""
    if not is_url(folder) and not SPLIT_WORD.search(f"{name_of(top)} {folder.removeprefix(top)}"):
        return None  # which is quickly seen, for a dataset with a folder for each video
    base = pure_path(top).parent if with_top else pure_path(top)
    path = pure_path(folder)
    if not path.is_relative_to(base):
        return None
    for name in path.relative_to(base).parts:
        if split := _split_of_name(name.lower()):
            return split
    return None


def _split_of_name(name: str) -> str | None:
    """The split of a shard such as `train-0000.tar`, or of a folder such as `train` or `train_videos`."""
    if name.endswith(".tar"):
        return split_in_name(name)
    named = SPLIT_FOLDER.fullmatch(name)
    return FOLDER_SPLIT_NAMES.get(named[1]) if named else None
