"""Find the encoder of pictures, video or sound in any of transformers' models, from the model's own config.

A checkpoint is loaded as the class that saved it, so that every part that it has fits. Heads, decoders and text towers
are then dropped.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from featurize.engines.threads import patching_torch
from featurize.errors import InputError, first_line
from featurize.extractors.hub import (
    as_module,
    import_transformers,
    load_config,
    load_with_gaps,
    refuse_gaps,
    require_transformers,
)
from featurize.files.cache import remembered
from featurize.files.documents import read_json
from featurize.files.downloads import Weights
from featurize.files.model_folders import CONFIG

if TYPE_CHECKING:
    from torch import Tensor, nn

MODALITY_OF_INPUT = {
    "pixel_values": "image",
    "pixel_values_videos": "video",
    "input_values": "audio",
    "input_features": "audio",
}
EXTRACTOR_OF_MODALITY = {"image": "hf-image", "video": "hf-video", "audio": "hf-audio"}
FRAME_COUNT_KEYS = ("num_frames", "frames_per_clip")
ARGUMENTS_OF_A_WHOLE_MODEL = {"input_ids", "labels"}  # a forward that takes one has more in it than an encoder
POOLED_OUTPUTS = ("image_embeds", "audio_embeds", "pooler_output")
CLASS_TOKENS = ("cls_token", "class_embedding")
TRAINING_ONLY = ("masked_spec_embed", "mask_token", "num_batches_tracked")  # inference never reads these tensors


class ModelFacts(TypedDict):
    """What a model's config says: the class to load it as, and what its encoder takes."""

    kind: str
    modality: str  # "image", "video" or "audio"
    frames: int | None  # that a video model was trained on


@dataclass(frozen=True)
class _Encoder:
    """`encode` takes `input_name` and runs `part`, which is `root` or lies within it. Layers are named from `root`."""

    root: "nn.Module"
    part: "nn.Module"
    encode: Callable[..., Any]
    input_name: str


def model_facts(config_path: Path, label: str) -> ModelFacts:
    """Needs no weights. Raises InputError, which names `label`, for a model that has no encoder that we can run."""
    require_transformers()
    key = ["hub model", version("transformers"), read_json(config_path)]
    facts: ModelFacts = remembered(key, lambda: _read_facts(config_path, label))
    return facts


def check_modality(weights: Weights, modality: str) -> None:
    """Raises InputError unless this model's encoder takes that modality."""
    found = model_facts(weights.path / CONFIG, weights.origin)["modality"]
    if found != modality:
        raise InputError(
            f"{weights.origin} is a model of {found}, and not of {modality}."
            f" Use the extractor {EXTRACTOR_OF_MODALITY[found]}."
        )


def _read_facts(config_path: Path, label: str) -> ModelFacts:
    import torch

    transformers = import_transformers()
    family = read_json(config_path).get("model_type")
    if not isinstance(family, str):
        raise InputError(f"{label} is no model of transformers or of timm: its config.json names no `model_type`.")
    if family not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"{label} is a model of type {family}, which transformers {transformers.__version__} does not know."
            " A newer transformers may. Code that comes with a model is never run."
        )
    try:
        config = load_config(Weights(config_path.parent, label))
        kind = _class_of(config)
        with patching_torch(), torch.device("meta"):
            model = kind(config)
    except Exception as error:  # a model's own code can fail in any way
        raise InputError(f"transformers cannot build {label} from its config.json ({first_line(error)}).") from error
    encoder = _find_encoder(model)
    if encoder is None:
        raise InputError(
            f"{label} is a model of type {family}, which takes no pictures, video or sound. Name one that does."
        )
    modality = MODALITY_OF_INPUT[encoder.input_name]
    frames = _frame_count(getattr(encoder.part, "config", config)) if modality != "audio" else None
    return ModelFacts(kind=kind.__name__, modality="video" if frames else modality, frames=frames)


def _class_of(config: Any) -> Any:
    """The class that saved the checkpoint, or else the plain model of its type."""
    transformers = import_transformers()
    for name in config.architectures or ():
        kind = getattr(transformers, name, None)
        if getattr(kind, "config_class", None) is type(config):
            return kind
    kind = transformers.MODEL_MAPPING[type(config)]
    return kind[0] if isinstance(kind, tuple | list) else kind


def _frame_count(config: Any) -> int | None:
    config = getattr(config, "vision_config", config)
    counts = [getattr(config, key) for key in FRAME_COUNT_KEYS if getattr(config, key, None)]
    return int(counts[0]) if counts else None


def _arguments(function: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(function).parameters)


def _input_name(function: Callable[..., Any]) -> str | None:
    arguments = _arguments(function)
    return next((name for name in MODALITY_OF_INPUT if name in arguments), None)


