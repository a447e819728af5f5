"""The table of one feature's arrays: each record's `Entry`, and the clip's value in each column that is declared.

It is brought up to date by comparing the version of each array with that in its row, and reading those that differ.
An empty file beside it, its seal, names the state of the feature's folder at a comparison that found nothing to do.
"""

import functools
import itertools
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa

from featurize.batches import batched
from featurize.columns import columns_of
from featurize.errors import DamagedError, InputError
from featurize.features import ArrayRow, RowType
from featurize.files.progress_bar import with_progress
from featurize.store.backends.base import content_version
from featurize.store.catalogue import sizes
from featurize.store.catalogue.entries import DAMAGED, Entry, read_each
from featurize.store.catalogue.folder import File, UnusableError, arrays_folder, files_among, label_of
from featurize.store.catalogue.keys import HashIndex, decoded, encoded, hashes_of
from featurize.store.catalogue.tables import SavedTable, TableWriter, as_arrow, as_numpy, as_numpy_chunks
from featurize.store.record import Record
from featurize.store.scores import summed_up
from featurize.traits import traits_of

if TYPE_CHECKING:
    from featurize.store.manifest_view import Manifest
    from featurize.store.reader import StoreReader

GROUP_ROWS = 1 << 15
KEPT_GROUPS = 8
ENTRY_TYPES = {
    "is_damaged": pa.bool_(),
    "start": pa.float64(),
    "end": pa.float64(),
    "fps": pa.float64(),
    "reading": pa.int32(),
    "rows": pa.int64(),
    "size": pa.int64(),
    "last_second": pa.float64(),
    "timed": pa.bool_(),
    "damage": pa.binary(),
}
OWN_COLUMNS = [
    ("name", pa.string()),
    ("id", pa.binary()),
    ("id_hash", pa.uint32()),
    ("version", pa.string()),  # as the backend listed it
    ("content", pa.string()),  # the version that it has once it is packed
    *((name, ENTRY_TYPES.get(name, pa.string())) for name in Entry._fields),
    ("is_whole", pa.bool_()),  # false where the record is damaged, or the rows gave no scores
    ("stamp", pa.int64()),  # see `Entry.stamp`
    ("times", pa.list_(pa.float64())),  # of each shot, in a feature of shots
]
ARRIVING = pa.schema([("name", pa.string()), ("id", pa.binary()), ("version", pa.string())])
REPETITIVE = ("reading", "rows", "size", "last_second")
CLIP_NUMBER = "clip_number"  # in the manifest, or -1
SCORE_TYPES = {"f": pa.float64(), "i": pa.int64(), "u": pa.uint64(), "b": pa.bool_(), "text": pa.string()}
CONTENT_VERSION = re.compile(r"[0-9a-f]{8}-\d+")
Result = TypeVar("Result")


