"""Run a traced network on oneDNN, with its normalisations folded and its sums and activations fused."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from featurize.engines.graph.steps import Graph, Layer, Step
from featurize.engines.onednn.packed import PackedConvolution, PackedLinear

Operation = Callable[..., Tensor]  # from a step's inputs to its value, each (batch, channels, *space)
ACTIVATIONS: dict[str | None, Operation] = {
    None: lambda maps: maps,
    "relu": torch.relu,
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
}


def _take(maps: Tensor, indices: Tensor) -> Tensor:
    """Indices count a value's elements with its channels last."""
    return maps.movedim(1, -1).flatten(1)[:, indices]


def _convolution(layer: Layer, dtype: torch.dtype) -> Operation:
    step = layer.step
    weight = torch.from_numpy(layer.weight)
    bias = torch.from_numpy(layer.bias)
    groups = step.out_channels if step.kind == "depthwise" else step.groups
    if step.kernel == step.in_shape[:-1] and not any(step.padding) and groups == 1 and not step.combine:
        linear = PackedLinear(weight.movedim(1, -1).flatten(1), bias, dtype, step.activation)
        return lambda maps: linear(maps.movedim(1, -1).flatten(1)).unflatten(1, (-1, *step.out_shape[:-1]))
    geometry = (step.padding, step.stride, (1,) * len(step.kernel), groups)
    if step.combine and step.activation not in (None, "relu"):
        convolve = PackedConvolution(weight, bias, dtype, None, geometry)
        return lambda maps, residual: ACTIVATIONS[step.activation](convolve(maps, residual))
    return PackedConvolution(weight, bias, dtype, step.activation, geometry)


def _max_pool(step: Step, maps: Tensor) -> Tensor:
    pool = functional.max_pool3d if len(step.kernel) == 3 else functional.max_pool2d
    rounds_up = any(read > size + 2 * pad for read, size, pad in zip(step.padded_space, step.in_shape, step.padding))
    with torch.autocast("cpu", enabled=False):  # which would copy the maps to float32
        return pool(maps, step.kernel, step.stride, step.padding, ceil_mode=rounds_up)


def _average_pool(step: Step, maps: Tensor) -> Tensor:
    """In float32, because PyTorch has no 3D one for bfloat16."""
    if step.kernel == step.in_shape[:-1] and not any(step.padding):
        return maps.mean(tuple(range(2, maps.ndim)), keepdim=True, dtype=torch.float32)
    pool = functional.avg_pool3d if len(step.kernel) == 3 else functional.avg_pool2d
    return pool(maps.float(), step.kernel, step.stride, step.padding)


def _pad(step: Step, maps: Tensor) -> Tensor:
    sizes: list[int] = []
    for before, size, out in zip(step.padding, step.in_shape, step.out_shape):
        sizes = [before, out - size - before, *sizes]  # PyTorch lists the last axis first
    return functional.pad(maps, sizes)


def _elementwise(step: Step, maps: Tensor, other: Tensor | None = None) -> Tensor:
    if other is not None:
        maps = maps + other if step.combine == "add" else maps * other
    return ACTIVATIONS[step.activation](maps)


def _concatenate(step: Step, *maps: Tensor) -> Tensor:
    return torch.cat(maps, dim=1)


PLAIN_STEPS: dict[str, Operation] = {
    "max": _max_pool,
    "average": _average_pool,
    "pad": _pad,
    "elementwise": _elementwise,
    "concat": _concatenate,
}


def _operation(layer: Layer, dtype: torch.dtype) -> Operation:
    if layer.weight is not None:
        return _convolution(layer, dtype)
    if layer.indices is not None:
        indices = torch.from_numpy(layer.indices.copy())
        return lambda maps: _take(maps, indices).movedim(-1, 1)
    return functools.partial(PLAIN_STEPS[layer.step.kind], layer.step)


class FusedNetwork(nn.Module):
    """Gives what the traced network gave."""

    def __init__(self, graph: Graph, dtype: torch.dtype) -> None:
        super().__init__()
        numbers = {layer: number for number, layer in enumerate(graph.layers)}
        self.steps = [
            (_operation(layer, dtype), [numbers[each] for each in layer.inputs]) for layer in graph.layers[1:]
        ]
        self.outputs = [(numbers[view.layer], torch.from_numpy(view.all_indices()[0].copy())) for view in graph.outputs]
        self.gives_tuple = graph.gives_tuple
        self.last_reader = {numbers[source]: numbers[layer] for layer in graph.layers for source in layer.inputs}
        for value, _ in self.outputs:
            self.last_reader[value] = len(graph.layers)

    def forward(self, maps: Tensor) -> Tensor | tuple[Tensor, ...]:
        values = {0: maps}
        for number, (operation, sources) in enumerate(self.steps, 1):
            values[number] = operation(*[values[source] for source in sources])
            values = {value: maps for value, maps in values.items() if self.last_reader[value] > number}
        outputs = tuple(_take(values[value], indices) for value, indices in self.outputs)
        return outputs if self.gives_tuple else outputs[0]
