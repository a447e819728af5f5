"""`pack --in-place`: join a store's loose arrays into packs, beside its readers and writers.

A pack is written aside and published in one step. Only then are the loose arrays deleted that it holds, each only if it
has not changed since before it was read. So a kill leaves at worst two copies of an array. `packs/log.py` has the rest.
"""

import contextlib
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from featurize.batches import batched
from featurize.errors import DamagedError, StorageError, counted, some
from featurize.files.progress_bar import with_progress
from featurize.store import groups
from featurize.store.names import METADATA, escape, unescape
from featurize.store.packs.building import PackBuilder, shard_name
from featurize.store.packs.log import DONE, PackLog, named
from featurize.store.packs.pack import Limits
from featurize.store.packs.view import PackView
from featurize.store.pieces import number_of
from featurize.store.record import Record
from featurize.store.store import Store

log = logging.getLogger(__name__)
LIMITS = Limits()
ALWAYS_MERGED_CLIPS = 1_000
REMOTE_READS_AT_ONCE = 32
READ_AHEAD_BYTES = 4 << 20
DELETED_AT_ONCE = 1_000


@dataclass
class PackSummary:
    """What `pack` did in place. `packed` counts the loose arrays that it joined, and `packs` all that the store has."""

    store: str
    packed: int = 0
    packs: int = 0


class _Source(NamedTuple):
    name: str
    metadata: bytes = b""
    record: Record | None = None  # None for an array that is gone, or whose record is damaged
    blocks: Iterable[bytes] = ()


def pack_in_place(store: Store) -> PackSummary:
    """Raises DamagedError, once all else is packed, for arrays that fail their check. They stay as they are."""
    store.sweep()
    summary = PackSummary(store.location)
    damaged = []
    for feature in store.features:
        packer = _FeaturePacker(store, feature, store.backend.loose_versions(feature))
        packer.run()
        summary.packed += packer.packed
        summary.packs += len(packer.view().packs)
        damaged += [f"{feature} of clip {unescape(name)!r}" for name in packer.damaged]
    store.flush()
    store.update_catalogue()
    if damaged:
        raise DamagedError(
            f"{store.location}: all is packed but {counted(len(damaged), 'damaged array')} ({some(damaged, 3)})."
            " Run `featurize verify --repair`, then extract again."
        )
    return summary


def erase_removed(store: Store, features: Iterable[str]) -> None:
    """Write those packs anew that still hold the bytes of removed arrays. Loose arrays stay as they are."""
    for feature in features:
        packer = _FeaturePacker(store, feature, loose={})
        if not packer.view().removals:
            continue
        packer.run()
        if packer.view().removals:
            log.warning(
                "A pack of %s may still hold removed rows, because it is damaged or another command is writing it."
                " `featurize pack --in-place` erases them.",
                feature,
            )


