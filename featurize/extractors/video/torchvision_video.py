import re
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from featurize.engines.runtime import Normalization
from featurize.errors import unknown
from featurize.extractors.base import PictureExtractor, Resize
from featurize.extractors.checkpoints import load_state, read_state
from featurize.files.cache import remembered
from featurize.files.downloads import Weights, from_file
from featurize.needs import View

if TYPE_CHECKING:
    from torch import nn


class TorchvisionVideo(PictureExtractor):
    """A torchvision video model (R(2+1)D, S3D, MViT, Swin3D), pooled before its classifier: a row for each window."""

    name = "torchvision-video"
    labels = "kinetics"
    default_fps = 15

    model: str
    resize: Resize = "crop"

    def _facts(self) -> dict[str, Any]:
        def ask() -> dict[str, Any]:
            from torchvision import models

            if self.model not in (names := models.list_models(models.video)):
                raise unknown("torchvision video model", self.model, names)
            published = models.get_model_weights(self.model).DEFAULT
            recipe = published.transforms()
            facts = {key: getattr(recipe, key) for key in ("crop_size", "resize_size", "mean", "std")}
            _, head = _head(models.get_model(self.model))
            return facts | {"url": published.url, "width": head.weight.shape[1]}

        return dict(remembered(["torchvision video", version("torchvision"), self.model], ask))

    def window(self) -> int:
        return 32 if self.model.startswith("swin") else 16

    def view(self) -> View:
        crop, scale = (self._facts()[key] for key in ("crop_size", "resize_size"))
        return View(tuple(crop), None if self.resize == "squash" else scale[0] if len(scale) == 1 else tuple(scale))

    def normalization(self) -> Normalization:
        return Normalization.of_unit_range(self._facts()["mean"], self._facts()["std"])

    def width(self) -> int:
        return int(self._facts()["width"])

    def checkpoint(self) -> Weights:
        url = self._facts()["url"]
        digits = re.search(r"-([0-9a-f]{8})\.", url)  # torchvision names a file by the start of its SHA-256
        return from_file(self.weights) if self.weights else from_file(url, digits and digits[1])

    def network(self) -> "nn.Module":
        from torch import nn
        from torchvision import models

        network, path = models.get_model(self.model), self.checkpoint().path
        network.set_submodule(_head(network)[0], nn.Identity())
        return load_state(network, read_state(path), path)

    def classifier(self) -> "nn.Module":
        from torchvision import models

        path = self.checkpoint().path
        return load_state(models.get_model(self.model), read_state(path), path)


def _head(network: "nn.Module") -> tuple[str, Any]:
    """The layer that gives the class scores."""
    return [
        (name, layer) for name, layer in network.named_modules() if re.fullmatch(r"fc|head|(head|classifier)\.1", name)
    ][-1]
