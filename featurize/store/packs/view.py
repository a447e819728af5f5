"""One feature's packs as they were at one moment."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from featurize.store.packs.log import BUSY, REMOVED, PackLog, named
from featurize.store.packs.pack import Member, Pack, slot_key
from featurize.store.pieces import number_of

# To read one bucket of an index costs about as much as to read the whole index of so many clips.
CLIPS_PER_READ = 2_000
CLIPS_PER_REMOTE_READ = 100_000


class PackIndex:
    """Finds an array's latest copy: at first in the packs' own indexes, and in all of them at once when that pays."""

    def __init__(self, packs: Sequence[Pack], is_remote: bool) -> None:
        self.packs = packs
        self._clips_per_read = CLIPS_PER_REMOTE_READ if is_remote else CLIPS_PER_READ
        self._reads = 0

    @functools.cached_property
    def _affordable_reads(self) -> int:
        return sum(pack.facts.clips for pack in self.packs) // self._clips_per_read

    @functools.cached_property
    def _merged(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All slots in the order of their keys and then of their packs, with each one's key and pack."""
        of_each = [pack.slots() for pack in self.packs]
        slots = np.concatenate(of_each)
        owners = np.repeat(np.arange(len(of_each), dtype=np.uint32), list(map(len, of_each)))
        order = np.argsort(slots["key"], kind="stable")
        return slots["key"][order], slots[order], owners[order]

    def find(self, name: str) -> Member | None:
        if not self.packs:
            return None
        key = slot_key(name)
        if self._reads < self._affordable_reads:
            self._reads += len(self.packs)
            return next(filter(None, (pack.find(key) for pack in reversed(self.packs))), None)
        keys, slots, owners = self._merged
        last = int(keys.searchsorted(key, "right")) - 1
        own_key, *place = slots.item(last)
        is_found = own_key == key.rstrip(b"\0")  # as NumPy gives a string of bytes
        return Member(self.packs[owners.item(last)], *place) if is_found else None


class PackView:
    """Its methods raise FileNotFoundError where a pack has gone since, and PackDamageError."""

    def __init__(self, log: PackLog, feature: str, earlier: "PackView | None" = None) -> None:
        """What the `earlier` view has read is not read again."""
        while True:
            self.entries = log.entries()
            self.busy = named(self.entries, BUSY)
            names = [name for name in log.folders() if name not in self.busy or log.is_complete(name)]
            if not (names or self.entries) or log.entries() == self.entries:
                break
        known = {pack.name: pack for pack in earlier.packs} if earlier else {}
        self.packs: list[Pack] = [known.get(name) or Pack(log.backend, feature, name) for name in names]
        is_same = earlier is not None and earlier.packs == self.packs
        self._index: PackIndex = earlier._index if earlier and is_same else PackIndex(self.packs, log.backend.is_remote)
        self.removals: dict[str, list[str]] = {}
        self._removed_at: dict[str, int] = {}
        for entry in self.entries:
            if entry.endswith(REMOVED):
                self.removals[entry] = (earlier and earlier.removals.get(entry)) or log.read_removal(entry)
                self._removed_at |= dict.fromkeys(self.removals[entry], number_of(entry))

    def is_removed(self, name: str, pack_number: int) -> bool:
        return self._removed_at.get(name, 0) >= pack_number

    def find(self, name: str) -> Member | None:
        member = self._index.find(name)
        return None if member is None or self.is_removed(name, member.pack.number) else member

    def current(self) -> Iterator[tuple[Pack, list[str]]]:
        """Each pack, latest first, with the names of its arrays that are neither removed nor in a later pack."""
        later: set[str] = set()
        for pack in reversed(self.packs):
            names = pack.names()
            yield pack, [name for name in names if name not in later and not self.is_removed(name, pack.number)]
            later.update(names)

    def names(self) -> set[str]:
        return {name for _, names in self.current() for name in names}

    def record_checksums(self) -> Iterator[tuple[str, int, int]]:
        """Each array's name, with the CRC-32 and the size of its record. Of two with one name, the later counts."""
        for pack in self.packs:
            slots = pack.slots()
            slots = slots[np.argsort(slots["offset"])]
            for name, checksum, size in zip(
                pack.names(), slots["record_crc32"].tolist(), slots["record_size"].tolist()
            ):
                if not self.is_removed(name, pack.number):
                    yield name, checksum, size
