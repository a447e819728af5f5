"""What the extractors built on Hugging Face's transformers share."""

import importlib.util
import pickle
from collections.abc import Callable
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, ClassVar

from featurize.engines.interface import Normalization
from featurize.engines.threads import patching_torch
from featurize.errors import InputError, import_extra, some
from featurize.extractors.quantization import check_quantization, quantization_of
from featurize.files.documents import Settings, read_json
from featurize.files.downloads import Weights
from featurize.files.hub_models import from_hub, published_config
from featurize.files.model_folders import CONFIG, PREPROCESSOR, PROCESSOR
from featurize.needs import View

if TYPE_CHECKING:
    import torch

PIL_BICUBIC = 3
SMOLVLM_FAMILIES = ("smolvlm", "idefics3")


class HubModel(Settings):
    """The settings of a Hugging Face model. `model` names a repository, and `weights` a folder to read in its place.

    A subclass that cannot run every `model_type` lists in `families` those that it can.
    """

    name: ClassVar[str]
    families: ClassVar[tuple[str, ...]] = ()
    needs_tokenizer: ClassVar[bool] = False
    needs_preprocessor: ClassVar[bool] = True

    model: str
    revision: str | None = None
    weights: str | None = None

    def checkpoint(self) -> Weights:
        """The model's folder. Raises InputError if it cannot be had, or holds another kind of model."""
        require_transformers()
        name = self.weights or self.model
        config = read_config(Weights(published_config(name, self.revision).parent, name))
        family = config.get("model_type", "unknown")
        if self.families and family not in self.families:
            raise InputError(
                f"{name} is a model of type {family}, and the extractor {self.name} runs only"
                f" {', '.join(self.families)}. Name another `model`, or another extractor from `featurize list`."
            )
        check_quantization(config, name)
        return from_hub(name, self.revision, self.needs_tokenizer, self.needs_preprocessor)

    def library_versions(self) -> list[str]:
        """Of the libraries that name the network's layers."""
        return [version(library) for library in ("featurize-caption", "transformers")]

    def config(self) -> dict[str, Any]:
        """The model's config.json."""
        return read_config(self.checkpoint())

    def _picture_settings(self) -> dict[str, Any]:
        """The settings of the model's processor of pictures, which transformers saves in one of two places."""
        weights = self.checkpoint()
        if (weights.path / PREPROCESSOR).is_file() or not (weights.path / PROCESSOR).is_file():
            return read_config(weights, PREPROCESSOR)
        parts = read_config(weights, PROCESSOR)
        return dict(parts.get("image_processor") or parts.get("video_processor") or {})

    def pretrained(self, kind: str) -> Any:
        """The model, as the transformers class of this name."""
        return load_pretrained(kind, self.checkpoint())

    def picture_normalization(self) -> Normalization:
        """How the model's own preprocessor scales pixels."""
        config = self._picture_settings()
        if not (config.get("image_mean") and config.get("image_std")):
            raise InputError(f"{self.weights or self.model} gives no image_mean and image_std in its {PREPROCESSOR}.")
        return Normalization.of_unit_range(config["image_mean"], config["image_std"])

    def picture_view(self, resize: str) -> View:
        """The picture that the model takes. With "crop" it is cut out as the model's own preprocessor does."""
        config = self._picture_settings()
        scale = _size(config.get("size"))
        crop = _size(config.get("crop_size"))
        size = crop if crop and config.get("do_center_crop", True) else scale
        if size is None:
            raise InputError(f"{self.weights or self.model} gives no picture size in its {PREPROCESSOR}.")
        if isinstance(size, int):
            size = (size, size)
        interpolation = "bicubic" if config.get("resample", PIL_BICUBIC) == PIL_BICUBIC else "bilinear"
        return View(size, scale if resize == "crop" else None, interpolation)


def require_transformers() -> None:
    """Raises InputError, with the command to install it, where transformers is absent."""
    if importlib.util.find_spec("transformers") is None:  # importing it would take seconds
        import_extra("transformers", "hf")


