"""X-CLIP (Ni et al., 2022), whose rows can be compared with text."""

from typing import TYPE_CHECKING, Literal

import pydantic

from featurize.engines.runtime import Compute, Normalization, Runtime
from featurize.extractors.base import PictureExtractor, Resize
from featurize.extractors.hub import HubModel, as_module
from featurize.needs import View

if TYPE_CHECKING:
    import torch

# A config.json may leave out what equals transformers' own default.
DEFAULT_FRAMES = 8
DEFAULT_PROJECTION_DIM = 512


class XClip(HubModel, PictureExtractor):
    """X-CLIP over frames spread across the clip, or across windows at `fps`: a row for each frame, or each window."""

    name = "xclip"
    families = ("xclip",)
    default_fps = 0  # without `fps`, one window is spread over the whole clip

    model: str = "microsoft/xclip-base-patch32"
    resize: Resize = "crop"
    rows: Literal["frames", "window"] = "frames"

    @pydantic.model_validator(mode="after")
    def _settle_rate(self) -> "XClip":
        if self.fps is None and self.count is None:
            self.__dict__["count"] = 1  # the settings are frozen
        return self

    def window(self) -> int:
        return int(self.config().get("vision_config", {}).get("num_frames", DEFAULT_FRAMES))

    def view(self) -> View:
        return self.picture_view(self.resize)

    def normalization(self) -> Normalization:
        return self.picture_normalization()

    def width(self) -> int:
        return int(self.config().get("projection_dim", DEFAULT_PROJECTION_DIM))

    def rows_per_input(self) -> int:
        return self.window() if self.rows == "frames" else 1

    def network(self) -> "torch.nn.Module":
        model = self.pretrained("XCLIPModel")
        del model.text_model
        del model.prompts_generator

        def forward(pixels: "torch.Tensor") -> "torch.Tensor":
            frames = pixels.transpose(1, 2)  # (batch, window, 3, height, width)
            if self.rows == "window":
                return model.get_video_features(pixel_values=frames).pooler_output
            pooled = model.vision_model(pixel_values=frames.flatten(0, 1)).pooler_output
            return model.visual_projection(pooled).unflatten(0, frames.shape[:2])

        return as_module(model, forward)

    def load(self, runtime: Runtime) -> Compute:
        return runtime.module(self.network(), self.normalization())
