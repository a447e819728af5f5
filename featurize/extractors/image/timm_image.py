"""The image models of the timm library."""

import difflib
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featurize.errors import InputError
from featurize.extractors.base import PictureExtractor, Resize
from featurize.extractors.checkpoints import load_state, read_state
from featurize.extractors.zoo import ZooModel
from featurize.files.documents import read_json
from featurize.files.downloads import Weights, from_file
from featurize.files.hub_models import from_hub
from featurize.files.model_folders import CONFIG
from featurize.needs import View

if TYPE_CHECKING:
    from torch import nn

INPUT_KEYS = {"input_size", "fixed_input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std"}
LOADING_ARGUMENTS = {"pretrained", "pretrained_cfg", "checkpoint_path"}


class Timm(ZooModel, PictureExtractor):
    """Any timm image model, pooled before its classifier: one row for each frame."""

    name = "timm"
    library = "timm"
    labels = "imagenet"

    revision: str | None = None
    resize: Resize = "squash"

    def _own_folder(self) -> Weights | None:
        """A folder or a repository in timm's layout, for a model that is not in timm's own list."""
        if self.weights and Path(self.weights).is_dir():
            return from_hub(str(Path(self.weights).absolute()))
        if "/" in self.model.removeprefix("timm/") and ":" not in self.model:  # timm reads "hf-hub:NAME" by itself
            return from_hub(self.model, self.revision, preprocessor=False)
        return None

    def definition(self) -> dict[str, Any]:
        """The arguments of `timm.create_model`."""
        folder = self._own_folder()
        if folder is None:
            return {"model_name": self.model.removeprefix("timm/")}
        config = read_json(folder.path / CONFIG)
        if not (isinstance(config, dict) and config.keys() >= {"architecture", "pretrained_cfg"}):
            raise InputError(f"{folder.origin} is no model of timm. For one of transformers, use hf-image.")
        # A config must not make timm read a file by itself.
        input_recipe = {key: value for key, value in config["pretrained_cfg"].items() if key in INPUT_KEYS}
        sizes = {key: value for key, value in config.get("model_args", {}).items() if key not in LOADING_ARGUMENTS}
        head = {key: config[key] for key in ("num_classes", "global_pool") if key in config}
        architecture = str(config["architecture"]).rpartition(":")[2]
        return head | sizes | {"model_name": architecture, "pretrained_cfg_overlay": input_recipe}

    def ask_library(self) -> dict[str, Any]:
        import timm

        arguments = self.definition()
        name = arguments["model_name"]
        try:
            network = timm.create_model(**arguments | {"num_classes": 0})
        except (RuntimeError, ValueError) as error:
            close = difflib.get_close_matches(name, timm.list_pretrained(), n=3)
            hint = f"Did you mean {', '.join(close)}?" if close else "A model on the Hub is named as OWNER/NAME."
            raise InputError(f"timm has no model {name!r}. {hint}") from error
        width = getattr(network, "head_hidden_size", None) or network.num_features
        return {**network.pretrained_cfg, "width": width}

    def view(self) -> View:
        config = self.config()
        _, height, width = config["input_size"]
        if self.resize == "squash":
            return View((height, width))
        scaled = (math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"]))
        scale = scaled if config.get("crop_mode") == "squash" else min(scaled)
        interpolation = "bicubic" if config["interpolation"] == "bicubic" else "bilinear"
        return View((height, width), scale, interpolation)

    def checkpoint(self) -> Weights:
        config = self.config()
        if self.weights and not Path(self.weights).is_dir():
            return from_file(self.weights)
        if folder := self._own_folder():
            return _tensor_file(folder)
        # The URL is no stand-in for the Hub: its file has another digest, and so would make another recipe.
        if config.get("hf_hub_id"):
            return _tensor_file(from_hub(config["hf_hub_id"], self.revision, preprocessor=False))
        if config.get("url"):
            return from_file(config["url"])
        raise InputError(f"timm has no pretrained weights for {self.model!r}. Give a file as `weights`.")

    def network(self) -> "nn.Module":
        return self._create(num_classes=0)

    def classifier(self) -> "nn.Module | None":
        return self._create() if self.config().get("num_classes") else None

    def _create(self, **options: int) -> "nn.Module":
        import timm

        network = timm.create_model(**self.definition() | options)
        path = self.checkpoint().path
        state = read_state(path)
        # Some published files keep an older layout, which the model's own module knows how to rename.
        rename = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
        if rename and not state.keys() >= network.state_dict().keys():
            state = rename(state, network)
        return load_state(network, state, path)


def _tensor_file(snapshot: Weights) -> Weights:
    path = min(snapshot.path.glob("*.safetensors"), default=snapshot.path / "pytorch_model.bin")
    return Weights(path, snapshot.origin, snapshot.commit)
