import dataclasses
from typing import TYPE_CHECKING

from featurize.errors import InputError
from featurize.extractors.base import PictureExtractor, Resize
from featurize.extractors.checkpoints import load_state, read_state
from featurize.files.downloads import Weights, from_file
from featurize.files.hub_models import from_hub
from featurize.needs import View
from featurize.recipe import Recipe

if TYPE_CHECKING:
    from torch import Tensor, nn

URL = "https://download.pytorch.org/models/vgg16-397923af.pth"
SHA256 = "397923af8e79cdbb6a7127f12361acd7a2f83e06b05044ddf496e83de57a5bf0"
# timm publishes the same weights on the Hugging Face Hub, under other tensor names.
TIMM_REPOSITORY = "timm/vgg16.tv_in1k"
TIMM_SHA256 = "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8"
TIMM_LAYERS = {"pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3", "head.fc": "classifier.6"}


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
        if self.weights:
            return from_file(self.weights)
        try:
            snapshot = from_hub(TIMM_REPOSITORY)
        except InputError:
            return from_file(URL, SHA256)
        return dataclasses.replace(snapshot, path=snapshot.path / "model.safetensors")

    def recipe(self) -> Recipe:
        """Both published files give one recipe, so that a store begun with either goes on with the other."""
        recipe = super().recipe()
        if recipe.weights == TIMM_SHA256:
            return dataclasses.replace(recipe, weights=SHA256)
        return recipe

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
        return load_state(network, _in_torchvision_layout(read_state(path)), path)


def _in_torchvision_layout(state: "dict[str, Tensor]") -> "dict[str, Tensor]":
    """timm stores fc6 and fc7 as convolutions. Flattened, their kernels are torchvision's matrices."""
    converted = {}
    for key, tensor in state.items():
        layer, _, parameter = key.rpartition(".")
        if layer in TIMM_LAYERS:
            converted[f"{TIMM_LAYERS[layer]}.{parameter}"] = tensor.flatten(1) if parameter == "weight" else tensor
        else:
            converted[key] = tensor
    return converted
