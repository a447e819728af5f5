"""A pipeline: the features to compute, each with its extractor."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import featurize_pipelines

from featurize.errors import InputError, unknown
from featurize.extractors import extractor_class
from featurize.extractors.base import LOCATORS, Extractor, Fps
from featurize.files.documents import PathLike, Settings, built_in_or_file, check, read_yaml
from featurize.files.locations import absolute
from featurize.recipe import IMPORTED, Recipe
from featurize.store.names import check_feature_name

FOLDER = Path(featurize_pipelines.__file__).parent
DEFAULT = "hori2017"
Pipeline = dict[str, Extractor]
PipelineLike = PathLike | Mapping[str, Extractor]


class _File(Settings):
    description: str = ""
    fps: Fps | None = None
    features: dict[str, dict[str, Any]]


def _extractor(settings: dict[str, Any], fps: float | None, folder: Path, where: str) -> Extractor:
    settings = dict(settings)
    if "extractor" not in settings:
        raise InputError(f"{where} needs the key `extractor`, and has {', '.join(settings) or 'none'}.")
    try:
        kind = extractor_class(str(settings.pop("extractor")))
    except InputError as error:
        raise InputError(f"{where}: {error}") from error
    if fps and "fps" in kind.model_fields and not settings.keys() & {"fps", "count"}:
        settings["fps"] = fps
    if isinstance(settings.get("weights"), str):
        settings["weights"] = absolute(settings["weights"], folder)
    return check(kind, settings, where)


def _select(extractors: Pipeline, features: str | Sequence[str]) -> Pipeline:
    names = [name.strip() for name in features.split(",")] if isinstance(features, str) else features
    for name in names:
        if name not in extractors:
            raise unknown("feature", name, extractors)
    return {name: extractor for name, extractor in extractors.items() if name in names}


def load_pipeline(
    pipeline: PipelineLike = DEFAULT,
    weights: Mapping[str, PathLike] | None = None,
    *,
    features: str | Sequence[str] | None = None,
) -> Pipeline:
    """A built-in pipeline's name, a YAML file, or extractors by feature name. `weights` replaces features' weights."""
    if isinstance(pipeline, Mapping):
        extractors, path = dict(pipeline), Path("The pipeline")
    else:
        path = built_in_or_file("pipeline", pipeline, FOLDER)
        file = check(_File, read_yaml(path), path)
        extractors = {
            name: _extractor(settings, file.fps, path.parent, f"{path}, feature {name}")
            for name, settings in file.features.items()
        }
    if not extractors:
        raise InputError(f"{path} lists no features.")
    if len({name.lower() for name in extractors}) < len(extractors):
        raise InputError(f"{path} has feature names that differ by letter case alone.")
    for name in extractors:
        check_feature_name(name)
    for name, location in (weights or {}).items():
        if name not in extractors or "weights" not in type(extractors[name]).model_fields:
            raise InputError(
                f"--weights names {name!r}, which is no feature with weights among {', '.join(extractors)}."
            )
        extractors[name] = extractors[name].model_copy(update={"weights": absolute(location)})
    return extractors if features is None else _select(extractors, features)


def pipeline_of(recipes: Mapping[str, Recipe], weights: Mapping[str, PathLike] | None = None) -> Pipeline:
    """The extractors that make exactly these recipes again."""
    extractors = {}
    for name, recipe in recipes.items():
        if recipe.extractor == IMPORTED:
            raise InputError(
                f"The feature {name} was imported, so there is no recipe to compute it from a video."
                " Import the new clips' features into a store, or train on features that featurize extracts."
            )
        locators = {key: value for key, value in recipe.notes.items() if key in LOCATORS}
        extractors[name] = check(extractor_class(recipe.extractor), recipe.settings | locators, f"The recipe of {name}")
    pipeline = load_pipeline(extractors, weights)
    for name, extractor in pipeline.items():
        try:
            made = extractor.recipe()
        except InputError as error:
            raise InputError(f"{error} If they have moved, name them with --weights {name}=PATH.") from error
        if made != recipes[name]:
            raise InputError(
                f"The feature {name} cannot be made as it was for training ({made.difference(recipes[name])})."
            )
    return pipeline


def fetch(pipeline: PipelineLike = DEFAULT) -> dict[str, Path]:
    """Download a pipeline's weights into the cache, and say where each feature's are."""
    found = {name: extractor.checkpoint() for name, extractor in load_pipeline(pipeline).items()}
    return {name: weights.path for name, weights in found.items() if weights}
