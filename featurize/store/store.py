"""The store, and all that changes it. It inherits its reading from `reader.py`."""

import contextlib
import functools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featurize.clip import Clip, check_distinct
from featurize.errors import DamagedError, InputError, argument
from featurize.features import RowType
from featurize.files.cache import key_of
from featurize.files.documents import PathLike
from featurize.files.locations import is_url
from featurize.recipe import Recipe, video_filters_of, with_upstream
from featurize.store import groups, inventory, layout, manifest, runs, setups
from featurize.store.backends.base import Destination
from featurize.store.catalogue import sizes
from featurize.store.catalogue.folder import arrays_folder
from featurize.store.decisions import Decisions
from featurize.store.inventory import Inventory
from featurize.store.joining import JoinedFeatures, Joiner, RowLayout, joiners_for
from featurize.store.names import METADATA, PRIVATE
from featurize.store.pieces import PieceLog
from featurize.store.reader import StoreReader
from featurize.store.record import Origin, Record
from featurize.store.sources import ReadingLog
from featurize.store.staleness import replaced_ids
from featurize.store.writer import ArrayWriter
from featurize.traits import traits_of

if TYPE_CHECKING:
    from featurize.store.dataset import StoreDataset

RECIPE_COPIES = f"{PRIVATE}/recipes"
OUTDATED = f"{PRIVATE}/outdated"  # stale arrays, which no reader sees


