"""The folder that holds the files of one table. A file's name says what it describes, and holds its checksum."""

import contextlib
import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from featurize.errors import InputError, StorageError
from featurize.files.cache import key_of
from featurize.store.backends.base import Backend
from featurize.store.names import PRIVATE

ROOT = f"{PRIVATE}/catalogue"
VERSION = 3  # raise it when a column, or a rule by which one is made, changes. Files of another version are ignored.
FILE_NAME = re.compile(r"(\d{8})-([0-9a-f]{16})-([a-z]+)-(\d{1,12})-(\d{1,12})-([0-9a-f]{16})\.parquet")
SEAL_NAME = re.compile(r"[0-9a-f]{16}\.seal")


class UnusableError(Exception):
    """A file of the catalogue has vanished, or fails its check. It never reaches a user."""


class File(NamedTuple):
    """`digest` is that of the footer, which starts at the byte `footer` and has a checksum for each block before it."""

    number: int  # higher for a later file
    label: str  # stands for what the table was made from
    part: str
    footer: int
    size: int
    digest: str

    @property
    def name(self) -> str:
        return f"{self.number:08d}-{self.label}-{self.part}-{self.footer}-{self.size}-{self.digest}.parquet"


def label_of(*facts: object) -> str:
    return key_of(VERSION, *facts)[:16]


def digest_of(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def files_among(names: Iterable[str]) -> list[File]:
    """The latest first."""
    files = []
    for match in filter(None, map(FILE_NAME.fullmatch, names)):
        number, label, part, footer, size, digest = match.groups()
        files.append(File(int(number), label, part, int(footer), int(size), digest))
    return sorted(files, reverse=True)


@dataclass(frozen=True)
class Folder:
    """No method fails for a store that is read-only, full or out of reach: the catalogue is then not saved."""

    backend: Backend
    path: str
    may_save: bool

    def names(self) -> list[str]:
        """Of our own files alone. In someone else's store, the folder may be a link to one that holds others."""
        with contextlib.suppress(StorageError):
            names = self.backend.list(self.path)
            return [name for name in names if FILE_NAME.fullmatch(name) or SEAL_NAME.fullmatch(name)]
        return []

    def save(self, name: str, data: bytes) -> bool:
        """Whether it could be written."""
        if self.may_save:
            with contextlib.suppress(StorageError, InputError):
                self.backend.put(f"{self.path}/{name}", data)
                return True
        return False

    def delete(self, names: Iterable[str]) -> None:
        if self.may_save:
            with contextlib.suppress(StorageError, InputError):
                for name in names:
                    self.backend.remove_file(f"{self.path}/{name}")


def clips_folder(backend: Backend, may_save: bool) -> Folder:
    return Folder(backend, f"{ROOT}/clips", may_save)


def arrays_folder(backend: Backend, feature: str, may_save: bool) -> Folder:
    return Folder(backend, f"{ROOT}/arrays/{feature}", may_save)
