"""Say what a store holds."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from featurize.clip import SPLITS, Clip
from featurize.errors import InputError
from featurize.features import ArrayRow
from featurize.files.documents import PathLike
from featurize.store import runs
from featurize.store.store import Store, open_store

NO_SPLIT = "none"


class FeatureFacts(TypedDict):
    """`shape` is that of a row, and `width` its length where it is a vector. For text, `dtype` is "text"."""

    clips: int
    rows: int
    width: int | None
    shape: list[int] | None
    dtype: str | None
    bytes: int
    seconds: float
    empty: int  # clips without a row, for lack of a picture or of sound
    splits: dict[str, int]
    partial: list[str]
    damage: dict[str, str]  # what was wrong with each of the partial clips
    recipe: dict[str, Any]


class ClipFacts(TypedDict):
    id: str
    video: str | None
    start: float | None
    end: float | None
    split: str | None
    captions: list[str]
    rows: dict[str, int]  # of each feature that the clip has


class StoreFacts(TypedDict):
    store: str
    format: int
    clips: int
    captions: int
    splits: dict[str, int]
    features: dict[str, FeatureFacts]
    failures: dict[str, str]
    listed: NotRequired[list[ClipFacts]]


def inspect(store: PathLike, *, clips: str | Sequence[str] = (), all_clips: bool = False) -> StoreFacts:
    """Count a store's clips by split, and give each feature's recipe, coverage and size. Stale rows do not count.

    The ids in `clips`, or with `all_clips` every clip, are described one by one under the key "listed".
    Raises InputError where there is no store or no such clip, and DamagedError for a damaged record.
    """
    opened = open_store(store)
    opened.check_no_recipe_is_lost()
    listed = opened.clips() if all_clips else named_clips(opened, clips)
    split_counts = Counter(_split_of(clip) for clip in opened.clips())
    splits = {split: split_counts[split] for split in (*SPLITS, NO_SPLIT) if split_counts[split]}
    features = opened.features
    facts = StoreFacts(
        store=opened.location,
        format=opened.format() or 0,
        clips=len(opened.manifest),
        captions=sum(len(clip.captions) for clip in opened.clips()),
        splits=splits,
        features={feature: _feature_facts(opened, feature, list(splits)) for feature in features},
        failures=_open_failures(opened, features),
    )
    if clips or all_clips:
        current = {feature: set(opened.current_ids(feature)) for feature in features}
        facts["listed"] = [_clip_facts(opened, current, clip) for clip in listed]
    return facts


def named_clips(store: Store, clip_ids: str | Sequence[str]) -> list[Clip]:
    """Raises InputError for an id that the store does not know."""
    clip_ids = [clip_ids] if isinstance(clip_ids, str) else clip_ids
    for clip_id in clip_ids:
        if clip_id not in store.manifest:
            raise InputError(f"{store.location} has no clip {clip_id!r}. `featurize inspect --clips` lists them.")
    return [store.manifest[clip_id] for clip_id in dict.fromkeys(clip_ids)]


def _split_of(clip: Clip | None) -> str:
    return (clip and clip.split) or NO_SPLIT


def _feature_facts(store: Store, feature: str, splits: list[str]) -> FeatureFacts:
    facts = FeatureFacts(
        clips=0,
        rows=0,
        width=None,
        shape=None,
        dtype=None,
        bytes=0,
        seconds=0.0,
        empty=0,
        splits=dict.fromkeys(splits, 0),
        partial=[],
        damage={},
        recipe=dataclasses.asdict(store.recipe(feature)),
    )
    for clip_id in store.current_ids(feature):
        record = store.record(feature, clip_id)
        if record is None:
            continue
        facts["clips"] += 1
        facts["rows"] += record.rows
        facts["bytes"] += record.size
        if record.rows:
            facts["seconds"] += float(record.times[:, 1].max())
        else:
            facts["empty"] += 1
        split = _split_of(store.manifest.get(clip_id))
        if split in facts["splits"]:
            facts["splits"][split] += 1
        if record.damage:
            facts["partial"].append(clip_id)
            facts["damage"][clip_id] = record.damage
        if isinstance(record.row_type, ArrayRow):
            shape = record.row_type.shape
            facts["shape"] = list(shape)
            facts["width"] = shape[0] if len(shape) == 1 else None
            facts["dtype"] = record.row_type.dtype
        else:
            facts["dtype"] = "text"
    return facts


def _clip_facts(store: Store, current: dict[str, set[str]], clip: Clip) -> ClipFacts:
    records = {feature: store.record(feature, clip.id) for feature, ids in current.items() if clip.id in ids}
    return ClipFacts(
        id=clip.id,
        video=clip.video,
        start=clip.start,
        end=clip.end,
        split=clip.split,
        captions=list(clip.captions),
        rows={feature: record.rows for feature, record in records.items() if record},
    )


def _open_failures(store: Store, features: list[str]) -> dict[str, str]:
    """The latest cause for each clip that failed, and has been neither done nor removed since."""
    causes, _ = runs.failures(store.backend, store.public_ids)
    return {
        clip_id: cause
        for clip_id, cause in causes.items()
        if clip_id in store.manifest and not all(store.has(feature, clip_id) for feature in features)
    }


def describe_rows(facts: FeatureFacts) -> str:
    """A row's shape as people write it: "4096", "512x7x7" or "text"."""
    if facts["shape"] is None:
        return facts["dtype"] or ""
    return "x".join(map(str, facts["shape"])) or "1"
