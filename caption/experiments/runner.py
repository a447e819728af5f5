"""Run a list of experiments from a YAML file, and compare them."""

import logging
from pathlib import Path
from typing import Any

import pydantic

from caption.inference.describer import load
from caption.inference.outputs import to_json
from caption.runs.run import WEIGHTS, read_run
from caption.runs.settings import TrainSettings, layered, train_settings
from caption.scoring.comparison import Comparison, compare
from caption.scoring.predictions import Ids, read_ids, read_predictions
from caption.training import setup
from caption.training.train import train
from featurize import InputError, open_store
from featurize.errors import unknown
from featurize.files.cache import key_of
from featurize.files.documents import PathLike, Settings, built_in_or_file, check, read_yaml, write_file
from featurize.files.downloads import file_digest

log = logging.getLogger(__name__)
FOLDER = Path(__file__).with_name("experiments")


class _File(Settings):
    experiments: dict[str, dict[str, Any] | None] = pydantic.Field(min_length=1)
    settings: dict[str, Any] = {}
    seeds: list[int] | None = pydantic.Field(None, min_length=1)
    split: str = "test"
    folds: int | None = pydantic.Field(None, ge=2)
    baseline: str | None = None
    human: bool = False
    single_reference: bool = False


def _folder(out: Path, settings: TrainSettings) -> Path:
    """Named by what is trained, so that experiments which differ in search alone share a run."""
    trained = settings.model_dump(mode="json", exclude={"search", "seed", "fold"}, exclude_defaults=True)
    fold = f"-fold{settings.fold[0]}of{settings.fold[1]}" if settings.fold else ""
    return out / f"{settings.model}-{key_of(trained)[:8]}-seed{settings.seed}{fold}"


def _predict(store: PathLike, out: Path, members: list[TrainSettings], split: str, device: str) -> dict[str, str]:
    folders = [_folder(out, settings) for settings in members]
    for folder, settings in zip(folders, members):
        train(store, folder, device=device, **settings.model_dump())
    describer = load(*folders, device=device)
    ids = (
        read_run(folders[0]).held_out
        if members[0].fold
        else [c.id for c in describer.clips(open_store(store), split, None)]
    )
    key = key_of(ids, members[0].search.model_dump(), [file_digest(folder / WEIGHTS) for folder in folders])
    path = folders[0] / f"predictions-{key[:8]}.json"
    if not path.exists():
        write_file(path, to_json(describer.decode(store, ids=ids)))
    return read_predictions(path)


def run_experiments(
    file: PathLike,
    store: PathLike,
    out: PathLike,
    *,
    ids: Ids | None = None,
    meteor: bool | None = None,
    device: str = "auto",
    **settings: Any,
) -> Comparison:
    """Train and decode what is not finished under `out`, and score it all. Keywords override every setting."""
    path, opened, out = built_in_or_file("experiment file", file, FOLDER), open_store(store), Path(out)
    plan = check(_File, read_yaml(path), path)
    if plan.baseline not in (None, *plan.experiments):
        raise InputError(f"{path}: {unknown('baseline', plan.baseline or '', plan.experiments)}")
    todo = {}
    for name, own in plan.experiments.items():
        merged = layered(plan.settings, own or {}, settings)
        preset, members = merged.pop("preset", None), merged.pop("ensemble", 1)
        try:
            if not isinstance(members, int) or members < 1:
                raise InputError("`ensemble` is a number of runs.")
            todo[name] = setup.complete(train_settings(preset, None, merged), opened), members
        except InputError as error:
            raise InputError(f"{path}, experiment {name}: {error}") from error
    systems: dict[str, list[dict[str, str]]] = {name: [] for name in todo}
    for name, (chosen, members) in todo.items():
        for seed in plan.seeds if plan.seeds and "seed" not in settings else [chosen.seed]:
            log.info("%s, seed %d", name, seed)
            predicted: dict[str, str] = {}
            for fold in [(index, plan.folds) for index in range(plan.folds)] if plan.folds else [chosen.fold]:
                runs = [
                    chosen.model_copy(update={"seed": seed + 1000 * member, "fold": fold}) for member in range(members)
                ]
                predicted |= _predict(store, out, runs, plan.split, device)
            systems[name].append(predicted)
    # The clips that every system has: all of them, unless some lack one experiment's features.
    shared = set.intersection(*(set(runs[0]) for runs in systems.values()))
    listed = {clip.id: clip.captions for clip in opened.clips() if clip.id in shared}
    scored = {name: [{clip: run[clip] for clip in listed} for run in runs] for name, runs in systems.items()}
    if ids is not None:
        ids = [clip for clip in read_ids(ids) if clip in shared or clip not in opened.manifest]
    options: dict[str, Any] = plan.model_dump(include={"baseline", "human", "single_reference"})
    return compare(scored, listed, ids=ids, meteor=meteor, **options)
