import math
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from featurize.engines.runtime import Normalization
from featurize.errors import InputError
from featurize.extractors.base import PictureExtractor, Resize
from featurize.extractors.checkpoints import load_state, read_state
from featurize.files.cache import remembered
from featurize.files.downloads import Weights, from_file
from featurize.files.hub_models import from_hub
from featurize.needs import View

if TYPE_CHECKING:
    from torch import nn


class Timm(PictureExtractor):
    """Any timm image model, pooled before its classifier: one row for each frame."""

    name = "timm"
    labels = "imagenet"

    model: str
    revision: str | None = None
    resize: Resize = "squash"

    def _facts(self) -> dict[str, Any]:
        """Importing timm takes seconds, which a run with a compiled network need not spend."""

        def ask() -> dict[str, Any]:
            import difflib

            import timm

            name = self.model.removeprefix("timm/")
            try:
                network = timm.create_model(name, num_classes=0)
            except RuntimeError as error:
                close = difflib.get_close_matches(name, timm.list_pretrained(), n=3)
                hint = f" Did you mean {', '.join(close)}?" if close else ""
                raise InputError(f"timm has no model {self.model!r}.{hint}") from error
            width = getattr(network, "head_hidden_size", None) or network.num_features
            return {**network.pretrained_cfg, "width": width}

        return dict(remembered(["timm", version("timm"), self.model], ask))

    def view(self) -> View:
        facts = self._facts()
        _, height, width = facts["input_size"]
        if self.resize == "squash":
            return View((height, width))
        scaled = math.floor(height / facts["crop_pct"]), math.floor(width / facts["crop_pct"])
        scale = scaled if facts.get("crop_mode") == "squash" else min(scaled)
        return View((height, width), scale, "bicubic" if facts["interpolation"] == "bicubic" else "bilinear")

    def normalization(self) -> Normalization:
        return Normalization.of_unit_range(self._facts()["mean"], self._facts()["std"])

    def width(self) -> int:
        return int(self._facts()["width"])

    def checkpoint(self) -> Weights:
        facts = self._facts()
        if self.weights:
            return from_file(self.weights)
        if facts.get("hf_hub_id"):
            found = from_hub(facts["hf_hub_id"], self.revision)
            return Weights(next(iter(sorted(found.path.glob("*.safetensors")))), found.origin, found.commit)
        if facts.get("url"):
            return from_file(facts["url"])
        raise InputError(f"timm has no pretrained weights for {self.model!r}. Give a file as `weights`.")

    def network(self) -> "nn.Module":
        return self._create(num_classes=0)

    def classifier(self) -> "nn.Module | None":
        return self._create() if self._facts().get("num_classes") else None

    def _create(self, **options: int) -> "nn.Module":
        import sys

        import timm

        network, path = timm.create_model(self.model.removeprefix("timm/"), **options), self.checkpoint().path
        state = read_state(path)
        # Some published files keep an older layout, which the model's own module knows how to rename.
        rename = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
        if rename and not state.keys() >= network.state_dict().keys():
            state = rename(state, network)
        return load_state(network, state, path)
