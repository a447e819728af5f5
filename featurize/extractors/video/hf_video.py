"""The video encoders of Hugging Face's transformers."""

from typing import TYPE_CHECKING

from featurize.engines.runtime import Normalization
from featurize.extractors.base import Resize
from featurize.extractors.hub import HubModel
from featurize.extractors.hub_encoder import check_modality, load_encoder, model_facts
from featurize.extractors.hub_pictures import measured_normalization, measured_view
from featurize.extractors.video.base import VideoExtractor
from featurize.files.downloads import Weights
from featurize.files.model_folders import CONFIG
from featurize.needs import View

if TYPE_CHECKING:
    from torch import nn

USUAL_WINDOW = 16  # for a model whose config gives none


class HfVideo(HubModel, VideoExtractor):
    """Any Hugging Face video encoder (V-JEPA 2, VideoMAE, TimeSformer, ViViT): its embedding of each window."""

    name = "hf-video"
    default_fps = 0  # no config says at which rate its model was trained

    resize: Resize = "crop"

    def checkpoint(self) -> Weights:
        weights = super().checkpoint()
        check_modality(weights, "video")
        return weights

    def default_window(self) -> int:
        weights = self.checkpoint()
        return model_facts(weights.path / CONFIG, weights.origin)["frames"] or USUAL_WINDOW

    def view(self) -> View:
        return measured_view(self.checkpoint(), self.resize)

    def normalization(self) -> Normalization:
        return measured_normalization(self.checkpoint())

    def width(self) -> int:
        return self.layer_shapes()["output"][0]

    def check(self) -> None:
        self.row_type()

    def network(self) -> "nn.Module":
        return load_encoder(self.checkpoint(), self.frames_per_window())
