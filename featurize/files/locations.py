"""Open a location: a path, a URL that fsspec knows, or `zip://MEMBER::ARCHIVE`."""

import errno
import functools
import hashlib
import io
import os
import zipfile
from pathlib import Path, PurePosixPath
from typing import IO, Any

from featurize.errors import import_extra

BLOCK = 1 << 14
SAMPLED_BLOCKS = 8


def is_url(location: str) -> bool:
    return "://" in location


def absolute(location: str | os.PathLike[str], base: Path = Path()) -> str:
    """Symbolic links are kept: a dataset made of links is known by the links' names."""
    text = os.fspath(location)
    return text if is_url(text) else os.path.normpath((base / os.path.expanduser(text)).absolute())  # noqa: PTH111


def in_zip(archive: str | Path, member: str) -> str:
    return f"zip://{member}::{archive}"


def _zip_parts(location: str) -> tuple[str, str]:
    member, _, archive = location.removeprefix("zip://").partition("::")
    return archive, member


def pure_path(location: str) -> PurePosixPath:
    """The location as a path to take names from."""
    if location.startswith("zip://"):
        archive, member = _zip_parts(location)
        return pure_path(archive) / member
    return PurePosixPath(location.partition("://")[2] if is_url(location) else Path(location).as_posix())


def filesystem(url: str) -> Any:
    import fsspec

    if url.startswith("s3://"):
        import_extra("s3fs", "s3")
        return fsspec.filesystem("s3", use_listings_cache=False)
    return fsspec.filesystem(url.partition("://")[0])


@functools.lru_cache(maxsize=8)
def _archive(path: str, modified: int) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


def _member(location: str) -> tuple[zipfile.ZipFile, zipfile.ZipInfo]:
    path, name = _zip_parts(location)
    archive = _archive(path, Path(path).stat().st_mtime_ns)
    try:
        return archive, archive.getinfo(name)
    except KeyError as error:
        raise FileNotFoundError(errno.ENOENT, "No such file in the archive", location) from error


def open_location(location: str) -> IO[bytes]:
    """Raises FileNotFoundError where there is nothing, and OSError for the rest."""
    if location.startswith("zip://"):
        try:
            archive, member = _member(location)
            return archive.open(member)
        except (zipfile.BadZipFile, NotImplementedError, RuntimeError) as error:
            raise OSError(f"cannot read the archive: {error}") from error
    if is_url(location):
        return filesystem(location).open(location, "rb", block_size=1 << 20)
    if Path(location).is_fifo():
        raise OSError("it is a pipe, not a file")
    return Path(location).open("rb")


def size_of(location: str) -> int | None:
    """The size in bytes, or None where the file is absent."""
    try:
        if not is_url(location):
            return Path(location).stat().st_size
        if location.startswith("zip://"):
            return _member(location)[1].file_size
        return int(filesystem(location).size(location))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except zipfile.BadZipFile:
        return 0  # opening it gives the cause, and fails this clip alone


def fingerprint(location: str) -> str:
    """`SIZE:HASH`, from evenly spread blocks, so that a copy is known without reading it whole."""
    digest = hashlib.sha256()
    with open_location(location) as file:
        size = file.seek(0, io.SEEK_END)
        stride = max(BLOCK, (size - BLOCK) / (SAMPLED_BLOCKS - 1))
        for index in range(SAMPLED_BLOCKS):
            file.seek(min(size, round(index * stride)))
            digest.update(file.read(BLOCK))
    return f"{size}:{digest.hexdigest()[:32]}"
