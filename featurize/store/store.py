"""Read and write Features by feature and clip."""

import dataclasses
import hashlib
import json
import os
import zlib
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import google_crc32c
import numpy as np

from featurize.clip import Clip, check_distinct, split_name
from featurize.errors import DamagedError, InputError, import_extra, unknown
from featurize.features import Features, spread_rows
from featurize.files.documents import PathLike
from featurize.files.locations import absolute, is_url
from featurize.recipe import Recipe
from featurize.store import pieces
from featurize.store.backends.base import PRIVATE, Backend
from featurize.store.backends.disk import Disk
from featurize.store.backends.packed import Packed
from featurize.store.names import SHORTENED, escape, unescape
from featurize.store.record import CHUNK, DTYPES, METADATA, Origin, Record
from featurize.store.writer import CRC_BYTES, ArrayWriter

if TYPE_CHECKING:
    from featurize.store.dataset import StoreDataset

FORMAT = 1


def _group(attributes: dict[str, Any]) -> bytes:
    group = {"zarr_format": 3, "node_type": "group", "attributes": {"featurize": attributes}}
    return json.dumps(group, indent=1).encode()


def _backend(location: str) -> Backend:
    if location.startswith("s3://"):
        import_extra("s3fs", "s3")
        from featurize.store.backends.s3 import S3

        return S3(location)
    if is_url(location):
        raise InputError(f"{location}: a store is a folder, a packed file or an s3:// URL.")
    return Packed(Path(location)) if Path(location).is_file() else Disk(Path(location))


