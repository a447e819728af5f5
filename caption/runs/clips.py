"""Choose the clips and features of a store that a run can use."""

import hashlib
import json
import logging
import math
from collections.abc import Iterable, Sequence

from featurize import ArrayRow, Clip, InputError, Store
from featurize.errors import some
from featurize.extractors.vision_tokens import VisionTokens

log = logging.getLogger(__name__)
ALL_SPLITS = "all"


class _DefaultSplit(str):
    """The default of a `split` argument, which can be told from the same word given by the caller."""


DEFAULT_SPLIT: str = _DefaultSplit("test")


def means_all(split: str | None) -> bool:
    """Whether this names every clip, as None does for `Store.clips`."""
    return not split or split.strip().lower() == ALL_SPLITS


def clips_of_split(store: Store, split: str) -> list[Clip]:
    """`Store.clips`, which also takes "all"."""
    return store.clips(None if means_all(split) else split)


def split_to_caption(store: Store, split: str | None) -> str:
    """By default the test split. Where no clip has a caption there is nothing to test on, so all are wanted."""
    if split is DEFAULT_SPLIT and not any(clip.captions for clip in store.clips()):
        return ALL_SPLITS
    return split or ALL_SPLITS


def usable_clips(store: Store, features: Iterable[str], split: str, captioned: bool = False) -> list[Clip]:
    """The split's clips that have all these features, sorted by id. Says how many of the split that is."""
    clips = clips_of_split(store, split)
    usable = sorted(clips, key=lambda clip: clip.id)
    for feature in features:
        stored = set(store.current_ids(feature))
        usable = [clip for clip in usable if clip.id in stored]
    message = f"{split}: {len(usable):,} of {len(clips):,} {'clip has' if len(clips) == 1 else 'clips have'} features"
    uncaptioned = [clip.id for clip in usable if not clip.captions]
    if captioned and uncaptioned:
        message += f"; {len(uncaptioned):,} without a caption left out ({some(uncaptioned, 3)})"
        usable = [clip for clip in usable if clip.captions]
    log.info("%s", message)
    return usable


def has_vector_rows(store: Store, feature: str) -> bool:
    """False for maps and text, and for a feature that no clip has."""
    row_type = store.row_type(feature)
    return isinstance(row_type, ArrayRow) and len(row_type.shape) == 1


def vector_width(store: Store, feature: str) -> int:
    """The number of values in a row. Raises InputError for a feature that a caption model cannot take."""
    row_type = store.row_type(feature)
    if isinstance(row_type, ArrayRow) and len(row_type.shape) == 1:
        return row_type.shape[0]
    if row_type is None:
        raise InputError(f"No clip in {store.location} has {feature} yet. Extract it, or name others with --features.")
    kind = f"arrays of shape {row_type.shape}" if isinstance(row_type, ArrayRow) else "text"
    raise InputError(
        f"The rows of {feature} in {store.location} are {kind}, and a caption model takes vectors."
        " Name other features with --features."
    )


def has_vision_tokens(store: Store, feature: str) -> bool:
    """Whether a language model can be fine-tuned on this feature."""
    return store.recipe(feature).extractor == VisionTokens.name


def tokens_width(store: Store, feature: str) -> int:
    """The number of values in all of one frame's tokens. Raises InputError for any other kind of feature."""
    if not has_vision_tokens(store, feature):
        raise InputError(
            f"{feature} in {store.location} was not made by the extractor {VisionTokens.name}, so a language model"
            " cannot read it. Extract with --pipeline finetune, or train another --model."
        )
    row_type = store.row_type(feature)
    if not isinstance(row_type, ArrayRow):
        raise InputError(f"No clip in {store.location} has {feature} yet. Extract it first.")
    return math.prod(row_type.shape)


def clip_digest(store: Store, feature: str, clip_id: str) -> str | None:
    """Of one clip's stored values, or None if it has none. It reads the clip's record, and no values."""
    record = store.record(feature, clip_id)
    return record.sha256 if record else None


def values_digest(store: Store, feature: str, clip_ids: Sequence[str]) -> str:
    """Changes when a stored value of one of these clips does."""
    digests = [clip_digest(store, feature, clip_id) for clip_id in clip_ids]
    return hashlib.sha256(json.dumps(digests).encode()).hexdigest()
