"""A run's settings, in the form in which users, presets and `run.json` write them. `docs/settings.md` has each key."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from caption.models import DEFAULT_MODEL, MODELS, model_class
from caption.models.settings import MAX_WORDS, Share
from caption.runs.hub_names import as_hub_name
from featurize import InputError
from featurize.files.documents import PathLike, Settings, built_in_or_file, check, read_yaml

PRESETS = Path(__file__).with_name("presets")
PATH_KEYS = ("glove", "init")  # in a file, these start from its folder
Layer = Mapping[str, Any]


def _split_at_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


def _as_shares(value: Any) -> Any:
    """Names alone weigh the same, and a weight of 0 takes a name out of a preset."""
    names = _split_at_commas(value)
    if isinstance(names, Mapping):
        return {name: weight for name, weight in names.items() if weight != 0}
    if isinstance(names, list | tuple):
        return {str(name): 1 for name in names}
    return names or {}


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Names = Annotated[tuple[str, ...], pydantic.BeforeValidator(_split_at_commas)]
FeatureShares = Annotated[dict[str, PositiveFloat], pydantic.BeforeValidator(_as_shares)]
Location = Annotated[str, pydantic.BeforeValidator(_path_as_text)]
WordCount = Annotated[int, pydantic.Field(gt=0, le=MAX_WORDS)]


class DataSettings(Settings):
    """Which clips, features and words a model is given."""

    features: Names = ()
    max_rows: PositiveInt | None = 32
    normalize: Literal["all", "sound", "none"] = "all"
    segmented: bool = False
    min_count: PositiveInt | None = None
    max_words: WordCount = 30
    glove: Location | None = None
    init: Location | None = None
    fold: tuple[NonNegativeInt, Annotated[int, pydantic.Field(ge=2)]] | None = None
    retrieval: FeatureShares = {}
    text_models: dict[str, Location] = {}
    retrieved_rows: NonNegativeInt = 16

    @pydantic.model_validator(mode="after")
    def _check_data(self) -> Self:
        if len(set(self.features)) < len(self.features):
            raise ValueError("a feature is named twice")
        if self.fold and self.fold[0] >= self.fold[1]:
            raise ValueError("fold is [I, N], with I counted from 0")
        return self

    @property
    def stored_features(self) -> list[str]:
        """All that is read from the store: the model's inputs, and the features that retrieve captions."""
        return list(dict.fromkeys([*self.features, *self.retrieval]))


class OptimizerSettings(Settings):
    """What is minimised, how, for how long, and which weights are kept."""

    seed: Annotated[int, pydantic.Field(ge=0, lt=2**32)] = 0
    epochs: PositiveInt = 20
    patience: PositiveInt | None = 3
    select: Literal["auto", "loss", "cider", "last"] = "auto"
    batch_size: PositiveInt = 64
    captions_per_clip: PositiveInt = 4
    optimizer: Literal["adam", "rmsprop", "adadelta"] = "adam"
    learning_rate: PositiveFloat | None = None
    final_learning_rate: PositiveFloat | None = None
    schedule: Literal["exponential", "one-cycle"] = "exponential"
    gradient_clip: PositiveFloat = 5.0
    l2: NonNegativeFloat = 0
    norm_weight: NonNegativeFloat = 0
    variance_weight: NonNegativeFloat = 0
    label_smoothing: Share = 0
    averaging: Share = 0
    self_critical_epochs: NonNegativeInt = 0
    self_critical_rate: PositiveFloat = 5e-5
    mixed_precision: bool = True

    @pydantic.model_validator(mode="after")
    def _check_optimizer(self) -> Self:
        if self.select == "loss" and self.self_critical_epochs:
            raise ValueError("self-critical epochs make the loss worse by design, so `select: loss` would keep none")
        return self