class _FeaturePacker:
    """`loose` has the version of each loose array that is to be packed, from before any of them is read."""

    def __init__(self, store: Store, feature: str, loose: Mapping[str, str]) -> None:
        self.store = store
        self.feature = feature
        self.loose = loose
        self.backend = store.backend
        self.log = PackLog(self.backend.plain, feature)
        self.packed = 0
        self.damaged: list[str] = []

    def view(self) -> PackView:
        return self.backend.ask_packs(self.feature, lambda view: view, list_again=True)

    def run(self) -> None:
        for pack in filter(self.log.is_abandoned, self.view().busy):
            self.log.end_pack(pack)
        old_packs = self.backend.ask_packs(self.feature, self._packs_to_rewrite, list_again=True)
        # One old pack after the other, so that each is soon deleted, and the store needs little more room meanwhile.
        names = list(dict.fromkeys(itertools.chain(*old_packs.values(), sorted(self.loose))))
        if names:
            self.store.raise_format(groups.FORMAT_WITH_PACKS)
        total = len(names)
        copied: set[str] = set()
        while names:
            with self._new_pack() as pack:
                held, names = self._write_pack(pack, names, total)
            # A later packer may have read an earlier version of an array, which its pack would bring back.
            if self.log.latest_pack() > pack:
                log.warning(
                    "Another command has begun to write packs of %s, so this one leaves off."
                    " Pack the store again once that has ended.",
                    self.feature,
                )
                return
            self._delete_loose(pack, held)
            copied.update(held)
            for old in [old for old, current in old_packs.items() if all(name in copied for name in current)]:
                del old_packs[old]
                if not self.log.is_busy(old):
                    self.log.delete_pack(old)
        self._delete_emptied_packs()
        self._tidy_log()

    def _packs_to_rewrite(self, view: PackView) -> dict[str, list[str]]:
        """Each pack that is small, or has a removed or renewed array, with the names of what is left in it.

        A small pack waits for half as many clips as it has, so that no clip is copied more than a few times.
        """
        chosen = {}
        small = {}
        for pack, current in view.current():
            if len(current) < pack.facts.clips or not self.loose.keys().isdisjoint(current):
                chosen[pack.name] = current
            elif pack.fullness(LIMITS) < 1 / 2:
                small[pack.name] = current
        count = len(set(self.loose).union(*chosen.values()))
        for name in sorted(small, key=lambda name: len(small[name])):
            if self.loose and len(small[name]) <= max(ALWAYS_MERGED_CLIPS, 2 * count):
                chosen[name] = small[name]
                count += len(small[name])
        return dict(sorted(chosen.items()))

    @contextlib.contextmanager
    def _new_pack(self) -> Iterator[str]:
        pack = self.log.begin_pack()
        self.backend.forget(self.feature)  # what is read from now on must be no older than the pack's number
        try:
            yield pack
        finally:
            self.log.end_pack(pack)

    def _write_pack(self, pack: str, names: list[str], total: int) -> tuple[list[str], list[str]]:
        """Pack the first of these arrays, the rest of `total`. Returns the names in the pack, and those left."""
        with self.backend.draft_folder() as draft, contextlib.ExitStack() as open_files:
            builder = None
            other_types = []
            taken = 0
            done = total - len(names)
            for source in with_progress(self._sources(names), f"Packing {self.feature}", total, "clips", done):
                taken += 1
                if source.record is None:
                    self._note_if_damaged(source)
                    continue
                if builder is None:
                    shard = draft / shard_name(source.record.row_type)
                    shard.parent.mkdir()
                    builder = PackBuilder(draft, open_files.enter_context(shard.open("w+b")), source.record.row_type)
                if source.record.row_type != builder.row_type:  # as where one run has stored float16
                    other_types.append(source.name)
                elif not builder.add(source.name, source.metadata, source.record, source.blocks):
                    self._note_if_damaged(source)
                if LIMITS.fullness(len(builder.names), builder.rows, builder.shard.tell()) >= 1:
                    break
            left = other_types + names[taken:]
            if builder is None or not builder.names:
                return [], left
            builder.finish()
            open_files.close()
            self._publish(pack, draft)
        return builder.names, left

    def _sources(self, names: list[str]) -> Iterator[_Source]:
        if not self.backend.is_remote:
            yield from map(self._source, names)
            return
        with ThreadPoolExecutor(REMOTE_READS_AT_ONCE) as pool:
            for first in range(0, len(names), REMOTE_READS_AT_ONCE):
                yield from pool.map(self._source, names[first : first + REMOTE_READS_AT_ONCE])

    def _source(self, name: str) -> _Source:
        array = self.backend.open_array(self.feature, name, whole=False)
        if array is None:
            return _Source(name)
        try:
            record = self.store.record_in(self.feature, name, array)
        except DamagedError:
            return _Source(name, array.metadata)
        if escape(record.id) != name:
            return _Source(name, array.metadata)
        blocks: Iterable[bytes] = self.store.chunk_blocks(self.feature, record)
        if record.size <= READ_AHEAD_BYTES:
            try:
                blocks = list(blocks)
            except FileNotFoundError:
                return _Source(name, array.metadata)
        return _Source(name, array.metadata, record, blocks)

    def _note_if_damaged(self, source: _Source) -> None:
        """For an array that could not be read. It is not damaged if it was removed or replaced meanwhile."""
        if self.backend.get(f"{self.feature}/{source.name}/{METADATA}") == source.metadata:
            self.damaged.append(source.name)

    def _publish(self, pack: str, draft: Path) -> None:
        """The feature's removal takes its log away, and so tells a packer that its arrays are of the past."""
        if self.log.is_busy(pack):
            with self.backend.draft_folder() as group:
                (group / METADATA).write_bytes(groups.dump_group({}))
                self.backend.publish_folder(group, self.log.packs_folder)
            self.backend.publish_folder(draft, f"{self.log.packs_folder}/{pack}")
            if self.log.is_busy(pack):
                return
            self.log.delete_pack(pack)
        raise StorageError(
            f"Another command has removed {self.feature} from {self.store.location} while it was packed. Start again."
        )

    def _delete_loose(self, pack: str, held: list[str]) -> None:
        names = [name for name in held if name in self.loose]
        counted_names = with_progress(names, f"Deleting the loose arrays of {self.feature}", len(names), "clips")
        for batch in batched(counted_names, DELETED_AT_ONCE):
            # One that was removed meanwhile may have been written anew, and then the pack's copy does not count.
            view = self.backend.ask_packs(self.feature, lambda view: view)
            versions = {name: self.loose[name] for name in batch if not view.is_removed(name, number_of(pack))}
            self.backend.remove_unchanged(self.feature, versions)
            self.packed += len(versions)

    def _delete_emptied_packs(self) -> None:
        def emptied(view: PackView) -> list[str]:
            return sorted(pack.name for pack, current in view.current() if not current and pack.name not in view.busy)

        for pack in self.backend.ask_packs(self.feature, emptied, list_again=True):
            self.log.delete_pack(pack)

    def _tidy_log(self) -> None:
        """Delete the entries that say nothing any more. The latest pack's stays, so that the log shows a change."""

        def spent_removals(view: PackView) -> list[str]:
            needed: set[str] = set()
            for pack in view.packs if view.removals else ():
                names = set(pack.names())
                later = [entry for entry in view.removals if number_of(entry) >= pack.number]
                needed.update(entry for entry in later if not names.isdisjoint(view.removals[entry]))
            return [] if view.busy else [entry for entry in view.removals if entry not in needed]

        for entry in self.backend.ask_packs(self.feature, spent_removals, list_again=True):
            self.log.delete(entry)
        for pack in named(self.log.entries(), DONE)[:-1]:
            self.log.delete(pack + DONE)
