"""Copy clips and features between stores: to take a subset, to merge, or to rename."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from featurize.clip import Clip, SplitRank
from featurize.editing.span_copies import copy_decisions, copy_span, origin_of_span
from featurize.errors import ClipError, DamagedError, InputError, unknown
from featurize.extraction.summary import Summary
from featurize.files.documents import PathLike
from featurize.files.progress_bar import with_progress
from featurize.inputs.annotations.columns import ColumnChoices
from featurize.inputs.stored import Part, Subset
from featurize.pipeline import feature_names
from featurize.recipe import IMPORTED
from featurize.store import groups
from featurize.store.names import check_feature_name
from featurize.store.record import Origin, Record
from featurize.store.staleness import is_stale, set_aside_stale
from featurize.store.store import Store, open_store


@dataclass
class _Source:
    """What is taken from one store."""

    store: Store
    parts: dict[str, Part]  # by their ids in the copy
    features: dict[str, str]  # by its name in the copy, each feature's name here

    @functools.cached_property
    def clips(self) -> dict[str, Clip]:
        return {clip_id: part.clip for clip_id, part in self.parts.items()}

    @functools.cached_property
    def _expected_keys(self) -> set[str]:
        return self.store.expected_keys()

    def clips_with(self, feature: str) -> list[str]:
        """Those that have this feature, by its name here, or that had it until their array was lost.

        Rows of a video that has changed since are left behind.
        """
        keys = self._expected_keys | {f"{feature}/{name}" for name in self.store.array_names(feature)}
        stale = set(self.store.ids(feature)).difference(self.store.current_ids(feature))
        keys -= {f"{feature}/{self.store.array_name(clip_id)}" for clip_id in stale}
        own_keys = {
            clip_id: f"{feature}/{self.store.array_name(part.whole.id)}" for clip_id, part in self.parts.items()
        }
        return [clip_id for clip_id, key in own_keys.items() if key in keys]

    def records(self, clip_id: str) -> dict[str, Record]:
        """By the features' names in the copy. A damaged record is left for the copying to report."""
        part = self.parts[clip_id]
        found = {}
        for name, own_name in self.features.items():
            try:
                record = self.store.record(own_name, part.whole.id)
            except DamagedError:
                continue
            if record:
                found[name] = (
                    record if part.is_whole else dataclasses.replace(record, origin=origin_of_span(record.origin, part))
                )
        return found


def copy(
    stores: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    features: str | Sequence[str] | None = None,
    split: str | None = None,
    manifest: PathLike | None = None,
    rename: Mapping[str, str] | None = None,
    where: str | None = None,
    per: str | None = None,
    limit: int | None = None,
    columns: ColumnChoices | None = None,
) -> Summary:
    """Copy one store, or merge several, into the store `out`, which may exist. Returns what was done.

    `features` chooses features. `manifest`, `where`, `split` and `limit` choose clips, as for `find_clips`.
    A split or captions that the manifest gives replace the stored ones in the copy. A span of a stored video, from the
    manifest or from `per="shot"`, becomes a clip of its own, with the rows that were seen or heard in it.

    `rename` maps features' names to new ones. Values are checked, and kept bit for bit, and a person's decisions go
    with their clips. A clip with a damaged or deleted array is listed as failed, and one with none of the features as
    missing. After a kill `out` is whole, and the same call finishes the work.

    Raises InputError, before it writes anything, where two stores have one feature name for different recipes, or one
    id for different videos or splits, and DamagedError for a store that has lost a recipe or part of its manifest.
    """
    locations = [stores] if isinstance(stores, str | os.PathLike) else stores
    if not locations:
        raise InputError("Name at least one store to copy.")
    target = Store(out)
    opened = list(map(open_store, locations))
    if any(os.path.realpath(store.location) == os.path.realpath(target.location) for store in opened):
        raise InputError(f"{out} is one of the stores to copy. Name another `out=`.")
    if features is None:
        for store in opened:
            store.check_no_recipe_is_lost()
    chosen = _chosen_features(opened, features, rename or {})
    subset = Subset(manifest, columns, where, per, split, limit)
    sources = [_source(store, own, subset) for store, own in zip(opened, chosen)]
    if not any(source.clips for source in sources):
        raise InputError(
            "There is no clip to copy. Check `split=`, `where=` and `manifest=` against `featurize inspect`."
        )
    target.check_format()
    _check_recipes(sources, target)
    clips = _merged_clips(sources, target)
    target.check_ids(clips)
    decisions = [store.decisions() for store in opened]

    target.create()
    set_aside_stale(target, clips)
    target.add_clips(clips)
    for source, decided in zip(sources, decisions):
        copy_decisions(decided, target.decisions(), list(source.parts.values()))
    summary = _copy_arrays(sources, target, clips)
    target.flush()
    return summary


