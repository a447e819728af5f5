"""Find what is damaged or lost in a store, and repair it."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from featurize.batches import batched
from featurize.clip import Clip
from featurize.errors import DamagedError, some
from featurize.files.documents import PathLike
from featurize.files.progress_bar import with_progress
from featurize.store import checksums, groups, manifest, runs, setups
from featurize.store.decisions import Decisions
from featurize.store.inventory import Inventory
from featurize.store.names import METADATA, PRIVATE, escape, is_feature_name, unescape
from featurize.store.packs import repair as packs
from featurize.store.packs.log import PackLog
from featurize.store.pieces import PIECE_NAME, PieceLog, number_of
from featurize.store.sources import ReadingLog, SourceLog
from featurize.store.store import RECIPE_COPIES, Store, open_store

SET_ASIDE = f"{PRIVATE}/damaged"
READING_THREADS = 4
CHECKED_AT_ONCE = 256


@dataclass(frozen=True)
class Damage:
    """One part of a store that is damaged or lost. `key` is its path within the store.

    `clip` is None for a recipe, and `feature` is None too for the store's own records, such as its manifest.
    """

    feature: str | None
    clip: str | None
    cause: str
    key: str
    repairable: bool = True


@dataclass(frozen=True)
class _Finding:
    damage: Damage
    repair: Callable[[], None] | None


def verify(store: PathLike, *, repair: bool = False) -> list[Damage]:
    """Read every byte of a store, and return what is damaged or has been deleted. An empty list means it is whole.

    `repair` restores a recipe from the store's own copy, and removes other damaged parts, so that running the
    extraction or import again makes them anew. The list then says what there was to repair.

    Raises InputError where there is no store, and StorageError where it is out of reach.
    """
    unopened = Store(store)
    if unopened.is_root_lost():
        lost_root = Damage(None, None, "the store's own description is deleted or torn", METADATA)
        if not repair:
            return [lost_root, *(finding.damage for finding in _findings(unopened))]
        has_packs = any(PackLog(unopened.backend.plain, feature).folders() for feature in _feature_folders(unopened))
        unopened.backend.put(METADATA, groups.dump_root(groups.FORMAT_WITH_PACKS if has_packs else groups.FORMAT))
        return [lost_root, *verify(store, repair=True)]
    found = _findings(open_store(store))
    damage = [finding.damage for finding in found]
    if not repair:
        return damage
    # A restored recipe brings its arrays into view, and a piece that is set aside leaves its clips unlisted.
    while repairs := [finding.repair for finding in found if finding.repair]:
        for make_repair in repairs:
            make_repair()
        if all(finding.damage.clip for finding in found if finding.repair):
            break
        found = [finding for finding in _findings(open_store(store)) if finding.damage not in damage]
        damage += [finding.damage for finding in found]
    return damage


def _feature_folders(store: Store) -> list[str]:
    return list(filter(is_feature_name, store.backend.list("")))


def _findings(store: Store) -> list[_Finding]:
    """Damaged packs come alone, because without them it is not known which arrays the store has."""
    backend = store.backend.plain
    found = []
    for feature in _feature_folders(store):
        for error in packs.damaged_parts(backend, feature):
            repair = functools.partial(packs.repair, backend, feature, error.key)
            found.append(_Finding(Damage(None, None, f"a pack of {feature} is damaged: {error}", error.key), repair))
    return found or _Check(store).findings()


class _Check:
    """One pass over a store. It reads in the reverse of the order of writing, so a run beside it is no damage."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.backend = store.backend
        self.inventory = Inventory(self.backend)
        self.arrays = {feature: self.backend.arrays(feature) for feature in _feature_folders(store)}
        self.manifest = manifest.read(self.backend)
        self.id_by_name = {
            store.array_name(clip_id): clip_id for clip_id in (*self.manifest.clips, *self.manifest.retired)
        }
        self.removed: set[str] = set()  # clips whose arrays have no place in the store
        self.unlisted: list[str] = []  # clips that have whole arrays, and no line in the manifest
        self.forgotten: list[str] = []  # keys that the repairs take off the inventory
        self.doomed: dict[str, list[str]] = defaultdict(list)  # by feature, the arrays that the repairs delete

    def findings(self) -> list[_Finding]:
        found = list(self._records())
        is_manifest_whole = not any(finding.damage.key.startswith(manifest.FOLDER) for finding in found)
        # A lost piece may have brought a retired clip back, whose arrays must then be kept.
        if is_manifest_whole and not self._was_manifest_repaired():
            self.removed = self.manifest.retired
        expected = {key.partition("/")[0] for key in self.inventory.keys} - {PRIVATE}
        for feature in sorted(self.arrays.keys() | expected):
            found += self._feature(feature, is_expected=feature in expected)
        if self.unlisted and is_manifest_whole:  # otherwise the cause has been named
            found.append(self._unlisted_clips())
        return found

    def _was_manifest_repaired(self) -> bool:
        return bool(self.backend.list(SET_ASIDE)) or PieceLog(self.backend, manifest.FOLDER).has_empty_piece()

    def _forget(self) -> None:
        """All at once, so that a repair of many arrays adds one piece to the inventory."""
        if self.forgotten:
            self.inventory.remove(self.forgotten)
            self.forgotten = []

    def _removal(self, damage: Damage) -> _Finding:
        self.forgotten.append(damage.key)
        if damage.feature:
            self.doomed[damage.feature].append(damage.key.partition("/")[2])

        def remove() -> None:
            self._forget()
            if damage.feature is None:
                self.backend.remove(damage.key)
            elif names := self.doomed.pop(damage.feature, None):  # all at once, for one note of removal
                self.backend.remove_arrays(damage.feature, names)

        if damage.clip and self.store.stored_id(damage.clip) != damage.clip:  # the array's own name holds a secret
            return _Finding(dataclasses.replace(damage, key=f"{damage.feature}/{escape(damage.clip)}"), remove)
        return _Finding(damage, remove)

    def _setting_aside(self, key: str, cause: str) -> _Finding:
        """Its other lines may be the only copy of someone's captions."""
        removal = self._removal(Damage(None, None, cause, key))

        def set_aside() -> None:
            self.backend.put(f"{SET_ASIDE}/{key.rpartition('/')[2]}", self.backend.get(key) or b"")
            assert removal.repair
            removal.repair()

        return _Finding(removal.damage, set_aside)

    def _records(self) -> Iterator[_Finding]:
        for key in self.manifest.damaged_pieces:
            yield self._setting_aside(key, "this piece of the manifest does not match its digest")
        for key in Decisions(self.backend).damaged_pieces:
            yield self._removal(Damage(None, None, "this piece of the decisions does not match its digest", key))
        for key in self.inventory.damaged_pieces:
            yield self._removal(Damage(None, None, "this piece of the inventory does not match its digest", key))
        for key in SourceLog(self.backend).damaged_pieces + ReadingLog(self.backend).pieces.read()[1]:
            yield self._removal(Damage(None, None, "this note of the videos' versions does not match its digest", key))
        for key in runs.failures(self.backend, {})[1]:
            yield self._removal(Damage(None, None, "this record of a run cannot be read", key))
        for feature in self.arrays:
            for key in setups.damaged(self.backend, feature):
                yield self._removal(Damage(None, None, "this note of a run's setup does not match its digest", key))
        yield from self._lost_pieces()

    def _lost_pieces(self) -> Iterator[_Finding]:
        log = PieceLog(self.backend, manifest.FOLDER)
        present = log.keys()
        lost = {key for key in self.inventory.keys if key.startswith(f"{manifest.FOLDER}/")} - set(present)
        set_aside = filter(PIECE_NAME.fullmatch, self.backend.list(SET_ASIDE))
        # A gap in the numbers shows a lost piece even in a store that has no inventory.
        accounted_for = set(map(number_of, [*present, *lost, *set_aside]))
        gaps = set(range(1, max(accounted_for, default=0))) - accounted_for
        for key in sorted(lost | {f"{manifest.FOLDER}/{number:08d}-*" for number in gaps}):
            self.forgotten.append(key)
            damage = Damage(None, None, "this piece of the manifest has been deleted", key)
            yield _Finding(damage, functools.partial(self._fill_gap, log, number_of(key)))

    def _fill_gap(self, log: PieceLog, number: int) -> None:
        log.put(number, b"")
        self._forget()

    def _feature(self, feature: str, is_expected: bool) -> list[_Finding]:
        names = self.arrays.get(feature, set())
        data = self.backend.get(f"{feature}/{METADATA}")
        has_arrays = any(self.backend.get(f"{feature}/{name}/{METADATA}") for name in names)
        if data is None and not has_arrays:
            # With neither recipe nor arrays, it is a deleted feature or a folder of the user's own.
            return [self._lost_feature(feature)] if is_expected else []
        try:
            groups.parse_feature(data or b"")
        except ValueError:
            return [self._recipe(feature, "has been deleted" if data is None else "is damaged")]
        found = []
        counted_names = with_progress(sorted(names), f"Checking {feature}", len(names), "clips")
        with ThreadPoolExecutor(READING_THREADS) as pool:
            for batch in batched(counted_names, CHECKED_AT_ONCE):
                checked = pool.map(functools.partial(self._array, feature), batch)
                found += [self._removal(damage) for damage in checked if damage]
        for key in sorted(self.inventory.keys):
            own_feature, _, name = key.partition("/")
            if own_feature == feature and name != METADATA and name not in names:
                found.append(self._removal(Damage(feature, self._id_of(name), "its array has been deleted", key)))
        return found

    def _lost_feature(self, feature: str) -> _Finding:
        self.forgotten.append(feature)
        return _Finding(Damage(feature, None, "this feature has been deleted", feature), self._forget)

    def _recipe(self, feature: str, state: str) -> _Finding:
        key = f"{feature}/{METADATA}"
        copy = self.backend.get(f"{RECIPE_COPIES}/{feature}.json") or b""
        if self._describes_arrays(copy, feature):
            restore = functools.partial(self.backend.put, key, copy)
            return _Finding(Damage(feature, None, f"its recipe {state}", key), restore)
        cause = f"its recipe {state}; restore it from a copy, or run `featurize extract --recompute {feature}`"
        return _Finding(Damage(feature, None, cause, key, repairable=False), None)

    def _describes_arrays(self, copy: bytes, feature: str) -> bool:
        try:
            recipe = groups.parse_feature(copy)
        except ValueError:
            return False
        records = (self.backend.get(f"{feature}/{name}/{METADATA}") or b"" for name in self.arrays[feature])
        return not self.arrays[feature] or any(recipe.id.encode() in record for record in records)

    def _id_of(self, name: str) -> str:
        return self.id_by_name.get(name) or unescape(name)

    def _array(self, feature: str, name: str) -> Damage | None:
        cause = self._fault_of_array(feature, name)
        return Damage(feature, self._id_of(name), cause, f"{feature}/{name}") if cause else None

    def _fault_of_array(self, feature: str, name: str) -> str | None:
        try:
            record = self.store.record_named(feature, name)
            if record is None:
                return "its record is lost"
            if escape(record.id) != name:
                return "its record belongs to another clip"
            if not checksums.match(self.store.chunk_blocks(feature, record), record.size, record.sha256):
                return "its values do not match their checksum"
        except FileNotFoundError:
            return "its chunk is lost"
        except DamagedError as error:
            return str(error.__cause__)
        clip_id = self.store.public_ids.get(record.id, record.id)
        if clip_id in self.removed:
            return "its clip has been removed from the store"
        if clip_id not in self.manifest.clips:
            self.unlisted.append(clip_id)
        return None

    def _unlisted_clips(self) -> _Finding:
        """The repair lists them by their ids alone, which keeps their features until a rerun says more."""
        clip_ids = sorted(set(self.unlisted))
        cause = f"the manifest lacks clips that have features: {some(clip_ids)}"

        def list_them() -> None:
            manifest.add(self.backend, map(Clip, clip_ids))

        return _Finding(Damage(None, None, cause, manifest.FOLDER), list_them)
