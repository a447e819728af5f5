"""Load what prepares a Hugging Face model's input: its tokenizer, and its processors of pictures and sound.

No code that comes with a model is run. Each loader raises InputError, which names the model and the cause.
"""

from typing import Any

import numpy as np

from featurize.engines.storage import Compiled, code_key, compiled_once
from featurize.errors import InputError, error_message, import_extra
from featurize.extractors.hub import import_transformers
from featurize.files.cache import file_digest, key_of
from featurize.files.downloads import Weights
from featurize.files.model_folders import PREPROCESSOR, file_names, has_preprocessor, settings_files


def load_tokenizer(weights: Weights) -> Any:
    return _load(weights, "tokenizer", "AutoTokenizer")


def load_picture_processor(weights: Weights) -> Any:
    """That of pictures, or for a model that has only one of videos, that one."""
    _check_has_preprocessor(weights)
    return _load(weights, "processor", "AutoImageProcessor", "AutoVideoProcessor")


def load_sound_processor(weights: Weights) -> Any:
    _check_has_preprocessor(weights)
    return _load(weights, "processor", "AutoFeatureExtractor")


def load_processor(weights: Weights) -> Any:
    """That of a model which takes pictures and text together."""
    transformers = import_transformers()
    processor = _load(weights, "processor", "AutoProcessor")
    if isinstance(processor, transformers.ProcessorMixin):
        return processor
    # An encoder and a decoder that were joined have no processor of their own. This class only pairs the two parts.
    return transformers.VisionTextDualEncoderProcessor(load_picture_processor(weights), load_tokenizer(weights))


def _check_has_preprocessor(weights: Weights) -> None:
    if not has_preprocessor(weights.path):
        raise InputError(f"{weights.origin} has no {PREPROCESSOR}, so how to prepare its input is not known.")


def _load(weights: Weights, part: str, *auto_classes: str) -> Any:
    """By the first of transformers' Auto classes that knows the model."""
    transformers = import_transformers()
    errors = []
    for name in auto_classes:
        try:
            return getattr(transformers, name).from_pretrained(weights.path, trust_remote_code=False)
        except Exception as error:  # noqa: BLE001  (the tokenizers library raises a plain Exception)
            errors.append(error)
    cause = " ".join(error_message(errors[0]).split())
    raise InputError(
        f"The {part} of {weights.origin} cannot be loaded ({cause}). Mend that, or name another model."
    ) from errors[0]


def settings_key(weights: Weights) -> str:
    """Changes with whatever transformers makes of a model's config, tokenizer and processor."""
    names = settings_files(file_names(weights.path))
    return key_of(code_key(), [(name, file_digest(weights.path / name)) for name in names])


def quick_tokenizer(weights: Weights) -> Any:
    """The `tokenizers.Tokenizer` inside the model's tokenizer. None for one in Python, as SigLIP 1 has.

    The cache keeps it as transformers has set it up, which may differ from the model's tokenizer.json. So a later
    process need not import transformers.
    """

    def serialize() -> Compiled:
        backend = getattr(load_tokenizer(weights), "backend_tokenizer", None)
        return Compiled({}, {"json": np.frombuffer(backend.to_str().encode(), np.uint8)} if backend else {})

    arrays = compiled_once(["tokenizer", settings_key(weights)], serialize).arrays
    if not arrays:
        return None
    tokenizer = import_extra("tokenizers", "hf").Tokenizer.from_buffer(arrays["json"].tobytes())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
