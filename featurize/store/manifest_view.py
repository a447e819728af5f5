"""The manifest as a mapping, which builds only the clips that are asked for.

It is a table from the catalogue, which covers the manifest's first pieces, and a tail of the clips that later pieces
have changed or added. A tail that grows long is folded into the table. A small store has a tail alone.
"""

import bisect
import copy
import functools
import io
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from featurize.batches import batched
from featurize.clip import Clip
from featurize.redaction import without_secrets
from featurize.store import manifest
from featurize.store.catalogue import sizes
from featurize.store.catalogue.folder import File, Folder, UnusableError, files_among, label_of
from featurize.store.catalogue.keys import KEYS, Key, folded
from featurize.store.decisions import whole_id_of
from featurize.store.names import MAX_NAME, SHORTENED, escape
from featurize.store.old_ids import has_secret_ids
from featurize.store.pieces import PieceLog
from featurize.store.splits import followers

if TYPE_CHECKING:
    from featurize.store.catalogue.clips import ClipRows

Numbered = dict[int, Clip]  # by each clip's number, which is its place in the store's order
MIN_SHORTENED_BYTES = MAX_NAME // 3  # of an id whose array's name may be shortened


class Manifest(Mapping[str, Clip]):
    """A store's clips by id, in the order of their arrival. It never changes, and is safe to share between threads.

    Make it with `load`. `damaged` gives the error that is raised for a damaged piece.
    """

    def __init__(self, folder: Folder, damaged: Callable[[str], Exception]) -> None:
        self.pieces: list[str] = []
        self.public_ids: dict[str, str] = {}  # see `old_ids.py`
        self._folder = folder
        self._damaged = damaged
        self._log = PieceLog(folder.backend, manifest.FOLDER)
        self._table: ClipRows | None = None
        self._is_table_new = False  # whether it has been folded since it was saved
        self._changed: Numbered = {}  # the table's rows that no longer hold
        self._added: dict[str, Clip] = {}
        self._cache: dict[str, Any] = {}

    # Looking clips up

    def __len__(self) -> int:
        return self._table_length + len(self._added)

    @property
    def _table_length(self) -> int:
        return len(self._table) if self._table else 0

    def __getitem__(self, clip_id: str) -> Clip:
        if clip_id in self._added:
            return self._added[clip_id]
        if isinstance(clip_id, str):
            for clip in self._in_table([clip_id]).values():
                return clip
        raise KeyError(clip_id)

    def find(self, clip_ids: Iterable[str]) -> dict[str, Clip]:
        """Those of these clips that are listed, in the store's order."""
        wanted = set(clip_ids)
        found = {clip.id: clip for clip in self._in_table(wanted).values()}
        return found | {clip_id: self._added[clip_id] for clip_id in self._added_numbers(wanted)}

    def numbers_of(self, clip_ids: Iterable[str]) -> dict[str, int]:
        """The number of each of these clips that is listed, in the store's order."""
        wanted = set(clip_ids)
        numbers = {}
        if self._table and wanted:
            rows = self._table.candidates("folded_id", map(folded, wanted))
            numbers = {clip_id: row for row, clip_id in zip(rows, self._table.ids(rows)) if clip_id in wanted}
        return numbers | self._added_numbers(wanted)

    def _added_numbers(self, clip_ids: set[str]) -> dict[str, int]:
        if "added numbers" not in self._cache:
            self._cache["added numbers"] = dict(zip(self._added, itertools.count(self._table_length)))
        numbers = self._cache["added numbers"]
        return {clip_id: numbers[clip_id] for clip_id in sorted(numbers.keys() & clip_ids, key=numbers.get)}

    def at(self, numbers: Sequence[int]) -> list[Clip]:
        """The clips with these rising numbers."""
        first_added = bisect.bisect_left(numbers, self._table_length)
        rows = numbers[:first_added]
        clips = list(map(self._changed.get, rows, self._table.clips(rows))) if self._table and rows else []
        if "added" not in self._cache:
            self._cache["added"] = list(self._added.values())
        return clips + [self._cache["added"][number - self._table_length] for number in numbers[first_added:]]

    def ids_at(self, numbers: Sequence[int]) -> Iterator[str]:
        """Like `at`, for their ids alone."""
        first_added = bisect.bisect_left(numbers, self._table_length)
        if self._table:
            for rows in sizes.in_batches(numbers[:first_added]):
                yield from self._table.ids(rows)
        yield from (clip.id for clip in self.at(numbers[first_added:]))

    def having(self, key: Key, values: Iterable[str | None]) -> list[Clip]:
        """The clips that have one of these values for a key of `catalogue/keys.py`, in the store's order."""
        return _in_order(self._having(key, values))

    def count_having(self, key: Key, values: Iterable[str | None]) -> int:
        """At least the length of `having`, and seldom more. It builds no clip."""
        wanted = _as_keys(key, values)
        in_tail = self._tail_by(key)
        count = sum(len(in_tail[value]) for value in in_tail.keys() & wanted)
        return count + (len(self._table.candidates(key, wanted)) if self._table else 0)

    def spans_of(self, clip_ids: Iterable[str]) -> Numbered:
        """The clips whose ids are one of these, with or without a span's label."""
        wanted = set(clip_ids)
        if not wanted:
            return {}
        found = self._having("folded_id", wanted) | self._having("folded_name", wanted)
        return {number: clip for number, clip in found.items() if clip.id in wanted or whole_id_of(clip) in wanted}

    def starting_with(self, prefixes: Iterable[str]) -> list[Clip]:
        """The clips whose ids start with one of these, in the store's order. It reads every id."""
        return self._with_ids_like(tuple(prefixes), 0)

    def id_of_shortened(self, name: str) -> str | None:
        """That of the clip whose array has this shortened name."""
        if "shortened" not in self._cache:
            ids = {escape(clip.id): clip.id for clip in self._with_ids_like(("",), MIN_SHORTENED_BYTES)}
            self._cache["shortened"] = {own: clip_id for own, clip_id in ids.items() if SHORTENED in own}
        return self._cache["shortened"].get(name)

    def _with_ids_like(self, prefixes: tuple[str, ...], min_bytes: int) -> list[Clip]:
        rows = self._table.with_ids_like(prefixes, min_bytes) if self._table and prefixes else []
        return self.at(rows) + [clip for clip in self._added.values() if clip.id.startswith(prefixes)]

    def _in_table(self, clip_ids: Iterable[str]) -> Numbered:
        if not self._table:
            return {}
        wanted = set(clip_ids)
        rows = self._table.candidates("folded_id", map(folded, wanted)) if wanted else []
        return {row: clip for row, clip in zip(rows, self.at(rows)) if clip.id in wanted}

    def _having(self, key: Key, values: Iterable[str | None]) -> Numbered:
        wanted = _as_keys(key, values)
        found = {}
        if self._table and wanted:
            rows = [row for row in self._table.candidates(key, wanted) if row not in self._changed]
            key_of = KEYS[key]
            found = {row: clip for row, clip in zip(rows, self._table.clips(rows)) if key_of(clip) in wanted}
        in_tail = self._tail_by(key)
        for value in in_tail.keys() & wanted:
            found |= in_tail[value]
        return found

    def _tail_by(self, key: Key) -> Mapping[str | None, Numbered]:
        if key not in self._cache:
            index: dict[str | None, Numbered] = defaultdict(dict)
            for number, clip in [*self._changed.items(), *enumerate(self._added.values(), self._table_length)]:
                index[KEYS[key](clip)][number] = clip
            self._cache[key] = index
        return self._cache[key]

    # All clips

    def __iter__(self) -> Iterator[str]:
        return self.ids_at(range(len(self)))

    def batches(self) -> Iterator[list[Clip]]:
        """All clips in order. It keeps none of them."""
        return map(self.at, sizes.in_batches(range(len(self))))

    def values(self) -> Iterator[Clip]:  # type: ignore[override]  # a view would look each clip up
        return itertools.chain.from_iterable(self.batches())

    def items(self) -> Iterator[tuple[str, Clip]]:  # type: ignore[override]
        return ((clip.id, clip) for clip in self.values())

    @property
    def clips(self) -> list[Clip]:
        """All clips, which it keeps from then on."""
        if "clips" not in self._cache:
            self._cache["clips"] = list(self.values())
        return self._cache["clips"]

    def column(self, name: str) -> Any:
        """One of the columns in `catalogue/clips.py`, in Arrow, with a value for each clip."""
        from featurize.store.catalogue.clips import ClipRows

        return (self._table or ClipRows.empty()).column(name, self._changed, list(self._added.values()))

    @property
    def has_spans(self) -> bool:
        """Whether a clip has a start or an end."""
        tail = (*self._changed.values(), *self._added.values())
        if any(clip.start is not None or clip.end is not None for clip in tail):
            return True
        return self._table is not None and not (self._table.is_null("start") and self._table.is_null("end"))

    @property
    def label(self) -> str:
        """The same for two manifests only if each clip has the same number in both."""
        return label_of(self.pieces)

    # Changes

    def news(self, clips: Sequence[Clip]) -> list[Clip]:
        """The lines by which these clips change it. They include stored spans that follow a video's new split."""
        known = self.find(clip.id for clip in clips)
        arriving = manifest.as_they_arrive(known, clips)
        relatives = self.families([clip for clip in arriving.values() if clip.split])
        lines = arriving | followers(arriving.values(), relatives)
        known |= relatives
        return [clip for clip in lines.values() if not manifest.is_listed(clip, known.get(clip.id))]

    def families(self, clips: Sequence[Clip]) -> dict[str, Clip]:
        """The stored clips that may be of the same videos as these, and the clips after which those are named."""
        if not self:
            return {}
        names = {*map(whole_id_of, clips), *(clip.id for clip in clips)}
        found = self.spans_of(names)
        videos = {without_secrets(clip.video) for clip in (*clips, *found.values()) if clip.video}
        found |= self._having("video", videos)
        other_names = {name for clip in found.values() for name in (clip.id, whole_id_of(clip))} - names
        found |= self.spans_of(other_names)
        return {clip.id: clip for clip in _in_order(found)}

    def with_piece(self, key: str, piece: bytes) -> "Manifest":
        """The manifest with a piece that has just been written."""
        later = copy.copy(self)
        later._changed = dict(self._changed)
        later._added = dict(self._added)
        later.pieces = list(self.pieces)
        later._apply_piece(key, piece)
        return later

    def _apply_piece(self, key: str, piece: bytes) -> None:
        self.pieces.append(key)
        for batch in batched(io.BytesIO(piece), sizes.BATCH):
            self._apply(json.loads(b"[%b]" % b",".join(batch)))

    def _apply(self, lines: list[manifest.Line]) -> None:
        self._cache = {}
        for line in lines:
            line["id"] = self.public_ids.get(line["id"], line["id"])
        stored = self._in_table(line["id"] for line in lines)
        rows = {clip.id: row for row, clip in stored.items()}
        removed = []
        for line in lines:
            clip_id = line["id"]
            if line.get("retired"):
                self._added.pop(clip_id, None)
                if clip_id in rows:
                    removed.append(rows.pop(clip_id))
            elif clip_id in rows:
                row = rows[clip_id]
                self._changed[row] = stored[row] = manifest.merge(stored[row], manifest.clip_of(line))
            else:
                self._added[clip_id] = manifest.merge(self._added.get(clip_id), manifest.clip_of(line))
        self._cache = {}
        if removed or self._tail_length >= sizes.BATCH:  # a removal gives all later clips other numbers
            self._fold(removed)

    @property
    def _tail_length(self) -> int:
        return len(self._changed) + len(self._added)

    def _fold(self, removed: Sequence[int] = ()) -> None:
        from featurize.store.catalogue.clips import ClipRows

        table = self._table or ClipRows.empty()
        self._table = table.with_changes(self._changed, list(self._added.values()), removed)
        self._is_table_new = True
        self._changed = {}
        self._added = {}
        self._cache = {}

    # The catalogue

    @classmethod
    def load(cls, folder: Folder, damaged: Callable[[str], Exception]) -> "Manifest":
        """It saves a new table where the one that it finds, if any, leaves a long tail."""
        loaded = cls(folder, damaged)
        keys = loaded._log.keys()
        for number, files in itertools.groupby(_covering(folder, keys), lambda file: file.number):
            if loaded._open(keys[:number], list(files)):
                break
        return loaded._with_pieces(keys).saved()

    def _open(self, keys: list[str], files: list[File]) -> bool:
        from featurize.store.catalogue.clips import ClipRows

        try:
            self._table = ClipRows.open(self._folder, files, functools.partial(self._rebuilt_table, keys, files))
        except UnusableError:
            self._folder.delete(file.name for file in files if len(files) > 1)  # the other may be on its way
            return False
        self.pieces = keys
        return True

    def _rebuilt_table(self, keys: list[str], unusable: list[File]) -> "ClipRows":
        self._folder.delete(file.name for file in unusable)
        rebuilt = Manifest(self._folder, self._damaged)._with_pieces(keys)
        rebuilt._fold()
        table = rebuilt.saved()._table
        assert table is not None
        return table

    def _with_pieces(self, keys: list[str]) -> "Manifest":
        """While it is loaded. `keys` start with those that it has."""
        for key in keys[len(self.pieces) :]:
            piece = self._log.get(key)
            if piece is None:
                raise self._damaged(key)
            if not self.public_ids and has_secret_ids(piece):
                # Which ids these clips get depends on all lines, and no table may hold a secret.
                renamed = Manifest(self._folder, self._damaged)
                renamed.public_ids = manifest.read_public_ids(self._log, keys)
                return renamed._with_pieces(keys)
            self._apply_piece(key, piece)
        return self

    @property
    def is_worth_saving(self) -> bool:
        is_behind = self._is_table_new or self._tail_length >= sizes.longest_tail(len(self))
        return is_behind and self._folder.may_save and not self.public_ids

    def saved(self) -> "Manifest":
        """The same clips. Where that is worth it, they are now one table, which the catalogue has too."""
        if not self.is_worth_saving:
            return self
        later = copy.copy(self)
        later._fold()
        assert later._table is not None
        earlier = files_among(self._folder.names())
        later._table, written = later._table.save(self._folder, len(self.pieces), self.label)
        later._is_table_new = False
        if len(written) > 1:
            self._delete_superseded([file for file in earlier if file not in written])
        return later

    def _delete_superseded(self, files: list[File]) -> None:
        """The table before this one stays, for those who are reading it, and in case a late piece sorts before ours."""
        keys = self._log.keys()
        valid = [file for file in files if _covers(file, keys)]
        previous = max((file.number for file in valid if file.number < len(self.pieces)), default=None)
        kept = {file for file in valid if file.number == previous or file.number >= len(self.pieces)}
        self._folder.delete(file.name for file in files if file not in kept)


def load_public_ids(folder: Folder) -> dict[str, str]:
    """As `Manifest.public_ids`. It reads no table: one is saved only for pieces that need none."""
    log = PieceLog(folder.backend, manifest.FOLDER)
    keys = log.keys()
    checked = max((file.number for file in _covering(folder, keys)), default=0)
    return manifest.read_public_ids(log, keys, checked)


def _covering(folder: Folder, keys: list[str]) -> list[File]:
    """The files that were made from the first of these pieces. Those that cover most come first."""
    return [file for file in files_among(folder.names()) if _covers(file, keys)] if keys else []


def _covers(file: File, keys: list[str]) -> bool:
    return file.number <= len(keys) and file.label == label_of(keys[: file.number])


def _in_order(clips: Numbered) -> list[Clip]:
    return [clips[number] for number in sorted(clips)]


def _as_keys(key: Key, values: Iterable[str | None]) -> set[str | None]:
    return set(values) if key == "video" else {value and folded(value) for value in values}
