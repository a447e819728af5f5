"""The engine of oneDNN."""

import contextlib

import torch

from featurize.engines.graph.tracing import trace
from featurize.engines.interface import EngineUse, NetworkSpec, Unsupported
from featurize.engines.onednn.graph import FusedNetwork
from featurize.engines.onednn.layers import use_packed_layers
from featurize.engines.pytorch import Eager, order_attention_keys
from featurize.engines.target import Target


def load(spec: NetworkSpec, precision: str) -> Eager:
    """`fast` is bfloat16, where the processor has it. Raises Unsupported."""
    if not torch.backends.mkldnn.is_available():
        raise Unsupported("this PyTorch was built without oneDNN")
    rounds = precision == "fast" and Target.host().has_bfloat16
    dtype = torch.bfloat16 if rounds else torch.float32
    use = EngineUse("onednn", "fast" if rounds else "exact")
    return Eager(_on_onednn(spec, dtype), spec.normalization, use, autocast_type=dtype if rounds else None)


def _on_onednn(spec: NetworkSpec, dtype: torch.dtype) -> torch.nn.Module:
    module = spec.build()
    if not spec.keeps_module:
        with contextlib.suppress(Unsupported):
            return FusedNetwork(trace(module, spec.module_shape), dtype)
    if not use_packed_layers(module, dtype):
        raise Unsupported("the network has no linear layer or convolution")
    order_attention_keys(module)
    return module