def _chosen_features(
    stores: list[Store], features: str | Sequence[str] | None, rename: Mapping[str, str]
) -> list[dict[str, str]]:
    """For each store, its chosen features by their names in the copy."""
    available = [store.features for store in stores]
    known = set().union(*available)
    wanted = known if features is None else feature_names(features)
    for name in wanted:
        if name not in known:
            raise unknown("feature", name, known)
    for old_name, new_name in rename.items():
        if old_name not in wanted:
            raise unknown("feature to rename", old_name, wanted)
        check_feature_name(new_name)
    chosen = []
    for store, names in zip(stores, available):
        own = [name for name in names if name in wanted]
        by_new_name = {rename.get(name, name): name for name in own}
        if len(by_new_name) < len(own):
            raise InputError(f"`rename=` would give two features of {store.location} the same name.")
        chosen.append(by_new_name)
    new_names = set().union(*chosen)
    if len({name.lower() for name in new_names}) < len(new_names):
        raise InputError(f"The copy would have features that differ by letter case alone: {', '.join(new_names)}.")
    return chosen


def _source(store: Store, features: dict[str, str], subset: Subset) -> _Source:
    if store.lost_manifest_pieces():
        raise DamagedError(f"{store.location} has lost a piece of its manifest. Run `featurize verify --repair` first.")
    return _Source(store, {part.clip.id: part for part in subset.parts_of(store)}, features)


def _check_recipes(sources: list[_Source], target: Store) -> None:
    first_with: dict[str, _Source] = {}
    for source in [_whole(target), *sources]:
        for name, own_name in source.features.items():
            first = first_with.setdefault(name, source)
            recipe = source.store.written_recipe(own_name)
            if difference := groups.conflict(first.store.written_recipe(first.features[name]), recipe):
                raise InputError(
                    f"{first.store.location} and {source.store.location} hold {name} made by different recipes"
                    f" ({difference}). Copy one store at a time, and give its feature another name with `rename=`."
                )
            target.check_recipe(name, recipe)


def _whole(store: Store) -> _Source:
    return _Source(
        store, {clip.id: Part(clip, clip) for clip in store.clips()}, {name: name for name in store.features}
    )


def _merged_clips(sources: list[_Source], target: Store) -> list[Clip]:
    """A clip that is in several stores, the target included, gets the captions of all."""
    merged: dict[str, Clip] = {}
    existing = _whole(target)
    for index, source in enumerate(sources):
        for clip_id, clip in source.clips.items():
            for earlier in sources[:index]:
                if clip_id in earlier.clips:
                    _check_same_video(clip_id, earlier, source)
                    _check_same_split(clip_id, earlier, source)
            arriving = _fitted_to_target(clip, source, existing) if clip_id in existing.clips else clip
            merged[clip_id] = _joined(merged.get(clip_id), arriving)
    return list(merged.values())


def _fitted_to_target(clip: Clip, source: _Source, existing: _Source) -> Clip:
    """For a clip that the target has already. Only the user's manifest replaces its split or its captions."""
    if not (_is_same_video(clip.id, existing, source) or _is_renewal(clip, source, existing)):
        raise InputError(
            f"The id {clip.id!r} stands for different videos, spans or imported values in {existing.store.location}"
            f" and {source.store.location}. Leave it out with `manifest=`, or to replace it, first take it out of"
            f" {existing.store.location} with `featurize remove --clip`."
        )
    line = source.parts[clip.id].line
    if not (line and line.split_rank == SplitRank.STATED):
        _check_same_split(clip.id, existing, source)
    if line and line.captions:
        return clip
    return dataclasses.replace(clip, captions=_joined(existing.clips[clip.id], clip).captions)


