"""What a vision-language model's vision tower hands to its language model."""

from typing import TYPE_CHECKING, Annotated, Literal

import pydantic

from featurize.engines.runtime import Compute, Normalization, Runtime
from featurize.errors import InputError
from featurize.extractors.base import PictureExtractor
from featurize.extractors.hub import SMOLVLM_FAMILIES, HubModel, load_config
from featurize.features import ArrayRow
from featurize.needs import View
from featurize.recipe import Added

if TYPE_CHECKING:
    from torch import nn

# A config.json may leave out what equals transformers' own default.
DEFAULT_PATCH_SIZE = 32
DEFAULT_SCALE_FACTOR = 2
DEFAULT_TEXT_WIDTH = 4096


class VisionTokens(HubModel, PictureExtractor):
    """The tokens that SmolVLM's language model reads for each frame, for `caption train --preset finetune`.

    Frames are squashed to `size` by `size` pixels. The time grows with the square of `size`, as do the tokens.
    At another size than the model's own, each patch takes the "nearest" of the trained `positions`, as in transformers
    and in the captioner. "bicubic" interpolates between them.
    """

    name = "vision-tokens"
    role = "tokens"
    families = SMOLVLM_FAMILIES
    default_fps = 1
    settings_kept_by_store = ("positions",)

    model: str = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
    size: Annotated[int, pydantic.Field(gt=0, le=2048)] = 384
    positions: Annotated[Literal["nearest", "bicubic"], Added(before="bicubic")] = "nearest"

    def view(self) -> View:
        return View((self.size, self.size), interpolation="bicubic")

    def normalization(self) -> Normalization:
        return self.picture_normalization()

    def width(self) -> int:
        return int(self.config().get("text_config", {}).get("hidden_size", DEFAULT_TEXT_WIDTH))

    def row_type(self) -> ArrayRow:
        config = self.config()
        patch_size = config.get("vision_config", {}).get("patch_size", DEFAULT_PATCH_SIZE)
        pixels_per_token = patch_size * config.get("scale_factor", DEFAULT_SCALE_FACTOR)
        if self.size % pixels_per_token:
            raise InputError(f"For {self.model}, `size` must be a multiple of {pixels_per_token}, not {self.size}.")
        tokens = (self.size // pixels_per_token) ** 2
        return ArrayRow((tokens, self.width()), dimensions=("token", "channel"))

    def network(self) -> "nn.Module":
        from featurize.extractors.text.smolvlm import load_vision_tower, vision_sizes

        weights = self.checkpoint()
        tower = load_vision_tower(weights, vision_sizes(load_config(weights)), self.width())
        if self.positions == "bicubic":
            tower.interpolate_positions(self.size)
        return tower

    def load(self, runtime: Runtime) -> Compute:
        return self.run(runtime, self.network, self.network_key())
