"""Run a PyTorch network's large linear layers, most of a Transformer's work, through our matrix product."""

import functools

import numpy as np
import torch
from torch import nn

from featurize.engines.kernels import compile_steps, kernel_name
from featurize.engines.plan import Step, panels
from featurize.engines.target import Kernel, Target, call

MIN_WEIGHTS = 1 << 16
NO_OFFSET = np.zeros(1, np.int32)


@functools.cache
def _kernel(depth: int, width: int) -> Kernel:
    step = Step("direct", 0, (1, depth), (1, width), (1,), (1,), (0,))
    return Target.host().link(compile_steps([step], Target.host()))(kernel_name(step))


class _Product:
    def __init__(self, layer: nn.Linear) -> None:
        self.width, self.kernel = layer.out_features, _kernel(layer.in_features, layer.out_features)
        self.weight = panels(layer.weight.detach().numpy().T, Target.host().columns)
        self.bias = np.zeros(self.width, np.float32) if layer.bias is None else layer.bias.detach().numpy().copy()

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        rows, out = x.float().contiguous().numpy(), torch.empty(*x.shape[:-1], self.width)
        if count := out.numel() // self.width:
            call(self.kernel, count, rows, out.numpy(), rows, self.weight, self.bias, NO_OFFSET, rows)
        return out


def with_fast_linears(network: nn.Module) -> None:
    """For inference, in a process of one thread. Intel's processors keep PyTorch's MKL, which is tuned for them."""
    target = Target.host()
    if not target.usable or not target.cpu.startswith("znver") or torch.get_num_threads() > 1:
        return
    for layer in network.modules():
        if (
            type(layer) is nn.Linear
            and layer.weight.numel() >= MIN_WEIGHTS
            and layer.out_features % target.columns == 0
        ):
            layer.forward = _Product(layer)  # type: ignore[assignment]