class ArrayTable:
    """The feature as it was when this was made. It is safe for threads.

    With `trust_seal`, a large feature whose folder has not changed is not compared. That misses only an array whose
    files someone has overwritten where they lie, which no command does.
    """

    def __init__(self, store: "StoreReader", feature: str, manifest: "Manifest", *, trust_seal: bool = False) -> None:
        self._update = functools.partial(_Update, store, feature, manifest)
        self._clips = len(manifest)
        self._lock = threading.Lock()
        update = self._update()
        self._table = (update.sealed() if trust_seal else None) or update.compared()

    @property
    def is_text(self) -> bool:
        return self._table.facts["kind"] == "text"

    @functools.cached_property
    def _index(self) -> HashIndex:
        return HashIndex(as_numpy_chunks(self._table.columns(["id_hash"])[0]))

    def of(self, clip_ids: Sequence[str]) -> list[Entry | None]:
        """Not with `trust_seal`."""
        numbers = self._index.rows(hashes_of(clip_ids)).tolist()
        found = {row[0]: Entry._make(row[1:]) for row in self._table.rows(numbers, ("id", *Entry._fields))}
        entries = [found.get(encoded(clip_id)) for clip_id in clip_ids]
        return [_with_damage_as_text(entry) if entry and entry.damage else entry for entry in entries]

    def by_clip(self, column: str) -> pa.ChunkedArray:
        """A value for each clip of the manifest, which is null for one without an array."""

        def read(table: SavedTable) -> pa.ChunkedArray:
            if table.facts["is_aligned"]:
                return table.columns([column])[0]
            values, clip_numbers = table.columns([column, CLIP_NUMBER]).columns
            places = np.full(self._clips + 1, -1, np.int32)  # the last is for the arrays of no clip
            places[as_numpy(clip_numbers)] = np.arange(len(values), dtype=np.int32)
            return values.take(as_arrow(places[:-1], places[:-1] < 0))

        return self._mending(read)

    def scores(self, number: int) -> pa.ChunkedArray:
        """By clip, for one of the columns that the recipe declares."""
        return self.by_clip(_score_name(number))

    def last_seconds(self, *, timed_only: bool = False) -> np.ndarray:
        """By clip, the end of its last row, or else NaN."""
        seconds = self.by_clip("last_second").to_numpy()
        if timed_only and not self._table.facts["is_timed"]:
            return np.where(self.by_clip("timed").fill_null(False).to_numpy(), seconds, np.nan)
        return seconds

    def has(self) -> np.ndarray:
        """For each clip of the manifest, whether it has an array."""
        if self._table.facts["is_aligned"]:
            return np.ones(self._clips, bool)
        return self._clips_where(lambda table: slice(None))

    def doubtful(self) -> np.ndarray:
        """The numbers of the clips whose arrays could not be read whole. Only reading them tells their values."""
        if self._table.facts["is_whole"]:
            return np.empty(0, np.int64)
        return np.flatnonzero(self._clips_where(lambda table: ~table.columns(["is_whole"])[0].to_numpy()))

    def _clips_where(self, rows: Callable[[SavedTable], Any]) -> np.ndarray:
        is_chosen = np.zeros(self._clips + 1, bool)
        is_chosen[self._mending(lambda table: as_numpy(table.columns([CLIP_NUMBER])[0])[rows(table)])] = True
        return is_chosen[:-1]

    def _mending(self, read: Callable[[SavedTable], Result]) -> Result:
        """A file that was not compared is fetched bit by bit, so it may turn out to be damaged or superseded."""
        table = self._table
        try:
            return read(table)
        except UnusableError:
            with self._lock:
                if self._table is table:
                    self._table = self._update().compared()
            return read(self._table)


def _with_damage_as_text(entry: Any) -> Entry:
    return entry._replace(damage=decoded(entry.damage))


