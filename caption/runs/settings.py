"""A run's settings, in four groups: data, model, optimiser and search. `docs/settings.md` describes each key.

Users, presets and `run.json` write the keys of the first three groups flat, and those of the search under `search`.
"""

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from caption.models import DEFAULT_MODEL, FINE_TUNED_MODELS, model_class, model_classes
from caption.models.settings import MAX_WORDS, Share
from caption.runs.hub_names import as_hub_name
from featurize.files.documents import PathLike, Settings, built_in_or_file, check, read_yaml

PRESETS = Path(__file__).with_name("presets")
PATH_KEYS = ("glove", "init")  # in a file, these start from its folder
FlatSettings = Mapping[str, Any]
Group = TypeVar("Group", bound=Settings)


def _split_at_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


def _as_weights(value: Any) -> Any:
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
Weights = Annotated[dict[str, PositiveFloat], pydantic.BeforeValidator(_as_weights)]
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
    retrieval: Weights = {}
    text_models: dict[str, Location] = {}
    retrieved_rows: NonNegativeInt = 16

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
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
    def _check(self) -> Self:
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


@functools.cache
def flat_schema(model_name: str = DEFAULT_MODEL) -> type[Settings]:
    """Every flat key with its type. Where models give one key different types or defaults, this model's count."""
    model_groups = [model_class(name).settings_class for name in (*model_classes(), model_name)]
    groups: list[type[Settings]] = [DataSettings, *model_groups, OptimizerSettings]
    fields: dict[str, Any] = {"model": (str, DEFAULT_MODEL)}
    for group in groups:
        fields |= {key: (field.annotation, field) for key, field in group.model_fields.items()}
    fields["search"] = (SearchSettings, SearchSettings())
    return pydantic.create_model("FlatSettings", __base__=Settings, **fields)


@dataclass(frozen=True)
class RunSettings:
    """All settings of a run. `other_models` holds keys of other models, so that one file can serve several."""

    model_name: str
    data: DataSettings
    model: Settings
    optimizer: OptimizerSettings
    search: SearchSettings
    other_models: dict[str, Any]

    @property
    def is_fine_tuning(self) -> bool:
        """Whether the model adapts a pretrained language model."""
        return self.model_name in FINE_TUNED_MODELS

    @classmethod
    def from_flat(cls, flat: FlatSettings, where: object = "Settings") -> "RunSettings":
        """Check flat keys, and sort them into their groups. Raises InputError, which starts with `where`."""
        model_name = str(flat.get("model", DEFAULT_MODEL))
        checked = check(flat_schema(model_name), flat, where)
        left = checked.model_dump(mode="json", exclude_unset=True, exclude={"model", "search"})

        def take(group: type[Group]) -> Group:
            return check(group, {key: left.pop(key) for key in group.model_fields if key in left}, where)

        data = take(DataSettings)
        model = take(model_class(model_name).settings_class)
        optimizer = take(OptimizerSettings)
        search = check(SearchSettings, flat.get("search", {}), where)
        return cls(model_name, data, model, optimizer, search, other_models=left)

    def flat(self) -> dict[str, Any]:
        """The inverse of `from_flat`, with every default written out."""
        flat = {"model": self.model_name}
        for group in (self.data, self.model, self.optimizer):
            flat |= group.model_dump(mode="json")
        return {**flat, **self.other_models, "search": self.search.model_dump(mode="json")}

    def without_defaults(self) -> dict[str, Any]:
        """The flat keys whose values are not their defaults."""
        checked = flat_schema(self.model_name).model_validate(self.flat())
        return checked.model_dump(mode="json", exclude_defaults=True)

    def changed(self, changes: FlatSettings) -> "RunSettings":
        return RunSettings.from_flat(merge_layers(self.flat(), changes))


def merge_layers(*layers: FlatSettings) -> dict[str, Any]:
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
    config: PathLike | FlatSettings | None,
    changes: FlatSettings,
    base: FlatSettings | None = None,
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
    for path in files:
        merged = merge_layers(merged, _read_layer(path))
        check(flat_schema(str(merged.get("model", DEFAULT_MODEL))), merged, path)
    return RunSettings.from_flat(merge_layers(merged, changes))
