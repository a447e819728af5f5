"""What the store needs from the place that holds its bytes."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from featurize.errors import StorageError

# Makes the metadata for the blocks of another writer's chunk. Gives None where that chunk is not whole.
DescribeOther = Callable[[Iterable[bytes]], bytes | None]


@dataclass(frozen=True)
class Destination:
    """Where an array goes, and the questions that its draft must ask before it takes that place."""

    feature: str
    name: str  # of the array
    chunk_name: str
    feature_key: str  # stands for the recipe that the feature must still have
    content_key: str  # equal for writers whose chunks can stand in for each other
    check_feature: Callable[[], None]  # raises StorageError where the feature has been removed or begun anew
    is_done: Callable[[], bool]  # whether an array of the same origin is there already

    @property
    def key(self) -> str:
        return f"{self.feature}/{self.name}"


class Draft(Protocol):
    """One array's chunk while it is written. No reader sees it until `publish`."""

    def write(self, data: bytes) -> None: ...

    def publish(self, metadata: bytes, describe_other: DescribeOther) -> None:
        """Make the array visible in one step. Where another writer was first, leave theirs alone."""

    def discard(self) -> None: ...


class Backend(Protocol):
    """Keys are paths from the store's root, with `/` between their parts."""

    is_remote: bool  # whether each call is a request to a server

    def get(self, key: str) -> bytes | None:
        """None where there is no such file."""

    def ranges(self, key: str, starts: Sequence[int], size: int) -> Iterator[bytes]:
        """Pieces of a file, in rising order, short where it ends. Raises FileNotFoundError where it is absent."""

    def list(self, prefix: str) -> list[str]:
        """The names directly under a folder, sorted."""

    def few_names(self, prefix: str) -> set[str] | None:
        """Like `list`, in one request at most. None where there are too many for that."""

    def arrays(self, feature: str) -> set[str]:
        """The names of the feature's published arrays."""

    def versions(self, feature: str) -> dict[str, str]:
        """Like `arrays`, each with a text that changes whenever the array is written anew. No array is read."""

    def listing_version(self, prefix: str) -> str | None:
        """A text that changes whenever something enters or leaves this folder. None where only a listing can tell."""

    def put(self, key: str, data: bytes) -> None:
        """Write a file in one step. Only for a key to which every writer gives the same bytes."""

    def mark(self, folder: str, array: str) -> None:
        """Note an array's key in a folder, as cheaply as can be. A power cut, or the folder's removal, may lose it."""

    def marked(self, folder: str) -> set[str]:
        """The keys that `mark` has noted there."""

    def move(self, array: str, target: str) -> None:
        """Move an array's folder. Nothing happens where there is none, and one that is at the target stays."""

    def create_group(self, feature: str, feature_key: str, metadata: bytes) -> None:
        """Create a feature, unless it exists. No draft for another `feature_key` can enter it."""

    def draft(self, destination: Destination) -> Draft: ...

    def draft_folder(self) -> AbstractContextManager[Path]:
        """An empty folder on this machine, for `publish_folder`. What is left in it is deleted."""

    def publish_folder(self, draft: Path, key: str) -> None:
        """Make a Zarr node of a draft's files, whose `zarr.json` shows that it is whole. One that is there stays."""

    def remove_file(self, key: str) -> None:
        """An absent one is no error."""

    def remove_unchanged(self, feature: str, versions: Mapping[str, str]) -> None:
        """Remove each of these loose arrays, unless it has another version by now."""

    def remove(self, prefix: str) -> None:
        """Remove a file or a folder, such that no part of a folder is ever taken for the whole."""

    def sweep(self) -> None:
        """Delete the drafts of writers that died."""


def file_version(status: os.stat_result) -> str:
    """A text that changes whenever the file does."""
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def content_version(metadata: bytes) -> str:
    """The version of an array in a pack or a zip file, from the bytes of its record."""
    return record_version(zlib.crc32(metadata), len(metadata))


def record_version(crc32: int, size: int) -> str:
    return f"{crc32:08x}-{size}"


@contextmanager
def storage_errors(where: object, *kinds: type[Exception]) -> Iterator[None]:
    """Raise StorageError in place of OSError, and of these other kinds."""
    caught: tuple[type[Exception], ...] = (OSError, *kinds)
    try:
        yield
    except caught as error:
        cause = getattr(error, "strerror", None) or error
        raise StorageError(
            f"Cannot use the store {where}: {cause}. Finished clips are safe; mend this and run the command again."
        ) from error
