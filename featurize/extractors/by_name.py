"""From a model's name, as the argument `model` takes it, to the features of a pipeline."""

import os
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

from featurize.errors import InputError, argument
from featurize.extractors import extractor_class, registered
from featurize.extractors.hub_encoder import EXTRACTOR_OF_MODALITY, model_facts
from featurize.extractors.video.flow import RaftModel
from featurize.files.cache import key_of, remembered
from featurize.files.documents import PathLike, read_json
from featurize.files.hub_models import published_config
from featurize.files.model_folders import CONFIG

DEFAULT_FPS = 1  # for an image model of timm or the Hub
WITH_OWN_EXTRACTOR = ("whisper", "xclip")  # each is a `model_type`, and an extractor's name
PYTORCHVIDEO = ("slowfast", "x3d")  # extractors whose models are named as x3d_m is
HUB_PREFIX = re.compile(r"^(hf[-_]hub:|https://huggingface\.co/)")
MAX_NAME_PART = 45  # two of them and an ending fit in a feature's name
DIGEST_LENGTH = 6
Settings = dict[str, Any]


def model_features(model: PathLike, layer: str | Sequence[str] | None, chosen: Settings) -> dict[str, Settings]:
    """Each feature's settings, as a pipeline file has them. There is one for each layer, named after it and the model.

    `chosen` holds the user's other settings. Only the model's config is downloaded. Raises InputError for a model that
    cannot be run, and for a setting that it does not take.
    """
    settings = _model_settings(os.fspath(model))
    full_name = str(settings.get("model", settings["extractor"]))
    name = _as_name(full_name.rpartition("/")[2])[:MAX_NAME_PART].rstrip("_.-")
    layers = _layer_names(layer)
    chosen = dict(chosen)
    if chosen.get("pool") == "mean":  # the default, which encoders of speech spell as a number of states
        del chosen["pool"]
    options = [*chosen, "layer"] if layers else list(chosen)
    for option in options:
        if option not in extractor_class(settings["extractor"]).model_fields:
            raise InputError(
                f"{model} runs as the extractor {settings['extractor']}, which takes no {argument(option)}."
            )
    if settings["extractor"] in ("timm", "hf-image"):
        settings["resize"] = "crop"  # as the model's own processor does
        if "count" not in chosen:
            settings["fps"] = DEFAULT_FPS
    settings |= chosen
    ending = "-unpooled" if chosen.get("pool") == "none" else ""
    if not layers:
        return {name + ending: settings}
    return {f"{name}-{_layer_label(each)}{ending}": settings | {"layer": each} for each in layers}


def picture_settings(model: str, frames: int) -> Settings:
    """Of a feature that gives a picture model's final embeddings for about so many whole frames of a clip."""
    settings = _model_settings(model) | {"resize": "squash"}
    return settings if settings["extractor"] in WITH_OWN_EXTRACTOR else settings | {"count": frames}


def _layer_names(layer: str | Sequence[str] | None) -> list[str]:
    if layer is None:
        return []
    given = layer if isinstance(layer, list | tuple) else [layer]
    names = ",".join(map(str, given)).split(",")
    return [name.strip() for name in names if name.strip()]


def _as_name(text: str) -> str:
    """With the characters that a feature's name may have."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("_.-") or "model"


def _layer_label(layer: str) -> str:
    """A long name keeps its end, and a digest tells it from other layers that end alike."""
    name = _as_name(layer)
    if len(name) <= MAX_NAME_PART:
        return name
    suffix = f"-{key_of(layer)[:DIGEST_LENGTH]}"
    return _as_name(name[len(suffix) - MAX_NAME_PART :]) + suffix


def _model_settings(model: str) -> Settings:
    path = Path(model).expanduser()
    if path.is_file() and path.suffix:
        raise InputError(
            f"{model} is a file. `model=` takes a model's name, or the folder that holds its {CONFIG}."
            " Give a file of weights with `weights={'FEATURE': 'PATH'}`, and a pipeline's file with `pipeline=`."
        )
    if (path / CONFIG).is_file() or path.is_absolute() or model.startswith("."):
        folder = path.resolve()
        if not folder.is_dir():
            raise InputError(f"There is no folder at {folder}. Name the folder that holds the model's {CONFIG}.")
        return {"extractor": _extractor_for(str(folder)), "model": folder.name, "weights": str(folder)}
    model = HUB_PREFIX.sub("", model).removeprefix("timm/").rstrip("/")
    if "/" in model:
        return {"extractor": _extractor_for(model), "model": model}
    if model in registered():
        own_model = extractor_class(model).model_fields.get("model")
        if own_model and own_model.is_required():
            raise InputError(f"The extractor {model} runs many models. Give `model=` the name of one of them.")
        return {"extractor": model}
    if model in get_args(RaftModel):
        return {"extractor": "raft", "model": model}
    if (family := model.partition("_")[0]) in PYTORCHVIDEO:
        return {"extractor": family, "model": model}
    return {"extractor": "torchvision-video" if model in _torchvision_video_models() else "timm", "model": model}


def _extractor_for(repository: str) -> str:
    """For a repository of the Hub, or the absolute path of a folder."""
    path = published_config(repository)
    config = read_json(path)
    if not isinstance(config, dict):
        raise InputError(f"{path} must hold a JSON object.")
    if "architecture" in config and "pretrained_cfg" in config:
        return "timm"
    if config.get("model_type") in WITH_OWN_EXTRACTOR:
        return str(config["model_type"])
    return EXTRACTOR_OF_MODALITY[model_facts(path, repository)["modality"]]


def _torchvision_video_models() -> list[str]:
    def ask_torchvision() -> list[str]:
        from torchvision import models

        return list(models.list_models(models.video))

    return list(remembered(["torchvision video models", version("torchvision")], ask_torchvision))
