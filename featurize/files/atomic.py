"""Replace a file in one step, so that a reader, or the run after a kill, finds the old one or the new one."""

import contextlib
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path


def write_file(path: str | os.PathLike[str], content: str | bytes, durable: bool = True) -> None:
    """Write text as UTF-8, or bytes, as `replacing` does. Raises OSError."""
    with replacing(Path(path), durable) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` when the block ends, unless that raises.

    The folder is made if need be, and a symbolic link is followed. A `durable` file reaches the disk first, so that it
    is whole after a power cut too. Raises OSError.
    """
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = new_draft(target)
    try:
        yield draft
        if durable:
            _sync(draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    # Windows syncs only what is open for writing. Elsewhere the draft may have been made read-only.
    with path.open("r+b" if os.name == "nt" else "rb") as file:
        os.fsync(file.fileno())


def new_draft(target: Path) -> Path:
    """A hidden name beside `target`, which no other thread or process uses."""
    return target.with_name(f"{_draft_prefix(target)}.{uuid.uuid4().hex[:12]}.partial")


def delete_drafts(target: Path) -> None:
    """Delete the files and folders that killed writers of `target` have left."""
    for draft in target.parent.glob(f"{_draft_prefix(target)}.*.partial"):
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink(missing_ok=True)


def _draft_prefix(target: Path) -> str:
    """The target's own name may be as long as a name can be."""
    return "." + hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]
