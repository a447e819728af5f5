"""A pipeline: the features to compute, each with its extractor."""

import contextlib
import dataclasses
import hashlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import featurize_pipelines

from featurize.columns import COLUMNS_NOTE, dump_columns
from featurize.errors import InputError, unknown
from featurize.extractors import CLASS_NOTE, extractor_class, full_name, is_built_in, recorded_extractor_class
from featurize.extractors.base import LOCATORS, Extractor, Fps
from featurize.extractors.by_name import model_features
from featurize.extractors.user_files import FILE_NOTE, file_note, named_class
from featurize.files.documents import PathLike, Settings, built_in_or_file, check, read_yaml
from featurize.files.downloads import WeightsUnavailable, cached_under_any_signature
from featurize.files.locations import absolute, is_url
from featurize.needs import Frames, Sound, row_giver
from featurize.recipe import IMPORTED, Recipe, continues, restored_settings, treatments_of
from featurize.store.names import check_feature_name
from featurize.traits import Modality, RowMoment

FOLDER = Path(featurize_pipelines.__file__).parent
DEFAULT = "hori2017"
CODE_NOTE = "extractor_sha256"  # in a recipe's notes: the digest of the file that an imported class is in
Pipeline = dict[str, Extractor]
PipelineLike = PathLike | Mapping[str, Extractor | Mapping[str, Any]]


class _PipelineFile(Settings):
    description: str = ""
    fps: Fps | None = None  # for each picture feature that sets neither fps nor count
    features: dict[str, dict[str, Any]]


def load_pipeline(
    pipeline: PipelineLike | None = None,
    weights: Mapping[str, PathLike] | None = None,
    *,
    features: str | Sequence[str] | None = None,
    model: PathLike | None = None,
    fps: float | None = None,
    count: int | None = None,
    layer: str | Sequence[str] | None = None,
    pool: str | None = None,
    window: int | None = None,
    stride: int | None = None,
    hop: int | None = None,
) -> Pipeline:
    """Return a pipeline's extractors by feature name. No weights are downloaded.

    `pipeline` is a built-in pipeline's name, a YAML file, or a dict by feature name. Each value of that dict is an
    `Extractor`, or its settings as a pipeline file has them. It is `hori2017` by default.
    `weights` gives features other weights, by path or URL. `features` keeps only those that it names, as a list or as
    "vgg16,mfcc".

    `model` takes the place of `pipeline`. It names a model of timm, torchvision or the Hugging Face Hub, a model's
    folder, or an extractor. The arguments after it are that model's settings, and `layer` may name several layers.

    Raises InputError for an unknown name, a wrong setting, or a file that cannot be read.
    """
    settings = {"fps": fps, "count": count, "pool": pool, "window": window, "stride": stride, "hop": hop}
    chosen = {key: value for key, value in settings.items() if value is not None}
    if model is not None:
        if pipeline is not None:
            raise InputError("Give --model or --pipeline, not both.")
        where = f"--model {model}"
        given = model_features(model, layer, chosen)
        extractors = {name: _make_extractor(each, None, Path(), where) for name, each in given.items()}
    elif chosen or layer:
        raise InputError(
            f"--{next(iter(chosen), 'layer')} needs --model. For a pipeline, set it in the pipeline's file."
        )
    elif isinstance(pipeline, Mapping):
        where = "The pipeline"
        extractors = _from_mapping(pipeline, where)
    else:
        path = built_in_or_file("pipeline", DEFAULT if pipeline is None else pipeline, FOLDER)
        where = str(path)
        extractors = _from_file(read_yaml(path), path.parent, where)
    _check_names(extractors, where)
    for name, location in (weights or {}).items():
        if name not in extractors or not _takes_weights(extractors[name]):
            raise InputError(
                f"--weights names {name!r}, which is no feature with weights among {', '.join(extractors)}."
            )
        extractors[name] = extractors[name].model_copy(update={"weights": absolute(location)})
    return extractors if features is None else _select(extractors, features)


def _from_mapping(pipeline: Mapping[str, Any], where: str) -> Pipeline:
    whole_file = pipeline.get("features")
    if isinstance(whole_file, Mapping) and "extractor" not in whole_file:
        return _from_file(pipeline, Path(), where)
    extractors = {}
    for name, given in pipeline.items():
        if isinstance(given, Extractor):
            extractors[name] = given
        elif isinstance(given, Mapping):
            extractors[name] = _make_extractor(given, None, Path(), f"{where}, feature {name}")
        else:
            raise InputError(
                f"{where}, feature {name}: give an Extractor's instance, or settings such as {{'extractor': 'mfcc'}}."
            )
    return extractors


def _from_file(content: Mapping[str, Any], folder: Path, where: str) -> Pipeline:
    file = check(_PipelineFile, content, where)
    return {
        name: _make_extractor(settings, file.fps, folder, f"{where}, feature {name}")
        for name, settings in file.features.items()
    }


def _make_extractor(given: Mapping[str, Any], fps: float | None, folder: Path, where: str) -> Extractor:
    """Relative paths start from `folder`."""
    settings = dict(given)
    if "extractor" not in settings:
        raise InputError(f"{where} needs the key `extractor`, and has {', '.join(settings) or 'none'}.")
    reference = str(settings.pop("extractor"))
    try:
        kind = named_class(reference, folder) or extractor_class(reference)
    except InputError as error:
        raise InputError(f"{where}: {error}") from error
    if fps and "fps" in kind.model_fields and not settings.keys() & {"fps", "count"}:
        settings["fps"] = fps
    for key in ("weights", "flow_weights"):
        if isinstance(settings.get(key), str | Path):
            settings[key] = absolute(settings[key], folder)
    return check(kind, settings, where)


