"""Find files in folders, and in zip and tar archives."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from featurize.errors import InputError
from featurize.files.locations import (
    absolute,
    archive_index,
    archive_parts,
    filesystem,
    in_archive,
    is_folder,
    is_in_archive,
    is_url,
    url_path,
)
from featurize.redaction import without_secrets

log = logging.getLogger(__name__)
VIDEO = frozenset(
    """.3g2 .3gp .asf .avi .divx .dv .f4v .flv .gif .m2ts .m2v .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf
    .ogv .qt .rm .rmvb .ts .vob .webm .wmv .y4m""".split()
)
SOUND = frozenset(""".aac .ac3 .aif .aiff .amr .caf .flac .m4a .mka .mp2 .mp3 .oga .ogg .opus .wav .wma""".split())
MEDIA = VIDEO | SOUND
ARCHIVES = frozenset([".zip", ".tar"])
COMPRESSED_TAR = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found")
MARKS_OF_OTHER_FOLDERS = ("zarr.json", "pyvenv.cfg")  # a store, and a virtual environment
MAX_DEPTH = 64


def suffix(location: str) -> str:
    """The extension in lower case, with its dot, or an empty string."""
    path = location
    if is_in_archive(location):
        path = archive_parts(location)[2]
    elif is_url(location):
        path = url_path(location)
    return os.path.splitext(path)[1].lower()  # noqa: PTH122 (pathlib is slow for a million frames)


def folder_of(location: str) -> str:
    """The location of the folder that holds a file. In an archive, that is a member too."""
    if is_in_archive(location):
        scheme, archive, member = archive_parts(location)
        return in_archive(scheme, archive, member.rpartition("/")[0])
    if is_url(location):
        return without_secrets(location).rpartition("/")[0]
    return os.path.dirname(location)  # noqa: PTH120


def is_compressed_tar(location: str) -> bool:
    """Whether this is named as a tar archive that cannot be read in place."""
    return without_secrets(location).lower().endswith(COMPRESSED_TAR)


def walk(top: str | Path, archives: bool = False) -> Iterator[str]:
    """The location of every file under `top`, in order of name, through links, without hidden files and stores.

    With `archives`, the members of a zip or tar file stand in its place. Raises InputError for a folder that cannot be
    listed, or that lies too deep.
    """
    for file in _files(absolute(top)):
        if archives and suffix(file) in ARCHIVES:
            yield from _members(file)
        else:
            yield file


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_FOLDERS


def _is_in_hidden_place(path: str) -> bool:
    return any(map(_is_hidden, path.removeprefix("./").split("/")))


def _files(top: str) -> Iterator[str]:
    if is_folder(top):
        yield from _files_in_folder(top, above=[])
    elif is_url(top) and not is_in_archive(top) and suffix(top) not in ARCHIVES:
        scheme = top.partition("://")[0]
        paths = sorted(filesystem(top).find(top))
        yield from (f"{scheme}://{path}" for path in paths if not _is_in_hidden_place(path))
    else:
        yield top


def _files_in_folder(folder: str, above: list[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # a link back up the tree
        return
    if len(above) > MAX_DEPTH:
        raise InputError(f"{folder} is over {MAX_DEPTH} folders deep, the limit.")
    try:
        with os.scandir(folder) as scan:
            entries = sorted((entry for entry in scan if not _is_hidden(entry.name)), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"Cannot list the folder {folder}: {error.strerror}.") from error
    if any(entry.name in MARKS_OF_OTHER_FOLDERS for entry in entries):
        return
    for entry in entries:
        if entry.is_dir():
            yield from _files_in_folder(entry.path, [*above, real])
        else:
            yield entry.path


def _members(archive: str) -> Iterator[str]:
    scheme = suffix(archive).removeprefix(".")
    try:
        index = archive_index(scheme, archive)
    except OSError as error:
        log.warning("%s is passed over: %s.", without_secrets(archive), error)
        return
    if index.damage:
        log.warning(
            "%s is truncated or damaged (%s). Only the files before that point are read.",
            without_secrets(archive),
            index.damage,
        )
    for name in sorted(index.members):
        if not _is_in_hidden_place(name):
            yield in_archive(scheme, archive, name)
