"""Put the linear layers and convolutions of any module on oneDNN. The rest of it stays with PyTorch."""

from collections import Counter

import torch
from torch import nn

from featurize.engines.onednn.packed import PackedConvolution, PackedLinear

# The libraries' names for the first layer of a Transformer's MLP, and for the activation after it.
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
    uses = Counter(layer for _, layer in network.named_modules(remove_duplicate=False))
    can_fuse: dict[tuple[type, str, str], bool] = {}
    found: dict[nn.Module, nn.Module] = {}
    for parent in network.modules():
        for linear_name, activation_name in MLP_NAMES:
            linear = getattr(parent, linear_name, None)
            activation = getattr(parent, activation_name, None)
            if type(linear) is not nn.Linear or not isinstance(activation, nn.Module) or linear._forward_hooks:
                continue
            if not _activation_name(activation) or uses[activation] > 1:
                continue
            kind = (type(parent), linear_name, activation_name)
            if kind not in can_fuse:
                can_fuse[kind] = _feeds_activation_alone(parent, linear, activation)
            if can_fuse[kind]:
                found[linear] = activation
    return found


@torch.no_grad()
def _feeds_activation_alone(parent: nn.Module, linear: nn.Linear, activation: nn.Module) -> bool:
    """Found by trying, because a gated MLP has the same names, and activates only half of that layer's output."""
    inputs = torch.linspace(-2, 2, linear.in_features)[None, None]
    try:
        expected = parent(inputs)
        with (
            linear.register_forward_hook(lambda _, __, output: activation.forward(output)),
            activation.register_forward_hook(lambda _, given, __: given[0]),
        ):
            return torch.equal(parent(inputs), expected)
    except (TypeError, ValueError, RuntimeError):  # it takes other arguments, or inputs of another shape
        return False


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
