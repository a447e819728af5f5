"""Run the frozen linear layers of a network in training through our integer product, forwards and backwards."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from featurize.engines.cpu.dense import LinearProduct, product_for


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, layer: "_FrozenProduct") -> torch.Tensor:
        context.layer = layer
        return layer.product(inputs.detach())

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return context.layer.transposed_product(gradient), None


class _FrozenProduct:
    """Stands in for a linear layer's `forward`. Gradients reach its input, and not its weights."""

    def __init__(self, product: LinearProduct, transposed_product: LinearProduct) -> None:
        self.product = product
        self.transposed_product = transposed_product

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        return _Multiply.apply(inputs, self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_FrozenProduct":
        return self  # nothing in it changes


def _rounded_product(weight: torch.Tensor, bias: nn.Parameter | None, fewest_bits: int) -> LinearProduct | None:
    """None where the processor or the layer does not suit the integer product."""
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight, requires_grad=False)
    layer.bias = bias  # type: ignore[assignment]
    product = product_for(layer, fewest_bits)
    return product if product and product.bits < 32 else None


def with_frozen_products(layers: Iterable[nn.Linear], fewest_bits: int) -> None:
    """Change these layers, whose weights must not change again, to take integers of 8 or 16 bits where they can."""
    for layer in layers:
        weight = layer.weight.detach()
        product = _rounded_product(weight, layer.bias, fewest_bits)
        transposed_product = _rounded_product(weight.T, None, fewest_bits)
        if product and transposed_product:
            layer.forward = _FrozenProduct(product, transposed_product)  # type: ignore[method-assign, assignment]
