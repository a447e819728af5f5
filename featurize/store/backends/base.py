"""What the store needs from the place that holds its bytes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from featurize.errors import StorageError

PRIVATE = "_featurize"
# Makes an array's metadata: for the bytes just written, or for the blocks of another writer's chunk.
Describe = Callable[[Iterable[bytes] | None], bytes]


class Draft(Protocol):
    """One array's chunk while it is written. No reader sees it until `publish`."""

    def write(self, data: bytes) -> None: ...

    def publish(self, describe: Describe) -> None:
        """Make the array visible in one step. Where another writer was first, leave theirs alone."""

    def discard(self) -> None: ...


class Backend(Protocol):
    def get(self, key: str) -> bytes | None: ...

    def ranges(self, key: str, starts: Sequence[int], size: int) -> Iterator[bytes]:
        """Pieces of a file, short where it ends. Raises FileNotFoundError where it is absent."""

    def list(self, prefix: str) -> list[str]:
        """The names directly under a folder."""

    def arrays(self, feature: str) -> set[str]:
        """The names of the feature's published arrays."""

    def put(self, key: str, data: bytes) -> None:
        """Write a file in one step. Only for a key to which every writer gives the same bytes."""

    def create_group(self, name: str, metadata: bytes) -> None:
        """Create a group, unless it exists."""

    def draft(self, prefix: str, origin: str, outdated: Callable[[], bool]) -> Draft:
        """`outdated` says whether a published array of another origin holds the place."""

    def remove(self, prefix: str) -> None:
        """Remove a folder, such that no part of it is ever taken for the whole."""

    def sweep(self) -> None:
        """Delete the drafts of writers that died."""


@contextmanager
def storage_errors(where: object, *kinds: type[Exception]) -> Iterator[None]:
    caught: tuple[type[Exception], ...] = (OSError, *kinds)
    try:
        yield
    except caught as error:
        cause = getattr(error, "strerror", None) or error
        raise StorageError(
            f"Cannot use the store {where}: {cause}. Finished clips are safe; mend this and run the command again."
        ) from error
