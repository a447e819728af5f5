from typing import TYPE_CHECKING

from featurize.extractors.base import PictureExtractor, Resize
from featurize.needs import View
from featurize.weights import Weights, fill, from_file, read_state

if TYPE_CHECKING:
    from torch import nn

URL = "https://download.pytorch.org/models/vgg16-397923af.pth"
SHA256 = "397923af8e79cdbb6a7127f12361acd7a2f83e06b05044ddf496e83de57a5bf0"


class Vgg16(PictureExtractor):
    """VGG-16 fc7 after its ReLU: 4096 values for each frame."""

    name = "vgg16"
    labels = "imagenet"

    resize: Resize = "squash"

    def view(self) -> View:
        return View((224, 224), 256 if self.resize == "crop" else None)

    def width(self) -> int:
        return 4096

    def checkpoint(self) -> Weights:
        return from_file(self.weights) if self.weights else from_file(URL, SHA256)

    def network(self) -> "nn.Module":
        return self._layers(5)

    def classifier(self) -> "nn.Module":
        return self._layers(7)

    def _layers(self, kept: int) -> "nn.Module":
        import torch
        import torchvision

        with torch.device("meta"):
            network = torchvision.models.vgg16(init_weights=False)
        network.classifier = network.classifier[:kept]
        path = self.checkpoint().path
        return fill(network, read_state(path), path)
