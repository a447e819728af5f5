"""Run a PyTorch network's large linear layers, most of a Transformer's work, through our matrix product."""

import functools

import numpy as np
import torch
from torch import nn

from featurize.engines.cpu.kernels import compile_steps, kernel_name, scratch_sizes
from featurize.engines.cpu.plan import Step, aligned, panels
from featurize.engines.cpu.kernels.products import round_panels
from featurize.engines.cpu.target import Kernel, Target, call

MIN_WEIGHTS = 1 << 16
NO_OFFSET = np.zeros(1, np.int32)


@functools.cache
def _kernel(depth: int, width: int, rounded: bool) -> tuple[Kernel, int]:
    step, target = Step("direct", 0, (1, depth), (1, width), (1,), (1,), (0,), rounded=rounded), Target.host()
    return target.link(compile_steps([step], target))(kernel_name(step)), scratch_sizes(step, target)[0]


class _Product:
    def __init__(self, layer: nn.Linear, rounded: bool) -> None:
        rounded = rounded and layer.in_features % Target.host().lanes == 0
        self.width, (self.kernel, self.room) = (
            layer.out_features,
            _kernel(layer.in_features, layer.out_features, rounded),
        )
        weight = panels(layer.weight.detach().numpy().T, Target.host().columns)
        self.weight = round_panels(weight) if rounded else weight
        self.bias = np.zeros(self.width, np.float32) if layer.bias is None else layer.bias.detach().numpy().copy()

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        rows, out = x.float().contiguous().numpy(), torch.empty(*x.shape[:-1], self.width)
        if count := out.numel() // self.width:
            scratch = aligned(self.room)  # its own, since threads share a layer
            call(self.kernel, count, rows, out.numpy(), rows, self.weight, self.bias, NO_OFFSET, rows, scratch)
        return out


def with_fast_linears(network: nn.Module, may_round: bool) -> None:
    """For inference, in a process of one thread. In float32, Intel's processors keep MKL, which is tuned for them."""
    target = Target.host()
    rounded = may_round and target.has_vnni
    if not (rounded or (target.usable and target.cpu.startswith("znver"))) or torch.get_num_threads() > 1:
        return
    for layer in network.modules():
        if (
            type(layer) is nn.Linear
            and layer.weight.numel() >= MIN_WEIGHTS
            and layer.out_features % target.columns == 0
        ):
            layer.forward = _Product(layer, rounded)  # type: ignore[assignment]
