"""Run a PyTorch network's large linear layers, most of a Transformer's work, through our matrix product."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import nn

from featurize.engines.cpu.kernels import compile_steps, kernel_name, scratch_sizes
from featurize.engines.cpu.kernels.products import round_panels
from featurize.engines.cpu.plan import Step, aligned, panels
from featurize.engines.cpu.target import Kernel, Target, call

MIN_WEIGHTS = 1 << 16
MIN_ROWS_PER_THREAD = 48
NO_OFFSET = np.zeros(1, np.int32)


@functools.cache
def _kernel(depth: int, width: int, rounded: bool) -> tuple[Kernel, int]:
    """The product's kernel, and the floats of scratch space that it needs."""
    target = Target.host()
    step = Step("direct", 0, (1, depth), (1, width), kernel=(1,), stride=(1,), padding=(0,), rounded=rounded)
    find_kernel = target.link(compile_steps([step], target))
    return find_kernel(kernel_name(step)), scratch_sizes(step, target)[0]


class LinearProduct:
    """Stands in for a linear layer's `forward`, on as many threads as PyTorch has."""

    def __init__(self, layer: nn.Linear, may_round: bool) -> None:
        target = Target.host()
        self.rounded = may_round and layer.in_features % target.lanes == 0
        self.width = layer.out_features
        self.kernel, self.scratch_size = _kernel(layer.in_features, layer.out_features, self.rounded)
        weight = panels(layer.weight.detach().numpy().T, target.columns)
        self.weight = round_panels(weight) if self.rounded else weight
        self.bias = np.zeros(self.width, np.float32) if layer.bias is None else layer.bias.detach().numpy().copy()

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        out = torch.empty(*inputs.shape[:-1], self.width)
        rows = inputs.float().contiguous().numpy().reshape(-1, inputs.shape[-1])
        out_rows = out.numpy().reshape(-1, self.width)
        threads = min(torch.get_num_threads(), len(rows) // MIN_ROWS_PER_THREAD)
        if threads > 1:
            with ThreadPoolExecutor(threads) as pool:  # a pool that was kept would not survive a fork
                list(pool.map(self._multiply, np.array_split(rows, threads), np.array_split(out_rows, threads)))
        elif len(rows):
            self._multiply(rows, out_rows)
        return out

    def _multiply(self, rows: np.ndarray, out: np.ndarray) -> None:
        scratch = aligned(self.scratch_size)
        unused = rows  # there is no residual, and no padding to read zeros for
        call(self.kernel, len(rows), rows, out, unused, self.weight, self.bias, NO_OFFSET, unused, scratch)


def _is_large_linear(layer: nn.Module, target: Target) -> bool:
    if type(layer) is not nn.Linear:
        return False
    return layer.weight.numel() >= MIN_WEIGHTS and layer.out_features % target.columns == 0


def with_fast_linears(network: nn.Module, may_round: bool) -> bool:
    """Change a network, for inference, to use our product where that is faster. Says whether any layer now rounds."""
    target = Target.host()
    rounds = may_round and target.has_vnni
    # In float32, Intel's processors keep MKL, which is tuned for them, and so does a process of several threads.
    beats_mkl = target.usable and target.cpu.startswith("znver") and torch.get_num_threads() == 1
    if not (rounds or beats_mkl):
        return False
    products = []
    for layer in network.modules():
        if _is_large_linear(layer, target):
            product = LinearProduct(layer, rounds)  # type: ignore[arg-type]
            layer.forward = product
            products.append(product)
    return any(product.rounded for product in products)