class SearchSettings(Settings):
    """How a trained model's word probabilities become a caption."""

    beam: Annotated[int, pydantic.Field(gt=0, le=1024)] = 3
    length_penalty: Annotated[float, pydantic.Field(ge=0, le=100)] = 0.7
    min_words: WordCount = 1
    max_words: WordCount = 30
    no_repeat: NonNegativeInt = 0
    consensus: Annotated[int, pydantic.Field(ge=0, le=4096)] = 0
    temperature: PositiveFloat = 0.9
    retrieved_share: Annotated[float, pydantic.Field(ge=0, le=1)] = 0.7
    guided: bool = False
    likelihood_weight: Annotated[float, pydantic.Field(ge=0, le=100)] = 0.005
    copy_penalty: Annotated[float, pydantic.Field(ge=0, le=100)] = 0

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_words > self.max_words:
            raise ValueError("min_words is above max_words")
        return self


class RunSettings(OptimizerSettings, DataSettings):
    """All settings of a run. `check_settings` makes them, as a subclass that has the keys of the models too."""

    model: str = DEFAULT_MODEL
    search: SearchSettings = SearchSettings()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle cannot find that subclass by its name."""
        return check_settings, (self.to_json(),)

    @property
    def own_keys(self) -> set[str]:
        """Without the keys that only other models have. Those are accepted so that one file can serve several."""
        return {*RunSettings.model_fields, *model_class(self.model).settings_class.model_fields}

    def to_json(self) -> dict[str, Any]:
        """With the run's own defaults written out, so that a later release may change them."""
        return self.model_dump(mode="json", include=self.own_keys | self.model_fields_set)

    def without_defaults(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    def changed(self, changes: Layer) -> "RunSettings":
        return check_settings(merge_layers(self.to_json(), changes))


@functools.cache
def settings_class(model: str) -> type[RunSettings]:
    """For a run of this model. It is a subclass of the model's own settings too, so the model takes it as it is."""
    own: Any = model_class(model).settings_class
    others: dict[str, Any] = {}
    for name in MODELS:
        for key, field in model_class(name).settings_class.model_fields.items():
            if key not in own.model_fields:
                others[key] = (field.annotation, field)
    return pydantic.create_model("RunSettings", __base__=(RunSettings, own), **others)


def check_settings(values: Layer, where: object = "Settings") -> RunSettings:
    """Raises InputError, which starts with `where`."""
    return check(settings_class(str(values.get("model", DEFAULT_MODEL))), values, where)


def merge_layers(*layers: Layer) -> dict[str, Any]:
    """Later layers win. A mapping such as `search` is merged key by key, and `search.beam` names one of its keys."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for dotted_key, value in layer.items():
            key, dot, inner_key = str(dotted_key).partition(".")
            if dot:
                value = {inner_key: value}
            if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
                value = {**merged[key], **value}
            merged[key] = value
    return merged


def _read_layer(path: Path) -> dict[str, Any]:
    layer = read_yaml(path)
    for key in PATH_KEYS:
        value = layer.get(key)
        if isinstance(value, str) and not (key == "init" and as_hub_name(value, path.parent)):
            layer[key] = str(path.parent / Path(value).expanduser())
    return layer


def resolve_settings(
    preset: PathLike | None,
    config: PathLike | Layer | None,
    changes: Layer,
    base: Layer | None = None,
) -> RunSettings:
    """The defaults, then `base`, a preset, a file or mapping, and single changes. An error names the file at fault."""
    merged = dict(base or {})
    files = []
    if preset:
        files.append(built_in_or_file("preset", preset, PRESETS))
    if isinstance(config, Mapping):
        changes = merge_layers(config, changes)
    elif config:
        files.append(Path(config))
    layers = {path: _read_layer(path) for path in files}
    try:
        return check_settings(merge_layers(merged, *layers.values(), changes))
    except InputError:
        for path, layer in layers.items():
            merged = merge_layers(merged, layer)
            check_settings(merged, path)
        raise
