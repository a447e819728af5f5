"""Run a list of experiments from a YAML file, and compare them."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic

from caption.inference.describer import load
from caption.inference.outputs import to_json
from caption.runs.clips import ALL_SPLITS, KeptRows, clips_of_split
from caption.runs.run import WEIGHTS
from caption.runs.settings import Layer, RunSettings, merge_layers, resolve_settings
from caption.scoring.comparison import compare
from caption.scoring.predictions import read_predictions
from caption.scoring.references import Ids, read_ids, warn_of_clips_without_features
from caption.scoring.tables import Comparison
from caption.training.defaults import fit_to_store
from caption.training.train import train
from featurize import Clip, InputError, Store, open_store
from featurize.errors import unknown
from featurize.files.atomic import write_file
from featurize.files.cache import file_digest, key_of
from featurize.files.documents import PathLike, Settings, built_in_or_file, check, read_yaml

log = logging.getLogger(__name__)
BUILT_IN_PLANS = Path(__file__).parent
MEMBER_SEED_STEP = 1000  # between the runs of an ensemble
Systems = dict[str, list[dict[str, str]]]  # for each experiment and seed, captions by clip


class _Plan(Settings):
    """An experiment file."""

    experiments: dict[str, dict[str, Any] | None] = pydantic.Field(min_length=1)
    settings: dict[str, Any] = {}
    seeds: list[int] | None = pydantic.Field(None, min_length=1)
    split: str = "test"
    folds: int | None = pydantic.Field(None, ge=2)
    baseline: str | None = None
    human: bool = False
    single_reference: bool = False


@dataclass(frozen=True)
class _Experiment:
    settings: RunSettings
    ensemble_size: int


def _read_plan(file: PathLike | Mapping[str, Any]) -> tuple[_Plan, str]:
    """The plan, and what messages call it."""
    if isinstance(file, Mapping):
        where = "The experiments"
        plan = check(_Plan, file, where)
    else:
        where = str(file)
        path = built_in_or_file("experiment file", file, BUILT_IN_PLANS)
        plan = check(_Plan, read_yaml(path), where)
    if plan.baseline is not None and plan.baseline not in plan.experiments:
        raise InputError(f"{where}: {unknown('baseline', plan.baseline, plan.experiments)}")
    return plan, where


def _experiment(flat: dict[str, Any], store: Store) -> _Experiment:
    preset = flat.pop("preset", None)
    ensemble_size = flat.pop("ensemble", 1)
    if not isinstance(ensemble_size, int) or ensemble_size < 1:
        raise InputError("`ensemble` is a number of runs.")
    return _Experiment(fit_to_store(resolve_settings(preset, None, flat), store), ensemble_size)


def _experiments(plan: _Plan, where: str, overrides: Layer, store: Store) -> dict[str, _Experiment]:
    """All are checked before the first is trained."""
    experiments = {}
    for name, own_settings in plan.experiments.items():
        try:
            experiments[name] = _experiment(merge_layers(plan.settings, own_settings or {}, overrides), store)
        except InputError as error:
            raise InputError(f"{where}, experiment {name}: {error}") from error
    return experiments


def folder_name(settings: RunSettings) -> str:
    """Named by what is trained, so that experiments which differ in search alone share a run."""
    trained = {
        key: value for key, value in settings.without_defaults().items() if key not in ("search", "seed", "fold")
    }
    name = f"{settings.model}-{key_of(trained)[:8]}-seed{settings.seed}"
    if settings.fold:
        index, count = settings.fold
        name += f"-fold{index}of{count}"
    return name


def _predict(members: list[RunSettings], store: Store, out: Path, split: str, device: str) -> dict[str, str]:
    """Train the runs of an ensemble and caption the clips to be scored, unless that is done already."""
    folders = [out / folder_name(settings) for settings in members]
    for folder, settings in zip(folders, members):
        train(store.location, folder, device=device, **settings.to_json())
    describer = load(folders, device=device)
    if members[0].fold:
        clip_ids = describer.runs[0].held_out
    else:
        clip_ids = [clip.id for clip in describer.clips(store, split, None)]
    weight_digests = [file_digest(folder / WEIGHTS) for folder in folders]
    rows = KeptRows(store)
    feature_digests = [rows.digest(name, clip_ids) for name in describer.recipes]
    key = key_of(clip_ids, describer.search.model_dump(), weight_digests, feature_digests)
    path = folders[0] / f"predictions-{key[:8]}.json"
    if not path.exists():
        write_file(path, to_json(describer.decode(store.location, ids=clip_ids)))
    return read_predictions(path)


def _predict_folds(
    experiment: _Experiment, seed: int, plan: _Plan, store: Store, out: Path, device: str
) -> dict[str, str]:
    folds = [(index, plan.folds) for index in range(plan.folds)] if plan.folds else [experiment.settings.fold]
    seeds = [seed + MEMBER_SEED_STEP * member for member in range(experiment.ensemble_size)]
    predicted: dict[str, str] = {}
    for fold in folds:
        members = [experiment.settings.changed({"seed": member_seed, "fold": fold}) for member_seed in seeds]
        predicted |= _predict(members, store, out, plan.split, device)
    return predicted


def _shared_clips(systems: Systems, store: Store, split: str | None) -> list[Clip]:
    """The clips that every system has captioned. `split` is the one that they should be all of, if any."""
    predicted = [set(runs[0]) for runs in systems.values()]
    shared = set.intersection(*predicted)
    expected = set.union(*predicted)
    if split:
        expected |= {clip.id for clip in clips_of_split(store, split) if clip.captions}
    if expected != shared:
        warn_of_clips_without_features(sorted(expected - shared), len(expected))
    return [clip for clip in clips_of_split(store, ALL_SPLITS) if clip.id in shared]


def run_experiments(
    file: PathLike | Mapping[str, Any],
    store: PathLike,
    out: PathLike,
    *,
    ids: Ids | None = None,
    meteor: bool | None = None,
    device: str = "auto",
    **settings: Any,
) -> Comparison:
    """Train and decode the experiments that are not finished under `out`, and return a Comparison of them all.

    `file` is a built-in list's name, a YAML file, or a dict of the same keys. Keywords override every experiment's
    settings. `ids` and `meteor` are those of `evaluate`.

    Raises InputError for a wrong plan before anything is trained, and otherwise as `train` does.
    """
    plan, where = _read_plan(file)
    opened = open_store(store)
    experiments = _experiments(plan, where, settings, opened)

    systems: Systems = {name: [] for name in experiments}
    for name, experiment in experiments.items():
        seeds = plan.seeds if plan.seeds and "seed" not in settings else [experiment.settings.seed]
        for seed in seeds:
            log.info("%s, seed %d", name, seed)
            systems[name].append(_predict_folds(experiment, seed, plan, opened, Path(out), device))

    all_settings = [experiment.settings for experiment in experiments.values()]
    uses_folds = plan.folds or any(own.fold for own in all_settings)
    clips = _shared_clips(systems, opened, None if uses_folds else plan.split)
    references = {clip.id: clip.captions for clip in clips}
    for name, runs in systems.items():
        systems[name] = [{clip_id: predicted[clip_id] for clip_id in references} for predicted in runs]
    if ids is not None:
        # The list may cover other splits too. An id that the store does not know stays, and is refused.
        unscored = {clip.id for clip in opened.clips()} - references.keys()
        ids = [clip_id for clip_id in read_ids(ids) if clip_id not in unscored]
    return compare(
        systems,
        references,
        ids=ids,
        meteor=meteor,
        baseline=plan.baseline,
        human=plan.human,
        single_reference=plan.single_reference,
        segmented=all(own.segmented for own in all_settings),
    )
