"""Run a PyTorch network's large linear layers, most of a Transformer's work, through our matrix product."""

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import nn

from featurize.engines.cpu.activations import with_fast_activations
from featurize.engines.cpu.kernels import byte_product, compile_steps, kernel_name, scratch_sizes
from featurize.engines.cpu.kernels.products import round_panels
from featurize.engines.cpu.kernels.short_sums import ShortSumProduct
from featurize.engines.cpu.plan import aligned, panels
from featurize.engines.graph.steps import Step
from featurize.engines.pytorch import order_attention_keys
from featurize.engines.storage import Compiled, compiled_once
from featurize.engines.target import Kernel, Target, call

MIN_WEIGHTS = 1 << 16
MIN_ROWS_PER_THREAD = 48
MAX_SHARED_BYTES = 4 * 10**9  # of one network's packed weights in the cache
NO_OFFSET = np.zeros(1, np.int32)


def _kept_code(key: list[Any], compile_code: Callable[[], bytes]) -> bytes:
    return bytes.fromhex(compiled_once(key, lambda: Compiled({"code": compile_code().hex()}, {})).facts["code"])


@functools.cache
def _kernel(depth: int, width: int, rounded: bool) -> tuple[Kernel, int]:
    """The product's kernel, and the floats of scratch space that it needs."""
    target = Target.host()
    step = Step("direct", (1, depth), (1, width), kernel=(1,), stride=(1,), padding=(0,), rounded=rounded)
    code = _kept_code([kernel_name(step)], lambda: compile_steps([step], target))
    return target.link(code)(kernel_name(step)), scratch_sizes(step, target)[0]


@functools.cache
def _byte_kernel(depth: int, width: int) -> tuple[Kernel, byte_product.ByteProduct]:
    target = Target.host()
    product_class = byte_product.ByteProduct if target.has_vnni else ShortSumProduct
    product = product_class(depth, width, target)
    code = _kept_code([byte_product.NAME, depth, width], lambda: target.compile(product.write()))
    return target.link(code)(byte_product.NAME), product


def _product_bits(layer: nn.Linear, fewest_bits: int, target: Target) -> int:
    """The narrowest arithmetic that is allowed, and that suits the processor and the layer."""
    if not target.has_int16_products:
        return 32
    if fewest_bits <= 8 and byte_product.rotation_block(layer.in_features) >= byte_product.MIN_BLOCK:
        return 8
    if fewest_bits <= 16 and layer.in_features % target.lanes == 0:
        return 16
    return 32


class LinearProduct:
    """Stands in for a linear layer's `forward`, on as many threads as PyTorch has."""

    def __init__(self, layer: nn.Linear, bits: int) -> None:
        self.bits = bits
        self.width = layer.out_features
        self.bias = np.zeros(self.width, np.float32) if layer.bias is None else layer.bias.detach().numpy().copy()
        self.plain_weight = layer.weight.detach()
        self.weight: np.ndarray | None = None  # packed, at the first call or by `share_packed_weights`
        if bits == 8:
            self.kernel, self.byte_product = _byte_kernel(layer.in_features, self.width)
            self.scratch_size = self.byte_product.scratch_size
        else:
            self.kernel, self.scratch_size = _kernel(layer.in_features, self.width, rounded=bits == 16)

    def packed_weight(self) -> np.ndarray:
        if self.bits == 8:
            return self.byte_product.panels(self.plain_weight)
        float_panels = panels(self.plain_weight.numpy().T, Target.host().columns)
        return round_panels(float_panels) if self.bits == 16 else float_panels

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        threads = min(torch.get_num_threads(), inputs.shape[:-1].numel() // MIN_ROWS_PER_THREAD)
        if self.bits == 32 and max(threads, 1) < torch.get_num_threads():  # PyTorch can also divide the columns
            return nn.functional.linear(inputs, self.plain_weight, torch.from_numpy(self.bias))
        if self.weight is None:
            self.weight = self.packed_weight()
        out = torch.empty(*inputs.shape[:-1], self.width)
        rows = inputs.float().contiguous().numpy().reshape(-1, inputs.shape[-1])
        out_rows = out.numpy().reshape(-1, self.width)
        if threads > 1:
            with ThreadPoolExecutor(threads) as pool:  # a pool that was kept would not survive a fork
                list(pool.map(self._multiply, np.array_split(rows, threads), np.array_split(out_rows, threads)))
        elif len(rows):
            self._multiply(rows, out_rows)
        return out

    def _multiply(self, rows: np.ndarray, out: np.ndarray) -> None:
        assert self.weight is not None
        scratch = aligned(self.scratch_size)
        if self.bits == 8:
            call(self.kernel, len(rows), rows, out, self.weight, self.bias, scratch)
            return
        unused = rows  # there is no residual, and no padding to read zeros for
        call(self.kernel, len(rows), rows, out, unused, self.weight, self.bias, NO_OFFSET, unused, scratch)


def product_for(layer: nn.Module, fewest_bits: int) -> LinearProduct | None:
    """None unless this is a large linear layer. It takes integers of `fewest_bits`, or more bits where it must."""
    target = Target.host()
    if not (target.usable and type(layer) is nn.Linear):
        return None
    is_large = layer.weight.numel() >= MIN_WEIGHTS and layer.out_features % target.columns == 0
    return LinearProduct(layer, _product_bits(layer, fewest_bits, target)) if is_large else None


def use_our_products(network: nn.Module, fewest_bits: int) -> dict[str, LinearProduct]:
    """Change a network, for inference. Returns the products that now stand in for its layers, by their names."""
    products = {}
    for name, layer in network.named_modules():
        if product := product_for(layer, fewest_bits):
            layer.forward = products[name] = product
    if products:
        with_fast_activations(network)
        order_attention_keys(network)
    return products


def share_packed_weights(products: Mapping[str, LinearProduct], key: list[Any]) -> None:
    """Through the cache, a later process need not pack them, and a machine's workers hold them once."""
    if sum(product.plain_weight.numel() * product.bits // 8 for product in products.values()) > MAX_SHARED_BYTES:
        return

    def pack() -> Compiled:
        return Compiled({}, {str(number): product.packed_weight() for number, product in enumerate(products.values())})

    layout = [(name, product.bits, *product.plain_weight.shape) for name, product in products.items()]
    arrays = compiled_once([*key, layout], pack).arrays
    for number, product in enumerate(products.values()):
        product.weight = arrays[str(number)]
