"""Read and write Features by feature and clip."""

import hashlib
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from featurize.clip import Clip, check_distinct, split_name
from featurize.errors import DamagedError, InputError, StorageError, unknown
from featurize.features import Features, RowType, spread_rows
from featurize.files.documents import PathLike
from featurize.files.locations import absolute
from featurize.recipe import Recipe
from featurize.store import checksums, groups, layout, manifest, setups
from featurize.store.backends import backend_for
from featurize.store.backends.base import Destination
from featurize.store.inventory import Inventory
from featurize.store.names import METADATA, PRIVATE, SHORTENED, array_key, escape, is_feature_name, unescape
from featurize.store.pieces import PieceLog
from featurize.store.record import Origin, Record
from featurize.store.writer import ArrayWriter

if TYPE_CHECKING:
    from featurize.store.dataset import StoreDataset

RECIPE_COPIES = f"{PRIVATE}/recipes"
NOT_USERS_FILES = {PRIVATE, "lost+found", ".DS_Store"}
BLOCK_BYTES = 16 << 20


class Store:
    """The features of many clips. Made by `open_store`, and safe to share between threads and forked processes.

    Its manifest and recipes are read once. Open it again to see those of a later run.
    The public members are `features`, `recipe`, `row_type`, `clips`, `ids`, `has`, `read` and `dataset`.
    """

    def __init__(self, location: PathLike) -> None:
        self.location = absolute(location)
        self.backend = backend_for(self.location)
        self._manifest: dict[str, Clip] | None = None
        self._recipes: dict[str, Recipe] = {}
        self._noted_recipes: dict[str, Recipe] = {}
        self._is_upgraded = False

    def __repr__(self) -> str:
        return f"Store({self.location!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.location,)

    # Reading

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
                raise InputError(f"{self.location}: {unknown('feature', feature, self.features)}")
            self._recipes[feature] = recipe
        return self._recipes[feature]

    def _read_recipe(self, feature: str) -> Recipe | None:
        data = self.backend.get(f"{feature}/{METADATA}") if is_feature_name(feature) else None
        try:
            return None if data is None else groups.parse_feature(data)
        except ValueError as error:
            raise self._damaged(f"the recipe of {feature}", error) from error

    def row_type(self, feature: str) -> RowType | None:
        """What the feature's rows are, or None while no clip has it. Raises InputError for an unknown feature."""
        for clip_id in self.ids(feature):
            if record := self.record(feature, clip_id):
                return record.row_type
        return None

    @property
    def manifest(self) -> dict[str, Clip]:
        if self._manifest is None:
            found = manifest.read(self.backend)
            if found.damaged_pieces:
                raise self._damaged(f"the manifest piece {found.damaged_pieces[0]}", "it does not match its digest")
            self._manifest = found.clips
        return self._manifest

    def clips(self, split: str | None = None) -> list[Clip]:
        """The clips of a split, or all, whether or not they have features. Raises InputError for an unknown split."""
        if not split:
            return list(self.manifest.values())
        name = split_name(split)
        return [clip for clip in self.manifest.values() if clip.split == name]

    def ids(self, feature: str) -> list[str]:
        """The ids of the clips that have this feature, sorted. Raises InputError for an unknown feature."""
        self.written_recipe(feature)
        return sorted(self._id_of(name) for name in self.backend.arrays(feature))

    def _id_of(self, name: str) -> str:
        if SHORTENED in name:
            return next((clip_id for clip_id in self.manifest if escape(clip_id) == name), name)
        return unescape(name)

    def has(self, feature: str, clip_id: str) -> bool:
        """Whether the clip has this feature, even with no rows. Raises DamagedError for a damaged record."""
        return self.record(feature, clip_id) is not None

    def record(self, feature: str, clip_id: str) -> Record | None:
        record = self.record_named(feature, escape(clip_id)) if clip_id else None
        if record and record.id != clip_id:
            raise self._damaged(f"{feature} of clip {clip_id!r}", "its record belongs to another clip")
        return record

    def record_named(self, feature: str, name: str) -> Record | None:
        """Like `record`, by the array's name."""
        data = self.backend.get(f"{feature}/{name}/{METADATA}")
        if data is None:
            return None
        try:
            record = Record.parse(data)
            if record.origin.recipe != self.written_recipe(feature).id:
                self._check_unchanged(feature)
                raise ValueError("its record belongs to another recipe")
        except ValueError as error:
            raise self._damaged(f"{feature} of clip {unescape(name)!r}", error) from error
        return record

    def read(self, feature: str, clip_id: str, max_rows: int | None = None) -> Features:
        """The clip's rows, checked against their digest. With `max_rows`, at most that many, evenly spread.

        Raises InputError where the clip lacks the feature, and DamagedError for values that fail their check.
        """
        record = self.record(feature, clip_id)
        if record is None:
            self.written_recipe(feature)
            raise InputError(f"{self.location} has no {feature} for clip {clip_id!r}.")
        rows = spread_rows(record.rows, max_rows)
        try:
            values = self._read_values(feature, record, rows)
        except FileNotFoundError as error:
            raise self._damaged(f"{feature} of clip {clip_id!r}", "its chunk is lost") from error
        if values is None:
            raise self._damaged(f"{feature} of clip {clip_id!r}", "its values do not match their checksum")
        return Features(values, record.times[rows])

    def _read_values(self, feature: str, record: Record, rows: np.ndarray) -> np.ndarray | None:
        """None where they fail their check."""
        key = _chunk_key(feature, record)
        row_bytes = layout.row_bytes(record.row_type)
        if row_bytes is not None and len(rows) < record.rows:
            blocks = list(self.backend.ranges(key, (rows * row_bytes).tolist(), row_bytes))
            if list(map(zlib.crc32, blocks)) != record.row_crc32[rows].tolist():
                return None
            return layout.decode(b"".join(blocks), record.row_type)
        # One byte more than there should be shows a chunk that has grown.
        (chunk,) = self.backend.ranges(key, [0], record.size + layout.CRC_BYTES + 1)
        if not checksums.match([chunk], record.size, record.sha256):
            return None
        values = layout.decode(memoryview(chunk)[: record.size], record.row_type)
        return values if len(rows) == record.rows else values[rows]

    def chunk_blocks(self, feature: str, record: Record) -> Iterator[bytes]:
        """An array's chunk as it is stored, unchecked. Raises FileNotFoundError where it is lost."""
        starts = range(0, record.size + layout.CRC_BYTES, BLOCK_BYTES)
        return self.backend.ranges(_chunk_key(feature, record), starts, BLOCK_BYTES)

    def dataset(
        self, features: Iterable[str] | None = None, split: str | None = None, max_rows: int | None = None
    ) -> "StoreDataset":
        """A PyTorch dataset of the split's clips that have all of these features, by default all of the store's.

        An item is a clip and its `Features` by name. Give the dataset's `collate` to a DataLoader as `collate_fn`.
        Raises InputError for an unknown feature or split.
        """
        from featurize.store.dataset import StoreDataset

        if features is None:
            features = self.features
        return StoreDataset(self, [features] if isinstance(features, str) else list(features), split, max_rows)

    def _damaged(self, what: str, why: object) -> DamagedError:
        return DamagedError(
            f"{self.location}: {what} is damaged: {why}. Run `featurize verify --repair`, then extract again."
        )

    # The store as a whole

    def format(self) -> int | None:
        """None where there is no store. Raises InputError for a group that this release cannot read."""
        data = self.backend.get(METADATA)
        if data is None:
            return None
        try:
            version = groups.parse_root(data)
        except ValueError as error:
            raise InputError(f"{self.location} is not a featurize store: its {METADATA} gives no format.") from error
        if version > groups.FORMAT:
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
        raise InputError(f"{self.location} holds other files and is not a store. Name another folder.")

    def create(self) -> None:
        if not self.exists():
            self.backend.put(METADATA, groups.dump_root())
        self.backend.sweep()

    def _upgrade(self) -> None:
        """Called before writing what an earlier release would misread, so that it refuses the store instead."""
        if not self._is_upgraded:
            root = self.backend.get(METADATA)
            if root and groups.parse_root(root) < groups.FORMAT:
                self.backend.put(METADATA, groups.upgraded_root(root))
            self._is_upgraded = True

    def flush(self) -> None:
        """End a command that wrote: note what the store now holds, so that `verify` would miss it."""
        inventory = Inventory(self.backend)
        keys = PieceLog(self.backend, manifest.FOLDER).keys()
        for feature in self.features:
            keys.append(f"{feature}/{METADATA}")
            keys += [f"{feature}/{name}" for name in self.backend.arrays(feature)]
            self._keep_copy_of_recipe(feature)
        inventory.add(keys)

    def _keep_copy_of_recipe(self, feature: str) -> None:
        data = self.backend.get(f"{feature}/{METADATA}") or b""
        try:
            groups.parse_feature(data)
        except ValueError:
            return  # the copy that is there may be the only whole one
        if self.backend.get(f"{RECIPE_COPIES}/{feature}.json") != data:
            self.backend.put(f"{RECIPE_COPIES}/{feature}.json", data)

    # Writing features

    def _check_case(self, feature: str) -> None:
        """Refuses a name that many file systems would take for another feature's."""
        for name in self.features:
            if name != feature and name.lower() == feature.lower():
                raise InputError(f"{self.location} has the feature {name}; {feature} differs by letter case alone.")

    def check_recipe(self, feature: str, recipe: Recipe) -> None:
        """Raises InputError unless rows of this recipe may be stored under this name."""
        self._check_case(feature)
        if feature not in self.features:
            if self.backend.arrays(feature):
                raise self._damaged(f"the feature {feature}", "its recipe is lost")
        elif difference := groups.conflict(self.written_recipe(feature), recipe):
            raise InputError(
                f"{self.location} holds {feature} made by another recipe ({difference})."
                f" Use another feature name or store, or replace it with --recompute {feature}."
            )

    def add_feature(self, feature: str, recipe: Recipe) -> None:
        self.check_recipe(feature, recipe)
        if feature not in self.features:
            self._upgrade()
            self._forget_feature(feature)
            self.backend.create_group(feature, groups.values_key(recipe), groups.dump_feature(recipe))
            self.check_recipe(feature, recipe)  # another run may have been first

    def remove_feature(self, feature: str) -> None:
        self._check_case(feature)
        self._forget_feature(feature)
        self.backend.remove(feature)
        self.backend.remove(setups.folder_of(feature))
        self.backend.remove(f"{RECIPE_COPIES}/{feature}.json")

    def _forget_feature(self, feature: str) -> None:
        Inventory(self.backend).remove([feature])
        self._recipes.pop(feature, None)
        self._noted_recipes.pop(feature, None)

    def add_setup(self, feature: str, setup: setups.Setup) -> None:
        setups.add(self.backend, feature, self.written_recipe(feature), setup)
        self._noted_recipes.pop(feature, None)

    def expect_recipes(self, recipes: Mapping[str, Recipe]) -> None:
        """Raises StorageError, now and at each later commit, unless the features still have these recipes."""
        self._recipes.update(recipes)
        for feature in recipes:
            self._check_unchanged(feature)

    def _check_unchanged(self, feature: str) -> None:
        now = self._read_recipe(feature)
        if now is None or groups.conflict(self.written_recipe(feature), now):
            raise self._changed(feature)

    def _changed(self, feature: str) -> StorageError:
        return StorageError(
            f"Another command has removed {feature} from {self.location}, or begun it anew with another recipe,"
            " since this one opened the store. Start again."
        )

    # Writing clips

    def check_ids(self, clips: list[Clip]) -> None:
        check_distinct((self.manifest | {clip.id: clip for clip in clips}).values(), self.location)

    def add_clips(self, clips: list[Clip]) -> None:
        self.check_ids(clips)
        known = self.manifest
        news = manifest.news(known, clips)
        if news:
            self._upgrade()
            manifest.add(self.backend, news)
            self._manifest = known | {clip.id: manifest.merge(known.get(clip.id), clip) for clip in news}

    def remove_clips(self, clip_ids: list[str], features: list[str], *, retire: bool) -> None:
        """Delete these features of these clips. With `retire`, the clips then leave the manifest."""
        names = set(map(escape, clip_ids))
        keys = [f"{feature}/{name}" for feature in features for name in sorted(names)]
        Inventory(self.backend).remove(keys)
        for feature in features:
            for name in sorted(names & self.backend.arrays(feature)):
                self.backend.remove(f"{feature}/{name}")
        if retire and clip_ids:
            self._upgrade()
            manifest.retire(self.backend, clip_ids)
            self._manifest = None

    def is_current(self, feature: str, clip_id: str, origin: Origin) -> bool:
        """Whether the clip has rows of this origin."""
        try:
            record = self.record(feature, clip_id)
        except DamagedError:
            return False
        return record is not None and record.origin.key == origin.key

    def writer(self, feature: str, clip_id: str, origin: Origin, row_type: RowType) -> ArrayWriter:
        """Raises StorageError, now or at the commit, where the feature's recipe is no longer that of `origin`."""
        recipe = self.written_recipe(feature)
        if recipe.id != origin.recipe:
            raise self._changed(feature)
        self._upgrade()
        destination = Destination(
            feature=feature,
            name=escape(clip_id),
            chunk_name=layout.chunk_name(row_type),
            feature_key=groups.values_key(recipe),
            content_key=hashlib.sha256(f"{origin.key} {groups.values_key(recipe)} {row_type}".encode()).hexdigest(),
            check_feature=lambda: self._check_unchanged(feature),
            is_done=lambda: self.is_current(feature, clip_id, origin),
        )
        return ArrayWriter(self.backend.draft(destination), clip_id, origin, row_type)

    def copy_array(self, feature: str, source: "Store", source_feature: str, clip_id: str) -> bool:
        """Says whether there was anything to copy. Raises DamagedError for an array that fails its check."""
        record = source.record(source_feature, clip_id)
        if record is None or self.is_current(feature, clip_id, record.origin):
            return False
        writer = self.writer(feature, clip_id, record.origin, record.row_type)
        try:
            is_whole = writer.commit_copy(record, source.chunk_blocks(source_feature, record))
        except FileNotFoundError:
            is_whole = False
        if not is_whole:
            writer.discard()
            raise source._damaged(f"{source_feature} of clip {clip_id!r}", "its values are lost or changed")
        return True


def _chunk_key(feature: str, record: Record) -> str:
    return f"{array_key(feature, record.id)}/{layout.chunk_name(record.row_type)}"


def open_store(location: PathLike) -> Store:
    """Open a store's folder, a packed store, or an `s3://` URL, for reading.

    Raises InputError where there is no store, or one from a newer release, and StorageError where it is out of reach.
    """
    store = Store(location)
    if store.format() is None:
        raise InputError(f"There is no store at {os.fspath(location)}. `featurize extract` or `import` makes one.")
    return store
