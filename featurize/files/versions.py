"""Tell a file that has been edited from one that has only been moved, copied or touched.

A fingerprint samples a file, and misses an edit that keeps its size. Such an edit changes the file's time, but so does
a copy. A checksum of all its bytes tells the two apart, and is needed only once the time has changed. A program may set
that time back, but not the file's ctime.
"""

import functools
import hashlib
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import google_crc32c

from featurize.files import archives
from featurize.files.cache import READ_BYTES, key_of
from featurize.files.locations import archive_parts, frame_files, is_in_archive, is_url, open_location, url_details
from featurize.redaction import unknown_parameters, without_secrets

KEY_DIGITS = 16
QUERY_DIGITS = 5  # enough to tell two queries apart, and too few to test guesses of a secret by
VERSION_HEADERS = ("ETag", "etag", "Last-Modified", "LastModified", "last_modified", "mtime")  # as fsspec names them
UNKNOWN_TIME = key_of(None)[:KEY_DIGITS]  # of a file whose server gives none of these


class FileVersion(NamedTuple):
    """What was seen of a file at one time.

    `place` stands for its location, and `time` for its time of modification or its server's ETag. `checksum` is None
    where the file was not read whole.
    """

    place: str
    time: str
    checksum: str | None = None

    def differs_from(self, other: "FileVersion") -> bool:
        """Whether two files of one fingerprint are known to differ, or one has changed in a way that is not known."""
        if self.checksum and other.checksum:
            return self.checksum != other.checksum
        return self.place == other.place and self.time != other.time


class Identity(NamedTuple):
    """What a worker has seen of a file."""

    fingerprint: str
    version: FileVersion
    inode: str | None


class FileStatus(NamedTuple):
    """What is known of a file without reading it. `time` is as in its `FileVersion`, and `inode` is its `inode_of`."""

    size: int
    time: str
    inode: str | None = None


def local_status(location: str) -> FileStatus | None:
    """From one call to the system. None for anything but a plain file on this machine."""
    if is_url(location):
        return None
    try:
        status = os.stat(location)  # noqa: PTH116 (pathlib is slow for a million clips)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    time = hashlib.sha256(b"[[%d]]" % status.st_mtime_ns).hexdigest()[:KEY_DIGITS]  # what `key_of` would give
    return FileStatus(status.st_size, time, _inode(status))


def inode_of(location: str) -> str | None:
    """`NUMBER-CTIME` of a file on this machine, and None for a remote one. Raises OSError.

    Another file can be given the same name, size and time of modification, but not this.
    """
    if is_in_archive(location):
        return inode_of(archive_parts(location)[1])
    if is_url(location):
        return None
    if frames := frame_files(location):
        statuses = [Path(frame).stat() for frame in frames]
        numbers = key_of([status.st_ino for status in statuses])
        ctimes = key_of([status.st_ctime_ns for status in statuses])
        return f"{numbers[:KEY_DIGITS]}-{ctimes[:KEY_DIGITS]}"
    return _inode(Path(location).stat())


def ctime_in(inode: str | None) -> str | None:
    """The part of an `inode_of` that every write changes. Some network file systems renumber a file at each mount."""
    return inode and inode.partition("-")[2]


def _inode(status: os.stat_result) -> str:
    return f"{status.st_ino}-{status.st_ctime_ns}"


def is_remote(location: str) -> bool:
    """Whether the file's bytes come over a network. A member of an archive on this machine is not remote."""
    return is_url(archive_parts(location)[1] if is_in_archive(location) else location)


def version_of(location: str) -> FileVersion:
    """The version of a file or a folder of frames, without a checksum. Raises OSError if it cannot be reached."""
    return FileVersion(place_of(location), key_of(_time_of(location))[:KEY_DIGITS])


def place_of(location: str) -> str:
    """Stands for a location. It is the same for a URL that is signed anew, and not for `?asset=1` and `?asset=2`.

    It begins with the place of the URL without its secrets.
    """
    place = key_of(without_secrets(location))[:KEY_DIGITS]
    unknown = unknown_parameters(location)
    return place + key_of(unknown)[:QUERY_DIGITS] if unknown else place


def _time_of(location: str) -> object:
    if is_in_archive(location):
        return _time_of(archive_parts(location)[1])
    if is_url(location):
        details = url_details(location)
        return next((str(details[name]) for name in VERSION_HEADERS if details.get(name)), None)
    return [Path(file).stat().st_mtime_ns for file in frame_files(location) or [location]]


def with_checksum(version: FileVersion, location: str, on_block: Callable[[], None] = lambda: None) -> FileVersion:
    """Reads all of the file, and calls `on_block` as it goes. Raises OSError.

    `version` is taken first, so that an edit during the reading shows as a later time.
    """
    checksum = 0
    for path in frame_files(location) or [location]:
        with open_location(path) as file:
            try:
                for block in iter(functools.partial(file.read, READ_BYTES), b""):
                    checksum = google_crc32c.extend(checksum, block)
                    on_block()
            except archives.UNPACKING_ERRORS as error:
                raise OSError(f"cannot read the archive: {error}") from error
    return version._replace(checksum=f"{checksum:08x}")
