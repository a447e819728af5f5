"""A backend in which a packed array looks like a loose one, so that nothing else in the store need know of packs."""

import functools
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, TypeVar

from featurize.errors import DamagedError
from featurize.files.cache import key_of
from featurize.store import layout
from featurize.store.backends.base import Backend, Destination, Draft, record_version
from featurize.store.names import METADATA, PACKS, PRIVATE
from featurize.store.packs.log import PackLog
from featurize.store.packs.pack import Member, PackDamageError
from featurize.store.packs.view import PackView
from featurize.store.record import ChunkReader, Record

ATTEMPTS = 5  # for a read whose pack is merged into another meanwhile
# A chunk of up to this size is read with its record, even for a few of its rows.
SMALL_CHUNK_BYTES = 64 << 10
SMALL_REMOTE_CHUNK_BYTES = 8 << 20
Result = TypeVar("Result")


class OpenArray(NamedTuple):
    """An array's `zarr.json`, and for a packed one a short way to its chunk."""

    metadata: bytes
    read_chunk: ChunkReader | None = None
    is_checked: bool = False  # the packer has checked the record, and it has not changed since


class WithPacks:
    """Has the methods of `Backend`. `plain` is the backend below, which sees files only.

    Methods that look into a pack raise DamagedError where it, or its log, is damaged.
    """

    def __init__(self, plain: Backend, location: str) -> None:
        self.plain = plain
        self.location = location
        self.is_remote = plain.is_remote
        self._views: dict[str, PackView] = {}
        # On a server, what `open_array` goes by: a feature's loose arrays, where they are known, and then its packs.
        self._snapshots: dict[str, tuple[set[str] | None, PackView]] = {}
        self._written: set[str] = set()

    def ask_packs(self, feature: str, question: Callable[[PackView], Result], *, list_again: bool = False) -> Result:
        """Answer a question about the packs as they are now. Without `list_again`, only their log is looked at."""
        log = PackLog(self.plain, feature)
        for _ in range(ATTEMPTS):
            view = self._views.get(feature)
            try:
                if view is None or list_again or log.entries() != view.entries:
                    view = self._views[feature] = PackView(log, feature, view)
                return question(view)
            except FileNotFoundError as error:
                list_again = True
                fault = f"a file of the packs of {feature} is lost ({error.filename or error})"
            except PackDamageError as error:
                fault = f"{error.key} is damaged: {error}"
                break
        raise DamagedError(f"{self.location}: {fault}. Run `featurize verify --repair`, then extract again.")

    # Reading arrays. An array goes from loose to packed, so the loose ones are always looked at first.

    def get(self, key: str) -> bytes | None:
        data = self.plain.get(key)
        array = _array_of(key) if data is None and key.endswith(f"/{METADATA}") else None
        if array is None:
            return data
        feature, name = array

        def record_in(view: PackView) -> bytes | None:
            member = view.find(name)
            return member.read(with_chunk=False) if member else None

        return self.ask_packs(feature, record_in)

    def ranges(self, key: str, starts: Sequence[int], size: int) -> Iterator[bytes]:
        return self._ranges(functools.partial(self.plain.ranges, key), _array_of(key), starts, size)

    def _ranges(
        self, read: ChunkReader, array: tuple[str, str] | None, starts: Sequence[int], size: int
    ) -> Iterator[bytes]:
        """Begins with `read`, and follows the array if it is packed, or packed again, meanwhile."""
        done = 0
        for attempt in range(ATTEMPTS):
            try:
                for block in read(starts[done:], size):
                    done += 1
                    yield block
                return
            except FileNotFoundError:
                if array is None or attempt == ATTEMPTS - 1:
                    raise
                member = self._member(*array, list_again=attempt > 0)
                if member is None:
                    raise
                read = member.chunk_ranges

    def _member(self, feature: str, name: str, list_again: bool) -> Member | None:
        return self.ask_packs(feature, lambda view: view.find(name), list_again=list_again)

    def open_array(self, feature: str, name: str, *, whole: bool) -> OpenArray | None:
        """For a reader of the array's rows, or with `whole` of all of them. A packed array takes one read.

        To spare requests, a server is not asked again what has changed in the packs, unless this object has written.
        """
        loose, view = self._snapshots.get(feature, (None, None))
        if view and loose is not None and name not in loose:
            try:
                if found := self._open_member(view, feature, name, whole):
                    return found
            except (FileNotFoundError, PackDamageError):
                self.forget(feature)
        if (metadata := self.plain.get(f"{feature}/{name}/{METADATA}")) is not None:
            return OpenArray(metadata)
        found = self.ask_packs(feature, lambda view: self._open_member(view, feature, name, whole))
        if found and self.is_remote and feature not in self._snapshots:
            self._take_snapshot(feature, self.plain.few_names(feature))
        return found

    def _open_member(self, view: PackView, feature: str, name: str, whole: bool) -> OpenArray | None:
        member = view.find(name)
        if member is None:
            return None
        with_chunk = whole or member.chunk_size <= (SMALL_REMOTE_CHUNK_BYTES if self.is_remote else SMALL_CHUNK_BYTES)
        data = member.read(with_chunk)
        metadata = data[: member.record_size]

        def read_chunk(starts: Sequence[int], size: int) -> Iterator[bytes]:
            if not with_chunk:
                return self._ranges(member.chunk_ranges, (feature, name), starts, size)
            return (data[member.record_size + start : member.record_size + start + size] for start in starts)

        return OpenArray(metadata, read_chunk, is_checked=zlib.crc32(metadata) == member.record_crc32)

    def _take_snapshot(self, feature: str, loose: Iterable[str] | None) -> None:
        """`loose` must have been listed just now."""
        if self.is_remote and feature not in self._written:
            view = self.ask_packs(feature, lambda view: view)
            if view.packs:
                self._snapshots[feature] = (None if loose is None else set(loose), view)

    def forget(self, feature: str) -> None:
        """Make `open_array` look at the feature anew."""
        self._snapshots.pop(feature, None)
        self._views.pop(feature, None)

    # Listing arrays

    def loose_arrays(self, feature: str) -> set[str]:
        names = self.plain.arrays(feature)
        names.discard(PACKS)
        return names

    def loose_versions(self, feature: str) -> dict[str, str]:
        versions = self.plain.versions(feature)
        versions.pop(PACKS, None)
        return versions

    def arrays(self, feature: str) -> set[str]:
        self._snapshots.pop(feature, None)  # no read may be older than this listing
        names = self.loose_arrays(feature)
        if _is_feature(feature):
            packed = self.ask_packs(feature, PackView.names, list_again=True)
            if packed:
                self._take_snapshot(feature, names)
            names |= packed
        return names

    def versions(self, feature: str) -> dict[str, str]:
        """A packed array's is the `content_version` of its record."""
        self._snapshots.pop(feature, None)  # no read may be older than this listing
        loose = self.loose_versions(feature)
        if not _is_feature(feature):
            return loose

        def versions_in(view: PackView) -> dict[str, str]:
            return {name: record_version(checksum, size) for name, checksum, size in view.record_checksums()}

        versions = self.ask_packs(feature, versions_in, list_again=True)
        if not versions:
            return loose
        self._take_snapshot(feature, loose)
        versions.update(loose)
        return versions

    def listing_version(self, prefix: str) -> str | None:
        version = self.plain.listing_version(prefix)
        if version is None or not _is_feature(prefix):
            return version
        log = PackLog(self.plain, prefix)
        numbered = [*log.entries(), *log.folders()]
        return f"{version}-{key_of(numbered)}" if numbered else version

    # Changing arrays. A loose array hides a packed one of its name, so a writer need not look at the packs.

    def _will_change(self, feature: str) -> None:
        self._written.add(feature)
        self._snapshots.pop(feature, None)

    def draft(self, destination: Destination) -> Draft:
        self._will_change(destination.feature)
        return self.plain.draft(destination)

    def remove(self, prefix: str) -> None:
        feature, _, name = prefix.partition("/")
        if _is_feature(prefix):
            self._remove_feature(prefix)
        elif _is_feature(feature) and name != METADATA and "/" not in name:
            self.remove_arrays(feature, [name])
        else:
            self.plain.remove(prefix)

    def _remove_feature(self, feature: str) -> None:
        """The oldest pack goes first and the log last, so that no kill brings an earlier array back into sight."""
        self._will_change(feature)
        log = PackLog(self.plain, feature)
        for pack in log.folders():
            log.delete_pack(pack)
        self.plain.remove(feature)
        self.plain.remove(log.folder)
        self.plain.remove(log.packs_folder)  # on a server, a pack may have arrived while the feature was deleted
        self.forget(feature)

    def remove_arrays(self, feature: str, names: Collection[str]) -> None:
        """Those that are absent are no error. A packed one's bytes stay until its pack is written anew."""
        self._will_change(feature)
        self._remove_from_packs(feature, names)
        for name in names:
            self.plain.remove(f"{feature}/{name}")
        self._remove_from_packs(feature, names)  # again: a packer may have begun meanwhile

    def _remove_from_packs(self, feature: str, names: Collection[str]) -> None:
        if packed := self._may_be_packed(feature, names):
            PackLog(self.plain, feature).add_removal(packed)

    def _may_be_packed(self, feature: str, names: Collection[str]) -> set[str]:
        """While a packer is at work, any array may."""
        return self.ask_packs(feature, lambda view: {name for name in names if view.busy or view.find(name)})

    def move(self, array: str, target: str) -> None:
        """For an array that lies outside the features. `move_arrays` takes arrays out of one."""
        if self.get(f"{target}/{METADATA}") is None:
            self._will_change(target.partition("/")[0])
            self.plain.move(array, target)

    def move_arrays(self, feature: str, names: Collection[str], target_folder: str) -> None:
        """Like `move` for each of these arrays. A packed one arrives as a loose one."""
        self._will_change(feature)
        packed = self._may_be_packed(feature, names)
        for name in set(names) - packed:
            self.plain.move(f"{feature}/{name}", f"{target_folder}/{name}")
        packed |= self._may_be_packed(feature, names)  # again: a packer may have begun meanwhile
        for name in packed:
            self._copy_out(feature, name, f"{target_folder}/{name}")
        self.remove_arrays(feature, packed)

    def _copy_out(self, feature: str, name: str, target: str) -> None:
        """One that is damaged or gone is not copied, and one that is at the target stays."""
        metadata = self.get(f"{feature}/{name}/{METADATA}") or b""
        try:
            record = Record.parse(metadata)
        except ValueError:
            return
        chunk_name = layout.chunk_name(record.row_type)
        starts = range(0, record.size + layout.CRC_BYTES, layout.BLOCK_BYTES)
        with self.plain.draft_folder() as draft:
            try:
                with (draft / chunk_name).open("wb") as chunk:
                    chunk.writelines(self.ranges(f"{feature}/{name}/{chunk_name}", starts, layout.BLOCK_BYTES))
            except FileNotFoundError:
                return
            (draft / METADATA).write_bytes(metadata)
            self.plain.publish_folder(draft, target)

    # What has nothing to do with packs

    def list(self, prefix: str) -> list[str]:
        return self.plain.list(prefix)

    def few_names(self, prefix: str) -> set[str] | None:
        return self.plain.few_names(prefix)

    def put(self, key: str, data: bytes) -> None:
        self.plain.put(key, data)

    def remove_file(self, key: str) -> None:
        self.plain.remove_file(key)

    def remove_unchanged(self, feature: str, versions: Mapping[str, str]) -> None:
        self.plain.remove_unchanged(feature, versions)

    def mark(self, folder: str, array: str) -> None:
        self.plain.mark(folder, array)

    def marked(self, folder: str) -> set[str]:
        return self.plain.marked(folder)

    def create_group(self, feature: str, feature_key: str, metadata: bytes) -> None:
        self.plain.create_group(feature, feature_key, metadata)

    def draft_folder(self) -> AbstractContextManager[Path]:
        return self.plain.draft_folder()

    def publish_folder(self, draft: Path, key: str) -> None:
        self.plain.publish_folder(draft, key)

    def sweep(self) -> None:
        self.plain.sweep()


def _is_feature(prefix: str) -> bool:
    return prefix not in ("", PRIVATE, METADATA) and "/" not in prefix


def _array_of(key: str) -> tuple[str, str] | None:
    """The feature and name of the array that this file belongs to, if it belongs to one."""
    parts = key.split("/")
    is_of_array = len(parts) == 3 and parts[0] != PRIVATE and parts[1] != PACKS
    return (parts[0], parts[1]) if is_of_array else None