class Store:
    """Made by `open_store`. Its manifest and recipes are read once; open it again to see a later run's."""

    def __init__(self, location: PathLike) -> None:
        self.location = absolute(location)
        self.backend = _backend(self.location)
        self._recipes: dict[str, Recipe] = {}

    def __repr__(self) -> str:
        return f"Store({self.location!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.location,)

    # Reading

    @property
    def features(self) -> list[str]:
        """The names of the features."""
        names = (name for name in self.backend.list("") if name[0].isalnum() and name != METADATA)
        return [name for name in names if self.backend.get(f"{name}/{METADATA}") is not None]

    def recipe(self, feature: str) -> Recipe:
        if feature not in self._recipes:
            data = self.backend.get(f"{feature}/{METADATA}") if feature[:1].isalnum() else None
            if data is None:
                raise InputError(f"{self.location}: {unknown('feature', feature, self.features)}")
            try:
                fields = json.loads(data)["attributes"]["featurize"]
                recipe = Recipe(**fields["recipe"])
                if recipe.id != fields["id"]:
                    raise ValueError("it does not match its checksum")
            except (ValueError, KeyError, TypeError) as error:
                raise DamagedError(
                    f"{self.location}: the recipe of {feature} is damaged. Restore {feature}/{METADATA} from a copy,"
                    f" or extract with --recompute {feature}."
                ) from error
            self._recipes[feature] = recipe
        return self._recipes[feature]

    @cached_property
    def manifest(self) -> dict[str, Clip]:
        clips, damaged = pieces.read_pieces(self.backend)
        if damaged:
            raise self._damaged(f"the manifest piece {damaged[0]}", "it does not match its digest")
        return clips

    def clips(self, split: str | None = None) -> list[Clip]:
        """The clips that the store knows of, whether or not they have features."""
        name = split and split_name(split)
        return [clip for clip in self.manifest.values() if name in (None, clip.split)]

    def ids(self, feature: str) -> list[str]:
        """The clips that have this feature, sorted."""
        self.recipe(feature)
        return sorted(self.id_of(feature, name) for name in self.backend.arrays(feature))

    def id_of(self, feature: str, name: str) -> str:
        if SHORTENED in name:
            return next((clip_id for clip_id in self.manifest if escape(clip_id) == name), name)
        return unescape(name)

    def has(self, feature: str, clip_id: str) -> bool:
        return self.record(feature, clip_id) is not None

    def record(self, feature: str, clip_id: str) -> Record | None:
        data = self.backend.get(f"{feature}/{escape(clip_id)}/{METADATA}") if clip_id else None
        if data is None:
            return None
        try:
            record = Record.parse(data)
            if (record.id, record.origin.recipe) != (clip_id, self.recipe(feature).id):
                raise ValueError("its record belongs to another clip or recipe")
        except ValueError as error:
            raise self._damaged(f"{feature} of clip {clip_id!r}", error) from error
        return record

    def read(self, feature: str, clip_id: str, max_rows: int | None = None) -> Features:
        """The clip's rows, checked. With `max_rows`, only that many evenly spread rows leave the disk."""
        record = self.record(feature, clip_id)
        if record is None:
            self.recipe(feature)
            raise InputError(f"{self.location} has no {feature} for clip {clip_id!r}.")
        key, rows = f"{feature}/{escape(clip_id)}/{CHUNK}", spread_rows(record.rows, max_rows)
        try:
            if len(rows) == record.rows:
                (chunk,) = self.backend.ranges(key, [0], record.rows * record.row_bytes + CRC_BYTES + 1)
                data, crc = chunk[:-CRC_BYTES], int.from_bytes(chunk[-CRC_BYTES:], "little")
                whole = hashlib.sha256(data).hexdigest() == record.sha256 and google_crc32c.value(data) == crc
            else:
                blocks = list(self.backend.ranges(key, (rows * record.row_bytes).tolist(), record.row_bytes))
                data = b"".join(blocks)
                whole = list(map(zlib.crc32, blocks)) == record.row_crc32[rows].tolist()
        except FileNotFoundError as error:
            raise self._damaged(f"{feature} of clip {clip_id!r}", "its chunk is lost") from error
        if not whole:
            raise self._damaged(f"{feature} of clip {clip_id!r}", "its values do not match their checksum")
        values = np.frombuffer(data, DTYPES[record.dtype]).reshape(len(rows), record.width)
        return Features(values.copy(), record.times[rows])

    def dataset(
        self, features: Iterable[str] | None = None, split: str | None = None, max_rows: int | None = None
    ) -> "StoreDataset":
        """A PyTorch dataset of the clips that have all of these features."""
        from featurize.store.dataset import StoreDataset

        return StoreDataset(self, self.features if features is None else list(features), split, max_rows)

    def _damaged(self, what: str, why: object) -> DamagedError:
        return DamagedError(
            f"{self.location}: {what} is damaged: {why}. Run `featurize verify --repair`, then extract again."
        )

    # Writing

    def exists(self) -> bool:
        """Refuses a place that holds anything other than a store that this release can read."""
        data = self.backend.get(METADATA)
        if data is None:
            others = {name for name in self.backend.list("") if name not in (PRIVATE, "lost+found", ".DS_Store")}
            if others and METADATA not in others:  # else another run has created it this moment
                raise InputError(f"{self.location} holds other files and is not a store. Name another folder.")
            return bool(others) and self.backend.get(METADATA) is not None
        try:
            version = int(json.loads(data)["attributes"]["featurize"]["format"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.location} is not a featurize store: its {METADATA} gives no format.") from error
        if version > FORMAT:
            raise InputError(f"{self.location} has store format {version}, from a newer release. Upgrade to read it.")
        return True

    def create(self) -> None:
        if not self.exists():
            self.backend.put(METADATA, _group({"format": FORMAT}))
        self.backend.sweep()

    def _check_case(self, feature: str) -> None:
        """Refuses a name that many file systems would take for another feature's."""
        for name in self.features:
            if name != feature and name.lower() == feature.lower():
                raise InputError(f"{self.location} has the feature {name}; {feature} differs by letter case alone.")

    def check_recipe(self, feature: str, recipe: Recipe) -> None:
        self._check_case(feature)
        if feature in self.features and self.recipe(feature) != recipe:
            raise InputError(
                f"{self.location} holds {feature} made by another recipe ({self.recipe(feature).difference(recipe)})."
                f" Use another feature name or store, or replace it with --recompute {feature}."
            )

    def add_feature(self, feature: str, recipe: Recipe) -> None:
        if feature not in self.features:
            self._check_case(feature)
            self.backend.create_group(feature, _group({"id": recipe.id, "recipe": dataclasses.asdict(recipe)}))
        self.check_recipe(feature, recipe)

    def remove_feature(self, feature: str) -> None:
        self._check_case(feature)
        self.backend.remove(feature)
        self._recipes.pop(feature, None)

    def check_ids(self, clips: list[Clip]) -> None:
        check_distinct({**self.manifest, **{clip.id: clip for clip in clips}}.values(), self.location)

    def add_clips(self, clips: list[Clip]) -> None:
        self.check_ids(clips)
        pieces.add_piece(self.backend, self.manifest, clips)
        self.manifest.update({clip.id: pieces.merge(self.manifest.get(clip.id), clip) for clip in clips})

    def is_current(self, feature: str, clip_id: str, origin: Origin) -> bool:
        try:
            record = self.record(feature, clip_id)
        except DamagedError:
            return False
        return record is not None and record.origin.key == origin.key

    def writer(self, feature: str, clip_id: str, origin: Origin, width: int, dtype: str) -> ArrayWriter:
        prefix = f"{feature}/{escape(clip_id)}"

        def outdated() -> bool:
            # Presence is tested first: an array that a rival publishes between the two tests is current.
            return bool(self.backend.list(prefix)) and not self.is_current(feature, clip_id, origin)

        return ArrayWriter(self.backend.draft(prefix, origin.key, outdated), clip_id, origin, width, dtype)


def open_store(location: PathLike) -> Store:
    """Open a store's folder, a packed store, or an `s3://` URL."""
    store = Store(location)
    if store.backend.get(METADATA) is None:
        raise InputError(f"There is no store at {os.fspath(location)}. `featurize extract` or `import` makes one.")
    store.exists()
    return store
