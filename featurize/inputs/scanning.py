"""Find the videos among the files, folders and archives that the user names."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from featurize.errors import InputError, counted, some
from featurize.files.documents import PathLike
from featurize.files.listing import ARCHIVES, MEDIA, SOUND, VIDEO, folder_of, is_compressed_tar, suffix, walk
from featurize.files.locations import (
    absolute,
    archive_parts,
    frame_series,
    is_folder,
    is_in_archive,
    is_remote_folder,
    is_url,
    pure_path,
    size_of,
)
from featurize.inputs.identity import distinct_names
from featurize.inputs.sidecars import TEXT_EXTENSIONS
from featurize.media.image_formats import is_animation
from featurize.redaction import without_secrets

log = logging.getLogger(__name__)
TABLES = (".jsonl", ".csv", ".tsv", ".parquet")
CAPTION_EXTENSIONS = (*TEXT_EXTENSIONS, ".json", *TABLES)
FRAME_RATE_HINT = "To read each folder of numbered pictures as a video, give `frame_rate=`."


@dataclass
class Scan:
    """What was found. All keys and values are locations, except for the names.

    `names` has a distinct name for each video, and `named_by` the path of the user's that led to it. `others` lists the
    files that may hold captions. `sound_files` has the sound that a shard keeps apart from a video.
    """

    names: dict[str, str] = field(default_factory=dict)
    named_by: dict[str, str] = field(default_factory=dict)
    frame_folders: set[str] = field(default_factory=set)
    folders: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    sound_files: dict[str, str] = field(default_factory=dict)


def scan(paths: Sequence[PathLike], with_frames: bool = False) -> Scan:
    """Look through these paths. `with_frames` takes each folder of numbered pictures for a video.

    Raises InputError for a path that is not there or is no video, and if there is no video at all.
    """
    found = Scan()
    has_pictures = False
    for path in paths:
        top = absolute(path)
        if _holds_files(top, path):
            has_pictures |= _scan_folder(top, with_frames, found)
        else:
            _add(found, top, pure_path(top).stem, top)
            found.others += _files_beside(top)
    if not found.names:
        raise InputError(f"There is no video in {some(paths)}. {FRAME_RATE_HINT if has_pictures else ''}".strip())
    if has_pictures and not with_frames:
        log.info(FRAME_RATE_HINT)
    found.names = distinct_names(found.names)
    return found


def frame_folders(files: Iterable[str]) -> list[str]:
    """The local folders that hold numbered pictures and no video. Pictures beside a video are its thumbnails."""
    names = defaultdict(list)
    for file in files:
        if not is_url(file):
            folder, _, name = file.rpartition("/")
            names[folder].append(name)
    with_pictures = (folder for folder in names if frame_series(names[folder]))
    return [folder for folder in with_pictures if not any(suffix(name) in VIDEO for name in names[folder])]


def _holds_files(top: str, given: PathLike) -> bool:
    """Whether a path of the user's is a folder or an archive, and not one video."""
    if is_folder(top):
        return True
    is_remote = is_url(top) and suffix(top) not in MEDIA | ARCHIVES
    try:
        if is_remote and is_remote_folder(top):
            return True
    except OSError as error:
        raise InputError(f"{given}: {error}.") from error
    if size_of(top) is None:
        raise InputError(f"There is no file or folder {given}.")
    if suffix(top) in TABLES:
        raise InputError(f"{given} is no video. Give a manifest with `manifest=`, or captions with `annotations=`.")
    if is_compressed_tar(top):
        raise InputError(f"{given} is compressed, so its videos cannot be read in place. Unpack it, or gunzip it.")
    return suffix(top) in ARCHIVES


def _add(found: Scan, location: str, shortest_name: str, top: str) -> None:
    found.names.setdefault(location, shortest_name)
    found.named_by.setdefault(location, top)


def _files_beside(video: str) -> list[str]:
    if is_url(video):
        return []
    without_extension = str(pure_path(video).with_suffix(""))
    endings = (".txt", ".TXT", ".json", ".JSON")
    places = [stem + ending for stem in (without_extension, video) for ending in endings]
    return [place for place in places if place != video and size_of(place)]


def _scan_folder(top: str, with_frames: bool, found: Scan) -> bool:
    """Add the videos of a folder or an archive. Says whether it holds folders of numbered pictures."""
    files = list(walk(top, archives=suffix(top) in ARCHIVES))
    # Shards are opened only where nothing is unpacked: a tar file beside videos is what those came from.
    if not any(suffix(file) in MEDIA for file in files):
        files = [member for file in files for member in _members_or_self(file)]
    sound_files = _sound_in_shards(files)
    found.sound_files |= sound_files
    paired = set(sound_files.values())
    files = [file for file in files if file not in paired]
    media = {file for file in files if suffix(file) in MEDIA}
    rest = [file for file in files if file not in media]
    animations = set() if with_frames else set(filter(is_animation, rest))
    picture_folders = frame_folders(file for file in files if file not in animations) if rest else []
    frames = set(picture_folders) if with_frames else set()
    if is_folder(top):
        found.folders.append(top)

    passed_over: Counter[str] = Counter()
    for file in files:
        if frames and folder_of(file) in frames and suffix(file) not in CAPTION_EXTENSIONS:
            _add(found, folder_of(file), _frames_name(folder_of(file), top), top)
        elif file in media or file in animations:
            _add(found, file, _shortest_name(file, top), top)
        elif suffix(file) in CAPTION_EXTENSIONS:
            found.others.append(file)
        else:
            passed_over[suffix(file) or "(no extension)"] += 1
    found.frame_folders |= frames
    if passed_over:
        kinds = some(f"{count} {kind}" for kind, count in passed_over.most_common())
        count = counted(passed_over.total(), "file")
        log.info("%s: passed over %s not named as video or sound: %s", without_secrets(top), count, kinds)
    return bool(picture_folders)


def _sound_in_shards(files: list[str]) -> dict[str, str]:
    """By video, the sound file of the same key: `0001.m4a` beside `0001.mp4` is that sample's sound, and no clip."""
    members = [file for file in files if file.startswith("tar://")]
    sounds = {pure_path(file).with_suffix(""): file for file in members if suffix(file) in SOUND}
    if not sounds:
        return {}
    keys = {file: pure_path(file).with_suffix("") for file in members if suffix(file) in VIDEO}
    return {video: sounds[key] for video, key in keys.items() if key in sounds}


def _members_or_self(file: str) -> list[str]:
    return list(walk(file, archives=True)) if suffix(file) == ".tar" else [file]


def _shortest_name(video: str, top: str) -> str:
    """The video's path in the named folder, or in its archive, without the extension."""
    inner = archive_parts(video)[2] if is_in_archive(video) else video.removeprefix(top.rstrip("/"))
    if os.sep == "/" and not is_url(video):  # which needs no tidying, and a path object is slow
        return inner.lstrip("/").rpartition(".")[0]
    return str(PurePosixPath(inner.lstrip("/")).with_suffix(""))


def _frames_name(folder: str, top: str) -> str:
    return pure_path(top).name if folder == top else str(pure_path(folder).relative_to(pure_path(top)))
