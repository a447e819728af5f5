"""Folders in the cache that notice their own damage, and are deleted once nobody uses them.

A folder holds arrays, and a record with their checksums. It appears in one step, so writers need no lock. Processes map
the same arrays into memory, so a machine holds them once. Files are never written over, only deleted, which leaves a
mapping whole.
"""

import contextlib
import json
import os
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from featurize.features import TEXT
from featurize.files.atomic import new_draft
from featurize.files.cache import cache_folder, file_checksum, read_record, write_record
from featurize.files.locks import LockTimeout, locked

RECORD = "contents.json"
HOUR = 3600
DAY = 24 * HOUR
KEEP_SECONDS = 30 * DAY


class Saved(NamedTuple):
    """`facts` is any value that is fit for JSON."""

    facts: Any
    arrays: dict[str, np.ndarray]


@dataclass
class CacheFolder:
    """A folder in the cache, which need not exist yet. It may hold other such folders."""

    path: Path
    _marked_at: float = field(default=0, init=False, compare=False, repr=False)

    @classmethod
    def named(cls, *names: str) -> "CacheFolder":
        return cls(cache_folder().joinpath(*names))

    def child(self, name: str) -> "CacheFolder":
        return CacheFolder(self.path / name)

    def children(self) -> list["CacheFolder"]:
        """The folders in this one, without those that are still being written."""
        return [CacheFolder(path) for path in sorted(self.path.glob("[!.]*")) if path.is_dir()]

    def read(self) -> Saved | None:
        """What was saved, or None if it is absent or damaged."""
        record = read_record(self.path / RECORD)
        if record is None:
            return None
        self.mark_used()
        arrays = {}
        try:
            for name, checksum in record["checksums"].items():
                path = self.path / f"{name}.npy"
                if file_checksum(path) != checksum:
                    return None
                arrays[name] = np.asarray(np.load(path, mmap_mode="r"))
        except (OSError, ValueError, EOFError):  # another process may be replacing it
            return None
        for name in record["texts"]:
            arrays[name] = np.array(json.loads(arrays[name].tobytes()), TEXT)
        return Saved(record["facts"], arrays)

    def save(self, facts: Any, arrays: Mapping[str, np.ndarray] | None = None) -> None:
        """Replace the folder, with any folders in it. Raises OSError."""
        arrays = arrays or {}
        draft = new_draft(self.path)
        try:
            draft.mkdir(parents=True)
            checksums = {name: _save_array(draft / f"{name}.npy", array) for name, array in arrays.items()}
            texts = [name for name, array in arrays.items() if array.dtype == TEXT]
            write_record(draft / RECORD, {"facts": facts, "checksums": checksums, "texts": texts})
            self.delete()
            try:
                draft.rename(self.path)
            except OSError:
                if self.read() is None:  # otherwise another writer has got there first
                    raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def delete(self) -> None:
        """It is renamed first, so that nobody meets half of it. What cannot be deleted is left."""
        with contextlib.suppress(OSError):
            shutil.rmtree(self.path.rename(new_draft(self.path)), ignore_errors=True)

    def locked(self, timeout: float) -> contextlib.AbstractContextManager[None]:
        """Keep other holders out, and the folder from being pruned. Raises LockTimeout and OSError."""
        return locked(self._lock_path, timeout)

    @property
    def _lock_path(self) -> Path:
        return self.path.with_name(f"{self.path.name}.lock")

    def mark_used(self) -> None:
        """Keep the folder from being pruned. This is cheap enough to call for each batch."""
        if time.time() - self._marked_at > HOUR:
            with contextlib.suppress(OSError):  # it may be another user's
                os.utime(self.path)
            self._marked_at = time.time()

    def prune(self, max_bytes: float = float("inf")) -> None:
        """Delete the folders in this one that nobody has used for a month.

        While the rest take more than `max_bytes`, the least recently used go early, unless they were used within a day.
        """
        idle_folders = []
        for path in self.path.glob("*"):
            with contextlib.suppress(OSError):
                if path.is_dir():
                    idle_folders.append((CacheFolder(path)._idle_seconds(), path))
        total_bytes = 0
        for idle_seconds, path in sorted(idle_folders):
            with contextlib.suppress(OSError, LockTimeout):  # another process uses it, or has got there first
                total_bytes += sum(file.stat().st_size for file in path.iterdir())
                allowed_seconds = DAY if total_bytes > max_bytes else KEEP_SECONDS
                if idle_seconds > allowed_seconds:
                    CacheFolder(path)._delete_if_idle(allowed_seconds)

    def _idle_seconds(self) -> float:
        """The time since its last use. A user who may not mark it still leaves a time of access on its record."""
        last_use = self.path.stat().st_mtime
        with contextlib.suppress(FileNotFoundError):
            last_use = max(last_use, (self.path / RECORD).stat().st_atime)
        return time.time() - last_use

    def _delete_if_idle(self, seconds: float) -> None:
        with self.locked(timeout=0):
            if self._idle_seconds() > seconds:
                self.delete()
                self._lock_path.unlink(missing_ok=True)


def _save_array(path: Path, array: np.ndarray) -> int:
    """Returns the file's checksum."""
    if array.dtype == TEXT:  # NumPy would pickle it
        array = np.frombuffer(json.dumps(array.tolist()).encode(), np.uint8)
    np.save(path, array, allow_pickle=False)
    return file_checksum(path)
