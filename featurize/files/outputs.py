"""The one writer of the files that a user names with `--out` or `--html`.

It checks its target before the work, writes a file whole or not at all, and replaces only an earlier output of its own.

An output is known by a mark, which is a digest of its kind and its bytes. So a file that a person has edited since is
theirs. The mark is an extended attribute of the file, or an entry in the cache where the file system has none.
"""

import contextlib
import errno
import hashlib
import itertools
import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from featurize.clip import Clip
from featurize.errors import InputError, StorageError
from featurize.files.atomic import delete_drafts, new_draft, replacing, write_file
from featurize.files.cache import cache_folder, key_of, read_record, write_record
from featurize.files.documents import PathLike
from featurize.files.locations import absolute, archive_parts, is_in_archive, is_url

ATTRIBUTE = "user.featurize.output"

Inputs = Iterable[PathLike | Clip | Mapping[str, Clip] | None]


class Output:
    """A file that a command will write. Make it before the work, and call `write` or `draft` after.

    `kind` says what the file is, such as "manifest". It replaces an empty file, or an unchanged output of the same
    kind. With `overwrite` it replaces any file but the `inputs`, which are described at `protect`.

    Raises InputError for a target that may not be replaced, or cannot be written.
    """

    def __init__(self, path: PathLike, kind: str, *, inputs: Inputs = (), overwrite: bool = False) -> None:
        self.name = os.fspath(path)
        self.kind = kind
        self.overwrite = overwrite
        self.is_private = False  # whether only its owner may read what is written next
        if is_url(self.name):
            raise InputError(f"The {kind} cannot be written to a URL. Name a file on this machine, and upload it.")
        try:
            target = Path(absolute(path))
            self._is_stream = target.is_char_device() or target.is_fifo()
            self.path = target if self._is_stream else Path(os.path.realpath(target))
            if self.name.endswith(os.sep) or self.path.is_dir():
                raise InputError(f"{self.name} is a folder. Name a file to write.")
            if not self._is_stream:
                self.protect(inputs)
                self._check_may_replace()
                _check_writable(self.path.parent)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot write {self.name}: {getattr(error, 'strerror', None) or error}.") from error

    @classmethod
    def several(cls, paths: Iterable[PathLike], kind: str, *, inputs: Inputs, overwrite: bool) -> list["Output"]:
        """An Output for each path. The inputs are looked at for all of them together, and not once for each."""
        outputs = [cls(path, kind, overwrite=overwrite) for path in paths]
        is_ours = {output.path: output.is_ours() for output in outputs if output.path.is_file()}
        inputs = list(inputs)
        _refuse_inputs([path for path in is_ours if is_ours[path]], inputs, with_folders=False)
        _refuse_inputs([path for path in is_ours if not is_ours[path]], inputs)
        return outputs

    def protect(self, inputs: Inputs) -> None:
        """Raise InputError if the target is one of these inputs, under any name.

        A clip stands for its video and its sound. A folder, such as a store, stands for every file in it but an earlier
        output. A store's manifest stands for all its clips, which may be millions. So they are not looked at for a
        target that is empty or an earlier output. None is passed over.
        """
        if self.path.is_file():
            _refuse_inputs([self.path], inputs, with_folders=not self.is_ours())

    def is_ours(self) -> bool:
        """Whether the target is an earlier output of this kind, which nobody has changed."""
        return self.path.is_file() and _has_mark(self.path, _mark_of(self.path, self.kind))

    def _check_may_replace(self) -> None:
        try:
            is_empty = self.path.stat().st_size == 0
        except FileNotFoundError:
            return
        if not (is_empty or self.overwrite or self.is_ours()):
            raise InputError(
                f"{self.name} exists, and is not an earlier output of this command, or was changed since."
                " Name another file, or replace it with `overwrite=True`."
            )

    def write(self, content: str | bytes) -> None:
        """Write text as UTF-8, or bytes. Raises as `draft` does."""
        with self._draft() as draft:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)

    def draft(self) -> contextlib.AbstractContextManager[Path]:
        """A path to write a large file to. It takes the target's place when the block ends, unless that raises.

        Raises StorageError where the disk refuses, and InputError if another's file has taken the name meanwhile.
        """
        delete_drafts(self.path)
        return self._draft()

    @contextlib.contextmanager
    def _draft(self) -> Iterator[Path]:
        if self._is_stream:
            yield self.path
            return
        try:
            with replacing(self.path) as draft:
                if self.is_private:
                    draft.touch(mode=0o600)
                yield draft
                _add_mark(draft, _mark_of(draft, self.kind))
                self._check_may_replace()
                if self.path.exists() and not self.is_private:
                    shutil.copymode(self.path, draft)
        except OSError as error:
            raise StorageError(f"Cannot write {self.name}: {error.strerror or error}.") from error


