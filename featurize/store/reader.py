"""Read a store: its recipes, its manifest, and each clip's rows. `store.py` adds the writing."""

import contextlib
import dataclasses
import functools
import math
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from featurize.clip import Clip, split_name
from featurize.errors import DamagedError, InputError, StorageError, unknown
from featurize.features import Features, RowType, spread_rows
from featurize.files.documents import PathLike
from featurize.files.locations import absolute, is_url
from featurize.recipe import Recipe
from featurize.spans import on_clock_of_span, row_moment, rows_in_span
from featurize.store import checksums, groups, layout, manifest, setups
from featurize.store.backends import backend_for
from featurize.store.catalogue import sizes
from featurize.store.catalogue.entries import Entries, RecordEntries
from featurize.store.catalogue.folder import clips_folder
from featurize.store.manifest_view import Manifest, load_public_ids
from featurize.store.names import METADATA, PRIVATE, SHORTENED, escape, is_feature_name, unescape
from featurize.store.packs.overlay import OpenArray, WithPacks
from featurize.store.record import ChunkReader, Origin, Record
from featurize.traits import traits_of

if TYPE_CHECKING:
    from featurize.store.catalogue.arrays import ArrayTable

NOT_USERS_FILES = {PRIVATE, "lost+found", ".DS_Store"}
SAMPLED_CLIPS = 8  # at each end of the manifest, among which an array is looked for before a feature is listed


