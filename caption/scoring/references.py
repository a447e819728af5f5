"""Read references and lists of ids, and line them up with predictions."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import regex

import featurize
from caption.runs.clips import clips_of_split, default_split, means_all
from caption.text.tokens import mostly_match
from featurize import InputError
from featurize.errors import counted, some
from featurize.files.documents import PathLike, read_lines
from featurize.inputs.annotations.cells import without_float_ending

log = logging.getLogger(__name__)
ReferenceSource = PathLike | Mapping[str, Sequence[str]]
Columns = Mapping[str, str | Sequence[str] | None]
Ids = PathLike | Sequence[str]
Systems = Mapping[str, Mapping[str, str]]  # each system's captions by clip, under its name for messages
CHINESE_CHARACTER = regex.compile(r"\p{Han}")
SUBSET_CAVEAT = "Scores of a subset do not compare with those of the whole."


@dataclass(frozen=True)
class GroundTruth:
    """The reference captions by clip, and what a store knows about clips that may have no prediction."""

    captions: Mapping[str, Sequence[str]]
    lacking_features: frozenset[str] = frozenset()  # so a model could not caption them
    other_splits: Mapping[str, str] = field(default_factory=dict)  # by clip


def read_ids(ids: Ids) -> list[str]:
    """A file with an id on each line, or the ids themselves."""
    if isinstance(ids, str | os.PathLike):
        ids = [line for _, line in read_lines(ids)]
    return list(dict.fromkeys(map(str, ids)))


def _plain_id(clip_id: str) -> str:
    """Without what a table does to an id: pandas writes `1` as `1.0`, and white space around a cell is lost."""
    return without_float_ending(clip_id.strip())


def _spelt_as(known: Collection[str], clip_ids: Collection[str]) -> list[str]:
    """Each id as it is among `known`. One that is unknown, or that could be either of two clips, stays as it is."""
    unnamed = defaultdict(list)
    for clip_id in set(known).difference(clip_ids):
        unnamed[_plain_id(clip_id)].append(clip_id)
    spelt = []
    for clip_id in clip_ids:
        candidates = [] if clip_id in known else unnamed[_plain_id(clip_id)]
        spelt.append(candidates.pop() if len(candidates) == 1 else clip_id)
    return spelt


def with_ids_of(truth: GroundTruth, predicted: Mapping[str, str]) -> dict[str, str]:
    """The predictions, with their ids spelt as those of the references are."""
    return dict(zip(_spelt_as(truth.captions, predicted), predicted.values()))


def _lacking_features(store: featurize.Store, clip_ids: set[str], systems: Systems) -> frozenset[str]:
    """A system's predictions came from features that all its clips have. These clips lack one of those."""
    predicted_ids = [clip_ids.intersection(_spelt_as(clip_ids, predicted)) for predicted in systems.values()]
    lacking: set[str] = set()
    for feature in store.features:
        stored = set(store.current_ids(feature))
        if any(own and own <= stored for own in predicted_ids):
            lacking |= clip_ids - stored
    return frozenset(lacking)


def _from_store(location: PathLike, split: str, systems: Systems) -> GroundTruth:
    store = featurize.open_store(location)
    captions = {clip.id: clip.captions for clip in clips_of_split(store, split)}
    if not captions:
        raise InputError(f"{store.location} has no clips in the {split} split.")
    lacking = _lacking_features(store, set(captions), systems)
    other_splits = {clip.id: clip.split for clip in store.clips() if clip.split and clip.id not in captions}
    return GroundTruth(captions, lacking, other_splits)


