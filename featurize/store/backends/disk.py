"""A store in a folder. An array is written aside, synced, and renamed into place."""

import contextlib
import errno
import hashlib
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from featurize.store.backends.base import DescribeOther, Destination, file_version, storage_errors
from featurize.store.backends.processes import ABANDONED_SECONDS, is_running, this_machine
from featurize.store.names import METADATA, PRIVATE

DRAFTS = f"{PRIVATE}/drafts"
DRAFT_NAME = re.compile(r"[^@]*@\d{1,10}@[0-9a-f]{32}(@.*)?")
COARSEST_TICK_SECONDS = 2
APPENDING = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)  # only Windows has a mode for text
WHOLE_MARK = re.compile(r"<([^<>]+)>")  # one that a full disk has cut short could name another array


class Disk:
    """A draft is named `MACHINE@PID@RANDOM`. That of an array goes on with `@FEATURE@KEY`."""

    is_remote = False

    def __init__(self, root: Path) -> None:
        self.root = root
        self.drafts = root / DRAFTS

    def get(self, key: str) -> bytes | None:
        with storage_errors(self.root):
            try:
                # Unbuffered and without pathlib, because a rerun spends much of its time here.
                with open(f"{self.root}/{key}", "rb", buffering=0) as file:  # noqa: PTH123
                    return file.read()
            except (FileNotFoundError, NotADirectoryError):
                return None

    def ranges(self, key: str, starts: Sequence[int], size: int) -> Iterator[bytes]:
        with open(f"{self.root}/{key}", "rb") as file:  # noqa: PTH123
            for start in starts:
                file.seek(start)
                yield file.read(size)

    def list(self, prefix: str) -> list[str]:
        with storage_errors(self.root):
            try:
                return sorted(os.listdir(f"{self.root}/{prefix}"))  # noqa: PTH208
            except (FileNotFoundError, NotADirectoryError):
                return []

    def few_names(self, prefix: str) -> set[str] | None:
        return set(self.list(prefix))

    def arrays(self, feature: str) -> set[str]:
        with storage_errors(self.root):
            try:
                with os.scandir(self.root / feature) as entries:
                    return {entry.name for entry in entries if entry.is_dir()}
            except (FileNotFoundError, NotADirectoryError):
                return set()

    def versions(self, feature: str) -> dict[str, str]:
        versions = {}
        with storage_errors(self.root):
            for name in self.arrays(feature):
                if version := _version_of_array(f"{self.root}/{feature}/{name}"):
                    versions[name] = version
        return versions

    def listing_version(self, prefix: str) -> str | None:
        folder = self.root / prefix
        try:
            with os.scandir(folder):  # opening a folder makes NFS ask the server for its times
                status = folder.stat()
        except OSError:
            return None
        # Another change within the same tick of the file system's clock would leave the folder's times as they are.
        is_settled = time.time() - status.st_mtime > COARSEST_TICK_SECONDS
        return file_version(status) if is_settled else None

    def new_draft_path(self, *marks: str) -> Path:
        if not self.drafts.is_dir():
            self.drafts.mkdir(parents=True, exist_ok=True)
        return self.drafts / "@".join([this_machine(), str(os.getpid()), uuid.uuid4().hex, *marks])

    def put(self, key: str, data: bytes) -> None:
        target = self.root / key
        with storage_errors(self.root):
            draft = self.new_draft_path()
            _append(draft, data)
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(target)
            _sync_folder(target.parent)

    def mark(self, folder: str, array: str) -> None:
        """Each process appends to a file of its own, which is quicker than a new file for each array."""
        target = f"{self.root}/{folder}/{this_machine()}@{os.getpid()}"
        line = f"<{array}>\n".encode()
        with storage_errors(self.root), contextlib.suppress(FileNotFoundError, FileExistsError):
            try:
                _append(target, line, sync=False)
            except FileNotFoundError:
                Path(target).parent.mkdir(parents=True, exist_ok=True)
                _append(target, line, sync=False)

    def marked(self, folder: str) -> set[str]:
        arrays = set()
        for name in self.list(folder):
            lines = self.get(f"{folder}/{name}") or b""
            arrays.update(WHOLE_MARK.findall(lines.decode(errors="replace")))
        return arrays

    def move(self, array: str, target: str) -> None:
        destination = self.root / target
        with storage_errors(self.root):
            destination.parent.mkdir(parents=True, exist_ok=True)
            try:
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    os.utime(self.root / array / METADATA)  # an array that comes back must have a new version
                (self.root / array).rename(destination)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
                    raise

    def create_group(self, feature: str, feature_key: str, metadata: bytes) -> None:
        # A writer checks the feature's recipe while it has a draft, and then renames that draft. Taking the drafts
        # of an earlier recipe away first makes that rename fail, however late it comes.
        for name in self.list(DRAFTS):
            marks = name.split("@")[3:]
            if marks and marks[0] == _feature_mark(feature) and marks[-1] != feature_key:
                self.remove(f"{DRAFTS}/{name}")
        with storage_errors(self.root):
            draft = self.new_draft_path()
            draft.mkdir()
            self.move_in(draft, feature, metadata)

    def move_in(self, draft: Path, prefix: str, metadata: bytes) -> None:
        _append(f"{draft}/{METADATA}", metadata)
        self._rename_into_place(draft, self.root / prefix)

    def _rename_into_place(self, draft: Path, target: Path) -> None:
        """A rename onto a folder that holds files fails, on every file system: the first writer wins."""
        _sync_folder(draft)
        try:
            draft.rename(target)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            _delete(draft)
        _sync_folder(target.parent)

    def draft(self, destination: Destination) -> "DiskDraft":
        return DiskDraft(self, destination)

    @contextlib.contextmanager
    def draft_folder(self) -> Iterator[Path]:
        with storage_errors(self.root):
            draft = self.new_draft_path()
            draft.mkdir()
            try:
                yield draft
            finally:
                _delete(draft)

    def publish_folder(self, draft: Path, key: str) -> None:
        target = self.root / key
        with storage_errors(self.root):
            for path in draft.rglob("*"):
                if path.is_dir():
                    _sync_folder(path)
                else:
                    _append(path, b"")
            if key.startswith(f"{PRIVATE}/"):  # never a feature's folder, which may have been removed just now
                target.parent.mkdir(parents=True, exist_ok=True)
            self._rename_into_place(draft, target)

    def remove_file(self, key: str) -> None:
        with storage_errors(self.root):
            (self.root / key).unlink(missing_ok=True)

    def remove_unchanged(self, feature: str, versions: Mapping[str, str]) -> None:
        with self.draft_folder() as trash:
            for name, version in versions.items():
                array = f"{self.root}/{feature}/{name}"
                if _version_of_array(array) != version:
                    continue
                aside = f"{trash}/{name}"
                with contextlib.suppress(FileNotFoundError):
                    os.rename(array, aside)  # noqa: PTH104
                    if _version_of_array(aside) != version:  # it was replaced between the look and the rename
                        self._rename_into_place(Path(aside), Path(array))

    def remove(self, prefix: str) -> None:
        with storage_errors(self.root):
            aside = self.new_draft_path()
            try:
                (self.root / prefix).rename(aside)
            except FileNotFoundError:
                return
            _delete(aside)

    def sweep(self) -> None:
        # In someone else's store, the folder may be a link to one that holds other files.
        for name in filter(DRAFT_NAME.fullmatch, self.list(DRAFTS)):
            draft = self.root / DRAFTS / name
            with contextlib.suppress(FileNotFoundError):  # its writer has just published it
                if _is_abandoned(draft):
                    _delete(draft)


