"""Turn a PyTorch network into steps and packed weights, or say that it has a layer that we do not run."""

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import fx, nn
from torch.fx.passes.shape_prop import ShapeProp

from featurize.engines.cpu.kernels import winograd
from featurize.engines.cpu.plan import Sizes, Step
from featurize.engines.cpu.kernels.products import round_panels
from featurize.engines.cpu.target import Target


class Unsupported(Exception):
    """PyTorch has to run this network."""


@dataclass
class Layer:
    step: Step
    weight: torch.Tensor | None = None  # (out, in, *kernel)
    bias: torch.Tensor | None = None


def _each(value: Any, axes: int) -> Sizes:
    return (value,) * axes if isinstance(value, int) else tuple(value)


def _channels_last(node: fx.Node) -> Sizes:
    _, channels, *space = node.meta["tensor_meta"].shape
    return (*space, channels)


class _Graph:
    """Follows a traced network, folding each normalisation, sum and ReLU into the convolution before it."""

    def __init__(self, shape: Sizes) -> None:
        self.layers: list[Layer] = []
        self.shapes = [shape]
        self.value: dict[fx.Node, int] = {}

    def add(self, node: fx.Node, kind: str, out_shape: Sizes, **more: Any) -> Layer:
        source = self.value[node.all_input_nodes[0]]
        self.layers.append(Layer(Step(kind, source, self.shapes[source], out_shape, **more)))
        self.shapes.append(out_shape)
        self.value[node] = len(self.layers)
        return self.layers[-1]

    def fold(self, node: fx.Node, source: fx.Node) -> Layer:
        """The convolution that made `source`, where nothing else needs its output as it is now."""
        value = self.value[node] = self.value[source]
        shared = any(len(other.users) > 1 for other, v in self.value.items() if v == value and other is not node)
        if shared or not value or self.layers[value - 1].weight is None or self.layers[value - 1].step.relu:
            raise Unsupported(node.name)
        return self.layers[value - 1]

    def module(self, node: fx.Node, module: Any) -> None:
        source, kind = node.all_input_nodes[0], type(module)
        shape = self.shapes[self.value[source]]
        axes = len(shape) - 1
        if kind in (nn.Conv2d, nn.Conv3d):
            plain = module.groups == 1 and set(module.dilation) == {1} and module.padding_mode == "zeros"
            if not plain or isinstance(module.padding, str):
                raise Unsupported(node.name)
            sizes = {"kernel": module.kernel_size, "stride": module.stride, "padding": module.padding}
            self._weigh(self.add(node, "direct", _channels_last(node), **sizes), module.weight, module.bias)
        elif kind is nn.Linear and len(source.meta["tensor_meta"].shape) == 2:
            sizes = {"kernel": shape[:-1], "stride": (1,) * axes, "padding": (0,) * axes}
            layer = self.add(node, "direct", (*(1,) * axes, module.out_features), **sizes)
            self._weigh(layer, module.weight.reshape(-1, shape[-1], *shape[:-1]), module.bias)
        elif kind in (nn.BatchNorm2d, nn.BatchNorm3d) and module.affine and module.track_running_stats:
            layer = self.fold(node, source)
            if layer.step.residual is not None or layer.weight is None or layer.bias is None:
                raise Unsupported(node.name)
            scale = module.weight / (module.running_var + module.eps).sqrt()
            layer.weight = layer.weight * scale.reshape(-1, *[1] * (axes + 1))
            layer.bias = (layer.bias - module.running_mean) * scale + module.bias
        elif kind is nn.ReLU:
            self.fold(node, source).step.relu = True
        elif kind in (nn.MaxPool2d, nn.MaxPool3d) and set(_each(module.dilation, axes)) == {1}:
            kernel, stride, padding = (_each(v, axes) for v in (module.kernel_size, module.stride, module.padding))
            self.add(node, "max", _channels_last(node), kernel=kernel, stride=stride, padding=padding)
        elif self._is_global_mean(node, module, shape):
            self.add(node, "mean", _channels_last(node))
        elif kind in (nn.Identity, nn.Dropout, nn.Flatten) or (
            shape == _channels_last(node) and "AdaptiveAvg" in kind.__name__
        ):
            self.value[node] = self.value[source]
        else:
            raise Unsupported(kind.__name__)

    @staticmethod
    def _is_global_mean(node: fx.Node, module: Any, shape: Sizes) -> bool:
        if isinstance(module, nn.AvgPool3d):
            return _each(module.kernel_size, 3) == shape[:-1] and not any(_each(module.padding, 3))
        return isinstance(module, nn.AdaptiveAvgPool2d | nn.AdaptiveAvgPool3d) and set(_channels_last(node)[:-1]) == {1}

    @staticmethod
    def _weigh(layer: Layer, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        layer.weight, layer.bias = weight, torch.zeros(len(weight)) if bias is None else bias

    def function(self, node: fx.Node) -> None:
        inputs = node.all_input_nodes
        if node.target in (operator.add, operator.iadd, torch.add) and len(inputs) == 2 and not node.kwargs:
            earlier, later = sorted(inputs, key=self.value.__getitem__)
            step = self.fold(node, later).step
            if step.residual is not None or self.shapes[self.value[earlier]] != step.out_shape:
                raise Unsupported(node.name)
            step.residual = self.value[earlier]
        elif node.target in (torch.flatten, "flatten") and len(node.meta["tensor_meta"].shape) == 2:
            self.value[node] = self.value[inputs[0]]
        else:
            raise Unsupported(node.name)


def _trace(network: nn.Module, shape: Sizes) -> list[Layer]:
    try:
        traced = fx.symbolic_trace(network)
    except Exception as error:  # tracing runs the network's own code on stand-ins, which can fail in any way
        raise Unsupported(str(error)) from error
    ShapeProp(traced).propagate(torch.zeros(1, *shape).movedim(-1, 1))
    graph = _Graph(shape)
    for node in traced.graph.nodes:
        if node.op == "placeholder":
            graph.value[node] = 0
        elif node.op == "call_module":
            graph.module(node, traced.get_submodule(str(node.target)))
        elif node.op != "output":
            graph.function(node)
        elif graph.value.get(node.args[0]) != len(graph.layers) or math.prod(graph.shapes[-1][:-1]) != 1:
            raise Unsupported("the output is not one row")
    return graph.layers


def _choose_kernels(layers: list[Layer], target: Target) -> list[Layer]:
    """Use Winograd's method where it applies, with the max-pool that follows done in the same pass."""
    readers = [value for layer in layers for value in (layer.step.source, layer.step.residual)]
    kept: list[Layer] = []
    renumbered = {0: 0}
    for value, layer in enumerate(layers, 1):
        if value in renumbered:
            continue
        step = layer.step
        if step.out_shape[-1] % target.columns:
            raise Unsupported(f"{step.out_shape[-1]} channels")
        same = set(step.stride) == {1} and all(pair in ((3, 1), (1, 0)) for pair in zip(step.kernel, step.padding))
        if step.kind == "direct" and same and step.kernel.count(3) >= 2 and step.source:
            after = layers[value].step if value < len(layers) else step
            pools = (
                (after.kind, after.source, after.kernel) == ("max", value, after.stride)
                and readers.count(value) == 1
                and step.residual is None
                and not any(after.padding)
                and all(
                    p == 1 or (p, k, size % 2) == (2, 3, 0)
                    for p, k, size in zip(after.kernel, step.kernel, step.out_shape)
                )
            )
            step.kind, step.pool = "winograd", after.kernel if pools else (1,) * len(step.kernel)
            step.tile = winograd.choose_tile(step.out_shape[:-1], step.kernel, tuple(p == 2 for p in step.pool))
            if pools:
                step.out_shape, renumbered[value + 1] = after.out_shape, len(kept) + 1
        step.source = renumbered[step.source]
        step.residual = None if step.residual is None else renumbered[step.residual]
        kept.append(layer)
        renumbered[value] = len(kept)
    if readers.count(0) > 1 or kept[0].step.kind != "direct":
        raise Unsupported("the first layer is not one convolution")
    return kept


@torch.no_grad()
def lower(
    network: nn.Module, shape: Sizes, target: Target, rounded: bool
) -> tuple[list[Step], Sizes, dict[str, np.ndarray]]:
    """The steps, the zeros to put around the input, and the arrays `weight<i>` and `bias<i>`."""
    layers = _choose_kernels(_trace(network.eval(), shape), target)
    # With its border already in place, the first layer reads each row of its window as one stretch.
    stem = layers[0].step
    border, stem.padding = stem.padding, (0,) * len(stem.padding)
    stem.in_shape = (*(size + 2 * pad for size, pad in zip(shape, border)), shape[-1])
    arrays = {}
    for index, layer in enumerate(layers):
        if layer.weight is None or layer.bias is None:
            continue
        columns, width, depth = target.columns, *layer.weight.shape[:2]
        weight = layer.weight.detach().reshape(width // columns, columns, depth, -1)
        if layer.step.kind == "winograd":
            packed = winograd.transform_weights(weight.permute(3, 0, 2, 1).contiguous().numpy(), layer.step.tile)
        else:
            packed = weight.permute(0, 3, 2, 1).contiguous().flatten(1, 2).numpy()
        layer.step.rounded = rounded and depth % target.lanes == 0
        packed = round_panels(packed) if layer.step.rounded else packed
        arrays[f"weight{index}"], arrays[f"bias{index}"] = packed, layer.bias.detach().numpy().copy()
    return [layer.step for layer in layers], border, arrays
