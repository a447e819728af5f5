"""Load an extractor from a user's own file, named in a pipeline as `my_file.py:Histogram`.

A recipe records where such a file was, and its digest. A recipe may come from someone else, so that record alone never
runs the file. It is run only if this user has named a file of the same content, which the cache remembers. It
also keeps a copy, so that a recipe gets the code that it was made with after the file has been edited.
"""

import contextlib
import copyreg
import hashlib
import os
import re
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from featurize.errors import InputError, error_message
from featurize.extractors.base import Extractor
from featurize.files.atomic import write_file
from featurize.files.cache import cache_folder

FILE_NOTE = "extractor_file"  # the key in a recipe's notes
REFERENCE = re.compile(r"(?P<path>.+\.py):(?P<class_name>\w+)")
MAX_FILE_BYTES = 1 << 20


@dataclass(frozen=True)
class _Source:
    path: str
    code: bytes
    class_name: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.code).hexdigest()


_sources: dict[type[Extractor], _Source] = {}
_loading = threading.RLock()


def named_class(reference: str, folder: Path) -> type[Extractor] | None:
    """The class that the user names as `FILE.py:CLASS`, from `folder`. None for a reference of another form."""
    parts = REFERENCE.fullmatch(reference)
    if parts is None:
        return None
    source = _read((folder / Path(parts["path"]).expanduser()).absolute(), parts["class_name"])
    kind = _load(source)
    with contextlib.suppress(OSError):  # a read-only cache means only that the file must be named again
        write_file(_trust_marker(source.digest), os.fsencode(source.path))
        write_file(_copy_of(source.digest), source.code)
    return kind


def file_note(extractor: Extractor) -> dict[str, str] | None:
    """What a recipe records of the extractor's file. None for an extractor from elsewhere."""
    source = _sources.get(type(extractor))
    if source is None:
        return None
    return {"path": source.path, "class": source.class_name, "sha256": source.digest}


def recorded_class(note: Any) -> type[Extractor]:
    """The class that a recipe's note describes. Raises InputError unless this user has named its file."""
    if not (isinstance(note, dict) and all(isinstance(note.get(key), str) for key in ("path", "class", "sha256"))):
        raise InputError("its note of the extractor's file is incomplete")
    for kind, source in list(_sources.items()):
        if (source.digest, source.class_name) == (note["sha256"], note["class"]):
            return kind
    for path in filter(None, [_trusted_path(note["sha256"]), note["path"]]):
        try:
            source = _read(Path(path), note["class"])
        except InputError:
            continue
        if _trusted_path(source.digest):
            return _load(source if source.digest == note["sha256"] else _as_it_was(source, note["sha256"]))
    raise InputError(
        f"it needs the code in {note['path']}, which is absent, edited, or a file that you have never named."
        f" Read that file. If you trust it, write `extractor: PATH:{note['class']}` in a pipeline file, and run"
        " `featurize fetch --pipeline FILE` once"
    )


def _as_it_was(edited: _Source, digest: str) -> _Source:
    """The code that made a feature's rows, which the edited file may no longer give. Raises InputError without it."""
    if _trusted_path(digest):
        with contextlib.suppress(OSError):
            earlier = _Source(edited.path, _copy_of(digest).read_bytes(), edited.class_name)
            if earlier.digest == digest:
                return earlier
    raise InputError(
        f"{edited.path} has been edited since the feature was extracted, and may give other rows. Put the file back as"
        " it was and run `featurize fetch --pipeline FILE` once, or extract the feature again with `recompute=`"
    )


def _copy_of(digest: str) -> Path:
    return _trust_marker(digest).with_suffix(".txt")


def _trust_marker(digest: str) -> Path:
    user = os.getuid() if hasattr(os, "getuid") else "user"
    return cache_folder() / f"named-files-{user}" / digest


def _trusted_path(digest: str) -> str | None:
    """Where this user named a file of this digest. In a shared cache, another user's word does not count."""
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        return None
    marker = _trust_marker(digest)
    try:
        is_own = not hasattr(os, "getuid") or marker.lstat().st_uid == os.getuid()
        return os.fsdecode(marker.read_bytes()) if is_own else None
    except OSError:
        return None


def _read(path: Path, class_name: str) -> _Source:
    try:
        if not path.is_file():
            raise InputError(f"There is no extractor's file at {path}.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over 1 MiB, the limit for an extractor's file.")
        return _Source(str(path), path.read_bytes(), class_name)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _load(source: _Source) -> type[Extractor]:
    with _loading:
        kind = getattr(_module(source), source.class_name, None)
    if not (isinstance(kind, type) and issubclass(kind, Extractor)):
        raise InputError(f"{source.path} has no class {source.class_name} that is a featurize.Extractor.")
    if not isinstance(getattr(kind, "name", None), str):
        raise InputError(f'{source.path}: give {source.class_name} a name, as in `name = "histogram"`.')
    if kind.__abstractmethods__:
        raise InputError(f"{source.path}: {source.class_name} lacks {', '.join(sorted(kind.__abstractmethods__))}.")
    _sources[kind] = source
    copyreg.pickle(kind, _reduce)
    return kind


def _module(source: _Source) -> ModuleType:
    """Runs the very bytes whose digest was taken, once in each process."""
    name = f"featurize_user_file_{source.digest[:16]}"
    if name not in sys.modules:
        module = ModuleType(name)
        module.__file__ = source.path
        sys.modules[name] = module  # pydantic and dataclasses look a class's module up here
        try:
            exec(compile(source.code, source.path, "exec"), vars(module))
        except Exception as error:  # the user's code can fail in any way
            del sys.modules[name]
            raise InputError(f"{source.path} cannot be loaded: {error_message(error)}.") from error
    return sys.modules[name]


def _reduce(extractor: Extractor) -> tuple[Any, ...]:
    """An extractor travels to a worker with its code, so the worker needs no copy of the file."""
    return _new_instance, (_sources[type(extractor)],), extractor.__getstate__()


def _new_instance(source: _Source) -> Extractor:
    kind = _load(source)
    return kind.__new__(kind)
