"""Put the linear layers and convolutions of any module on oneDNN. The rest of it stays with PyTorch."""

import torch
from torch import nn

from featurize.engines.onednn.packed import PackedConvolution, PackedLinear

# A Transformer's MLP passes its first layer's output to its activation alone. These are their names in the libraries.
MLP_NAMES = (
    ("fc1", "activation_fn"),
    ("fc1", "activation"),
    ("fc1", "act"),
    ("dense", "intermediate_act_fn"),
    ("gate_proj", "act_fn"),
)
# By class name, so that neither transformers nor timm need be imported.
ACTIVATION_CLASSES = {
    "ReLU": "relu",
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELU": "gelu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
}


def _activation_name(layer: object) -> str | None:
    if getattr(layer, "approximate", None) == "tanh":
        return "gelu_tanh"
    return ACTIVATION_CLASSES.get(type(layer).__name__)


def _activations_to_fuse(network: nn.Module) -> dict[nn.Module, nn.Module]:
    """By the linear layer before each. One that serves several layers, or whose input is tapped, stays."""
    uses = [layer for _, layer in network.named_modules(remove_duplicate=False)]
    found: dict[nn.Module, nn.Module] = {}
    for parent in network.modules():
        for linear_name, activation_name in MLP_NAMES:
            linear = getattr(parent, linear_name, None)
            activation = getattr(parent, activation_name, None)
            if type(linear) is not nn.Linear or not isinstance(activation, nn.Module) or linear._forward_hooks:
                continue
            if _activation_name(activation) and uses.count(activation) == 1:
                found[linear] = activation
    return found


def _is_plain(convolution: nn.Conv2d | nn.Conv3d) -> bool:
    pads_with_zeros = convolution.padding_mode == "zeros" and not isinstance(convolution.padding, str)
    return type(convolution) in (nn.Conv2d, nn.Conv3d) and pads_with_zeros


def _unchanged(inputs: torch.Tensor) -> torch.Tensor:
    return inputs


def use_packed_layers(network: nn.Module, dtype: torch.dtype) -> bool:
    """Change a network, for inference. Says whether it had any such layer."""
    activations = _activations_to_fuse(network)
    forwards: dict[nn.Module, object] = dict.fromkeys(activations.values(), _unchanged)
    for layer in network.modules():
        if type(layer) is nn.Linear:
            forwards[layer] = PackedLinear(layer.weight, layer.bias, dtype, _activation_name(activations.get(layer)))
        elif isinstance(layer, nn.Conv2d | nn.Conv3d) and _is_plain(layer):
            geometry = (layer.padding, layer.stride, layer.dilation, layer.groups)
            forwards[layer] = PackedConvolution(layer.weight, layer.bias, dtype, None, geometry)
    for layer, forward in forwards.items():
        layer.forward = forward  # type: ignore[assignment]
    return bool(forwards)
