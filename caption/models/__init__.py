"""The caption models by name."""

from caption.models.base import Captioner
from caption.models.hori import AttentionalFusion, NaiveFusion, TemporalAttention
from caption.models.kim import FtaFwa
from caption.models.s2vt import S2vt
from caption.models.seq2seq import Seq2Seq
from caption.models.transformer import Transformer
from featurize.errors import unknown

MODELS: dict[str, type[Captioner]] = {
    "attentional-fusion": AttentionalFusion,
    "fta-fwa": FtaFwa,
    "naive-fusion": NaiveFusion,
    "s2vt": S2vt,
    "seq2seq": Seq2Seq,
    "temporal-attention": TemporalAttention,
    "transformer": Transformer,
}


def model_class(name: str) -> type[Captioner]:
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return MODELS[name]
