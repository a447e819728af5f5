"""Quantised models of transformers. Each method needs a package of its own, which transformers names."""

import functools
import json
from typing import Any

from featurize.errors import InputError, import_extra


def quantization_of(config: dict[str, Any]) -> Any:
    """The settings of a config.json's quantisation, or None."""
    text_config = config.get("text_config")
    of_text = text_config.get("quantization_config") if isinstance(text_config, dict) else None
    return config.get("quantization_config") or of_text or config.get("quantization")  # the last is MLX's


def check_quantization(config: dict[str, Any], label: str) -> None:
    """Raises InputError for a model that is quantised in a way that cannot be run here. It needs no weights."""
    settings = quantization_of(config)
    if settings and (obstacle := _obstacle(json.dumps(settings))):
        raise InputError(f"{label} is quantised, and cannot be run here: {obstacle}. Or name its unquantised original.")


@functools.cache
def _obstacle(settings_json: str) -> str | None:
    quantizers = import_extra("transformers.quantizers", "hf").AutoHfQuantizer
    settings = json.loads(settings_json)
    try:
        # transformers would load the integers of an unknown method as if they were the weights.
        if not quantizers.supports_quant_method(settings):
            return f"transformers does not know the method {settings['quant_method']}. A newer one may"
        quantizers.from_config(settings, pre_quantized=True).validate_environment(device_map=None, weights_only=True)
    except Exception as error:  # noqa: BLE001  (each method's own code says what it lacks, in its own way)
        return " ".join(str(error).split()).rstrip(".")
    return None
