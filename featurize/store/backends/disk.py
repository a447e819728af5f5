"""A store in a folder. An array is written aside, synced, and renamed into place."""

import errno
import os
import shutil
import socket
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil

from featurize.store.backends.base import PRIVATE, Describe, storage_errors
from featurize.store.record import CHUNK, METADATA

ABANDONED_SECONDS = 24 * 3600


def _append(path: Path, data: bytes, sync: bool = True) -> None:
    with path.open("ab") as file:
        file.write(data)
        if sync:
            file.flush()
            os.fsync(file.fileno())


def _sync_folder(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _writer() -> str:
    """Names the machine and the container, within which a process id means something."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()}-{namespace.stat().st_ino if namespace.exists() else 0}"


def _running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)


class Disk:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.drafts = root / PRIVATE / "drafts"

    def get(self, key: str) -> bytes | None:
        with storage_errors(self.root):
            try:
                return (self.root / key).read_bytes()
            except (FileNotFoundError, NotADirectoryError):
                return None

    def ranges(self, key: str, starts: Sequence[int], size: int) -> Iterator[bytes]:
        with (self.root / key).open("rb") as file:
            for start in starts:
                file.seek(start)
                yield file.read(size)

    def list(self, prefix: str) -> list[str]:
        folder = self.root / prefix
        with storage_errors(self.root):
            return sorted(os.listdir(folder)) if folder.is_dir() else []  # noqa: PTH208

    def arrays(self, feature: str) -> set[str]:
        with storage_errors(self.root), os.scandir(self.root / feature) as entries:
            return {entry.name for entry in entries if entry.is_dir()}

    def aside(self) -> Path:
        self.drafts.mkdir(parents=True, exist_ok=True)
        return self.drafts / f"{_writer()}@{os.getpid()}@{uuid.uuid4().hex}"

    def put(self, key: str, data: bytes) -> None:
        with storage_errors(self.root):
            draft, target = self.aside(), self.root / key
            _append(draft, data)
            target.parent.mkdir(exist_ok=True)
            draft.replace(target)
            _sync_folder(target.parent)

    def create_group(self, name: str, metadata: bytes) -> None:
        with storage_errors(self.root):
            draft = self.aside()
            draft.mkdir()
            self.move_in(draft, name, metadata)

    def move_in(self, draft: Path, prefix: str, metadata: bytes) -> None:
        """A rename onto a folder that holds files fails, on every file system: the first writer wins."""
        target = self.root / prefix
        _append(draft / METADATA, metadata)
        _sync_folder(draft)
        try:
            draft.rename(target)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            shutil.rmtree(draft)
        _sync_folder(target.parent)

    def draft(self, prefix: str, origin: str, outdated: Callable[[], bool]) -> "DiskDraft":
        return DiskDraft(self, prefix, outdated)

    def remove(self, prefix: str) -> None:
        with storage_errors(self.root):
            aside = self.aside()
            try:
                (self.root / prefix).rename(aside)
            except FileNotFoundError:
                return
            _delete(aside)

    def sweep(self) -> None:
        for name in self.list(f"{PRIVATE}/drafts"):
            path, (writer, pid, *_) = self.drafts / name, (*name.split("@"), "")
            try:
                if writer == _writer():
                    dead = not _running(int(pid))
                else:
                    newest = max(file.stat().st_mtime for file in (path, *path.glob("*")))
                    dead = time.time() - newest > ABANDONED_SECONDS
            except FileNotFoundError:
                continue  # its writer has just published it
            if dead:
                _delete(path)


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


class DiskDraft:
    def __init__(self, disk: Disk, prefix: str, outdated: Callable[[], bool]) -> None:
        self.disk, self.prefix, self.outdated = disk, prefix, outdated
        with storage_errors(disk.root):
            self.folder = disk.aside()
            self.folder.mkdir()

    def write(self, data: bytes) -> None:
        with storage_errors(self.disk.root):
            _append(self.folder / CHUNK, data, sync=False)

    def publish(self, describe: Describe) -> None:
        with storage_errors(self.disk.root):
            _append(self.folder / CHUNK, b"")
            metadata = describe(None)
            if self.outdated():
                self.disk.remove(self.prefix)
            self.disk.move_in(self.folder, self.prefix, metadata)

    def discard(self) -> None:
        _delete(self.folder)
