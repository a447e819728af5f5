"""What the extractors built on Hugging Face's transformers share."""

import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from featurize.engines.runtime import Normalization
from featurize.errors import InputError, import_extra, some
from featurize.files.documents import Settings, read_json
from featurize.files.downloads import Weights
from featurize.files.hub_models import from_hub
from featurize.needs import View

if TYPE_CHECKING:
    import torch

PIL_BICUBIC = 3


class HubModel(Settings):
    """`model` names a repository. `weights`, a folder with the same files, is read in its place."""

    model: str
    revision: str | None = None
    weights: str | None = None

    def checkpoint(self) -> Weights:
        if importlib.util.find_spec("transformers") is None:
            import_extra("transformers", "hf")
        return from_hub(self.weights or self.model, self.revision)

    def config(self, name: str = "config.json") -> dict[str, Any]:
        return dict(read_json(self.checkpoint().path / name))

    def pretrained(self, kind: str) -> Any:
        return load_pretrained(kind, self.checkpoint())

    def picture_normalization(self) -> Normalization:
        config = self.config("preprocessor_config.json")
        return Normalization.of_unit_range(config["image_mean"], config["image_std"])

    def picture_view(self, resize: str) -> View:
        config = self.config("preprocessor_config.json")
        scale, crop = (_size(config.get(key)) for key in ("size", "crop_size"))
        size = crop if crop and config.get("do_center_crop", True) else scale
        if size is None:
            raise InputError(f"{self.model} gives no picture size in its preprocessor_config.json.")
        interpolation = "bicubic" if config.get("resample", PIL_BICUBIC) == PIL_BICUBIC else "bilinear"
        return View((size, size) if isinstance(size, int) else size, scale if resize == "crop" else None, interpolation)


def _size(value: Any) -> tuple[int, int] | int | None:
    if isinstance(value, dict):
        return (value["height"], value["width"]) if "height" in value else value.get("shortest_edge")
    return value


def load_pretrained(kind: str, weights: Weights) -> Any:
    import torch

    transformers = import_extra("transformers", "hf")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, report = getattr(transformers, kind).from_pretrained(
        weights.path, dtype=torch.float32, use_safetensors=True, output_loading_info=True
    )
    if report["missing_keys"]:  # transformers would fill them with random values
        raise InputError(f"{weights.origin} does not fit {kind}: it lacks {some(sorted(report['missing_keys']), 3)}.")
    return model.eval()


def as_module(model: "torch.nn.Module", forward: "Callable[[torch.Tensor], torch.Tensor]") -> "torch.nn.Module":
    """A module that owns `model` and runs `forward`."""
    import torch

    module = torch.nn.ModuleList([model])
    module.forward = forward
    return module