class OutputFolder:
    """A folder of many files that a command will write, by the rules of `Output`. `names` are their relative paths.

    Files that an earlier run wrote there, and that this one does not write, are deleted. Other files stay. A hidden
    list beside the folder holds the marks of all its files.
    """

    def __init__(
        self, path: Path, kind: str, names: Iterable[str], *, inputs: Inputs = (), overwrite: bool = False
    ) -> None:
        self.path = Path(os.path.realpath(path))
        self.kind = kind
        self.names = set(names)
        self.overwrite = overwrite
        self._listing = self.path.with_name(f".{self.path.name}.{kind}.files")
        try:
            self._own = self._own_files()
            self._check_may_replace(inputs)
            _check_writable(self.path)
            _check_writable(self.path.parent)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error

    def is_ours(self) -> bool:
        """Whether an earlier run wrote just these files, and nobody has changed them."""
        return self.path.is_dir() and self._own.keys() == self.names

    def _own_files(self) -> dict[str, str]:
        """The marks of the files that are there as they were written, by name."""
        listed = read_record(self._listing) or []
        present = {path.relative_to(self.path).as_posix() for path in self.path.rglob("*") if path.is_file()}
        return {
            name: mark for name, mark in listed if name in present and _mark_of(self.path / name, self.kind) == mark
        }

    def _check_may_replace(self, inputs: Inputs = ()) -> None:
        others = [self.path / name for name in sorted(self.names - self._own.keys()) if (self.path / name).exists()]
        for path in others:
            Output(path, self.kind, overwrite=self.overwrite)
        _refuse_inputs(others, inputs)

    @contextlib.contextmanager
    def draft(self, content_key: str | None = None) -> Iterator["FolderDraft"]:
        """A place to write the files. They move to the target when the block ends, unless that raises.

        `content_key` is a digest of all that the files are made from. With it, the draft starts with the files that an
        interrupted or killed run with the same key has written. Raises as `Output.draft` does.
        """
        folder = new_draft(self.path)
        journal_name = f"{key_of(self.path.name, self.kind, content_key)}.journal"
        try:
            stopped = next(self.path.parent.glob(f".*.partial/{journal_name}"), None) if content_key else None
            if stopped:
                stopped.parent.rename(folder)
            else:
                delete_drafts(self.path)
            with contextlib.closing(FolderDraft(folder, journal_name, self.kind, self.names)) as draft:
                yield draft
            self._publish(draft)
        except Exception as error:  # not Ctrl-C, after which the next run goes on
            shutil.rmtree(folder, ignore_errors=True)
            if isinstance(error, OSError):
                raise StorageError(f"Cannot write {self.path}: {error.strerror or error}.") from error
            raise
        shutil.rmtree(folder, ignore_errors=True)

    def _publish(self, draft: "FolderDraft") -> None:
        self._own = self._own_files()
        self._check_may_replace()
        write_record(self._listing, [*self._own.items(), *draft.marks.items()])  # a kill may leave some files of each
        if self.path.exists():
            for name in self._own.keys() - self.names:
                (self.path / name).unlink()
            for name in self.names:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (draft.files / name).replace(self.path / name)
        else:
            draft.files.rename(self.path)
        if self._own:
            write_record(self._listing, list(draft.marks.items()))


