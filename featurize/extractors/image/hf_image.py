"""The image encoders of Hugging Face's transformers."""

from typing import TYPE_CHECKING

from featurize.engines.runtime import Normalization
from featurize.extractors.base import PictureExtractor, Resize
from featurize.extractors.hub import HubModel, family_of
from featurize.extractors.hub_encoder import check_modality, load_encoder
from featurize.extractors.hub_pictures import measured_normalization, measured_view
from featurize.files.downloads import Weights
from featurize.files.model_folders import PREPROCESSOR
from featurize.needs import View

if TYPE_CHECKING:
    from torch import nn

# Stores hold rows of these types that were made from the sizes in preprocessor_config.json, read as they stand.
READ_AS_DECLARED = ("siglip", "clip", "dinov2", "dinov2_with_registers")


class HfImage(HubModel, PictureExtractor):
    """Any Hugging Face image encoder (ViT, SigLIP, CLIP, DINOv2, ResNet): its embedding of each frame."""

    name = "hf-image"

    resize: Resize = "squash"

    def checkpoint(self) -> Weights:
        weights = super().checkpoint()
        if not _is_read_as_declared(weights):
            check_modality(weights, "image")
        return weights

    def view(self) -> View:
        weights = self.checkpoint()
        return self.picture_view(self.resize) if _is_read_as_declared(weights) else measured_view(weights, self.resize)

    def normalization(self) -> Normalization:
        weights = self.checkpoint()
        return self.picture_normalization() if _is_read_as_declared(weights) else measured_normalization(weights)

    def width(self) -> int:
        return self.layer_shapes()["output"][0]

    def text_model(self) -> str | None:
        return self.model if self.tap().module is None else None

    def check(self) -> None:
        super().check()
        if not _is_read_as_declared(self.checkpoint()):  # those are known to run, which spares importing torch
            self.layer_shapes()

    def network(self) -> "nn.Module":
        return load_encoder(self.checkpoint())


def _is_read_as_declared(weights: Weights) -> bool:
    return family_of(weights) in READ_AS_DECLARED and (weights.path / PREPROCESSOR).is_file()
