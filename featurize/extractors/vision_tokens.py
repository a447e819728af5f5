"""What a vision-language model's vision tower hands to its language model."""

from typing import TYPE_CHECKING, Annotated, Any

import pydantic

from featurize.engines.runtime import Compute, Normalization, Runtime
from featurize.errors import InputError
from featurize.extractors.base import PictureExtractor
from featurize.extractors.hub import HubModel, as_module
from featurize.extractors.hub_preprocessors import load_tokenizer
from featurize.features import ArrayRow
from featurize.files.hub_models import from_hub
from featurize.needs import View

if TYPE_CHECKING:
    from torch import Tensor, nn

MODEL_CLASS = "AutoModelForImageTextToText"
# A config.json may leave out what equals transformers' own default.
DEFAULT_PATCH_SIZE = 32
DEFAULT_SCALE_FACTOR = 2
DEFAULT_TEXT_WIDTH = 4096


class VisionTokens(HubModel, PictureExtractor):
    """The tokens that SmolVLM's language model reads for each frame, for `caption train --preset finetune`.

    Frames are squashed to `size` by `size` pixels. The time grows with the square of `size`, as do the tokens.
    """

    name = "vision-tokens"
    families = ("smolvlm", "idefics3")
    default_fps = 1

    model: str = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
    size: Annotated[int, pydantic.Field(gt=0, le=2048)] = 384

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
        model = self.pretrained(MODEL_CLASS).model
        del model.text_model
        tower = model.vision_model
        positions = _position_embeddings(tower.embeddings, self.size)
        model.register_buffer("positions", positions)

        def forward(pixels: "Tensor") -> "Tensor":
            patches = tower.embeddings.patch_embedding(pixels).flatten(2).transpose(1, 2)
            encoded = tower.encoder(inputs_embeds=patches + model.positions).last_hidden_state
            return model.connector(tower.post_layernorm(encoded))

        return as_module(model, forward)

    def load(self, runtime: Runtime) -> Compute:
        return self.run(runtime, self.network, self.network_key())

    def language_model(self) -> tuple["nn.Module", "nn.Linear"]:
        """The Llama network that reads these tokens, and its output layer."""
        model = self.pretrained(MODEL_CLASS)
        family = model.config.text_config.model_type
        if family != "llama":
            raise InputError(f"The language model of {self.model} is of type {family}. Only llama can be fine-tuned.")
        return model.model.text_model, model.lm_head

    def tokenizer(self) -> Any:
        """The language model's tokenizer. No code that comes with the model is run."""
        weights = from_hub(self.weights or self.model, self.revision, tokenizer=True)
        return load_tokenizer(weights)


def _position_embeddings(embeddings: Any, size: int) -> "Tensor":
    """The tower's position embeddings, interpolated to a picture of this size, as (1, patches, width)."""
    from torch.nn.functional import interpolate

    trained_side = embeddings.num_patches_per_side
    side = size // embeddings.patch_size
    grid = embeddings.position_embedding.weight.detach().T.reshape(1, -1, trained_side, trained_side)
    return interpolate(grid, (side, side), mode="bicubic").flatten(2).transpose(1, 2).contiguous()
