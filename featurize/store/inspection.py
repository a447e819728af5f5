"""Say what a store holds."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NotRequired, TypedDict

from featurize.clip import SPLITS, Clip
from featurize.errors import InputError
from featurize.features import ArrayRow
from featurize.files.documents import PathLike
from featurize.store import runs
from featurize.store.catalogue.entries import Entries, Entry
from featurize.store.catalogue.sizes import in_batches
from featurize.store.staleness import Replacements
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
    split_counts: Counter[str] = Counter()
    captions = 0
    for clip in opened.manifest.values():
        split_counts[_split_of(clip)] += 1
        captions += len(clip.captions)
    splits = {split: split_counts[split] for split in (*SPLITS, NO_SPLIT) if split_counts[split]}
    features = opened.features
    facts = StoreFacts(
        store=opened.location,
        format=opened.format() or 0,
        clips=len(opened.manifest),
        captions=captions,
        splits=splits,
        features={feature: _feature_facts(opened, feature, list(splits)) for feature in features},
        failures=_open_failures(opened, features),
    )
    if clips or all_clips:
        facts["listed"] = _clip_facts(opened, listed, mention=False)
    return facts


def inspect_clips(store: PathLike, clips: str | Sequence[str]) -> list[ClipFacts]:
    """What `inspect` gives under "listed", at the cost of these clips alone. Raises as it does."""
    opened = open_store(store)
    opened.check_no_recipe_is_lost()
    return _clip_facts(opened, named_clips(opened, clips), mention=True)


def named_clips(store: Store, clip_ids: str | Sequence[str]) -> list[Clip]:
    """Raises InputError for an id that the store does not know."""
    clip_ids = [clip_ids] if isinstance(clip_ids, str) else clip_ids
    found = store.manifest.find(clip_ids)
    for clip_id in clip_ids:
        if clip_id not in found:
            raise InputError(f"{store.location} has no clip {clip_id!r}. `featurize inspect --clips` lists them.")
    return [found[clip_id] for clip_id in dict.fromkeys(clip_ids)]


def _split_of(clip: Clip) -> str:
    return clip.split or NO_SPLIT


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
    check = Replacements(store, len(store.manifest))
    entries = check.entries(feature)
    unlisted = set(store.ids(feature))
    replaced: set[str] = set()
    for batch in store.manifest.batches():
        clips = [clip for clip in batch if clip.id in unlisted]
        unlisted.difference_update(clip.id for clip in clips)
        replaced |= check.among(feature, clips)
        current = {clip.id: _split_of(clip) for clip in clips if clip.id not in replaced}
        for clip_id, entry in _whole_entries(store, feature, entries, list(current)):
            _count(facts, clip_id, current[clip_id], entry)
    for clip_id, entry in _whole_entries(store, feature, entries, sorted(unlisted)):
        _count(facts, clip_id, NO_SPLIT, entry)
    check.mention(feature, replaced)
    facts["damage"] = dict(sorted(facts["damage"].items()))
    facts["partial"] = list(facts["damage"])
    row_type = store.row_type(feature) if facts["clips"] else None
    if isinstance(row_type, ArrayRow):
        facts["shape"] = list(row_type.shape)
        facts["width"] = row_type.shape[0] if len(row_type.shape) == 1 else None
        facts["dtype"] = row_type.dtype
    elif row_type:
        facts["dtype"] = "text"
    return facts


def _whole_entries(store: Store, feature: str, entries: Entries, clip_ids: list[str]) -> Iterator[tuple[str, Entry]]:
    """Those of the clips that have the feature. Raises DamagedError for a damaged record."""
    for clip_id, entry in zip(clip_ids, entries.of(clip_ids)):
        if entry and entry.is_damaged:
            store.record(feature, clip_id)  # raises, with the cause
        elif entry:
            yield clip_id, entry


def _count(facts: FeatureFacts, clip_id: str, split: str, entry: Entry) -> None:
    facts["clips"] += 1
    facts["rows"] += entry.rows
    facts["bytes"] += entry.size
    if entry.last_second is None:
        facts["empty"] += 1
    else:
        facts["seconds"] += entry.last_second
    if split in facts["splits"]:
        facts["splits"][split] += 1
    if entry.damage:
        facts["damage"][clip_id] = entry.damage


def _clip_facts(store: Store, clips: list[Clip], mention: bool) -> list[ClipFacts]:
    """With `mention`, rows that are left out as stale get a warning."""
    rows: dict[str, dict[str, int]] = {clip.id: {} for clip in clips}
    for feature in store.features:
        check = Replacements(store, len(clips))
        replaced = set().union(*(check.among(feature, list(batch)) for batch in in_batches(clips)))
        if mention:
            check.mention(feature, replaced)
        current = [clip.id for clip in clips if clip.id not in replaced]
        for clip_id, entry in _whole_entries(store, feature, check.entries(feature), current):
            rows[clip_id][feature] = entry.rows
    return [
        ClipFacts(
            id=clip.id,
            video=clip.video,
            start=clip.start,
            end=clip.end,
            split=clip.split,
            captions=list(clip.captions),
            rows=rows[clip.id],
        )
        for clip in clips
    ]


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