class FolderDraft:
    """The files of an `OutputFolder` while they are written. `marks` has those that are whole, by name.

    A journal notes each file's digest, so one that a kill or a power cut has torn is written again. Raises OSError.
    """

    def __init__(self, folder: Path, journal_name: str, kind: str, names: set[str]) -> None:
        self.files = folder / "files"
        self.marks: dict[str, str] = {}
        self._kind = kind
        for subfolder in {"", *map(posixpath.dirname, names)}:
            (self.files / subfolder).mkdir(parents=True, exist_ok=True)
        journal = folder / journal_name
        if journal.is_file():
            self._take_over(set(journal.read_bytes().split()), names)
        self._journal = journal.open("ab", buffering=0)

    def _take_over(self, entries: set[bytes], names: set[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                mark = _mark_of(self.files / name, self._kind)
                if key_of(name, mark).encode() in entries:
                    self.marks[name] = mark

    def write(self, name: str, content: bytes) -> None:
        path = self.files / name
        path.write_bytes(content)
        self.marks[name] = _mark_of(path, self._kind)
        self._journal.write(f"\n{key_of(name, self.marks[name])}".encode())

    def close(self) -> None:
        self._journal.close()


def _check_writable(folder: Path) -> None:
    """Raise OSError unless files can be made in this folder. It need not exist, and is not made."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, f"{existing} is a file, not a folder")
    tempfile.TemporaryFile(dir=existing).close()


def _refuse_inputs(targets: list[Path], inputs: Inputs, with_folders: bool = True) -> None:
    """Raise InputError if one of these files is an input or, `with_folders`, lies in a folder that is."""
    if not targets:
        return
    by_identity: dict[tuple[int, int], Path] = {}
    for target in reversed(targets):
        places = [target, *target.parents] if with_folders else [target]
        by_identity |= dict.fromkeys(map(_identity, places), target)
    with_manifests = with_folders and any(target.stat().st_size for target in targets)
    for location, _ in itertools.groupby(_local_paths(inputs, with_manifests)):  # a video's spans come together
        with contextlib.suppress(OSError, ValueError):
            if found := by_identity.get(_identity(Path(location))):
                raise InputError(f"{found} is one of the inputs. Name another file.")


def _identity(path: Path) -> tuple[int, int]:
    """The same for all links to a file, and for all spellings of its name."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _local_paths(inputs: Inputs, with_manifests: bool) -> Iterator[str]:
    """The files and folders on this machine that hold these inputs."""
    for item in inputs:
        if isinstance(item, Mapping):
            yield from _local_paths(item.values() if with_manifests else (), with_manifests)
            continue
        locations = [item.video, item.audio] if isinstance(item, Clip) else [item]
        for location in map(absolute, filter(None, locations)):
            holder = archive_parts(location)[1] if is_in_archive(location) else location
            if not is_url(holder):
                yield holder


def _mark_of(path: Path, kind: str) -> str:
    with path.open("rb") as file:
        return key_of(kind, hashlib.file_digest(file, "sha256").hexdigest())


def _cached_mark(mark: str) -> Path:
    return cache_folder() / "outputs" / mark


def _add_mark(path: Path, mark: str) -> None:
    try:
        os.setxattr(path, ATTRIBUTE, mark.encode())
    except (OSError, AttributeError):  # Python has this call on Linux alone
        with contextlib.suppress(OSError):  # an output without a mark is only safer
            write_file(_cached_mark(mark), b"", durable=False)


def _has_mark(path: Path, mark: str) -> bool:
    try:
        return os.getxattr(path, ATTRIBUTE) == mark.encode()
    except (OSError, AttributeError):
        return _cached_mark(mark).exists()