def _find_encoder(model: Any) -> _Encoder | None:
    root = model if type(model).__name__.endswith("WithProjection") else model.base_model
    if hasattr(root, "get_text_features"):  # a dual encoder, whose embedding is the one that it compares with text
        for method in ("get_image_features", "get_video_features", "get_audio_features"):
            if hasattr(root, method) and (input_name := _input_name(getattr(root, method))):
                return _Encoder(root, root, getattr(root, method), input_name)
    parts = [root]
    if hasattr(root, "get_encoder"):
        parts.insert(0, root.get_encoder())
        if _arguments(root.forward) & ARGUMENTS_OF_A_WHOLE_MODEL:
            towers = [root.get_encoder(modality=modality) for modality in ("image", "audio")]
            parts = [tower for tower in towers if tower is not root] + parts
    for part in parts:
        if part is not None and (input_name := _input_name(part.forward)):
            return _Encoder(root, part, part, input_name)
    return None


def load_encoder(weights: Weights, frames: int | None = None) -> "nn.Module":
    """From a batch of a model's inputs to its embeddings. For sound that may be a sequence of states.

    A video model takes (batch, 3, frames, height, width). Raises InputError where the checkpoint lacks a tensor that
    the encoder uses, and where the model cannot take that many `frames`.
    """
    facts = model_facts(weights.path / CONFIG, weights.origin)
    changes: dict[str, Any] = {}
    if frames != facts["frames"] and "num_frames" in read_json(weights.path / CONFIG):
        changes["num_frames"] = frames
    model, gaps = load_with_gaps(facts["kind"], weights, **changes)
    encoder = _find_encoder(model)
    assert encoder is not None
    gaps = _drop_unused(model, encoder, gaps)
    if gaps and changes:
        raise InputError(f"{weights.origin} has learnt the positions of {facts['frames']} frames. Leave out `window`.")
    refuse_gaps(gaps, facts["kind"], weights)
    has_class_token = any(name.endswith(CLASS_TOKENS) for name, _ in encoder.part.named_parameters())

    def forward(inputs: "Tensor") -> "Tensor":
        if facts["modality"] == "video":
            inputs = inputs.transpose(1, 2)
        output = encoder.encode(**{encoder.input_name: inputs}, **_without_masking(encoder, inputs))
        return _embedding(output, facts["modality"], has_class_token, weights.origin)

    return as_module(encoder.root, forward)


def _drop_unused(model: Any, encoder: _Encoder, gaps: list[str]) -> list[str]:
    """Delete what the embedding does not need. Returns the gaps in what is left, which hold random values."""
    tensors = model.state_dict(keep_vars=True)
    for name, child in list(encoder.root.named_children()):
        if encoder.part is encoder.root:
            is_used = not (name.startswith("text_") and hasattr(encoder.root, "get_text_features"))
        else:
            is_used = encoder.part in child.modules()
        if not is_used:
            delattr(encoder.root, name)
    random_tensors = {id(tensors[key]) for key in gaps}
    pooler = getattr(encoder.part, "pooler", None)
    if pooler is not None and any(id(tensor) in random_tensors for tensor in pooler.parameters()):
        encoder.part.pooler = None  # type: ignore[assignment]  # as transformers builds a model that has none
    kept = {id(tensor) for tensor in encoder.root.state_dict(keep_vars=True).values()}
    return [key for key in gaps if id(tensors[key]) in kept and not key.endswith(TRAINING_ONLY)]


def _without_masking(encoder: _Encoder, inputs: "Tensor") -> dict[str, "Tensor"]:
    """A masked autoencoder hides and shuffles patches at random, even in eval mode. These arguments stop that."""
    import torch

    config: Any = getattr(encoder.part, "config", None)
    if not (hasattr(config, "mask_ratio") and "noise" in _arguments(encoder.part.forward)):
        return {}
    config.mask_ratio = 0.0
    patches = inputs.shape[-2] * inputs.shape[-1] // config.patch_size**2
    return {"noise": torch.arange(patches, device=inputs.device).float().expand(len(inputs), -1)}


def _embedding(output: Any, modality: str, has_class_token: bool, label: str) -> "Tensor":
    """The model's own pooled output. Without one, what its classifier would take: the class token, or the mean."""
    for name in POOLED_OUTPUTS:
        if (pooled := getattr(output, name, None)) is not None:
            return pooled.flatten(1)
    states = getattr(output, "last_hidden_state", None)
    if states is None:
        raise InputError(f"{label} gives neither an embedding nor hidden states. Name an encoder.")
    if modality == "audio":
        return states
    if states.ndim > 3:  # (batch, channels, *space)
        return states.flatten(2).mean(2)
    return states[:, 0] if has_class_token else states.mean(1)