def import_transformers() -> Any:
    """transformers, without its warnings and progress bars."""
    transformers = import_extra("transformers", "hf")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def _size(value: Any) -> tuple[int, int] | int | None:
    """A preprocessor's size, as (height, width) or as the length of the shorter side."""
    if not isinstance(value, dict):
        return value
    if "height" in value:
        return value["height"], value["width"]
    return value.get("shortest_edge")


def read_config(weights: Weights, name: str = CONFIG) -> dict[str, Any]:
    """One of the model's JSON files."""
    config = read_json(weights.path / name)
    if not isinstance(config, dict):
        raise InputError(f"{weights.path / name} must hold a JSON object.")
    return config


def family_of(weights: Weights) -> str:
    """The `model_type` of the model in this folder, such as "siglip"."""
    return str(read_config(weights).get("model_type", "unknown"))


def published_family(repository: str, revision: str | None) -> str:
    """As `family_of`, for a model whose weights need not have been downloaded."""
    return family_of(Weights(published_config(repository, revision).parent, repository))


def load_config(weights: Weights) -> Any:
    """The model's config as transformers reads it, with its defaults filled in."""
    return import_transformers().AutoConfig.from_pretrained(weights.path, trust_remote_code=False)


def is_quantized(weights: Weights) -> bool:
    return bool(quantization_of(read_config(weights)))


def load_pretrained(
    kind: str, weights: Weights, dtype: "torch.dtype | None" = None, stays_quantized: bool = False
) -> Any:
    """The model in this folder, as the transformers class named `kind`, in eval mode, and by default in float32.

    A quantised model gets plain layers, which every engine runs, unless it `stays_quantized`. No code that comes with
    the model is run. Raises InputError if its tensors cannot be read, or do not fit.
    """
    model, gaps = load_with_gaps(kind, weights, dtype, stays_quantized)
    refuse_gaps(gaps, kind, weights)
    return model


def refuse_gaps(gaps: list[str], kind: str, weights: Weights) -> None:
    """Raises InputError if there are any, so that nothing runs on random weights."""
    if gaps:
        raise InputError(f"{weights.origin} does not fit {kind}: {some(gaps, 3)} missing or of another shape.")


def load_with_gaps(
    kind: str,
    weights: Weights,
    dtype: "torch.dtype | None" = None,
    stays_quantized: bool = False,
    **config_changes: Any,
) -> tuple[Any, list[str]]:
    """Like `load_pretrained`, but returns the names of the tensors that transformers has filled at random too."""
    import safetensors
    import torch

    check_quantization(read_config(weights), weights.origin)
    transformers = import_transformers()
    try:
        with patching_torch():
            model, report = getattr(transformers, kind).from_pretrained(
                weights.path,
                dtype=dtype or torch.float32,
                use_safetensors=weights.tensor_files[0].suffix == ".safetensors",
                weights_only=True,
                trust_remote_code=False,
                ignore_mismatched_sizes=True,  # so that they are named in the report
                output_loading_info=True,
                **config_changes,
            )
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{weights.path} does not hold a whole checkpoint of plain tensors ({type(error).__name__})."
        ) from error
    except ImportError as error:
        raise InputError(f"{weights.origin} needs another package: {' '.join(str(error).split())}") from error
    if getattr(model, "is_quantized", False) and not stays_quantized:
        try:
            model.dequantize()
        except NotImplementedError as error:
            raise InputError(
                f"{weights.origin} is quantised in a way that only the captioner runs. Name its unquantised original."
            ) from error
    mismatched = [key for key, *shapes in report["mismatched_keys"]]
    return model.eval(), sorted([*report["missing_keys"], *mismatched])


def as_module(model: "torch.nn.Module", forward: "Callable[[torch.Tensor], torch.Tensor]") -> "torch.nn.Module":
    """A module that owns `model` and runs `forward`."""
    from featurize.engines.tapping import Adapted

    return Adapted(model, forward)
