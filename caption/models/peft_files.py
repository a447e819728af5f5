"""A fine-tuned run's adapters and greedy search, as the files that `peft` and `transformers` load."""

import json
import re
from collections.abc import Mapping, Sequence

import safetensors.torch
from torch import Tensor

from caption.models.base import Pretrained
from caption.models.language_model import NETWORK_PATH
from caption.text.subwords import Subwords


def _as_json(values: Mapping[str, object]) -> bytes:
    return json.dumps(values).encode() + b"\n"


def adapter_config(pretrained: Pretrained, rank: int, alpha: int, layers: Sequence[str]) -> bytes:
    """The vision tower has layers of the same names, which are not adapted."""
    return _as_json(
        {
            "peft_type": "LORA",
            "base_model_name_or_path": pretrained.hub_name,
            "revision": pretrained.revision,
            "r": rank,
            "lora_alpha": alpha,
            "target_modules": rf"{re.escape(NETWORK_PATH)}\..*\.({'|'.join(layers)})",
            "inference_mode": True,
        }
    )


def adapter_weights(weights: Mapping[str, Tensor]) -> bytes:
    """`weights` has their names within the language model. peft's start at the whole model, and name no adapter."""
    prefix = f"base_model.model.{NETWORK_PATH}."
    renamed = {prefix + name.replace(".default.", "."): weight for name, weight in weights.items()}
    return safetensors.torch.save(renamed, {"format": "pt"})


def generation_config(subwords: Subwords, model_tokens: int, max_words: int) -> bytes:
    """Training scores only the subwords that a caption can hold, so a search must leave out all other tokens."""
    end_id = subwords.pretrained.eos_token_id
    return _as_json(
        {
            "do_sample": False,
            "eos_token_id": end_id,
            "pad_token_id": end_id,
            "min_new_tokens": 1,
            "max_new_tokens": max_words,
            "suppress_tokens": sorted(set(range(model_tokens)) - set(subwords.pretrained_ids)),
        }
    )
