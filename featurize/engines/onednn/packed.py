"""oneDNN's convolution and matrix product, each with its activation in the same pass.

PyTorch puts a layer's weights into oneDNN's layout at every call. These do so once, when the input's size is known.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

operations: Any = torch.ops.mkldnn
# oneDNN's name for each activation, and for its variant.
ACTIVATIONS = {
    None: ("none", ""),
    "relu": ("relu", ""),
    "silu": ("swish", ""),
    "sigmoid": ("sigmoid", ""),
    "gelu": ("gelu", "none"),
    "gelu_tanh": ("gelu", "tanh"),
}
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}  # by a tensor's number of axes


class _Packed:
    """It computes in `dtype`. Only under autocast does it give that type, so other code never meets bfloat16."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, activation: str | None) -> None:
        self.weight = weight.detach()
        self.bias = None if bias is None else bias.detach().to(dtype)
        self.dtype = dtype
        self.activation, self.variant = ACTIVATIONS[activation]

    def _result(self, out: Tensor) -> Tensor:
        return out if torch.is_autocast_enabled("cpu") else out.float()


class PackedLinear(_Packed):
    """Stands in for a linear layer's `forward`."""

    def __call__(self, inputs: Tensor) -> Tensor:
        weight = self.weight  # another thread may be packing it too
        if not weight.is_mkldnn:
            rows = max(1, inputs.numel() // inputs.shape[-1])
            weight = self.weight = operations._reorder_linear_weight(weight.to(self.dtype).contiguous(), rows)
        inputs = inputs.to(self.dtype).contiguous()
        return self._result(operations._linear_pointwise(inputs, weight, self.bias, self.activation, [], self.variant))


class PackedConvolution(_Packed):
    """Stands in for a convolution's `forward`. `geometry` is its padding, stride, dilation and groups."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, activation: str | None, geometry: Sequence[Any]
    ) -> None:
        super().__init__(weight, bias, dtype, activation)
        self.geometry = geometry

    def __call__(self, maps: Tensor, residual: Tensor | None = None) -> Tensor:
        """`residual` is added before the activation, which must then be ReLU or none."""
        layout = CHANNELS_LAST[maps.ndim]
        maps = maps.to(self.dtype).contiguous(memory_format=layout)
        weight = self.weight
        if not weight.is_mkldnn:
            plain = weight.to(self.dtype).contiguous(memory_format=layout)
            weight = self.weight = operations._reorder_convolution_weight(plain, *self.geometry, list(maps.shape))
        convolve = operations._convolution_pointwise
        if residual is None:
            return self._result(convolve(maps, weight, self.bias, *self.geometry, self.activation, [], self.variant))
        residual = residual.to(self.dtype).contiguous(memory_format=layout)
        fused: tuple[Any, ...] = ("add", None, None if self.activation == "none" else self.activation, [], None)
        return self._result(convolve.binary(maps, residual, weight, self.bias, *self.geometry, *fused))
