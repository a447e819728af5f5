"""VGG-16 (Simonyan and Zisserman, 2015), with torchvision's ImageNet weights from either of their two sources."""

import dataclasses
import logging
from typing import TYPE_CHECKING

from featurize.extractors.base import PictureExtractor, Resize
from featurize.extractors.checkpoints import State, load_state, read_state
from featurize.files.downloads import Weights, WeightsUnavailable, cached_file, from_file
from featurize.files.hub_models import cached_model, from_hub
from featurize.needs import View
from featurize.recipe import Recipe

if TYPE_CHECKING:
    from torch import nn

log = logging.getLogger(__name__)
URL = "https://download.pytorch.org/models/vgg16-397923af.pth"
SHA256 = "397923af8e79cdbb6a7127f12361acd7a2f83e06b05044ddf496e83de57a5bf0"
# timm publishes the same weights on the Hugging Face Hub, under other tensor names.
TIMM_REPOSITORY = "timm/vgg16.tv_in1k"
TIMM_SHA256 = "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8"
TIMM_LAYERS = {"pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3", "head.fc": "classifier.6"}
LAYERS_THROUGH_FC7 = 5  # of torchvision's classifier: fc6, ReLU, dropout, fc7, ReLU
CONVOLUTIONS_PER_STAGE = (2, 2, 3, 3, 3)


def _paper_names() -> dict[str, str]:
    """conv1_1 to fc8, as torchvision's modules. As in Caffe, a name stands for the output after the ReLU."""
    names = []
    for stage, convolutions in enumerate(CONVOLUTIONS_PER_STAGE, 1):
        for number in range(1, convolutions + 1):
            names += ["", f"conv{stage}_{number}"]
        names.append(f"pool{stage}")
    modules = {name: f"features.{index}" for index, name in enumerate(names) if name}
    return modules | {"fc6": "classifier.1", "fc7": "classifier.4", "fc8": "classifier.6"}


class Vgg16(PictureExtractor):
    """VGG-16 fc7 after its ReLU: 4096 values for each frame."""

    name = "vgg16"
    labels = "imagenet"
    layer_aliases = _paper_names()
    default_layer = "fc7"

    resize: Resize = "squash"

    def view(self) -> View:
        return View((224, 224), 256 if self.resize == "crop" else None)

    def width(self) -> int:
        return 4096

    def checkpoint(self) -> Weights:
        if self.weights:
            return from_file(self.weights)
        return cached_file(URL, SHA256) or _timm_file(cached_model(TIMM_REPOSITORY, preprocessor=False)) or _download()

    def recipe(self) -> Recipe:
        """Both published files give one recipe, so that a store begun with either goes on with the other."""
        recipe = super().recipe()
        if recipe.weights == TIMM_SHA256:
            return dataclasses.replace(recipe, weights=SHA256)
        return recipe

    def network(self) -> "nn.Module":
        return self._create(classifier_layers=LAYERS_THROUGH_FC7)

    def whole_network(self) -> "nn.Module":
        has_fc8 = "classifier.6.weight" in _in_torchvision_layout(read_state(self.checkpoint().path))
        return self.classifier() if has_fc8 else self.network()

    def classifier(self) -> "nn.Module":
        return self._create(classifier_layers=None)

    def _create(self, classifier_layers: int | None) -> "nn.Module":
        import torch
        import torchvision

        with torch.device("meta"):
            network = torchvision.models.vgg16(init_weights=False)
        network.classifier = network.classifier[:classifier_layers]
        path = self.checkpoint().path
        return load_state(network, _in_torchvision_layout(read_state(path)), path)


def _timm_file(snapshot: Weights | None) -> Weights | None:
    """The weights in a snapshot of timm's repository, if they are the ones known to be torchvision's."""
    if snapshot is None:
        return None
    weights = dataclasses.replace(snapshot, path=snapshot.path / "model.safetensors")
    return weights if weights.path.is_file() and weights.digest == TIMM_SHA256 else None


def _download() -> Weights:
    try:
        if weights := _timm_file(from_hub(TIMM_REPOSITORY, preprocessor=False)):
            return weights
        hub_fault = f"The SHA-256 of {TIMM_REPOSITORY} differs from the published one."
    except WeightsUnavailable as error:
        hub_fault = str(error)
    log.info("%s Trying torchvision's copy.", hub_fault)
    try:
        return from_file(URL, SHA256)
    except WeightsUnavailable as error:
        raise WeightsUnavailable(f"{hub_fault} {error}") from error


def _in_torchvision_layout(state: State) -> State:
    """timm stores fc6 and fc7 as convolutions. Flattened, their kernels are torchvision's matrices."""
    converted = {}
    for key, tensor in state.items():
        layer, _, parameter = key.rpartition(".")
        if layer in TIMM_LAYERS:
            converted[f"{TIMM_LAYERS[layer]}.{parameter}"] = tensor.flatten(1) if parameter == "weight" else tensor
        else:
            converted[key] = tensor
    return converted
