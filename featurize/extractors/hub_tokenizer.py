"""A Hub model's tokenizer, which a later process loads without importing transformers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from featurize.engines.storage import Compiled, code_key, compiled_once
from featurize.errors import import_extra
from featurize.extractors.hub import import_transformers
from featurize.files.cache import file_digest, key_of
from featurize.files.downloads import Weights

SETTINGS_SUFFIXES = (".json", ".jinja", ".txt", ".model")


def settings_key(weights: Weights) -> str:
    """Changes with whatever transformers makes of a model's config, tokenizer and processor."""
    paths = sorted(path for path in weights.path.iterdir() if path.suffix in SETTINGS_SUFFIXES)
    return key_of(code_key(), [(path.name, file_digest(path)) for path in paths])


def transformers_tokenizer(weights: Weights) -> Any:
    """No code that comes with the model is run."""
    return import_transformers().AutoTokenizer.from_pretrained(weights.path, trust_remote_code=False)


def quick_tokenizer(weights: Weights, load_slowly: Callable[[], Any]) -> Any:
    """The `tokenizers.Tokenizer` inside the one from `load_slowly`. None for one in Python, as SigLIP 1 has.

    It is kept as transformers has set it up, which may differ from the model's tokenizer.json.
    """

    def describe() -> Compiled:
        backend = getattr(load_slowly(), "backend_tokenizer", None)
        return Compiled({}, {"json": np.frombuffer(backend.to_str().encode(), np.uint8)} if backend else {})

    arrays = compiled_once(["tokenizer", settings_key(weights)], describe).arrays
    if not arrays:
        return None
    tokenizer = import_extra("tokenizers", "hf").Tokenizer.from_buffer(arrays["json"].tobytes())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
