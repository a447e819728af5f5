"""Run the activations that are slow in PyTorch, a tenth of SigLIP's time, through our kernel."""

import functools
import math

import torch
from llvmlite import ir
from torch import nn

from featurize.engines.cpu.kernels import gated
from featurize.engines.target import Kernel, Target, call

Coefficients = tuple[float, float]  # a and b of x * sigmoid(x * (a + b x²))
TANH_GELU = (math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi))
QUICK_GELU = (1.702, 0.0)
# By class name, so that neither transformers nor timm need be imported.
KNOWN_CLASSES = {
    "GELUTanh": TANH_GELU,
    "NewGELUActivation": TANH_GELU,
    "QuickGELU": QUICK_GELU,
    "QuickGELUActivation": QUICK_GELU,
}


@functools.cache
def _kernel(coefficients: Coefficients) -> Kernel:
    target = Target.host()
    module = ir.Module()
    gated.write_gated(module, *coefficients, target)
    return target.link(target.compile(module))(gated.NAME)


class GatedActivation:
    """Stands in for an activation's `forward`."""

    def __init__(self, layer: nn.Module, coefficients: Coefficients) -> None:
        self.original = layer.forward
        self.kernel = _kernel(coefficients)

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        fills_vectors = inputs.numel() and inputs.numel() % Target.host().lanes == 0
        if not (fills_vectors and inputs.dtype == torch.float32 and inputs.is_contiguous()):
            return self.original(inputs)
        out = torch.empty_like(inputs)
        call(self.kernel, inputs.numel(), inputs.numpy(), out.numpy())
        return out


def _coefficients(layer: nn.Module) -> Coefficients | None:
    if type(layer) is nn.GELU and layer.approximate == "tanh":
        return TANH_GELU
    is_from_library = type(layer).__module__.startswith(("transformers.activations", "timm.layers", "featurize."))
    return KNOWN_CLASSES.get(type(layer).__name__) if is_from_library else None


def with_fast_activations(network: nn.Module) -> None:
    """Change a network, for inference. Its results stay the same to float32's precision."""
    for layer in network.modules():
        if coefficients := _coefficients(layer):
            layer.forward = GatedActivation(layer, coefficients)