class DiskDraft:
    def __init__(self, disk: Disk, destination: Destination) -> None:
        self.disk = disk
        self.destination = destination
        with storage_errors(disk.root):
            self.folder = disk.new_draft_path(_feature_mark(destination.feature), destination.feature_key)
            self.folder.mkdir()
        self.chunk = f"{self.folder}/{destination.chunk_name}"

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        with storage_errors(self.disk.root):
            try:
                yield
            except FileNotFoundError:
                self.destination.check_feature()  # the likeliest reason for a draft or a feature to vanish
                raise

    def write(self, data: bytes) -> None:
        with self._errors():
            _append(self.chunk, data, sync=False)

    def publish(self, metadata: bytes, describe_other: DescribeOther) -> None:
        destination = self.destination
        with self._errors():
            _append(self.chunk, b"")
            # Presence is tested first: an array that a rival publishes between the two tests is done, not outdated.
            is_there = os.access(f"{self.disk.root}/{destination.key}", os.F_OK)
            is_outdated = is_there and not destination.is_done()
            destination.check_feature()
            if is_outdated:
                self.disk.remove(destination.key)
            self.disk.move_in(self.folder, destination.key, metadata)

    def discard(self) -> None:
        _delete(self.folder)


def _version_of_array(folder: str) -> str | None:
    try:
        return file_version(os.stat(f"{folder}/{METADATA}"))  # noqa: PTH116
    except FileNotFoundError:
        return None


def _append(path: Path | str, data: bytes, sync: bool = True) -> None:
    """Without a file object, which costs several calls to the system for each of a run's many small files."""
    descriptor = os.open(path, APPENDING, 0o666)
    try:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
        if sync:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _sync_folder(path: Path) -> None:
    """Windows and some network file systems cannot sync a folder. The files in it are synced all the same."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _feature_mark(feature: str) -> str:
    """Shorter than the feature's name may be, which leaves room in the draft's."""
    return hashlib.sha256(feature.encode()).hexdigest()[:16]


def _is_abandoned(draft: Path) -> bool:
    machine, _, rest = draft.name.partition("@")
    if machine == this_machine():
        return not is_running(int(rest.partition("@")[0]))
    last_written = max(path.stat().st_mtime for path in (draft, *draft.glob("*")))
    return time.time() - last_written > ABANDONED_SECONDS
