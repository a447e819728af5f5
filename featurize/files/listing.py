"""Find files in folders and zip archives."""

import logging
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

from featurize.errors import InputError
from featurize.files.locations import absolute, filesystem, in_archive, is_url, pure_path

log = logging.getLogger(__name__)
VIDEO = frozenset(
    """.3g2 .3gp .asf .avi .divx .dv .f4v .flv .gif .m2ts .m2v .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf
    .ogv .qt .rm .rmvb .ts .vob .webm .wmv .y4m""".split()
)
SOUND = frozenset(""".aac .ac3 .aif .aiff .amr .caf .flac .m4a .mka .mp2 .mp3 .oga .ogg .opus .wav .wma""".split())
MAX_DEPTH = 64


def suffix(location: str) -> str:
    return pure_path(location).suffix.lower()


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found")


def _members(archive: str) -> Iterator[str]:
    try:
        with zipfile.ZipFile(archive) as opened:
            names = opened.namelist()
    except (zipfile.BadZipFile, OSError) as error:
        log.warning("%s is passed over: it is not a whole zip file (%s).", archive, error)
        return
    for name in sorted(names):
        if not name.endswith("/") and not any(map(_hidden, name.removeprefix("./").split("/"))):
            yield in_archive("zip", archive, name)


def walk(top: str | Path, zips: bool = False) -> Iterator[str]:
    """Every file in order of name, through links, leaving out hidden files and stores."""
    top = absolute(top)
    if is_url(top):
        found = sorted(filesystem(top).find(top))
        yield from (f"{top.partition('://')[0]}://{path}" for path in found if not any(map(_hidden, path.split("/"))))
    elif Path(top).is_dir():
        yield from _walk(top, zips, [])
    else:
        yield from _members(top) if zips and suffix(top) == ".zip" else [top]


def _walk(folder: str, zips: bool, above: list[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # a link back up the tree
        return
    if len(above) > MAX_DEPTH:
        raise InputError(f"{folder} is over {MAX_DEPTH} folders deep, the limit.")
    try:
        with os.scandir(folder) as scan:
            entries = sorted((entry for entry in scan if not _hidden(entry.name)), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"Cannot list the folder {folder}: {error.strerror}.") from error
    if any(entry.name in ("zarr.json", "pyvenv.cfg") for entry in entries):
        return
    for entry in entries:
        if entry.is_dir():
            yield from _walk(entry.path, zips, [*above, real])
        elif zips and entry.name.lower().endswith(".zip"):
            yield from _members(entry.path)
        else:
            yield entry.path
