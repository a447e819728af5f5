"""What is known of many arrays of one feature, without their values."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from featurize.errors import DamagedError
from featurize.files.locations import is_url
from featurize.files.versions import FileVersion
from featurize.store.record import Origin, Record

if TYPE_CHECKING:
    from featurize.store.reader import StoreReader

REMOTE_THREADS = 16
Item = TypeVar("Item")
Result = TypeVar("Result")


class Entry(NamedTuple):
    """One array's record, as flat values. That of a damaged record has nothing but `is_damaged`."""

    is_damaged: bool
    source: str = ""
    start: float | None = None
    end: float | None = None
    fps: float | None = None
    place: str | None = None  # this and the next two are the origin's FileVersion
    time: str | None = None
    checksum: str | None = None
    reading: int = 0
    links: str | None = None  # the origin's `sound` and `upstream` as JSON, where it has one of them
    rows: int = 0
    size: int = 0
    last_second: float | None = None
    timed: bool = True
    damage: str | None = None
    digest: str = ""
    inode: str | None = None

    @classmethod
    def of(cls, record: Record) -> "Entry":
        origin = record.origin
        place, time, checksum = origin.version or (None, None, None)
        links = None
        if origin.sound or origin.upstream:
            links = json.dumps({"sound": origin.sound and origin.sound.as_fields(), "upstream": dict(origin.upstream)})
        return cls(
            is_damaged=False,
            source=origin.source,
            start=origin.start,
            end=origin.end,
            fps=origin.fps,
            place=place,
            time=time,
            checksum=checksum,
            reading=origin.reading,
            links=links,
            rows=record.rows,
            size=record.size,
            last_second=float(record.times.max()) if record.rows else None,
            timed=record.timed,
            damage=record.damage,
            digest=record.digest,
            inode=origin.inode,
        )

    @property
    def stamp(self) -> int:
        """The `stamp_of` the one file that the rows were computed from. It is 0 where they depend on anything else."""
        size = self.source.partition(":")[0]
        return stamp_of(int(size), self.time) if size.isdecimal() and self.time and not self.links else 0

    def origin(self, recipe_id: str) -> Origin:
        version = None if self.place is None else FileVersion(self.place, self.time or "", self.checksum)
        span = (self.start, self.end, self.fps)
        links = json.loads(self.links) if self.links else {"sound": None, "upstream": {}}
        sound = links["sound"] and Origin.from_fields(links["sound"])
        return Origin(recipe_id, self.source, *span, version, sound, links["upstream"], self.reading, self.inode)


DAMAGED = Entry(is_damaged=True)


def stamp_of(size: int, time: str) -> int:
    """Stands for a file's size and the `time` of its FileVersion."""
    return int.from_bytes(hashlib.sha256(f"{size} {time}".encode()).digest()[:8], signed=True)


class Entries(Protocol):
    """It is safe for threads."""

    def of(self, clip_ids: Sequence[str]) -> list[Entry | None]:
        """In the order of the ids, with None for a clip that has no array."""


class RecordEntries:
    """The plain way, which reads each clip's record and lists nothing. `arrays.py` has the quick one."""

    def __init__(self, store: "StoreReader", feature: str) -> None:
        self._store = store
        self._feature = feature

    def of(self, clip_ids: Sequence[str]) -> list[Entry | None]:
        return read_each(self._store, self._entry, clip_ids)

    def _entry(self, clip_id: str) -> Entry | None:
        try:
            record = self._store.record(self._feature, clip_id)
        except DamagedError:
            return DAMAGED
        return None if record is None else Entry.of(record)


def read_each(store: "StoreReader", read: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """In threads, where each read waits for a server."""
    if not is_url(store.location):
        return list(map(read, items))
    pool = ThreadPoolExecutor(REMOTE_THREADS)
    try:
        return list(pool.map(read, items))
    finally:
        pool.shutdown(cancel_futures=True)
