"""Open a location: a path, a URL that fsspec knows, `zip://MEMBER::ARCHIVE` or `tar://MEMBER::ARCHIVE`.

A path may also name a folder of numbered pictures, which are the frames of one video.
Everything here may be called from several threads, and after a fork.
"""

import contextlib
import errno
import functools
import hashlib
import io
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from featurize.errors import Error, import_extra, some
from featurize.files import archives
from featurize.files.cache import key_of
from featurize.redaction import hide_secrets, without_secrets

PICTURE = frozenset(".bmp .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split())
ARCHIVE_SCHEMES = ("zip://", "tar://")
REMOTE_BLOCK_BYTES = 1 << 20
SAMPLED_BLOCK_BYTES = 1 << 14
SAMPLED_BLOCKS = 8
SAMPLED_FRAMES = 8
CACHED_ARCHIVES = 64
NUMBER = re.compile(r"([0-9]+)")
WEB_SCHEMES = ("http://", "https://")
SCRIPT_EXTENSIONS = ("", ".asp", ".aspx", ".ashx", ".cgi", ".do", ".jsp", ".php")  # of what serves many files
NAME_DIGITS = 8


def is_url(location: str) -> bool:
    """Whether the location has a scheme, as a member of an archive also does."""
    return "://" in location


def absolute(location: str | os.PathLike[str], base: str | Path = "") -> str:
    """The location, with a relative path taken from `base`.

    Symbolic links are kept: a dataset made of links is known by the links' names.
    """
    text = os.fspath(location)
    if is_url(text):
        if not is_in_archive(text):
            return text
        scheme, archive, member = archive_parts(text)
        return in_archive(scheme, absolute(archive, base), member)
    if text.startswith("~") and "\0" not in text:
        text = os.path.expanduser(text)  # noqa: PTH111 (pathlib raises for a file whose name starts with ~)
    if text.startswith("/"):
        return os.path.normpath(text)
    return os.path.abspath(os.path.join(base, text))  # noqa: PTH100, PTH118 (pathlib is slow for a million clips)


def is_in_archive(location: str) -> bool:
    """Whether the location is a member of a zip or tar archive."""
    return location.startswith(ARCHIVE_SCHEMES)


def in_archive(scheme: str, archive: str | Path, member: str) -> str:
    """The location of an archive's member. `scheme` is "zip" or "tar"."""
    return f"{scheme}://{member}::{archive}"


def archive_parts(location: str) -> tuple[str, str, str]:
    """The scheme, archive and member that `in_archive` joined."""
    scheme, _, rest = location.partition("://")
    member, _, archive = rest.partition("::")
    return scheme, archive, member


def pure_path(location: str) -> PurePosixPath:
    """The location as a path to take names from. An archive counts as a folder."""
    if is_in_archive(location):
        _, archive, member = archive_parts(location)
        return pure_path(archive) / member.lstrip("/")
    if is_url(location):
        return PurePosixPath(url_path(location))
    return PurePosixPath(Path(location).as_posix())


def name_of(location: str) -> str:
    """`pure_path(location).name`, without the cost of a path object where that is possible."""
    name = location.rpartition("/")[2]
    is_plain = name not in ("", ".") and "://" not in location and "\\" not in name
    return name if is_plain else pure_path(location).name


def stem_of(location: str) -> str:
    """Likewise, `pure_path(location).stem`."""
    name = name_of(location)
    stem, _, extension = name.rpartition(".")
    return stem if stem and extension else name


def url_path(url: str) -> str:
    """A URL's host and path, without secrets. The query stays only where it names the file, as `get?id=7` does."""
    address = without_secrets(url).partition("://")[2]
    path = address.partition("?")[0]
    return path if url.lower().startswith(WEB_SCHEMES) and not _is_script(path) else address


def _is_script(path: str) -> bool:
    return PurePosixPath(path.partition("/")[2]).suffix.lower() in SCRIPT_EXTENSIONS


def may_be_any_file(location: str) -> bool:
    """Whether nothing but a secret can have said which file is meant, as in `https://host/download?token=...`."""
    if not location.lower().startswith(WEB_SCHEMES):
        return False
    path = url_path(location)
    return "?" not in path and _is_script(path)


def tails_of(path: PurePosixPath) -> list[str]:
    """`x`, `x.mp4`, `a/x`, `a/x.mp4` and so on up the path."""
    parts = [*path.parts[:-1], path.stem]
    extension = path.suffix
    tails = []
    for depth in range(1, len(parts) + 1):
        tail = "/".join(parts[-depth:]).lstrip("/")
        tails += [tail, tail + extension]
    return tails


def numbered_name(name: str, url: str) -> str:
    """A name for one of several URLs that differ in their secrets alone, which does not give those away."""
    return f"{name}#{key_of(url)[:NAME_DIGITS]}"


def is_numbered(clip_id: str) -> bool:
    """Whether an id is made from a `numbered_name`."""
    return "#" in clip_id and re.search(rf"#[0-9a-f]{{{NAME_DIGITS}}}(_|$)", clip_id) is not None


def filesystem(url: str) -> Any:
    """The fsspec file system of a URL. Ask for it at each use: a forked process needs, and gets, a new one.

    Raises InputError if the s3 extra is needed and absent, and OSError for a scheme that cannot be read.
    """
    import fsspec

    scheme = url.partition("://")[0]
    if scheme == "s3":
        import_extra("s3fs", "s3")
        return fsspec.filesystem("s3", use_listings_cache=False)
    try:
        return fsspec.filesystem(scheme)
    except (ValueError, ImportError, TypeError) as error:
        raise OSError(f"cannot read {scheme}:// URLs: {error}") from error


def url_details(url: str) -> dict[str, Any]:
    """What a server says of a file, under fsspec's names. Raises OSError."""
    with _errors_without_secrets():
        return dict(filesystem(url).info(url))


def is_remote_folder(url: str) -> bool:
    """Whether a server lists files under this URL. Raises OSError."""
    with _errors_without_secrets():
        return bool(filesystem(url).isdir(url))


@contextlib.contextmanager
def _errors_without_secrets() -> Iterator[None]:
    """A library's error quotes the URL, and so would a traceback of ours that it had caused."""
    try:
        yield
    except OSError as error:
        if hide_secrets(str(error)) == str(error):
            raise
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
        raise kind(hide_secrets(str(error))) from None
    except Exception as error:
        # The clients have classes of their own for a server's refusal, and for a connection that it drops.
        is_from_client = type(error).__module__.startswith(("aiohttp", "botocore"))
        if isinstance(error, Error) or not (is_from_client or "://" in str(error)):
            raise
        raise OSError(hide_secrets(str(error))) from None


def archive_index(scheme: str, archive: str) -> archives.Index:
    """The files of a "zip" or "tar" archive. Raises OSError if it cannot be listed."""
    if is_url(archive):
        return _cached_index(scheme, archive, version=size_of(archive))
    status = Path(archive).stat()
    return _cached_index(scheme, archive, version=(status.st_mtime_ns, status.st_size))


@functools.lru_cache(maxsize=CACHED_ARCHIVES)
def _cached_index(scheme: str, archive: str, version: object) -> archives.Index:
    with open_location(archive) as file:
        return archives.zip_index(file) if scheme == "zip" else archives.tar_index(file)


def _member(location: str) -> archives.ZipMember | archives.TarMember:
    scheme, archive, name = archive_parts(location)
    members = archive_index(scheme, archive).members
    member = members.get(name) or members.get(f"./{name}")
    if member is None:
        raise FileNotFoundError(errno.ENOENT, "No such file in the archive", without_secrets(location))
    return member


def _open_member(location: str) -> IO[bytes]:
    member = _member(location)
    _, archive, _ = archive_parts(location)
    file = open_location(archive)
    try:
        return member.open(file)
    except OSError:
        file.close()
        raise


def open_location(location: str) -> IO[bytes]:
    """Open a file to read and seek in. Raises FileNotFoundError where there is nothing, and OSError for the rest."""
    try:
        if is_in_archive(location):
            return _open_member(location)
        if is_url(location):
            with _errors_without_secrets():
                return filesystem(location).open(location, "rb", block_size=REMOTE_BLOCK_BYTES)
        path = Path(location)
        if path.is_fifo():
            raise OSError("it is a pipe, not a file")
        return path.open("rb")
    except ValueError as error:
        raise OSError(f"no file can have this name ({error})") from error


def is_folder(location: str) -> bool:
    """Whether the location is a local folder. False for a path that cannot exist."""
    return not is_url(location) and os.path.isdir(location)  # noqa: PTH112 (pathlib raises for a name that is too long)


def is_frame_name(name: str) -> bool:
    """Whether a file's name is that of a numbered picture."""
    stem, dot, extension = name.rpartition(".")
    return (dot + extension).lower() in PICTURE and not name.startswith(".") and NUMBER.search(stem) is not None


def frame_series(names: Iterable[str]) -> dict[str, list[str]]:
    """The numbered pictures among these file names, by their pattern, such as `img_#.jpg`.

    Optical flow that lies beside the frames (`flow_x_00001.jpg`) is left out.
    """
    series = defaultdict(list)
    for name in filter(is_frame_name, names):
        series[NUMBER.sub("#", name).lower()].append(name)
    without_flow = {pattern: found for pattern, found in series.items() if not pattern.startswith("flow_")}
    return without_flow or dict(series)


def _numeric_order(name: str) -> list[int]:
    return [int(number) for number in NUMBER.findall(name)]


def frame_files(location: str) -> list[str] | None:
    """The paths of a folder's numbered pictures, in numeric order. None if the location is not a local folder.

    The list is empty for a folder without such pictures. Raises OSError if the folder cannot be listed, or if it
    holds several series of pictures.
    """
    if not is_folder(location):
        return None
    series = frame_series(sorted(os.listdir(location)))  # noqa: PTH208 (only the names are needed)
    if len(series) > 1:
        raise OSError(f"it holds several series of pictures ({some(series)}), and each needs its own folder")
    names = next(iter(series.values()), [])
    return [f"{location}/{name}" for name in sorted(names, key=_numeric_order)]


def size_of(location: str) -> int | None:
    """The size in bytes of a file, or of a folder's frames. None where nothing is there.

    What is there and cannot be read has size 0. Opening it gives the cause, and fails that clip alone.
    """
    try:
        if is_in_archive(location):
            return _member(location).size
        if is_url(location):
            return int(filesystem(location).size(location) or 0)
        status = os.stat(location)  # noqa: PTH116
        frames = frame_files(location) if stat.S_ISDIR(status.st_mode) else None
        return status.st_size if frames is None else sum(Path(frame).stat().st_size for frame in frames)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    except OSError as error:
        return None if error.errno == errno.ENAMETOOLONG else 0


def fingerprint(location: str) -> str:
    """`SIZE:HASH` of a file or a folder of frames, from evenly spread samples, so that a copy is known quickly.

    Raises OSError if it cannot be read.
    """
    frames = frame_files(location)
    if frames is None:
        try:
            return _file_fingerprint(location)
        except archives.UNPACKING_ERRORS as error:
            raise OSError(f"cannot read the archive: {error}") from error
    if not frames:
        raise OSError("it is a folder without numbered pictures")
    return _frames_fingerprint(frames)


def _file_fingerprint(location: str) -> str:
    digest = hashlib.sha256()
    with _errors_without_secrets(), open_location(location) as file:
        size = file.seek(0, io.SEEK_END)
        stride = max(SAMPLED_BLOCK_BYTES, (size - SAMPLED_BLOCK_BYTES) / (SAMPLED_BLOCKS - 1))
        for index in range(SAMPLED_BLOCKS):
            file.seek(min(size, round(index * stride)))
            digest.update(file.read(SAMPLED_BLOCK_BYTES))
    return f"{size}:{digest.hexdigest()[:32]}"


def _frames_fingerprint(frames: list[str]) -> str:
    """Covers the size of every frame, and the content of a few."""
    sizes = [Path(frame).stat().st_size for frame in frames]
    digest = hashlib.sha256(repr(sizes).encode())
    last = len(frames) - 1
    sampled = {round(index * last / (SAMPLED_FRAMES - 1)) for index in range(SAMPLED_FRAMES)}
    for index in sorted(sampled):
        digest.update(_file_fingerprint(frames[index]).encode())
    return f"{sum(sizes)}:{digest.hexdigest()[:32]}"
