"""The log that orders one feature's packs and removals, so that neither needs a lock.

Packs and removals are numbered from one sequence. Of the arrays of one name, a loose one counts, or else that of the
latest pack, unless a removal of at least that pack's number names it. Three rules keep this right:

- A packer takes its number before it reads an array. So whatever is removed meanwhile stays removed.
- A remover notes the removal again while there is a later pack, whose packer may not have seen it.
- A packer notes that its pack is done before it deletes what the pack holds. So a reader who finds the log unchanged
  has missed no pack, and needs to list nothing else.
"""

import json
import os
import re
import time
import uuid
from collections.abc import Collection, Iterable

from featurize.store.backends.base import Backend
from featurize.store.backends.processes import ABANDONED_SECONDS, is_running, this_machine
from featurize.store.names import METADATA, PACKS, PRIVATE
from featurize.store.packs.pack import PackDamageError
from featurize.store.pieces import digest_of, number_of

BUSY = ".busy"  # the pack of this name is being written or deleted, so its folder may be incomplete
DONE = ".done"
REMOVED = ".removed"
PACK_NAME = re.compile(r"\d{8}-[0-9a-f]{16}")
ENTRY = re.compile(rf"{PACK_NAME.pattern}\.(busy|done|removed)")


def named(entries: Iterable[str], ending: str) -> list[str]:
    """The names of those entries that end so, without their ending."""
    return [entry.removesuffix(ending) for entry in entries if entry.endswith(ending)]


class PackLog:
    def __init__(self, backend: Backend, feature: str) -> None:
        self.backend = backend
        self.folder = f"{PRIVATE}/packs/{feature}"
        self.packs_folder = f"{feature}/{PACKS}"

    def entries(self) -> list[str]:
        return list(filter(ENTRY.fullmatch, self.backend.list(self.folder)))

    def folders(self) -> list[str]:
        """The names of the packs, oldest first. A busy one may be incomplete."""
        return list(filter(PACK_NAME.fullmatch, self.backend.list(self.packs_folder)))

    def is_complete(self, pack: str) -> bool:
        return self.backend.get(f"{self.packs_folder}/{pack}/{METADATA}") is not None

    def _numbered(self) -> list[str]:
        return [*self.entries(), *self.folders()]

    def _next_number(self) -> int:
        return 1 + max(map(number_of, self._numbered()), default=0)

    def latest_pack(self) -> str:
        """Also one that is only begun. Empty where there is none."""
        packs = [name.partition(".")[0] for name in self._numbered() if not name.endswith(REMOVED)]
        return max(packs, default="")

    def delete(self, entry: str) -> None:
        self.backend.remove_file(f"{self.folder}/{entry}")

    # Packs

    def begin_pack(self) -> str:
        """The name of a new pack, whose number is above all others."""
        while True:
            number = self._next_number()
            pack = f"{number:08d}-{uuid.uuid4().hex[:16]}"
            self._note_busy(pack)
            if [name for name in self._numbered() if number_of(name) >= number] == [pack + BUSY]:
                return pack
            self.delete(pack + BUSY)

    def _note_busy(self, pack: str) -> None:
        worker = {"machine": this_machine(), "pid": os.getpid(), "time": time.time()}
        self.backend.put(f"{self.folder}/{pack}{BUSY}", json.dumps(worker).encode())

    def is_busy(self, pack: str) -> bool:
        return pack + BUSY in self.entries()

    def is_abandoned(self, pack: str) -> bool:
        """For a busy pack: whether its process has died."""
        try:
            worker = json.loads(self.backend.get(f"{self.folder}/{pack}{BUSY}") or b"")
            if worker["machine"] == this_machine():
                return not is_running(worker["pid"])
            return bool(time.time() - worker["time"] > ABANDONED_SECONDS)
        except (ValueError, KeyError, TypeError):
            return True

    def end_pack(self, pack: str) -> None:
        """For a busy pack: note that it is done, or clear away what there is of it."""
        if self.is_complete(pack):
            self.backend.put(f"{self.folder}/{pack}{DONE}", b"")
        else:
            self.backend.remove(f"{self.packs_folder}/{pack}")
        self.delete(pack + BUSY)

    def delete_pack(self, pack: str) -> None:
        self._note_busy(pack)
        self.backend.remove(f"{self.packs_folder}/{pack}")
        self.delete(pack + BUSY)

    # Removals

    def add_removal(self, names: Collection[str]) -> None:
        """Take the arrays of these names out of every pack that is there, or is being written."""
        data = json.dumps(sorted(names)).encode()
        while True:
            number = self._next_number()
            self.backend.put(f"{self.folder}/{number:08d}-{digest_of(data)}{REMOVED}", data)
            if number_of(self.latest_pack() or "0") <= number:
                return

    def read_removal(self, entry: str) -> list[str]:
        """Raises FileNotFoundError where it is gone, and PackDamageError."""
        key = f"{self.folder}/{entry}"
        data = self.backend.get(key)
        if data is None:
            raise FileNotFoundError(key)
        if not entry.endswith(f"-{digest_of(data)}{REMOVED}"):
            raise PackDamageError(key, "this note of what was removed does not match its digest")
        return list(json.loads(data))
