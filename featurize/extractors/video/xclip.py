"""X-CLIP (Ni et al., 2022), whose rows can be compared with text."""

from typing import TYPE_CHECKING, Any, Literal

from featurize.engines.runtime import Normalization
from featurize.extractors.base import Resize
from featurize.extractors.hub import HubModel, as_module
from featurize.extractors.video.base import VideoExtractor
from featurize.needs import View
from featurize.recipe import Recipe

if TYPE_CHECKING:
    import torch

# A config.json may leave out what equals transformers' own default.
DEFAULT_FRAMES = 8
DEFAULT_PROJECTION_DIM = 512


class XClip(HubModel, VideoExtractor):
    """X-CLIP over frames spread across the clip, or across windows at `fps`: a row for each frame, or each window.

    Without `rows`, windows that overlap give a row each, and others a row for each frame.
    """

    name = "xclip"
    families = ("xclip",)
    default_fps = 0  # without `fps`, one window is spread over the whole clip
    settings_kept_by_store = ("rows",)

    model: str = "microsoft/xclip-base-patch32"
    resize: Resize = "crop"
    rows: Literal["frames", "window"] | None = None

    def _gives_frames(self) -> bool:
        if self.rows:
            return self.rows == "frames"
        return self.hop is None or self.hop >= self.frames_per_window() * self.stride

    def _with_rows_chosen(self) -> "XClip":
        return self.model_copy(update={"rows": "frames" if self._gives_frames() else "window"})

    def recipe(self) -> Recipe:
        return super().recipe() if self.rows else self._with_rows_chosen().recipe()

    def network_key(self) -> str:
        return super().network_key() if self.rows else self._with_rows_chosen().network_key()

    def default_window(self) -> int:
        return int(self.config().get("vision_config", {}).get("num_frames", DEFAULT_FRAMES))

    def view(self) -> View:
        return self.picture_view(self.resize)

    def normalization(self) -> Normalization:
        return self.picture_normalization()

    def width(self) -> int:
        return int(self.config().get("projection_dim", DEFAULT_PROJECTION_DIM))

    def text_model(self) -> str | None:
        return self.model if self.tap().module is None else None

    def rows_per_input(self) -> int:
        return self.frames_per_window() if self._gives_frames() else 1

    def network(self) -> "torch.nn.Module":
        model = self.pretrained("XCLIPModel")
        del model.text_model
        del model.prompts_generator
        if self.frames_per_window() != self.default_window():
            _set_window(model, self.frames_per_window())
        gives_frames = self._gives_frames()

        def forward(pixels: "torch.Tensor") -> "torch.Tensor":
            frames = pixels.transpose(1, 2)  # (batch, window, 3, height, width)
            if not gives_frames:
                return model.get_video_features(pixel_values=frames).pooler_output
            pooled = model.vision_model(pixel_values=frames.flatten(0, 1)).pooler_output
            return model.visual_projection(pooled).unflatten(0, frames.shape[:2])

        return as_module(model, forward)


def _set_window(model: Any, frames: int) -> None:
    """Attention across frames takes any number of them. Their position embeddings are interpolated."""
    import torch

    for layer in model.vision_model.encoder.layers:
        layer.num_frames = frames
    trained = model.mit.position_embedding.detach()  # (1, frames, width)
    stretched = torch.nn.functional.interpolate(trained.transpose(1, 2), frames, mode="linear")
    model.mit.position_embedding = torch.nn.Parameter(stretched.transpose(1, 2))
