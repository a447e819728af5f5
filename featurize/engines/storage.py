"""Keep compiled networks in the cache, notice damage to them, and delete those that are no longer used.

Each has a folder of arrays and a plan, which is written last and holds their checksums. Workers map the same arrays
into memory, so a machine holds them once. Files are never written over, only deleted, which leaves a mapping whole.
"""

import contextlib
import functools
import importlib.metadata
import importlib.resources
import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from featurize.engines.target import Target
from featurize.files.cache import cache_folder, file_checksum, key_of, read_record, write_record
from featurize.files.locks import LockTimeout, locked

log = logging.getLogger(__name__)
PLAN = "plan.json"
HOUR = 3600
DAY = 24 * HOUR
KEEP_SECONDS = 30 * DAY
MAX_BYTES = 20 * 10**9  # above this the least recently used go early, unless they were used within a day
LOCK_SECONDS = 300  # compiling and timing take seconds
PACKAGE_FOLDER = Path(str(importlib.resources.files("featurize")))
LIBRARIES = ("llvmlite", "torch", "torchvision", "timm", "transformers")  # they build or compile networks


@dataclass(frozen=True)
class Compiled:
    """What has been worked out for a network: its code, its packed weights, its tokenizer or its best engine.

    `facts` must be fit for JSON. What `is_provisional` lasts only for this process. `mark_used` keeps it in the cache.
    """

    facts: dict[str, Any]
    arrays: dict[str, np.ndarray]
    is_provisional: bool = False
    mark_used: Callable[[], None] = lambda: None


_not_kept: dict[Path, Compiled] = {}  # by the folder that it would have in the cache


def source_key(folder: Path) -> str:
    """Changes with every Python file at any depth of the folder."""
    return key_of([path.read_text("utf-8") for path in sorted(folder.rglob("*.py"))])


@functools.cache
def code_key() -> str:
    """Changes with our code and with the libraries' versions, since either may build a network in another way."""
    versions = [package.version for name in LIBRARIES for package in importlib.metadata.distributions(name=name)]
    return key_of(source_key(PACKAGE_FOLDER), versions)


def compiled_once(key: list[Any], make: Callable[[], Compiled]) -> Compiled:
    """`make()`, kept for this kind of processor. Of workers that start together, one calls it and the others wait."""
    entry = Entry.named(key_of(*key, repr(Target.host()), code_key()))
    result = entry.read() or _not_kept.get(entry.folder)
    if result is None:
        with entry.writing() as may_write:
            result = entry.read()
            if result is None:
                made = make()
                if may_write and not made.is_provisional:
                    entry.save(made)
                result = entry.read() or _not_kept.setdefault(entry.folder, made)
        prune()
    return result


@dataclass
class Entry:
    """The cache's folder for one compiled network."""

    folder: Path
    marked_at: float = 0

    @classmethod
    def named(cls, key: str) -> "Entry":
        return cls(cache_folder() / "compiled" / key)

    @property
    def lock_path(self) -> Path:
        return self.folder.with_suffix(".lock")

    @contextlib.contextmanager
    def writing(self) -> Iterator[bool]:
        """Wait for whoever else is compiling this network. Yields whether the entry may now be written."""
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(locked(self.lock_path, LOCK_SECONDS))
                is_locked = True
            except (OSError, LockTimeout) as error:
                self._warn_not_kept(error)
                is_locked = False
            yield is_locked

    def read(self) -> Compiled | None:
        """What was saved, or None if it is absent or damaged."""
        plan = read_record(self.folder / PLAN)
        if plan is None:
            return None
        self.mark_used()
        arrays = {}
        try:
            for name, checksum in plan["checksums"].items():
                path = self.folder / f"{name}.npy"
                if file_checksum(path) != checksum:
                    return None
                arrays[name] = np.load(path, mmap_mode="r")
        except (OSError, ValueError, EOFError):  # another process may be replacing it
            return None
        return Compiled(plan["facts"], arrays, mark_used=self.mark_used)

    def save(self, compiled: Compiled) -> None:
        """A cache that cannot be written only costs time."""
        self._delete()
        try:
            self.folder.mkdir()
            checksums = {name: self._save_array(name, array) for name, array in compiled.arrays.items()}
            write_record(self.folder / PLAN, {"facts": compiled.facts, "checksums": checksums})
        except OSError as error:
            self._delete()
            self._warn_not_kept(error)

    def _save_array(self, name: str, array: np.ndarray) -> int:
        """Returns the file's checksum."""
        path = self.folder / f"{name}.npy"
        with path.open("xb") as file:
            np.save(file, array)
        return file_checksum(path)

    def _delete(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _warn_not_kept(self, error: Exception) -> None:
        log.warning("Cannot keep the compiled network in %s (%s); every run compiles it again.", self.folder, error)

    def mark_used(self) -> None:
        """Keep the entry from being pruned. This is cheap enough to call for each batch."""
        if time.time() - self.marked_at > HOUR:
            self.marked_at = time.time()
            with contextlib.suppress(OSError):  # it may be another user's
                os.utime(self.folder)

    def idle_seconds(self) -> float:
        """The time since its last use. A user who may not mark it still leaves a time of access on its plan."""
        last_use = self.folder.stat().st_mtime
        with contextlib.suppress(FileNotFoundError):
            last_use = max(last_use, (self.folder / PLAN).stat().st_atime)
        return time.time() - last_use

    def size(self) -> int:
        """In bytes."""
        return sum(path.stat().st_size for path in self.folder.iterdir())

    def delete_if_idle(self, seconds: float) -> None:
        """Raises LockTimeout while it is being compiled."""
        with locked(self.lock_path, timeout=0):
            if self.idle_seconds() > seconds:
                self._delete()
                self.lock_path.unlink()


def _entries_by_last_use() -> list[Entry]:
    idle_entries = []
    for folder in (cache_folder() / "compiled").glob("*"):
        if re.fullmatch(r"[0-9a-f]{32}", folder.name):
            entry = Entry(folder)
            with contextlib.suppress(OSError):
                idle_entries.append((entry.idle_seconds(), entry))
    return [entry for _, entry in sorted(idle_entries, key=lambda pair: pair[0])]


def prune() -> None:
    """Delete the networks that nobody has used for a month, and more while the rest take too much room."""
    total_bytes = 0
    for entry in _entries_by_last_use():
        with contextlib.suppress(OSError, LockTimeout):  # another process has got there first
            total_bytes += entry.size()
            allowed_seconds = DAY if total_bytes > MAX_BYTES else KEEP_SECONDS
            if entry.idle_seconds() > allowed_seconds:
                entry.delete_if_idle(allowed_seconds)