def read_ground_truth(
    references: ReferenceSource | None,
    store: PathLike | None,
    split: str | None,
    systems: Systems,
    *,
    store_was_decoded: bool,
    language: str | None,
    columns: Columns | None,
) -> GroundTruth:
    """From `references` or from `store`. Both may be named only where the store gave a run its features.

    A file with captions in two languages, as VATEX's are, gives those in the first system's language by default.
    """
    if references is None and store is not None:
        if language or columns:
            raise InputError(
                "`language=` and `columns=` say how to read `references=`. A store has one set of captions."
            )
        return _from_store(store, split or "test", systems)
    if references is None or (store is not None and not store_was_decoded):
        raise InputError("Say where the references are: `store='STORE'` with `split='NAME'`, or `references='FILE'`.")
    if isinstance(references, Mapping):
        return GroundTruth({str(key): [own] if isinstance(own, str) else own for key, own in references.items()})
    predicted = next(iter(systems.values()))
    if language is None and mostly_match(CHINESE_CHARACTER, predicted.values()):
        language = "zh"
    if store is not None and not split:
        split = default_split(featurize.open_store(store))  # as the runs have
    if means_all(split):
        split = None
    like = {*predicted, *map(_plain_id, predicted)}
    return GroundTruth(featurize.read_references(references, split, like, language=language, columns=columns))


def _wanted_clips(truth: GroundTruth, ids: Ids | None, overlap: bool) -> list[str]:
    """The clips that have references, and are among `ids`."""
    wanted = [clip for clip, captions in truth.captions.items() if captions]
    if not wanted:
        raise InputError("There are no references for these clips: the annotations list videos but no captions.")
    if ids is None:
        return wanted
    listed = _spelt_as(truth.captions, read_ids(ids))
    if strangers := [clip for clip in listed if clip not in truth.captions]:
        problem = (
            f"The references lack {len(strangers):,} of the {counted(len(listed), 'listed id')}: {some(strangers)}."
        )
        if not overlap:
            raise InputError(problem)
        log.warning("%s", problem)
    chosen = set(listed)
    return [clip for clip in wanted if clip in chosen]


def _mismatch(predicted: Mapping[str, str], wanted: list[str], truth: GroundTruth) -> str | None:
    """How the predicted clips differ from the wanted ones."""
    problems = []
    if absent := [clip for clip in wanted if clip not in predicted]:
        problems.append(f"no prediction for {counted(len(absent), 'clip')} ({some(absent, 3)})")
    if strangers := [clip for clip in predicted if clip not in truth.captions]:
        problems.append(f"{counted(len(strangers), 'unknown id')} ({some(strangers, 3)})")
        if splits := sorted({truth.other_splits[clip] for clip in strangers if clip in truth.other_splits}):
            problems[-1] += f", which the store has in its {' or '.join(splits)} split"
    if not problems:
        return None
    totals = f"{counted(len(predicted), 'prediction')} for {counted(len(wanted), 'clip')} with references"
    return "; ".join([totals, *problems])


def choose_clips(systems: Systems, truth: GroundTruth, ids: Ids | None, overlap: bool) -> list[str]:
    """The clips to score. Without `overlap`, every system must have predicted just the clips that it could."""
    with_references = _wanted_clips(truth, ids, overlap)
    wanted = [clip for clip in with_references if clip not in truth.lacking_features]
    chosen = wanted
    for name, predicted in systems.items():
        if unscored := [clip for clip in predicted if clip in truth.captions and not truth.captions[clip]]:
            log.warning("Not scored: %s without a reference (%s).", counted(len(unscored), "clip"), some(unscored))
        if mismatch := _mismatch(predicted, wanted, truth):
            if not overlap:
                raise InputError(f"{name}: {mismatch}. Use `overlap=True` to score the clips in both.")
            log.warning("%s: %s. %s", name, mismatch, SUBSET_CAVEAT)
        chosen = [clip for clip in chosen if clip in predicted]
    if not chosen:
        raise InputError("No clip has both a prediction and a reference.")
    if left_out := [clip for clip in with_references if clip in truth.lacking_features]:
        warn_of_clips_without_features(left_out, len(with_references))
    if len(chosen) == 1:
        log.warning("CIDEr needs a corpus: its weights come from the references of many clips, so one clip scores 0.")
    return chosen


def warn_of_clips_without_features(left_out: list[str], total: int) -> None:
    log.warning(
        "Not scored: %s of %s, which lack a feature and so have no prediction (%s). %s",
        f"{len(left_out):,}",
        counted(total, "clip"),
        some(left_out, 3),
        SUBSET_CAVEAT,
    )
