"""The caption models by name. A new model is a file in this folder and a line in `MODELS`."""

import pkgutil
from typing import TYPE_CHECKING

from featurize.errors import unknown

if TYPE_CHECKING:
    from caption.models.base import CaptionModel

DEFAULT_MODEL = "attentional-fusion"
# The classes are named, not imported, so that `--help` can list the models without loading PyTorch.
MODELS = {
    "attentional-fusion": "caption.models.hori:AttentionalFusion",
    "fta-fwa": "caption.models.kim:FtaFwa",
    "lora": "caption.models.lora:Lora",
    "naive-fusion": "caption.models.hori:NaiveFusion",
    "s2vt": "caption.models.s2vt:S2vt",
    "seq2seq": "caption.models.seq2seq:Seq2Seq",
    "temporal-attention": "caption.models.hori:TemporalAttention",
    "transformer": "caption.models.transformer:Transformer",
}


def model_class(name: str) -> "type[CaptionModel]":
    """Raises InputError for an unknown name."""
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return pkgutil.resolve_name(MODELS[name])