class StoreReader:
    """The half of `Store` that changes nothing but its catalogue. It reads the manifest and each recipe once."""

    def __init__(self, location: PathLike, *, saves_catalogue: bool = True) -> None:
        self.location = absolute(location)
        self.backend = WithPacks(backend_for(self.location), self.location)
        self.saves_catalogue = saves_catalogue  # false in a dry run
        self._manifest: Manifest | None = None
        self._recipes: dict[str, Recipe] = {}
        self._noted_recipes: dict[str, Recipe] = {}
        self._row_types: dict[str, RowType] = {}

    # The store as a whole

    def format(self) -> int | None:
        """None where there is no store. Raises InputError for a group that this release cannot read."""
        data = self.backend.get(METADATA)
        if data is None:
            return None
        try:
            version = groups.parse_root(data)
        except ValueError as error:
            self.check_root()
            raise InputError(f"{self.location} is not a featurize store: its {METADATA} gives no format.") from error
        if version > groups.FORMAT_WITH_PACKS:
            raise InputError(f"{self.location} has store format {version}, from a newer release. Upgrade to read it.")
        return version

    def exists(self) -> bool:
        """Raises InputError for a place that holds anything other than a store."""
        if self.format():
            return True
        if not set(self.backend.list("")) - NOT_USERS_FILES:
            return False
        if self.format():  # another run has created it this moment
            return True
        self.check_root()
        raise InputError(f"{self.location} holds other files and is not a store. Name another folder.")

    def check_format(self) -> None:
        """Raises InputError unless this place is empty, or holds a store that this release can read."""
        self.exists()

    @property
    def is_read_only(self) -> bool:
        """Whether it is a zip file, or is a folder that this user may not write to. A store yet to be made is not."""
        path = Path(self.location)
        if is_url(self.location) or not path.exists():
            return False
        return not (path.is_dir() and os.access(path, os.W_OK))

    @property
    def may_save_catalogue(self) -> bool:
        return self.saves_catalogue and not self.is_read_only

    def change_mark(self) -> str | None:
        """A text that changes whenever a feature, an array or a clip enters or leaves. None where that is not known."""
        marks = [self.backend.listing_version(folder) for folder in ("", manifest.FOLDER, *self.features)]
        return None if None in marks else " ".join(map(str, marks))

    def is_root_lost(self) -> bool:
        """Whether this has been a store, whose own `zarr.json` is now deleted or torn."""
        if not self.backend.list(manifest.FOLDER):  # looked at first, because it is written later
            return False
        try:
            groups.parse_root(self.backend.get(METADATA) or b"")
        except ValueError:
            return True
        return False

    def check_root(self) -> None:
        """Raises DamagedError where `is_root_lost`."""
        if self.is_root_lost():
            raise self._damaged(f"the store's own {METADATA}", "it is deleted or torn")

    # Features and clips

    @property
    def features(self) -> list[str]:
        """The names of the features, sorted."""
        names = filter(is_feature_name, self.backend.list(""))
        return [name for name in names if self.backend.get(f"{name}/{METADATA}") is not None]

    def recipe(self, feature: str) -> Recipe:
        """How the feature was made. Its notes describe every run that has added to it.

        Raises InputError for an unknown feature, and DamagedError for a damaged recipe.
        """
        if feature not in self._noted_recipes:
            recipe = self.written_recipe(feature)
            self._noted_recipes[feature] = setups.noted_in(recipe, setups.read(self.backend, feature, recipe))
        return self._noted_recipes[feature]

    def written_recipe(self, feature: str) -> Recipe:
        """The recipe as the feature's first run wrote it, which takes fewer reads than `recipe`."""
        if feature not in self._recipes:
            recipe = self._read_recipe(feature)
            if recipe is None:
                if self.is_recipe_lost(feature):
                    raise self._damaged(f"the feature {feature}", "its recipe is lost")
                raise InputError(f"{self.location}: {unknown('feature', feature, self.features)}")
            self._recipes[feature] = recipe
        return self._recipes[feature]

    def readable_recipes(self) -> dict[str, Recipe]:
        """Each feature's `written_recipe`. A damaged one is left out, for `verify` to report."""
        recipes = {}
        for name in self.features:
            with contextlib.suppress(DamagedError):
                recipes[name] = self.written_recipe(name)
        return recipes

    def features_with_role(self, role: str) -> list[str]:
        """Those whose extractor has declared this role, such as "shots". One that is named after it comes first."""
        names = [name for name, recipe in self.readable_recipes().items() if traits_of(recipe).role == role]
        return sorted(names, key=lambda name: name != role)

    def downstream_of(self, feature: str) -> list[str]:
        """The features that are computed from this one, directly or by way of others."""
        recipes = self.readable_recipes()
        found = [feature]
        for name in found:  # which grows meanwhile
            found += [other for other, recipe in recipes.items() if name in recipe.upstream and other not in found]
        return found[1:]

    def _read_recipe(self, feature: str) -> Recipe | None:
        data = self.backend.get(f"{feature}/{METADATA}") if is_feature_name(feature) else None
        try:
            return None if data is None else groups.parse_feature(data)
        except ValueError as error:
            raise self._damaged(f"the recipe of {feature}", error) from error

    def check_no_recipe_is_lost(self) -> None:
        """Raises DamagedError for a feature that `features` leaves out, because its recipe is gone."""
        for name in sorted(set(self.backend.list("")) - set(self.features)):
            if self.is_recipe_lost(name):
                raise self._damaged(f"the feature {name}", "its recipe is lost")

    def is_recipe_lost(self, feature: str) -> bool:
        """Whether there are arrays under this name, and no recipe. A folder of the user's own has no arrays."""
        if not is_feature_name(feature):
            return False
        has_arrays = any(self.backend.get(f"{feature}/{name}/{METADATA}") for name in self.backend.arrays(feature))
        return has_arrays and self.backend.get(f"{feature}/{METADATA}") is None

    def row_type(self, feature: str) -> RowType | None:
        """What the feature's rows are, or None while no clip has it. Raises InputError for an unknown feature."""
        if feature not in self._row_types:
            self.written_recipe(feature)
            records = (self.record(feature, self.id_of(name)) for name in self._some_arrays(feature))
            if first := next(filter(None, records), None):
                self._row_types[feature] = first.row_type
        return self._row_types.get(feature)

    def first_array(self, feature: str) -> str | None:
        """The name of any one of the feature's arrays. None where it has none."""
        return next(self._some_arrays(feature), None)

    def _some_arrays(self, feature: str) -> Iterator[str]:
        """The feature is listed only once those of the first and last clips of a large store have been given."""
        clips = []
        with contextlib.suppress(DamagedError):
            if (count := len(self.manifest)) >= sizes.MIN_CLIPS:
                numbers = range(count)
                clips = self.manifest.at(sorted({*numbers[:SAMPLED_CLIPS], *numbers[-SAMPLED_CLIPS:]}))
        for name in (self.array_name(clip.id) for clip in clips):
            if self.backend.get(f"{feature}/{name}/{METADATA}") is not None:
                yield name
        yield from sorted(self.backend.arrays(feature))

    @property
    def manifest(self) -> Manifest:
        """The clips by id. Raises DamagedError for a damaged piece that the catalogue does not cover."""
        if self._manifest is None:
            self._manifest = Manifest.load(clips_folder(self.backend, self.may_save_catalogue), self._damaged_piece)
        return self._manifest

    def _damaged_piece(self, key: str) -> DamagedError:
        return self._damaged(f"the manifest piece {key}", "it does not match its digest")

    def clips(self, split: str | None = None) -> list[Clip]:
        """The clips of a split, or all, whether or not they have features. Raises InputError for an unknown split."""
        if not split:
            return list(self.manifest.clips)
        name = split_name(split)
        return [clip for clip in self.manifest.clips if clip.split == name]

    def is_few(self, count: int) -> bool:
        """Whether this many arrays are better read one by one than through the catalogue."""
        return sizes.is_few(count, len(self.manifest))

    def entries(self, feature: str, expected: int | None = None) -> Entries:
        """What the feature's records say. `expected` is about how many clips will be asked about, by default all.

        For many clips, this brings the feature's table in the catalogue up to date. For a few, it lists nothing.
        """
        if self.is_few(len(self.manifest) if expected is None else expected) or feature not in self.readable_recipes():
            return RecordEntries(self, feature)
        from featurize.store.catalogue.arrays import ArrayTable

        return ArrayTable(self, feature, self.manifest)

    def array_table(self, feature: str, manifest: Manifest) -> "ArrayTable":
        """The feature's table in the catalogue, for whole columns with a value for each clip of this manifest."""
        from featurize.store.catalogue.arrays import ArrayTable

        return ArrayTable(self, feature, manifest, trust_seal=True)

    def loose_arrays(self, feature: str) -> int:
        """How many of the feature's arrays are in no pack. It lists them."""
        return len(self.backend.loose_arrays(feature))

    def retired_ids(self) -> set[str]:
        """Those of the clips that have been removed."""
        retired = {self.public_ids.get(clip_id, clip_id) for clip_id in manifest.ever_retired(self.backend)}
        return retired - self.manifest.numbers_of(retired).keys()

    def array_names(self, feature: str) -> set[str]:
        """The `array_name` of each clip that has this feature. It takes one listing."""
        return self.backend.arrays(feature)

    def ids(self, feature: str) -> list[str]:
        """The ids of the clips that have this feature, sorted. Raises InputError for an unknown feature."""
        self.written_recipe(feature)
        return sorted(self.id_of(name) for name in self.backend.arrays(feature))

    def versions(self, feature: str) -> dict[str, str]:
        """Like `ids`, each with a text that changes whenever that clip's rows are written anew."""
        self.written_recipe(feature)
        return {self.id_of(name): version for name, version in sorted(self.backend.versions(feature).items())}

    @functools.cached_property
    def public_ids(self) -> dict[str, str]:
        """By its stored id, the id of each clip that an earlier release named after a secret. See `old_ids.py`."""
        if self._manifest is not None:
            return self._manifest.public_ids
        return load_public_ids(clips_folder(self.backend, may_save=False))

    @functools.cached_property
    def _stored_ids(self) -> dict[str, str]:
        return {public: stored for stored, public in self.public_ids.items()}

    @functools.cached_property
    def _public_ids_by_name(self) -> dict[str, str]:
        return {escape(stored): public for stored, public in self.public_ids.items()}

    def stored_id(self, clip_id: str) -> str:
        """The id in the clip's records, which is nearly always its own."""
        return self._stored_ids.get(clip_id, clip_id)

    def array_name(self, clip_id: str) -> str:
        """The name of the clip's array within each feature."""
        return escape(self.stored_id(clip_id))

    def id_of(self, name: str) -> str:
        """The inverse of `array_name`."""
        if name in self._public_ids_by_name:
            return self._public_ids_by_name[name]
        if SHORTENED in name:
            return self.manifest.id_of_shortened(name) or name
        return unescape(name)

    def has(self, feature: str, clip_id: str) -> bool:
        """Whether the clip has this feature, even with no rows. Raises DamagedError for a damaged record."""
        return self.record(feature, clip_id) is not None

    def record(self, feature: str, clip_id: str) -> Record | None:
        """What is known of the clip's array, or None where there is none. Raises DamagedError for a damaged one."""
        record = self.record_named(feature, escape(clip_id)) if clip_id else None
        if record and record.id != clip_id:
            raise self._damaged(f"{feature} of clip {clip_id!r}", "its record belongs to another clip")
        if record or self.stored_id(clip_id) == clip_id:  # asked last, so that a read needs no manifest
            return record
        record = self.record(feature, self.stored_id(clip_id))
        return record and dataclasses.replace(record, id=clip_id, stored_id=record.id)

    def record_named(self, feature: str, name: str) -> Record | None:
        """Like `record`, by the array's name."""
        data = self.backend.get(f"{feature}/{name}/{METADATA}")
        return None if data is None else self.record_in(feature, name, OpenArray(data))

    def record_in(self, feature: str, name: str, array: OpenArray) -> Record:
        """Raises DamagedError for a damaged one."""
        try:
            record = Record.parse(array.metadata, array.read_chunk, array.is_checked)
            if record.origin.recipe != self.written_recipe(feature).id:
                self._check_unchanged(feature)
                raise ValueError("its record belongs to another recipe")
        except ValueError as error:
            raise self._damaged(f"{feature} of clip {self.id_of(name)!r}", error) from error
        return record

    def read(
        self,
        feature: str,
        clip_id: str,
        max_rows: int | None = None,
        *,
        start: float | None = None,
        end: float | None = None,
    ) -> Features:
        """The clip's rows, checked against their digest.

        With `start` or `end`, in seconds, only the rows that overlap that span are read. With `max_rows`, at most that
        many of them, evenly spread.

        Raises InputError where the clip lacks the feature, and DamagedError for values that fail their check.
        """
        record = self._required_record(feature, clip_id, whole=max_rows is None and start is None and end is None)
        overlapping = _overlapping_rows(record.times, start, end)
        return self.read_rows(feature, record, overlapping[spread_rows(len(overlapping), max_rows)])

    def read_if_present(self, feature: str, clip_id: str) -> Features | None:
        """Like `read`, with None where the clip lacks the feature."""
        record = self._record_to_read(feature, clip_id, whole=True)
        return None if record is None else self.read_rows(feature, record, np.arange(record.rows))

    def read_span(self, feature: str, clip_id: str, start: float | None, end: float | None) -> Features:
        """The rows that were seen or heard between two seconds of a clip, with times that count from `start`.

        Unlike `read`, it gives no row to two spans that lie end to end. There may be none. Raises as `read` does.
        """
        record = self._required_record(feature, clip_id)
        moment = row_moment(self.written_recipe(feature))
        rows = self.read_rows(feature, record, rows_in_span(record.times, start, end, moment))
        return Features(rows.values, on_clock_of_span(rows.times, start, end))

    def view(self, feature: str, clip: Clip) -> Features:
        """The rows of any span of a stored video, such as a shot or a search hit. It needs no array of its own.

        Raises InputError where no stored clip with this feature covers it, and DamagedError as `read` does.
        """
        holder = self.holder_of(feature, clip)
        if holder is None:
            self.written_recipe(feature)
            raise InputError(f"{self.location} has no {feature} for clip {clip.id!r}, or for its video.")
        if not clip.video or (holder.start or 0, holder.end) == (clip.start or 0, clip.end):
            return self.read(feature, holder.id)
        offset = holder.start or 0
        end = None if clip.end is None else clip.end - offset
        return self.read_span(feature, holder.id, (clip.start or 0) - offset, end)

    def holder_of(self, feature: str, clip: Clip) -> Clip | None:
        """The stored clip whose array holds this clip's rows: itself, or the shortest of its video that covers it."""
        public = clip.without_secrets()
        own = self.manifest.get(clip.id)
        if own and (not public.video or own.span() == public.span()) and self.has(feature, own.id):
            return own
        covering = [stored for stored in self.manifest.having("video", [public.video or ""]) if _covers(stored, public)]
        covering.sort(key=lambda stored: (stored.end or math.inf) - (stored.start or 0))
        for stored in covering:
            record = self.record(feature, stored.id)
            if record and record.timed:
                return stored
        return None

    def _record_to_read(self, feature: str, clip_id: str, whole: bool) -> Record | None:
        """For a reader of the clip's rows, or with `whole` of all of them."""
        name = escape(clip_id)
        array = self.backend.open_array(feature, name, whole=whole) if clip_id else None
        record = self.record_in(feature, name, array) if array else None
        return record if record and record.id == clip_id else self.record(feature, clip_id)

    def _required_record(self, feature: str, clip_id: str, whole: bool = False) -> Record:
        record = self._record_to_read(feature, clip_id, whole)
        if record is None:
            self.written_recipe(feature)
            raise InputError(f"{self.location} has no {feature} for clip {clip_id!r}.")
        return record

    def read_rows(self, feature: str, record: Record, rows: np.ndarray) -> Features:
        """The rows with these rising indices. Raises DamagedError unless they are those that `record` describes."""
        try:
            values = self._read_values(feature, record, rows)
        except FileNotFoundError as error:
            raise self._damaged(f"{feature} of clip {record.id!r}", "its chunk is lost") from error
        if values is None:
            raise self._damaged(f"{feature} of clip {record.id!r}", "its values do not match their checksum")
        return Features(values, record.times[rows])

    def _read_values(self, feature: str, record: Record, rows: np.ndarray) -> np.ndarray | None:
        """None where they fail their check."""
        read_chunk = self._chunk_reader(feature, record)
        row_bytes = layout.row_bytes(record.row_type)
        if row_bytes is not None and len(rows) < record.rows:
            blocks = list(read_chunk((rows * row_bytes).tolist(), row_bytes))
            if list(map(zlib.crc32, blocks)) != record.row_crc32[rows].tolist():
                return None
            return layout.decode(b"".join(blocks), record.row_type)
        # One byte more than there should be shows a chunk that has grown.
        (chunk,) = read_chunk([0], record.size + layout.CRC_BYTES + 1)
        if not checksums.match([chunk], record.size, record.sha256):
            return None
        values = layout.decode(memoryview(chunk)[: record.size], record.row_type)
        return values if len(rows) == record.rows else values[rows]

    def chunk_blocks(self, feature: str, record: Record) -> Iterator[bytes]:
        """An array's chunk as it is stored, unchecked. Raises FileNotFoundError where it is lost."""
        starts = range(0, record.size + layout.CRC_BYTES, layout.BLOCK_BYTES)
        return self._chunk_reader(feature, record)(starts, layout.BLOCK_BYTES)

    def _chunk_reader(self, feature: str, record: Record) -> ChunkReader:
        return record.read_chunk or functools.partial(self.backend.ranges, _chunk_key(feature, record))

    def is_current(self, feature: str, clip_id: str, origin: Origin) -> bool:
        """Whether the clip has rows of this origin."""
        try:
            record = self.record(feature, clip_id)
        except DamagedError:
            return False
        return record is not None and record.origin.agrees_with(origin)

    # Errors

    def _damaged(self, what: str, why: object) -> DamagedError:
        return DamagedError(
            f"{self.location}: {what} is damaged: {why}. Run `featurize verify --repair`, then extract again."
        )

    def _check_unchanged(self, feature: str) -> None:
        key = groups.values_key(self.written_recipe(feature))
        data = self.backend.get(f"{feature}/{METADATA}")
        try:
            is_unchanged = data is not None and groups.holds_same_values(data, key)
        except ValueError as error:
            raise self._damaged(f"the recipe of {feature}", error) from error
        if not is_unchanged:
            raise self._changed(feature)

    def _changed(self, feature: str) -> StorageError:
        return StorageError(
            f"Another command has removed {feature} from {self.location}, or begun it anew with another recipe,"
            " since this one opened the store. Start again."
        )


def _covers(whole: Clip, part: Clip) -> bool:
    """For two clips of one video."""
    return (whole.start or 0) <= (part.start or 0) and (part.end or math.inf) <= (whole.end or math.inf)


def _overlapping_rows(times: np.ndarray, start: float | None, end: float | None) -> np.ndarray:
    overlaps = np.ones(len(times), bool)
    if start is not None:
        overlaps &= (times[:, 1] > start) | (times[:, 0] >= start)  # a row may last no time
    if end is not None:
        overlaps &= times[:, 0] < end
    return np.flatnonzero(overlaps)


def _chunk_key(feature: str, record: Record) -> str:
    return f"{feature}/{escape(record.stored_id or record.id)}/{layout.chunk_name(record.row_type)}"