class _Update:
    """Finds the feature's latest table, or makes a later one."""

    def __init__(self, store: "StoreReader", feature: str, manifest: "Manifest") -> None:
        self.store = store
        self.feature = feature
        self.manifest = manifest
        recipe = store.written_recipe(feature)
        self.columns = columns_of(recipe)
        self.is_shots = traits_of(recipe).role == "shots"
        self.label = label_of(recipe.id, self.is_shots, [(column.channel, column.quantile) for column in self.columns])
        is_large = len(manifest) >= sizes.MIN_CLIPS
        self.folder = arrays_folder(store.backend, feature, store.may_save_catalogue and not manifest.public_ids)
        self.names = self.folder.names() if not manifest.public_ids else []
        self.is_wanted = is_large or bool(self.names)
        self.files = [file for file in files_among(self.names) if file.label == self.label]
        # Before any listing, so that a change during the comparison makes the seal void.
        self.listing_version = store.backend.listing_version(feature)

    def _seal_of(self, file: File) -> str:
        return f"{label_of(file.name, self.manifest.label, self.listing_version)}.seal"

    def sealed(self) -> SavedTable | None:
        """Only the latest file counts: a store that is copied over this one overwrites records, and brings its own."""
        if not (self.files and self.listing_version and self._seal_of(self.files[0]) in self.names):
            return None
        try:
            table = SavedTable(self.folder, self.files[0])
        except UnusableError:
            return None
        return table if table.length >= sizes.MIN_TRUSTED_ARRAYS else None

    def compared(self) -> SavedTable:
        """All of its bytes are at hand."""
        pa.default_memory_pool().release_unused()  # of an earlier table, since the versions take much memory too
        versions = self.store.backend.versions(self.feature)
        table = self._latest()
        is_kept = [_still_valid(table, group, versions) for group in table.groups] if table else []
        arriving = self._arriving(versions)
        versions.clear()
        is_current = table and table.facts["manifest"] == self.manifest.label and all(map(np.all, is_kept))
        if table is None or len(arriving) or not is_current:
            table, is_saved = self._written(table, is_kept, arriving)
            if not is_saved:
                return table
        seal = self._seal_of(table.file)
        if self.listing_version and table.length >= sizes.MIN_TRUSTED_ARRAYS and seal not in self.names:
            self.folder.save(seal, b"")
        self.folder.delete(name for name in self.names if self._is_superseded(name, table.file, seal))
        return table

    def _is_superseded(self, name: str, file: File, seal: str) -> bool:
        return name != seal if name.endswith(".seal") else name != file.name and bool(files_among([name]))

    def _latest(self) -> SavedTable | None:
        for file in self.files:
            try:
                table = SavedTable(self.folder, file, kept_groups=KEPT_GROUPS)
                table.fetch_all()
            except UnusableError:
                continue
            return table if table.facts["kind"] or not table.length else None
        return None

    def _arriving(self, versions: dict[str, str]) -> pa.Table:
        """The arrays that must be read, which it takes out of `versions`. A folder that no id leads to is none."""
        batches = [pa.Table.from_batches([], ARRIVING)]
        while versions:
            arrays = []
            for _ in range(min(sizes.BATCH, len(versions))):
                name, version = versions.popitem()
                clip_id = self.store.id_of(name)
                if self.store.array_name(clip_id) == name:
                    arrays.append((name, encoded(clip_id), version))
            batches.append(_as_table(arrays, ARRIVING))
        return pa.concat_tables(batches)

    def _written(
        self, old: SavedTable | None, is_kept: list[np.ndarray], arriving: pa.Table
    ) -> tuple[SavedTable, bool]:
        """The rows that are kept, and then the new ones in the manifest's order, in which they are mostly asked for."""
        kept_ids = old.columns(["id"])[0].filter(np.concatenate(is_kept)).chunks if old and is_kept else []
        clip_numbers = self._clip_numbers([*kept_ids, *arriving["id"].chunks])
        new_numbers = clip_numbers[len(clip_numbers) - len(arriving) :]
        order = np.argsort(new_numbers, kind="stable")
        new_numbers[:] = new_numbers[order]
        arriving = arriving.take(order)

        kind = (old and old.facts["kind"]) or self._first_kind(arriving)
        scores = [(_score_name(number), SCORE_TYPES[kind or "f"]) for number in range(len(self.columns))]
        schema = pa.schema([*OWN_COLUMNS, *scores])
        writer = TableWriter(schema.append(pa.field(CLIP_NUMBER, pa.int32())), GROUP_ROWS, "zstd", REPETITIVE)
        kept = (old.group(group, tuple(schema.names)).filter(own) for group, own in enumerate(is_kept) if old)
        written = []
        is_always = {"is_whole": True, "timed": True}
        done = 0
        for rows, were_read in itertools.chain(zip(kept, itertools.repeat(None)), self._read(arriving, schema, kind)):
            numbers = clip_numbers[done : done + len(rows if were_read is None else were_read)]
            done += len(numbers)
            written.append(numbers if were_read is None else numbers[were_read])
            writer.write(rows.append_column(CLIP_NUMBER, as_arrow(written[-1])))
            is_always = {name: was and bool(rows[name].to_numpy().all()) for name, was in is_always.items()}
        facts = {
            "kind": kind,
            "manifest": self.manifest.label,
            "is_whole": is_always["is_whole"],
            "is_timed": is_always["timed"],
            "is_aligned": np.array_equal(np.concatenate([[], *written]), np.arange(len(self.manifest))),
        }
        number = 1 + max((file.number for file in files_among(self.names)), default=0)
        file, data = writer.finish(number % 10**8, self.label, "arrays", facts)
        is_saved = self.is_wanted and self.folder.save(file.name, data)
        return SavedTable(self.folder, file, data, KEPT_GROUPS), is_saved

    def _clip_numbers(self, ids: list[pa.Array]) -> np.ndarray:
        import pyarrow.compute as pc

        numbers = pc.index_in(pa.chunked_array(ids, pa.binary()), self.manifest.column("id"))
        return as_numpy(numbers.fill_null(-1))

    def _first_kind(self, arriving: pa.Table) -> str | None:
        records = (self._record(name, clip_id)[1] for name, clip_id, _ in _each_of(arriving))
        first = next(filter(None, records), None)
        return None if first is None else _kind_of(first.row_type)

    def _read(self, arriving: pa.Table, schema: pa.Schema, kind: str | None) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """The rows of each batch, and which of its arrays were still there."""
        arrays: Iterable[tuple[str, str, str]] = _each_of(arriving)
        if len(arriving) > sizes.BATCH:
            arrays = with_progress(arrays, f"Cataloguing {self.feature}", len(arriving), "clips")
        for batch in batched(arrays, sizes.BATCH // 4 or 1):
            rows = read_each(self.store, functools.partial(self._row, kind), batch)
            yield _as_table(list(filter(None, rows)), schema), np.array([row is not None for row in rows])

    def _record(self, name: str, clip_id: str) -> tuple[bytes | None, Record | None]:
        """Its bytes, or None where it has vanished, and the record, or None where it is damaged."""
        data = b""
        try:
            array = self.store.backend.open_array(self.feature, name, whole=bool(self.columns))
            if array is None:
                return None, None
            data = array.metadata
            record = self.store.record_in(self.feature, name, array)
        except DamagedError:
            return data, None
        return data, record if record.id == self.store.stored_id(clip_id) else None

    def _row(self, kind: str | None, array: tuple[str, str, str]) -> tuple[Any, ...] | None:
        name, clip_id, version = array
        data, record = self._record(name, clip_id)
        if data is None:
            return None
        entry: Any = DAMAGED
        scores = None
        times = None
        if record:
            entry = Entry.of(record)
            if entry.damage:
                entry = entry._replace(damage=encoded(entry.damage))
            scores = self._scores(record) if _kind_of(record.row_type) == kind else None
            times = record.times.ravel().tolist() if self.is_shots else None
        if CONTENT_VERSION.fullmatch(version):  # it may have been replaced since it was listed, and come back later
            version = content_version(data)
        own = (name, encoded(clip_id), int(hashes_of([clip_id])[0]), version, content_version(data))
        return (*own, *entry, scores is not None, entry.stamp, times, *(scores or [None] * len(self.columns)))

    def _scores(self, record: Record) -> list[Any] | None:
        if not self.columns:
            return []
        try:
            return summed_up(self.store.read_rows(self.feature, record, np.arange(record.rows)).values, self.columns)
        except (DamagedError, InputError):
            return None  # it is raised again for whoever asks for this clip's scores


def _as_table(rows: Sequence[tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    return pa.table(list(zip(*rows)), schema=schema) if rows else pa.Table.from_batches([], schema)


def _each_of(arriving: pa.Table) -> Iterator[tuple[str, str, str]]:
    """Each array's name, id and version."""
    for batch in arriving.to_batches(sizes.BATCH):
        names, ids, versions = (column.to_pylist() for column in batch.columns)
        yield from zip(names, map(decoded, ids), versions)


def _still_valid(table: SavedTable, group: int, versions: dict[str, str]) -> np.ndarray:
    """Which rows of a group describe their array as it is now. Those arrays are taken out of `versions`."""
    rows = table.group(group, ("name", "version", "content", "is_whole"))
    is_valid = []
    for name, version, content, is_whole in zip(*(column.to_pylist() for column in rows.columns)):
        is_valid.append(is_whole and versions.get(name) in (version, content))
        if is_valid[-1]:
            del versions[name]
    return np.array(is_valid, bool)


def _score_name(number: int) -> str:
    return f"score_{number}"


def _kind_of(row_type: RowType) -> str:
    return np.dtype(row_type.dtype).kind if isinstance(row_type, ArrayRow) else "text"
