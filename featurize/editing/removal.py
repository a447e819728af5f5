"""Remove clips or features from a store."""

from collections.abc import Sequence
from dataclasses import dataclass

from featurize.errors import InputError, unknown
from featurize.files.documents import PathLike
from featurize.inputs.manifest import read_manifest
from featurize.inputs.stored import Subset, listed_parts
from featurize.pipeline import feature_names
from featurize.store.inspection import named_clips
from featurize.store.packer import erase_removed
from featurize.store.store import Store, open_store


@dataclass(frozen=True)
class Removal:
    """What was removed, or with `dry_run` would be. `arrays` counts each feature of each clip.

    With `clips` alone, those clips have left the store. With `features` alone, those features have. With both, the
    clips have lost those features and are still listed.
    """

    store: str
    clips: list[str]
    features: list[str]
    arrays: int


def remove(
    store: PathLike,
    *,
    clips: str | Sequence[str] | None = None,
    features: str | Sequence[str] | None = None,
    not_in: PathLike | None = None,
    where: str | None = None,
    dry_run: bool = False,
) -> Removal:
    """Delete clips or features from a store, and return what was deleted. No video is touched.

    `clips` are ids. `where` adds each clip that meets this SQL condition, and `not_in` each of which this manifest
    lists neither the whole nor a span. They leave the store with their captions and all their features. `features` are
    deleted for every clip, or if clips are named, for those alone. An empty list of `clips` names none, and nothing is
    deleted. After a kill the store is whole, and the same call finishes the work.

    Raises InputError, before it deletes anything, for an unknown clip or feature, an empty list of features, and a
    manifest that lists none of the store's clips.
    """
    opened = open_store(store)
    opened.saves_catalogue = not dry_run
    is_for_all_clips = clips is None and not_in is None and where is None
    clips = [clips] if isinstance(clips, str) else list(() if clips is None else clips)
    features = [] if features is None else feature_names(features)
    if is_for_all_clips and not features:
        raise InputError("Say what to remove: `clips=['ID']`, `features='NAME'`, `where='SQL'` or `not_in='MANIFEST'`.")
    stored_features = opened.features
    for name in features:
        if name not in stored_features and not opened.is_recipe_lost(name):
            raise InputError(f"{opened.location}: {unknown('feature', name, stored_features)}")
    if is_for_all_clips:
        return _remove_features(opened, features, dry_run)

    clip_ids = _chosen_clips(opened, clips, not_in, where)
    names = set(map(opened.array_name, clip_ids))
    affected = features or stored_features
    arrays = sum(len(names & opened.array_names(name)) for name in affected)
    if clip_ids and not dry_run:
        opened.sweep()
        opened.remove_clips(clip_ids, affected, retire=not features)
        opened.flush()
    if not dry_run:  # also with no clip left to remove, as after a kill
        erase_removed(opened, affected)
    return Removal(opened.location, clip_ids, features if clip_ids else [], arrays)


def _remove_features(store: Store, features: list[str], dry_run: bool) -> Removal:
    arrays = sum(len(store.array_names(name)) for name in features)
    if not dry_run:
        store.sweep()
        for name in features:
            store.remove_feature(name)
    return Removal(store.location, [], features, arrays)


def _chosen_clips(store: Store, clips: list[str], not_in: PathLike | None, where: str | None) -> list[str]:
    """A clip that has been removed before is no error, so that a command can be run again after a kill."""
    retired = store.retired_ids() if set(clips) - store.manifest.find(clips).keys() else set()
    chosen = [clip.id for clip in named_clips(store, [clip_id for clip_id in clips if clip_id not in retired])]
    if not_in is not None:
        listed = {part.whole.id for part in listed_parts(read_manifest(not_in), store)}
        if store.manifest and not listed:
            raise InputError(f"{not_in} lists none of the clips of {store.location}, so nothing is removed.")
        chosen += [clip_id for clip_id in store.manifest if clip_id not in listed]
    if where is not None:
        chosen += [part.whole.id for part in Subset(where=where).parts_of(store)]
    return list(dict.fromkeys(chosen))
