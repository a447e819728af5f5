"""Turn a graph into a program: choose each layer's kernel, pack its weights, and compile the code."""

import dataclasses

import numpy as np

from featurize.engines.cpu.kernels import NUMPY_KINDS, compile_steps, winograd
from featurize.engines.cpu.kernels.products import round_panels
from featurize.engines.cpu.plan import Program
from featurize.engines.graph.steps import Graph, Layer, Step
from featurize.engines.interface import Unsupported
from featurize.engines.target import Target

SIZE_KEEPING = ((3, 1), (1, 0))  # the (kernel, padding) along an axis that Winograd's method can do


def _fold_padding(graph: Graph) -> None:
    """A kernel reads zeros wherever its window leaves the input, so they need not be written around it."""
    readers = graph.readers()
    for layer in graph.layers[1:]:
        step = layer.step
        pad = layer.inputs[0]
        if pad.step.kind != "pad" or readers[pad] > 1 or not step.kernel:
            continue
        if step.pads_zeros or step.padded_space == step.in_shape[:-1]:
            step.pads_zeros = True
            step.padding = tuple(own + more for own, more in zip(step.padding, pad.step.padding))
            step.in_shape = pad.step.in_shape
            graph.bypass(pad, pad.inputs[0])


def _thin_layers(graph: Graph) -> set[Layer]:
    """The input, and what only rearranges it. Their few channels lie as they are, and do not fill a vector."""
    thin = {graph.layers[0]}
    for layer in graph.layers[1:]:
        if layer.step.kind in ("pad", "gather") and layer.inputs[0] in thin:
            thin.add(layer)
        elif thin.intersection(layer.inputs[1:] if layer.step.kind == "direct" else layer.inputs):
            raise Unsupported("it needs a convolution as the first layer")
    return thin


def _write_padding_out(graph: Graph, thin: set[Layer]) -> None:
    """With its border in place, a convolution of a thin value reads each row of its window as one segment."""
    for layer in graph.layers[1:]:
        step = layer.step
        if step.kind == "direct" and layer.inputs[0] in thin and step.padded_space != step.in_shape[:-1]:
            padded_shape = (*step.padded_space, step.in_channels)
            pad = Layer(Step("pad", step.in_shape, padded_shape, padding=step.padding), layer.inputs[:1])
            graph.layers.insert(graph.layers.index(layer), pad)
            thin.add(pad)
            layer.inputs[0] = pad
            step.in_shape = padded_shape
            step.padding = (0,) * len(step.padding)


def _suits_winograd(step: Step) -> bool:
    keeps_size = set(step.stride) == {1} and all(pair in SIZE_KEEPING for pair in zip(step.kernel, step.padding))
    return step.kind == "direct" and keeps_size and step.kernel.count(3) >= 2


def _can_pool_in_tiles(convolution: Step, pool: Step) -> bool:
    """Whether each of the pool's windows lies within one tile of the convolution."""
    if pool.kind != "max" or pool.kernel != pool.stride or pool.padded_space != pool.in_shape[:-1]:
        return False
    if convolution.combine or convolution.activation == "silu":  # the tile is pooled first, and SiLU also falls
        return False
    for window, taps, size in zip(pool.kernel, convolution.kernel, convolution.out_shape):
        halves_evenly = window == 2 and taps == 3 and size % 2 == 0
        if window != 1 and not halves_evenly:
            return False
    return True


def _choose_winograd(graph: Graph) -> None:
    """Use Winograd's method where it applies, with the max-pool that follows done in the same pass."""
    readers = graph.readers()
    for layer in [layer for layer in graph.layers if _suits_winograd(layer.step)]:
        step = layer.step
        reader = next((other for other in graph.layers if layer in other.inputs), None)
        pool = reader if reader and readers[layer] == 1 and _can_pool_in_tiles(step, reader.step) else None
        step.kind = "winograd"
        step.pool = pool.step.kernel if pool else (1,) * len(step.kernel)
        step.tile = winograd.choose_tile(step.out_shape[:-1], step.kernel, tuple(size == 2 for size in step.pool))
        if pool:
            step.out_shape = pool.step.out_shape
            graph.bypass(pool, layer)


def _padded(array: np.ndarray, *sizes: int) -> np.ndarray:
    """With zeros after its first axes, up to these sizes."""
    added = [(0, size - present) for size, present in zip(sizes, array.shape)]
    if not any(more for _, more in added):
        return array
    return np.pad(array, added + [(0, 0)] * (array.ndim - len(sizes)))


def _packed(weight: np.ndarray, step: Step, target: Target) -> np.ndarray:
    """The weights in the order in which the step's kernel reads them."""
    if step.kind == "depthwise":
        return _padded(weight, step.out_channels).reshape(step.out_channels, -1).T.copy()  # (taps, channels)
    columns = target.for_width(step.out_channels).columns
    whole = _padded(weight, step.out_channels, step.in_channels)
    split = whole.reshape(step.out_channels // columns, columns, step.in_channels, -1)  # (panels, columns, in, taps)
    if step.kind == "winograd":
        packed = winograd.transform_weights(split.transpose(3, 0, 2, 1).copy(), step.tile)  # (points, panels, in, cols)
    else:
        packed = split.transpose(0, 3, 2, 1).copy().reshape(len(split), -1, columns)  # (panels, taps * in, columns)
    return round_panels(packed) if step.rounded else packed


def lower(graph: Graph, target: Target, rounded: bool) -> Program:
    """It uses up the graph. With `rounded`, the products take 16-bit integers. Raises Unsupported."""
    if any(layer.step.groups > 1 for layer in graph.layers):
        raise Unsupported("it has no grouped convolution")
    _fold_padding(graph)
    thin = _thin_layers(graph)
    _write_padding_out(graph, thin)
    _choose_winograd(graph)

    def stored_channels(layer: Layer) -> int:
        """The channels that are added to fill vectors have zero weights in every later convolution."""
        return layer.step.out_channels if layer in thin else target.padded_width(layer.step.out_channels)

    def stored_indices(indices: np.ndarray, source: Layer) -> np.ndarray:
        pixel, channel = np.divmod(indices, source.step.out_channels)
        return np.ascontiguousarray(pixel * stored_channels(source) + channel)

    numbers = {layer: number for number, layer in enumerate(graph.layers)}
    steps = []
    arrays = {}
    for number, layer in enumerate(graph.layers):
        source = layer.inputs[0] if layer.inputs else layer
        step = dataclasses.replace(
            layer.step,
            in_shape=(*layer.step.in_shape[:-1], stored_channels(source)),
            out_shape=(*layer.step.out_shape[:-1], stored_channels(layer)),
        )
        step.rounded = rounded and step.multiplications > 0 and step.in_channels % target.lanes == 0
        steps.append(step)
        if layer.weight is not None and layer.bias is not None:
            arrays[f"weight{number}"] = _packed(layer.weight, step, target)
            arrays[f"bias{number}"] = _padded(layer.bias, step.out_channels).copy()
        if layer.indices is not None:
            arrays[f"indices{number}"] = _padded(stored_indices(layer.indices, source), *step.out_shape)
    for number, view in enumerate(graph.outputs):
        arrays[f"output{number}"] = stored_indices(view.all_indices()[0], view.layer)
    return Program(
        steps,
        inputs=[[numbers[source] for source in layer.inputs] for layer in graph.layers],
        outputs=[numbers[view.layer] for view in graph.outputs],
        gives_tuple=graph.gives_tuple,
        arrays=arrays,
        code=compile_steps([step for step in steps if step.kind not in NUMPY_KINDS], target),
    )
