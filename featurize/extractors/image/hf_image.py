from typing import TYPE_CHECKING

from featurize.engines.runtime import Compute, Normalization, Runtime
from featurize.errors import InputError
from featurize.extractors.base import PictureExtractor, Resize
from featurize.extractors.hub import HubModel, as_module
from featurize.needs import View

if TYPE_CHECKING:
    from torch import nn

# The class that holds the picture tower, for each model_type.
FAMILIES = {
    "siglip": "SiglipVisionModel",
    "clip": "CLIPModel",
    "dinov2": "Dinov2Model",
    "dinov2_with_registers": "Dinov2WithRegistersModel",
}


class HfImage(HubModel, PictureExtractor):
    """A Hugging Face image encoder (SigLIP, SigLIP 2, CLIP, DINOv2): its embedding of each frame."""

    name = "hf-image"

    resize: Resize = "squash"

    def _family(self) -> str:
        family = self.config().get("model_type")
        if family not in FAMILIES:
            raise InputError(f"{self.model} is a {family} model; hf-image runs {', '.join(FAMILIES)}.")
        return str(family)

    def view(self) -> View:
        return self.picture_view(self.resize)

    def normalization(self) -> Normalization:
        return self.picture_normalization()

    def width(self) -> int:
        config = self.config()
        if self._family() == "clip":
            return int(config.get("projection_dim", 512))
        return int(config.get("vision_config", config).get("hidden_size", 768))

    def network(self) -> "nn.Module":
        model = self.pretrained(FAMILIES[self._family()])
        if self._family() != "clip":
            return as_module(model, lambda pixels: model(pixel_values=pixels).pooler_output)
        del model.text_model
        return as_module(
            model, lambda pixels: model.visual_projection(model.vision_model(pixel_values=pixels).pooler_output)
        )

    def load(self, runtime: Runtime) -> Compute:
        return runtime.module(self.network(), self.normalization())
