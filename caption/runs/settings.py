"""The settings of training and of search, and the presets that name sets of them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from featurize.files.documents import PathLike, Settings, built_in_or_file, check, read_yaml

PRESETS = Path(__file__).with_name("presets")
Share = Annotated[float, pydantic.Field(ge=0, lt=1)]
Size = Annotated[int, pydantic.Field(gt=0, le=8192)]
Words = Annotated[int, pydantic.Field(gt=0, le=256)]
Encoder = Literal["tanh", "blstm", "identity"]


def _comma_list(value: Any) -> Any:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], pydantic.BeforeValidator(_comma_list)]


def _shares(value: Any) -> Any:
    """Names alone weigh the same, and a weight of 0 takes a name out of a preset."""
    names = _comma_list(value)
    if isinstance(names, Mapping):
        return {name: weight for name, weight in names.items() if weight != 0}
    return dict.fromkeys(map(str, names), 1) if isinstance(names, list | tuple) else names or {}


Shares = Annotated[dict[str, PositiveFloat], pydantic.BeforeValidator(_shares)]


class SearchSettings(Settings):
    """`docs/models.md` describes each key."""

    beam: Annotated[int, pydantic.Field(gt=0, le=1024)] = 3
    length_penalty: NonNegativeFloat = 0.7
    min_words: Words = 1
    max_words: Words = 30
    no_repeat: NonNegativeInt = 0
    consensus: Annotated[int, pydantic.Field(ge=0, le=4096)] = 0
    temperature: PositiveFloat = 0.9
    retrieved_share: Annotated[float, pydantic.Field(ge=0, le=1)] = 0.7

    @pydantic.model_validator(mode="after")
    def _lengths(self) -> "SearchSettings":
        if self.min_words > self.max_words:
            raise ValueError("min_words is above max_words")
        return self


class TrainSettings(Settings):
    """`docs/models.md` describes each key."""

    model: str = "attentional-fusion"
    features: Names = ()
    seed: Annotated[int, pydantic.Field(ge=0, lt=2**32)] = 0

    max_rows: PositiveInt | None = 32
    normalize: Literal["all", "sound", "none"] = "all"
    absent: Literal["zeros", "mask"] = "zeros"
    min_count: PositiveInt | None = None
    max_words: Words = 30
    glove: str | None = None
    fold: tuple[NonNegativeInt, Annotated[int, pydantic.Field(ge=2)]] | None = None

    encoder: Encoder | dict[str, Encoder] = {}
    projection: Size = 512
    hidden: Size = 512
    attention: Size = 512
    embedding: Size = 256
    steps: Size = 8
    fta: bool = True
    fwa: bool = True
    layers: Annotated[int, pydantic.Field(gt=0, le=48)] = 2
    heads: Size = 4
    retrieval: Shares = {}
    text_models: dict[str, str] = {}
    retrieved_rows: NonNegativeInt = 16

    epochs: PositiveInt = 20
    patience: PositiveInt | None = 3
    select: Literal["auto", "loss", "cider", "last"] = "auto"
    batch_size: PositiveInt = 64
    captions_per_clip: PositiveInt = 4
    optimizer: Literal["adam", "rmsprop", "adadelta"] = "adam"
    learning_rate: PositiveFloat | None = None
    final_learning_rate: PositiveFloat | None = None
    gradient_clip: PositiveFloat = 5
    l2: NonNegativeFloat = 0
    norm_weight: NonNegativeFloat = 0
    variance_weight: NonNegativeFloat = 0
    dropout: Share = 0.4
    frame_dropout: Share = 0
    modality_dropout: Share = 0
    label_smoothing: Share = 0
    averaging: Share = 0
    self_critical_epochs: NonNegativeInt = 0
    self_critical_rate: PositiveFloat = 5e-5
    mixed_precision: bool = True

    search: SearchSettings = SearchSettings()

    @pydantic.model_validator(mode="after")
    def _fit_together(self) -> "TrainSettings":
        if len(set(self.features)) < len(self.features):
            raise ValueError("a feature is named twice")
        if self.fold and self.fold[0] >= self.fold[1]:
            raise ValueError("fold is [I, N], with I counted from 0")
        if self.select == "loss" and self.self_critical_epochs:
            raise ValueError("self-critical epochs make the loss worse by design, so `select: loss` would keep none")
        if self.model == "transformer" and self.hidden % self.heads:
            raise ValueError("heads must divide hidden")
        return self


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. `search` is merged key by key, and `search.beam` names one of its keys."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            outer, dot, inner = str(key).partition(".")
            value = {inner: value} if dot else value
            both = isinstance(value, Mapping) and isinstance(merged.get(outer), Mapping)
            merged[outer] = {**merged[outer], **value} if both else value
    return merged


def train_settings(preset: PathLike | None, config: PathLike | None, changes: Mapping[str, Any]) -> TrainSettings:
    """The defaults, then a preset, then a file, then single changes."""
    layers: list[Mapping[str, Any]] = []
    for path in (preset and built_in_or_file("preset", preset, PRESETS), config and Path(config)):
        if path:
            layer = read_yaml(path)
            if isinstance(layer.get("glove"), str):
                layer["glove"] = str(Path(path).parent / Path(layer["glove"]).expanduser())
            layers.append(layer)
            check(TrainSettings, layered(*layers), path)
    return check(TrainSettings, layered(*layers, changes), "Settings")
