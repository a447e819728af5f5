"""Keep what has been worked out for a network in the cache, for this code and this kind of processor."""

import contextlib
import functools
import importlib.metadata
import importlib.resources
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from featurize.engines.target import Target
from featurize.files.cache import key_of
from featurize.files.cache_folders import CacheFolder
from featurize.files.locks import LockTimeout

log = logging.getLogger(__name__)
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
    all_compiled = CacheFolder.named("compiled")
    folder = all_compiled.child(key_of(*key, repr(Target.host()), code_key()))
    result = _read(folder) or _not_kept.get(folder.path)
    if result is None:
        with _writing(folder) as may_write:
            result = _read(folder)
            if result is None:
                made = make()
                if may_write and not made.is_provisional:
                    _save(folder, made)
                result = _read(folder) or _not_kept.setdefault(folder.path, made)
        all_compiled.prune(MAX_BYTES)
    return result


@contextlib.contextmanager
def _writing(folder: CacheFolder) -> Iterator[bool]:
    """Wait for whoever else is compiling this network. Yields whether the folder may now be written."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(folder.locked(LOCK_SECONDS))
            is_locked = True
        except (OSError, LockTimeout) as error:
            _warn_not_kept(folder, error)
            is_locked = False
        yield is_locked


def _read(folder: CacheFolder) -> Compiled | None:
    saved = folder.read()
    return Compiled(saved.facts, saved.arrays, mark_used=folder.mark_used) if saved else None


def _save(folder: CacheFolder, compiled: Compiled) -> None:
    """A cache that cannot be written only costs time."""
    try:
        folder.save(compiled.facts, compiled.arrays)
    except OSError as error:
        _warn_not_kept(folder, error)


def _warn_not_kept(folder: CacheFolder, error: Exception) -> None:
    log.warning("Cannot keep the compiled network in %s (%s); every run compiles it again.", folder.path, error)