def _is_renewal(clip: Clip, source: _Source, existing: _Source) -> bool:
    """Whether the video has been replaced, and the copy brings all of the target's features of it up to date."""
    if not clip.video or clip.span() != existing.clips[clip.id].span():
        return False
    stored = existing.records(clip.id)
    arriving = source.records(clip.id)
    stale = {name for name, record in stored.items() if is_stale(record, clip)}
    replaced = {
        name for name in stored.keys() & arriving.keys() if not stored[name].origin.agrees_with(arriving[name].origin)
    }
    return bool(stale) and stale == replaced and not any(is_stale(record, clip) for record in arriving.values())


def _joined(first: Clip | None, second: Clip) -> Clip:
    if first is None:
        return second
    further_captions = [caption for caption in second.captions if caption not in first.captions]
    located = first if first.video else second
    label = first.given_label or second.given_label
    joined = dataclasses.replace(located, captions=(*first.captions, *further_captions), given_label=label)
    return joined.with_split_of(second if second.split_rank > first.split_rank else first)


def _check_same_split(clip_id: str, first: _Source, second: _Source) -> None:
    """A split that featurize made up yields to one that the user gave, and a random one to any."""
    splits = (first.clips[clip_id].split, second.clips[clip_id].split)
    ranks = (first.clips[clip_id].split_rank, second.clips[clip_id].split_rank)
    if ranks[0] == ranks[1] > SplitRank.RANDOM and splits[0] != splits[1]:
        raise InputError(
            f"Clip {clip_id!r} is in the {splits[0]} split of {first.store.location} and in the {splits[1]} split of"
            f" {second.store.location}. Give its split in a manifest, with `manifest=`."
        )


def _check_same_video(clip_id: str, first: _Source, second: _Source) -> None:
    if not _is_same_video(clip_id, first, second):
        raise InputError(
            f"The id {clip_id!r} stands for different videos, spans or imported values in {first.store.location} and"
            f" {second.store.location}. Leave one out with `manifest=`, or extract both into one store."
        )


def _is_same_video(clip_id: str, first: _Source, second: _Source) -> bool:
    """By what the features were computed from. Where one side has none, by the videos' paths."""
    ours = first.records(clip_id)
    theirs = second.records(clip_id)
    if shared := ours.keys() & theirs.keys():
        return all(ours[name].origin.agrees_with(theirs[name].origin) for name in shared)
    our_contents = _contents(ours)
    their_contents = _contents(theirs)
    if any(one.agrees_with(other) for one, other in itertools.product(our_contents, their_contents)):
        return True
    clips = (first.clips[clip_id], second.clips[clip_id])
    if not (clips[0].video and clips[1].video):
        return True
    is_known_to_differ = our_contents and their_contents and not (clips[0].audio or clips[1].audio)
    return clips[0].span() == clips[1].span() and not is_known_to_differ


def _contents(records: dict[str, Record]) -> list[Origin]:
    """The files and spans that the rows were computed from, whatever their recipes."""
    origins = [record.origin for record in records.values() if not record.origin.source.startswith(IMPORTED)]
    return [Origin("", origin.source, origin.start, origin.end, version=origin.version) for origin in origins]


def _copy_arrays(sources: list[_Source], target: Store, clips: list[Clip]) -> Summary:
    summary = Summary(target.location)
    copied = set()
    missing = {clip.id for clip in clips}
    for source in sources:
        for name, own_name in source.features.items():
            target.add_feature(name, source.store.written_recipe(own_name))
            for setup in source.store.recipe(own_name).notes.get("setups", ()):
                target.add_setup(name, setup)
            clip_ids = source.clips_with(own_name)
            for clip_id in with_progress(clip_ids, f"Copying {name}", len(clip_ids), "clips"):
                missing.discard(clip_id)
                part = source.parts[clip_id]
                try:
                    if part.is_whole:
                        is_new = target.copy_array(name, source.store, own_name, clip_id)
                    else:
                        is_new = copy_span(source.store, own_name, part, target, name)
                except (ClipError, DamagedError) as error:
                    summary.failures[clip_id] = str(error)
                    continue
                if is_new:
                    copied.add(clip_id)
    summary.failed = len(summary.failures)
    summary.done = len(copied - summary.failures.keys())
    summary.missing_ids = sorted(missing)
    summary.missing = len(missing)
    summary.skipped = len(clips) - summary.done - summary.failed - summary.missing
    return summary
