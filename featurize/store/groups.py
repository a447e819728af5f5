"""The `zarr.json` of the store's root, which gives its format, and of each feature, which gives its recipe."""

import dataclasses
import functools
import hashlib
import json
from typing import Any

from featurize.recipe import Recipe, video_filters_of

FORMAT = 2  # of a new store
FORMAT_WITH_PACKS = 3  # the newest that can be read


def dump_group(attributes: dict[str, Any]) -> bytes:
    group = {"zarr_format": 3, "node_type": "group", "attributes": {"featurize": attributes}}
    return json.dumps(group, indent=1).encode()


def dump_root(version: int = FORMAT) -> bytes:
    return dump_group({"format": version})


def parse_root(data: bytes) -> int:
    """The store's format. Raises ValueError for a group that is not ours."""
    try:
        return int(json.loads(data)["attributes"]["featurize"]["format"])
    except (KeyError, TypeError) as error:
        raise ValueError("it gives no format") from error


def with_format(data: bytes, version: int) -> bytes:
    """The same root in another format, with any attributes that its user has added."""
    group = json.loads(data)
    group["attributes"]["featurize"]["format"] = version
    return json.dumps(group, indent=1).encode()


def dump_feature(recipe: Recipe) -> bytes:
    return dump_group({"id": recipe.id, "key": values_key(recipe), "recipe": dataclasses.asdict(recipe)})


def with_notes(data: bytes, notes: dict[str, Any]) -> bytes:
    """A feature's group with other notes, which no checksum covers, and any attributes that its user has added."""
    group = json.loads(data)
    group["attributes"]["featurize"]["recipe"]["notes"] = notes
    return json.dumps(group, indent=1).encode()


@functools.lru_cache(maxsize=64)
def holds_same_values(data: bytes, key: str) -> bool:
    """Whether a feature's group has this `values_key`. Remembered, because each commit asks."""
    return values_key(parse_feature(data)) == key


def parse_feature(data: bytes) -> Recipe:
    """Raises ValueError unless the recipe matches its checksums."""
    try:
        fields = json.loads(data)["attributes"]["featurize"]
        recipe = Recipe(**fields["recipe"])
        key = values_key(recipe)
        matches = recipe.id == fields["id"] and key == fields.get("key", key)  # format 1 has no key
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("it is incomplete") from error
    if not matches:
        raise ValueError("it does not match its checksum")
    return recipe


def values_key(recipe: Recipe) -> str:
    """Equal for two recipes only if their rows may stand together in one feature."""
    return _values_key(recipe.id, tuple(video_filters_of(recipe).items()))


@functools.lru_cache(maxsize=64)
def _values_key(recipe_id: str, video_filters: tuple[tuple[str, bool], ...]) -> str:
    return hashlib.sha256(json.dumps([recipe_id, dict(video_filters)]).encode()).hexdigest()[:16]


def conflict(stored: Recipe, other: Recipe) -> str:
    """Why rows of `other` may not join those of `stored`. Empty where they may."""
    if stored != other:
        return stored.difference(other)
    ours = video_filters_of(stored)
    theirs = video_filters_of(other)
    return "; ".join(f"{key}: {ours[key]} against {theirs[key]}" for key in ours if ours[key] != theirs[key])