class Store(StoreReader):
    """The features of many clips. Made by `open_store`, and safe to share between threads and forked processes.

    Its manifest and recipes are read once. Open it again to see those of a later run.
    The public members are `features`, `recipe`, `row_type`, `clips`, `ids`, `has`, `read`, `view`, `join`
    and `dataset`.
    """

    def __init__(self, location: PathLike, *, saves_catalogue: bool = True) -> None:
        super().__init__(location, saves_catalogue=saves_catalogue)
        self._arrays_written: Counter[str] = Counter()  # by feature, as far as their markers have been listed
        self._least_format = 0
        self._replaced_ids: dict[str, set[str]] = {}

    def __repr__(self) -> str:
        return f"Store({self.location!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.location,)

    def current_ids(self, feature: str) -> list[str]:
        """Like `ids`, without the clips whose upstream, or video on this machine, has changed. It looks once."""
        clip_ids = self.ids(feature)
        if feature not in self._replaced_ids:
            self._replaced_ids[feature] = set(replaced_ids(self, feature, clip_ids))
        return [clip_id for clip_id in clip_ids if clip_id not in self._replaced_ids[feature]]

    def decisions(self) -> Decisions:
        """What a person has kept, dropped or corrected, as of now. Raises DamagedError for a damaged piece."""
        found = Decisions(self.backend)
        if found.damaged_pieces:
            raise self._damaged(f"the piece of decisions {found.damaged_pieces[0]}", "it does not match its digest")
        return found

    def expected_keys(self) -> set[str]:
        """What the store should hold, by its inventory. An array's key is `FEATURE/ARRAY_NAME`."""
        return Inventory(self.backend).keys

    def lost_manifest_pieces(self) -> set[str]:
        """Those that the inventory lists, and that are gone."""
        listed = {key for key in self.expected_keys() if key.startswith(f"{manifest.FOLDER}/")}
        return listed - set(PieceLog(self.backend, manifest.FOLDER).keys())

    def join(
        self,
        features: str | Sequence[str],
        clip_id: str,
        *,
        align: str | None = None,
        every: float | None = None,
        segments: int | None = None,
        normalize: bool = False,
    ) -> JoinedFeatures:
        """One or more features of a clip as one array, side by side on one clock, with a mask.

        The rows are those of the feature `align`, by default the first. Or there is one for `every` so many seconds, or
        the clip is cut into `segments` equal parts. A feature's value for a row is the mean of its own rows that
        overlap it, weighted by the seconds that they share. Where it has none, as in a clip without sound, the value is
        zero and the mask is false. `normalize` then scales each feature's part of a row to length 1.

        Raises InputError for text, and for rows whose shapes do not fit together. Raises as `read` does too.
        """
        names = [features] if isinstance(features, str) else features
        return Joiner(self, names, RowLayout(align, every, segments, normalize)).read(clip_id)

    def dataset(
        self,
        features: Iterable[str] | None = None,
        split: str | None = None,
        max_rows: int | None = None,
        *,
        join: bool = False,
        align: str | None = None,
        every: float | None = None,
        segments: int | None = None,
        normalize: bool = False,
    ) -> "StoreDataset":
        """A PyTorch dataset of the split's clips that have all of these features, by default all of the store's.

        An item is a clip and its `Features` by name. Give the dataset's `collate` to a DataLoader as `collate_fn`.
        With `join`, the features are one array, named `A+B`. That and the arguments after it are described at `join`;
        without it, they apply to each feature.

        A clip whose video has changed since its extraction is left out, and so is what a person has dropped.
        Raises InputError for an unknown feature or split, and as `join` does.
        """
        from featurize.store.dataset import StoreDataset

        if features is None:
            features = self.features
        names = [features] if isinstance(features, str) else list(features)
        joiners = joiners_for(self, names, RowLayout(align, every, segments, normalize), join)
        return StoreDataset(self, names, split, max_rows, joiners)

    # Beginning and ending a command

    def create(self) -> None:
        """Make the store unless it exists, and clear dead writers' drafts. Raises InputError for an unfit place."""
        if not self.exists():
            self._check_not_within_a_store()
            self.backend.put(METADATA, groups.dump_root())
        self.sweep()

    def sweep(self) -> None:
        """Delete the drafts of writers that died."""
        self.backend.sweep()

    def add_run(self, run_id: str, began: datetime, record: dict[str, Any]) -> None:
        """Keep the record of an extraction, from which `inspect` tells why a clip has failed."""
        runs.add(self.backend, run_id, began, record)

    def _check_not_within_a_store(self) -> None:
        """The outer store would take this one for a damaged feature."""
        if is_url(self.location):
            return
        outer = Path(self.location).parent
        if (outer / METADATA).is_file() and (outer / PRIVATE).is_dir():
            raise InputError(f"{self.location} lies within the store {outer}. Name a folder outside it.")

    def raise_format(self, version: int = groups.FORMAT) -> None:
        """Called before writing what an earlier release would misread, so that it refuses the store instead."""
        if self._least_format < version:
            root = self.backend.get(METADATA)
            if root and groups.parse_root(root) < version:
                self.backend.put(METADATA, groups.with_format(root, version))
            self._least_format = version

    def list_written(self) -> None:
        """Put what has been written so far into the inventory, in place of its markers. It costs by those alone."""
        keys = inventory.list_marked(self.backend)
        names_by_feature = defaultdict(set)
        for key in keys:
            feature, _, name = key.partition("/")
            if feature != PRIVATE and name != METADATA:
                names_by_feature[feature].add(name)
        for feature, names in names_by_feature.items():
            self._arrays_written[feature] += len(names)
            self._remove_renewed(feature, names)

    def flush(self, *, quickly: bool = False) -> None:
        """End a command that wrote: note what the store now holds, so that `verify` would miss it.

        In a large store it costs by what was written. Where that was much, all arrays are listed, since a marker may be
        lost, and the catalogue is brought up to date. `quickly`, for a command that was stopped, leaves those two out.
        """
        features = self.features
        for feature in features:
            self._keep_copy_of_recipe(feature)
        is_large = self._save_manifest() >= sizes.MIN_CLIPS
        much_written = []
        if is_large:
            has_inventory = inventory.exists(self.backend)
            self.list_written()
            if not quickly:
                much_written = [feature for feature in features if not self.is_few(self._arrays_written[feature])]
            self._arrays_written.clear()
            if has_inventory and not much_written:
                return
        others = [*PieceLog(self.backend, manifest.FOLDER).keys(), *(f"{name}/{METADATA}" for name in features)]
        inventory.complete(self.backend, others, features)
        for feature in features:
            if self.outdated_arrays(feature):
                self._remove_renewed(feature, self.backend.arrays(feature))
        self.update_catalogue(much_written)

    def update_catalogue(self, features: Iterable[str] | None = None) -> None:
        """Bring the tables of these features, by default of all, up to date, so that the next reader need not."""
        for feature in self.features if features is None else features:
            with contextlib.suppress(DamagedError):
                self.entries(feature)

    def _save_manifest(self) -> int:
        """Bring the catalogue's table of clips up to date, if it is far behind. Returns the number of clips."""
        with contextlib.suppress(DamagedError):
            if self.manifest.is_worth_saving:
                pieces = self.manifest.pieces
                if PieceLog(self.backend, manifest.FOLDER).keys()[: len(pieces)] == pieces:
                    self._manifest = self.manifest.saved()
                else:  # another run's piece lies among ours
                    self._manifest = None
            return len(self.manifest)
        return 0

    def _remove_renewed(self, feature: str, names: set[str]) -> None:
        """Delete the stale arrays that these have taken the place of. An equal one may be just being set aside."""
        for name in names & self.outdated_arrays(feature):
            key = f"{feature}/{name}/{METADATA}"
            if self.backend.get(key) not in (None, self.backend.get(f"{OUTDATED}/{key}")):
                self.backend.remove(f"{OUTDATED}/{feature}/{name}")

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
                f" Use another feature name or store, or replace it with {argument('recompute', [feature])}."
            )

    def add_feature(self, feature: str, recipe: Recipe) -> None:
        """Begin the feature unless it is there. Raises InputError where the name has another recipe."""
        self.check_recipe(feature, recipe)
        if feature not in self.features:
            self.raise_format()
            self._forget_feature(feature)
            self.backend.create_group(feature, groups.values_key(recipe), groups.dump_feature(recipe))
            inventory.mark(self.backend, f"{feature}/{METADATA}")
            self.check_recipe(feature, recipe)  # another run may have been first

    def renew_upstream_notes(self) -> None:
        """For an upstream feature that was begun anew under an equal recipe, with other code or other video filters.

        What is downstream makes it again from its own notes: in a run, in a copy, and after it has been removed.
        """
        stored = self.readable_recipes()
        for feature, recipe in stored.items():
            renewed = _with_stored_upstream(recipe, stored)
            if _ways_of_making(renewed) == _ways_of_making(recipe):
                continue
            key = f"{feature}/{METADATA}"
            if data := self.backend.get(key):
                self.backend.put(key, groups.with_notes(data, renewed.notes))
            self._recipes.pop(feature, None)
            self._noted_recipes.pop(feature, None)

    def remove_feature(self, feature: str) -> None:
        """Delete the feature with all its arrays and notes. An absent one is no error."""
        self._check_case(feature)
        self._forget_feature(feature)
        self.backend.remove(feature)
        self._forget_feature(feature)  # again: a run that ended meanwhile has listed what was still there
        self.backend.remove(f"{OUTDATED}/{feature}")
        self.backend.remove(setups.folder_of(feature))
        self.backend.remove(arrays_folder(self.backend, feature, may_save=True).path)
        self.backend.remove(f"{RECIPE_COPIES}/{feature}.json")

    def _forget_feature(self, feature: str) -> None:
        inventory.forget(self.backend, [feature])
        self._recipes.pop(feature, None)
        self._row_types.pop(feature, None)
        self._noted_recipes.pop(feature, None)

    def add_setup(self, feature: str, setup: setups.Setup) -> None:
        """Note a device, engine, precision and versions with which rows of the feature are computed."""
        setups.add(self.backend, feature, self.written_recipe(feature), setup)
        self._noted_recipes.pop(feature, None)

    def add_mark(self, feature: str, mark: str, data: bytes = b"") -> None:
        """Note that the feature has passed a check, which then need not be made again."""
        self.backend.put(f"{setups.folder_of(feature)}/{mark}", data)

    def read_mark(self, feature: str, mark: str) -> bytes | None:
        return self.backend.get(f"{setups.folder_of(feature)}/{mark}")

    def has_mark(self, feature: str, mark: str) -> bool:
        return self.read_mark(feature, mark) is not None

    def reading_log(self) -> ReadingLog:
        return ReadingLog(self.backend)

    def expect_recipes(self, recipes: Mapping[str, Recipe]) -> None:
        """Raises StorageError, now and at each later commit, unless the features still have these recipes."""
        self._recipes.update(recipes)
        for feature in recipes:
            self._check_unchanged(feature)

    # Writing clips

    def check_ids(self, clips: list[Clip]) -> None:
        """Raises InputError where two ids, among these and the stored ones, differ by letter case alone."""
        namesakes = self.manifest.having("folded_id", (clip.id for clip in clips))
        check_distinct({clip.id: clip for clip in (*namesakes, *clips)}.values(), self.location)

    def add_clips(self, clips: list[Clip]) -> None:
        """List the clips in the manifest, or update their lines. Raises InputError as `check_ids` does.

        Their URLs lose their secrets, and their splits meet the stored ones by the rule in `splits.py`.
        """
        self.check_ids(clips)
        if news := self.manifest.news(clips):
            self._append_to_manifest(clip.as_line() for clip in news)

    def _append_to_manifest(self, lines: Iterable[manifest.Line]) -> None:
        self.raise_format()
        piece = manifest.dump(lines, self.public_ids)
        key = manifest.append(self.backend, piece)
        if self._manifest is not None:
            self._manifest = self._manifest.with_piece(key, piece)

    def remove_clips(self, clip_ids: list[str], features: list[str], *, retire: bool) -> None:
        """Delete these features of these clips. With `retire`, the clips then leave the manifest."""
        names = set(map(self.array_name, clip_ids))
        keys = [f"{feature}/{name}" for feature in features for name in sorted(names)]
        inventory.forget(self.backend, keys)
        for feature in features:
            self.backend.remove_arrays(feature, sorted(names & self.backend.arrays(feature)))
            for name in sorted(names & self.outdated_arrays(feature)):
                self.backend.remove(f"{OUTDATED}/{feature}/{name}")
        inventory.forget(self.backend, keys)  # again: a run that ended meanwhile has listed what was still there
        if retire and clip_ids:
            self._append_to_manifest(manifest.retiring(clip_ids))
        for feature in features:  # whose table may hold what was said or shown in these clips
            folder = arrays_folder(self.backend, feature, may_save=True)
            if self.is_few(len(self.manifest)):
                folder.delete(folder.names())
            elif folder.names():
                self.update_catalogue([feature])

    def set_aside(self, arrays: list[tuple[str, str]]) -> None:
        """Take these arrays, each a feature and a clip's id, out of every reader's sight, because they are stale.

        They are kept until the clip has the feature anew, in case the earlier video comes back.
        """
        keys = [f"{feature}/{self.array_name(clip_id)}" for feature, clip_id in arrays]
        if not keys:
            return
        inventory.forget(self.backend, keys)
        present = defaultdict(list)
        for key in keys:
            if self.backend.get(f"{key}/{METADATA}") is not None:  # or else another run has been first
                self.backend.remove(f"{OUTDATED}/{key}")
                feature, _, name = key.partition("/")
                present[feature].append(name)
        for feature, names in present.items():
            self.backend.move_arrays(feature, names, f"{OUTDATED}/{feature}")
        inventory.forget(self.backend, keys)  # again: a run that ended meanwhile has listed what was still there

    def bring_back(self, arrays: list[tuple[str, str]]) -> None:
        """The inverse of `set_aside`."""
        for feature, clip_id in arrays:
            key = f"{feature}/{self.array_name(clip_id)}"
            self.backend.move(f"{OUTDATED}/{key}", key)
            if self.backend.get(f"{key}/{METADATA}") is not None:
                inventory.mark(self.backend, key)

    def outdated_arrays(self, feature: str) -> set[str]:
        """The names of the feature's arrays that are set aside."""
        return self.backend.arrays(f"{OUTDATED}/{feature}")

    def outdated_record(self, feature: str, clip_id: str) -> Record | None:
        """That of the clip's array which is set aside. None where there is no whole record of the feature's recipe."""
        try:
            record = Record.parse(
                self.backend.get(f"{OUTDATED}/{feature}/{self.array_name(clip_id)}/{METADATA}") or b""
            )
        except ValueError:
            return None
        return record if record.origin.recipe == self.written_recipe(feature).id else None

    def bring_back_if_current(self, feature: str, clip_id: str, origin: Origin) -> bool:
        """For rows that were set aside while their upstream was computed again, which may have given the same rows."""
        record = self.outdated_record(feature, clip_id)
        if record is None or not record.origin.agrees_with(origin) or record.origin.reading < origin.reading:
            return False
        self.bring_back([(feature, clip_id)])
        return self.is_current(feature, clip_id, origin)

    def writer(self, feature: str, clip_id: str, origin: Origin, row_type: RowType) -> ArrayWriter:
        """Raises StorageError, now or at the commit, where the feature's recipe is no longer that of `origin`."""
        recipe = self.written_recipe(feature)
        if recipe.id != origin.recipe:
            raise self._changed(feature)
        self.raise_format()
        destination = Destination(
            feature=feature,
            name=self.array_name(clip_id),
            chunk_name=layout.chunk_name(row_type),
            feature_key=groups.values_key(recipe),
            content_key=key_of(origin.as_fields(), groups.values_key(recipe), str(row_type)),
            check_feature=lambda: self._check_unchanged(feature),
            is_done=lambda: self.is_current(feature, clip_id, origin),
        )
        mark = functools.partial(inventory.mark, self.backend, destination.key)
        return ArrayWriter(self.backend.draft(destination), self.stored_id(clip_id), origin, row_type, mark)

    def copy_array(self, feature: str, source: "Store", source_feature: str, clip_id: str) -> bool:
        """False where it is here already. Raises DamagedError for an array that is absent or fails its check."""
        record = source.record(source_feature, clip_id)
        if record is None:
            raise source._damaged(f"{source_feature} of clip {clip_id!r}", "it has been deleted")
        if self.is_current(feature, clip_id, record.origin):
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


def _with_stored_upstream(recipe: Recipe, stored: Mapping[str, Recipe]) -> Recipe:
    upstream = {}
    for name, noted in recipe.upstream.items():
        latest = stored[name] if stored.get(name) == noted else noted
        upstream[name] = _with_stored_upstream(latest, stored)
    return with_upstream(recipe, upstream)


def _ways_of_making(recipe: Recipe) -> list[object]:
    """What decides its rows, and those of its upstream, without being part of a recipe's identity."""
    upstream = {name: _ways_of_making(each) for name, each in recipe.upstream.items()}
    return [video_filters_of(recipe), traits_of(recipe).users_code, upstream]


def open_store(location: PathLike) -> Store:
    """Open a store's folder, its zip file, or an `s3://` URL, for reading.

    Raises InputError where there is no store, or one from a newer release, DamagedError for one that has lost its
    `zarr.json`, and StorageError where it is out of reach.
    """
    store = Store(location)
    if store.format() is None:
        store.check_root()
        raise InputError(f"There is no store at {os.fspath(location)}. `featurize extract` or `import` makes one.")
    return store
