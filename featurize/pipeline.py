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
from featurize.errors import InputError, argument, unknown
from featurize.extractors import CLASS_NOTE, extractor_class, full_name, is_built_in, recorded_extractor_class
from featurize.extractors.base import LOCATORS, Extractor, Fps, upstream_names
from featurize.extractors.by_name import model_features
from featurize.extractors.graph import FeatureGraph
from featurize.extractors.user_files import FILE_NOTE, file_note, named_class
from featurize.files.documents import PathLike, Settings, built_in_or_file, check, read_yaml
from featurize.files.downloads import WeightsUnavailable, cached_under_any_signature
from featurize.files.locations import absolute, is_url
from featurize.needs import EachRow, Frames, Sound, input_kind, row_giver
from featurize.recipe import IMPORTED, Recipe, continues, restored_settings, video_filters_of, with_upstream
from featurize.store.names import check_feature_name
from featurize.traits import Modality, RowMoment, traits_of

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
    crops: int | None = None,
    last_window: str | None = None,
) -> Pipeline:
    """Return a pipeline's extractors by feature name. No weights are downloaded.

    `pipeline` is a built-in pipeline's name, a YAML file, or a dict by feature name. Each value of that dict is an
    `Extractor`, or its settings as a pipeline file has them. It is `hori2017` by default.
    `weights` gives features other weights, by path or URL. One that the pipeline brings in then becomes part of it.
    `features` keeps only those that it names, as a list or as "vgg16,mfcc", and those that these read.

    `model` takes the place of `pipeline`. It names a model of timm, torchvision or the Hugging Face Hub, a model's
    folder, or an extractor. The arguments after it are that model's settings, and `layer` may name several layers.

    Raises InputError for an unknown name, a wrong setting, or a file that cannot be read.
    """
    settings = {"fps": fps, "count": count, "pool": pool, "window": window, "stride": stride, "hop": hop}
    settings |= {"crops": crops, "last_window": last_window}
    chosen = {key: value for key, value in settings.items() if value is not None}
    if model is not None:
        if pipeline is not None:
            raise InputError("Give `model=` or `pipeline=`, not both.")
        where = argument("model", str(model))
        given = model_features(model, layer, chosen)
        extractors = {name: _make_extractor(each, None, Path(), where) for name, each in given.items()}
    elif chosen or layer:
        raise InputError(
            f"`{next(iter(chosen), 'layer')}=` needs `model=`. For a pipeline, set it in the pipeline's file."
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
        known = extractors if name in extractors else FeatureGraph(extractors, stored=None).pipeline()
        if name not in known or not _takes_weights(known[name]):
            raise InputError(f"`weights=` names {name!r}, which is no feature with weights among {', '.join(known)}.")
        extractors[name] = known[name].model_copy(update={"weights": absolute(location)})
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
        raise InputError("`features=` names no feature. Write it as `features='vgg16,mfcc'`.")
    return [name for name in dict.fromkeys(names) if name]


def _select(extractors: Pipeline, features: str | Sequence[str]) -> Pipeline:
    names = feature_names(features)
    for name in names:
        if name not in extractors:
            raise unknown("feature", name, extractors)
    for name in names:  # which grows meanwhile
        names += [read for read in upstream_names(extractors[name]) if read in extractors and read not in names]
    return {name: extractor for name, extractor in extractors.items() if name in names}


@contextlib.contextmanager
def advice_on_weights(name: str, pipeline: Pipeline) -> Iterator[None]:
    """Where this feature's weights cannot be had, say how to go on."""
    try:
        yield
    except WeightsUnavailable as error:
        others = ",".join(other for other in pipeline if other != name)
        without = f"go on without it: {argument('features', others)}" if others else "choose another `pipeline=`"
        raise WeightsUnavailable(
            f"The weights of {name} cannot be had. {error}\n"
            f"Name a copy of them with {argument('weights', {name: 'PATH'})}, or {without}"
        ) from error


def recipe_of(name: str, pipeline: Pipeline, others: Mapping[str, Recipe] | None = None) -> Recipe:
    """The recipe of one feature, with the notes that a store keeps. Downloads its weights if need be.

    The recipes of the features that it reads are taken from `others`.
    """
    extractor = pipeline[name]
    upstream = {read: others[read] for read in upstream_names(extractor) if others and read in others}
    with advice_on_weights(name, pipeline):
        recipe = extractor.recipe()
    notes = recipe.notes | {"input": input_kind(extractor.needs())}
    declared = {
        "modality": extractor.modality or _modality(extractor, upstream),
        "role": extractor.role,
        "text_model": extractor.text_model(),
        "row_moment": row_moment_of(extractor, _first_moment(upstream)),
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
    return with_upstream(dataclasses.replace(recipe, notes=notes), upstream)


def _modality(extractor: Extractor, upstream: Mapping[str, Recipe]) -> Modality | None:
    needs = extractor.needs()
    if isinstance(needs, Frames):
        return "motion" if needs.window else "picture"
    if isinstance(needs, Sound):
        return "sound"
    if not upstream:
        return None
    read = traits_of(next(iter(upstream.values())))
    return "text" if read.role in ("speech", "caption") else read.modality


def _first_moment(upstream: Mapping[str, Recipe]) -> RowMoment:
    return traits_of(next(iter(upstream.values()))).row_moment if upstream else "middle"


def row_moment_of(extractor: Extractor, upstream_moment: RowMoment) -> RowMoment:
    """A row starts with its frame where each frame of a steady stream has a row of its own.

    A row that is made of one upstream row was seen when that was.
    """
    needs = extractor.needs()
    if extractor.has_last_stage:
        return "middle"
    if isinstance(needs, EachRow) and extractor.rows_per_input() == 1:
        return upstream_moment
    if not isinstance(needs, Frames) or needs.count:
        return "middle"
    return "start" if extractor.rows_per_input() == (needs.window or 1) else "middle"


def with_upstream_recipes(recipes: Mapping[str, Recipe]) -> dict[str, Recipe]:
    """These recipes, and those of all the features that they were computed from."""
    found: dict[str, Recipe] = {}
    for recipe in recipes.values():
        found |= with_upstream_recipes(recipe.upstream)
    return found | dict(recipes)


def pipeline_of(recipes: Mapping[str, Recipe], weights: Mapping[str, PathLike] | None = None) -> Pipeline:
    """The extractors that make exactly these recipes again, with their upstream features.

    Raises InputError where one cannot be made.
    """
    return remade_extractors(with_upstream_recipes(recipes), weights)


def remade_extractors(
    recipes: Mapping[str, Recipe], weights: Mapping[str, PathLike] | None = None, weights_argument: str = "weights"
) -> Pipeline:
    """Like `pipeline_of`, without the upstream features. `weights_argument` is the caller's own name for `weights`."""
    pipeline = load_pipeline({name: _extractor_of(name, recipe) for name, recipe in recipes.items()}, weights)
    for name, extractor in pipeline.items():
        try:
            made = extractor.recipe()
        except InputError as error:
            option = argument(weights_argument, {name: "PATH"})
            raise InputError(f"{error} If they have moved, name them with {option}.") from error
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
    settings = restored_settings(kind, recipe.settings) | locators | video_filters_of(recipe)
    return check(kind, settings, f"The recipe of {name}")


def fetch(pipeline: PipelineLike = DEFAULT, *, features: str | Sequence[str] | None = None) -> dict[str, Path]:
    """Download the weights of a pipeline, or of its `features`, into the cache. Returns each feature's path.

    Those of the features that it brings in are among them. Raises InputError for a wrong pipeline, and for weights
    that cannot be had.
    """
    extractors = FeatureGraph(load_pipeline(pipeline, features=features), stored=None).pipeline()
    paths = {}
    for name, extractor in extractors.items():
        with advice_on_weights(name, extractors):
            weights = extractor.checkpoint()
        if weights:
            paths[name] = weights.path
    return paths
