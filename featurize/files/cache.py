"""The folder for downloaded weights, compiled networks, and small facts that are slow to work out.

Nothing in it is trusted as it lies: each file is checked when it is read, and made again if it is damaged.
"""

import contextlib
import functools
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import google_crc32c
import platformdirs

from featurize.files.atomic import write_file

VARIABLE = "FEATURIZE_CACHE"
READ_BYTES = 1 << 18


def cache_folder() -> Path:
    """$FEATURIZE_CACHE, or an existing ~/.cache/featurize, or else the system's usual place for caches."""
    if chosen := os.environ.get(VARIABLE):
        return Path(chosen).expanduser().absolute()
    # Earlier versions used Linux's place on every system.
    earlier = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "featurize").expanduser()
    if earlier.is_dir():
        return earlier.absolute()
    return platformdirs.user_cache_path("featurize", appauthor=False)


def key_of(*parts: object) -> str:
    """32 hex digits that identify these values, which must be fit for JSON."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def write_record(path: Path, value: Any) -> None:
    """Save a value as JSON, with a checksum. Raises OSError."""
    write_file(path, json.dumps({"value": value, "check": key_of(value)}), durable=False)


def read_record(path: Path) -> Any:
    """The value that `write_record` saved, or None if the file is absent or damaged."""
    try:
        record = json.loads(path.read_bytes())
        return record["value"] if record["check"] == key_of(record["value"]) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def remembered(key: list[Any], compute: Callable[[], Any]) -> Any:
    """`compute()` as JSON gives it back, computed once for each key. A cache that cannot be written only costs time."""
    path = cache_folder() / "facts" / f"{key_of('record', *key)}.json"
    value = read_record(path)
    if value is None:
        value = json.loads(json.dumps(compute()))
        with contextlib.suppress(OSError):
            write_record(path, value)
    return value


def file_checksum(path: Path) -> int:
    """A file's CRC-32C, which notices damage several times faster than SHA-256. Raises OSError."""
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(READ_BYTES):
            checksum = google_crc32c.extend(checksum, block)
    return checksum


def file_digest(path: Path) -> str:
    """A file's SHA-256 in hex, remembered until the file changes. Raises OSError."""
    status = path.stat()
    stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    return _digest_of_version(path.resolve(), stamp)


@functools.lru_cache(maxsize=1024)
def _digest_of_version(path: Path, stamp: tuple[int, ...]) -> str:
    def compute() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    # A bit that flips on the disk leaves the stamp as it was, so each process also takes the checksum once.
    return str(remembered(["sha256", str(path), stamp, file_checksum(path)], compute))