def _check_names(extractors: Pipeline, where: str) -> None:
    if not extractors:
        raise InputError(f"{where} lists no features.")
    if len({name.lower() for name in extractors}) < len(extractors):
        raise InputError(f"{where} has feature names that differ by letter case alone.")
    for name in extractors:
        check_feature_name(name)


def _takes_weights(extractor: Extractor) -> bool:
    return "weights" in type(extractor).model_fields


def feature_names(features: str | Sequence[str]) -> list[str]:
    """From a list, or from names with commas between them. Raises InputError where there is none."""
    names = [name.strip() for name in features.split(",")] if isinstance(features, str) else features
    if not any(names):
        raise InputError("--features names no feature. Write it as --features vgg16,mfcc.")
    return [name for name in dict.fromkeys(names) if name]


def _select(extractors: Pipeline, features: str | Sequence[str]) -> Pipeline:
    names = feature_names(features)
    for name in names:
        if name not in extractors:
            raise unknown("feature", name, extractors)
    return {name: extractor for name, extractor in extractors.items() if name in names}


@contextlib.contextmanager
def advice_on_weights(name: str, pipeline: Pipeline) -> Iterator[None]:
    """Where this feature's weights cannot be had, say how to go on."""
    try:
        yield
    except WeightsUnavailable as error:
        others = ",".join(other for other in pipeline if other != name)
        without = f"go on without it: --features {others}" if others else "choose others with --pipeline and --features"
        raise WeightsUnavailable(
            f"The weights of {name} cannot be had. {error}\n"
            f"Name a copy of them with --weights {name}=PATH, or {without}"
        ) from error


def recipe_of(name: str, pipeline: Pipeline) -> Recipe:
    """The recipe of one feature, with the notes that a store keeps. Downloads its weights if need be."""
    extractor = pipeline[name]
    with advice_on_weights(name, pipeline):
        recipe = extractor.recipe()
    notes = recipe.notes | {"input": "sound" if isinstance(extractor.needs(), Sound) else "frames"}
    declared = {
        "modality": extractor.modality or _modality(extractor),
        "role": extractor.role,
        "text_model": extractor.text_model(),
        "row_moment": _row_moment(extractor),
        "per": row_giver(extractor.needs()),
        COLUMNS_NOTE: dump_columns(extractor.columns()) or None,
    }
    notes |= {key: value for key, value in declared.items() if value is not None}
    if note := file_note(extractor):
        notes[FILE_NOTE] = note
    elif not is_built_in(type(extractor)):
        notes[CLASS_NOTE] = full_name(type(extractor))
        with contextlib.suppress(OSError, TypeError):  # a notebook's class has no file
            notes[CODE_NOTE] = hashlib.sha256(Path(inspect.getfile(type(extractor))).read_bytes()).hexdigest()
    return dataclasses.replace(recipe, notes=notes)


def _modality(extractor: Extractor) -> Modality:
    needs = extractor.needs()
    if isinstance(needs, Frames):
        return "motion" if needs.window else "picture"
    return "sound"


def _row_moment(extractor: Extractor) -> RowMoment:
    """A row starts with its frame where each frame of a steady stream has a row of its own."""
    needs = extractor.needs()
    if not isinstance(needs, Frames) or needs.count or extractor.has_last_stage:
        return "middle"
    return "start" if extractor.rows_per_input() == (needs.window or 1) else "middle"


def pipeline_of(
    recipes: Mapping[str, Recipe], weights: Mapping[str, PathLike] | None = None, weights_option: str = "--weights"
) -> Pipeline:
    """The extractors that make exactly these recipes again. Raises InputError where one cannot be made.

    Its message offers `weights_option` for weights that have moved.
    """
    pipeline = load_pipeline({name: _extractor_of(name, recipe) for name, recipe in recipes.items()}, weights)
    for name, extractor in pipeline.items():
        try:
            made = extractor.recipe()
        except InputError as error:
            raise InputError(f"{error} If they have moved, name them with {weights_option} {name}=PATH.") from error
        if not continues(extractor, made, recipes[name]):
            raise InputError(f"The feature {name} cannot be made as it was before ({made.difference(recipes[name])}).")
    return pipeline


def _extractor_of(name: str, recipe: Recipe) -> Extractor:
    if recipe.extractor == IMPORTED:
        raise InputError(
            f"The feature {name} was imported, so there is no recipe to compute it from a video."
            " Import the new clips' features into a store, or train on features that featurize extracts."
        )
    try:
        kind = recorded_extractor_class(recipe)
    except InputError as error:
        raise InputError(f"The feature {name} cannot be computed: {str(error).rstrip('.')}.") from error
    locators = {key: value for key, value in recipe.notes.items() if key in LOCATORS}
    if is_url(locators.get("weights", "")) and recipe.weights:
        locators["weights"] = str(
            cached_under_any_signature(locators["weights"], recipe.weights) or locators["weights"]
        )
    settings = restored_settings(kind, recipe.settings) | locators | treatments_of(recipe)
    return check(kind, settings, f"The recipe of {name}")


def fetch(pipeline: PipelineLike = DEFAULT, *, features: str | Sequence[str] | None = None) -> dict[str, Path]:
    """Download the weights of a pipeline, or of its `features`, into the cache. Returns each feature's path.

    Raises InputError for a wrong pipeline, and for weights that cannot be had.
    """
    extractors = load_pipeline(pipeline, features=features)
    paths = {}
    for name, extractor in extractors.items():
        with advice_on_weights(name, extractors):
            weights = extractor.checkpoint()
        if weights:
            paths[name] = weights.path
    return paths
