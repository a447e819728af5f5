"""Build a graph one operation at a time, from views of the values so far.

A reshape, transpose or slice makes no step. It only changes a view's indices, which the next step or the output reads.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from featurize.engines.graph.steps import Graph, Layer, Sizes, Step, View, channels_first_indices
from featurize.engines.interface import Unsupported

Window = Mapping[str, Sizes]  # a step's kernel, stride and padding


def _side_by_side(kernel: Sequence[int]) -> Window:
    """Windows that neither overlap nor leave gaps."""
    return {"kernel": tuple(kernel), "stride": tuple(kernel), "padding": (0,) * len(kernel)}


class GraphBuilder:
    """Each method adds the layers of one operation, and gives the view of its result, or None if there is no way."""

    def __init__(self, input_shape: Sizes) -> None:
        self.layers = [Layer(Step("input", input_shape, input_shape), [])]
        self.input = View(self.layers[0])

    def shape_of(self, view: View) -> Sizes:
        """That of its tensor in PyTorch."""
        *space, channels = view.layer.step.out_shape
        return (1, channels, *space) if view.indices is None else view.indices.shape

    def _add(self, kind: str, inputs: list[Layer], out_shape: Sizes, **settings: Any) -> Layer:
        layer = Layer(Step(kind, inputs[0].step.out_shape, out_shape, **settings), inputs)
        self.layers.append(layer)
        return layer

    def _as_map(self, view: View) -> Layer:
        """A layer whose usual view is this one."""
        if view.indices is None or np.array_equal(view.indices, channels_first_indices(view.layer.step.out_shape)):
            return view.layer
        if len(view.indices) != 1 or view.indices.ndim < 3:
            raise Unsupported("the network works on something else than maps")
        indices = np.moveaxis(view.indices[0], 0, -1)
        layer = self._add("gather", [view.layer], indices.shape)
        layer.indices = indices
        return layer

    def convolution(
        self, view: View, weight: np.ndarray, bias: np.ndarray | None, groups: int, out_space: Sizes, window: Window
    ) -> View:
        source = self._as_map(view)
        out_shape = (*out_space, len(weight))
        if groups == len(weight) == source.step.out_channels:
            layer = self._add("depthwise", [source], out_shape, **window)
        else:
            layer = self._add("direct", [source], out_shape, groups=groups, **window)
        layer.weight = weight
        layer.bias = np.zeros(len(weight), np.float32) if bias is None else bias
        return View(layer)

    def linear(self, view: View, weight: np.ndarray, bias: np.ndarray | None) -> View | None:
        """A convolution that covers its input, whose values the view may hold in any order."""
        in_shape = view.layer.step.out_shape
        indices = view.all_indices()
        if indices.ndim != 2 or not np.array_equal(np.sort(indices), np.arange(math.prod(in_shape))[None]):
            return None
        space = in_shape[:-1]
        usual_order = channels_first_indices(in_shape).ravel()
        if not np.array_equal(indices[0], usual_order):
            weight = weight[:, np.argsort(indices[0])[usual_order]]
        weight = weight.reshape(len(weight), -1, *space)
        result = self.convolution(View(view.layer), weight, bias, 1, (1,) * len(space), _side_by_side(space))
        return View(result.layer, np.arange(len(weight), dtype=np.int32)[None])

    def affine(self, view: View, scale: np.ndarray, shift: np.ndarray) -> View:
        """Of each channel."""
        _, channels, *space = self.shape_of(view)
        ones = (1,) * len(space)
        return self.convolution(view, scale.reshape(-1, 1, *ones), shift, channels, tuple(space), _side_by_side(ones))

    def activation(self, view: View, name: str) -> View:
        layer = self._add("elementwise", [view.layer], view.layer.step.out_shape, activation=name)
        return View(layer, view.indices)

    def combination(self, first: View, second: View, combine: str) -> View:
        inputs = [self._as_map(first), self._as_map(second)]
        return View(self._add("elementwise", inputs, inputs[0].step.out_shape, combine=combine))

    def pool(self, view: View, kind: str, out_space: Sizes, window: Window) -> View:
        source = self._as_map(view)
        out_shape = (*out_space, source.step.out_channels)
        if out_shape == source.step.out_shape and set(window["kernel"]) == {1}:
            return View(source)
        return View(self._add(kind, [source], out_shape, pads_zeros=kind == "average", **window))

    def mean(self, view: View, axes: Sizes, keeps_axes: bool) -> View | None:
        """An average pool, where each mean is that of one box of a channel's values."""
        shape = view.layer.step.out_shape
        indices = view.all_indices()
        corners = np.array(np.unravel_index(indices.min(axes, keepdims=keeps_axes), shape))
        far_corners = np.array(np.unravel_index(indices.max(axes, keepdims=keeps_axes), shape))
        corners_by_axis = corners.reshape(len(shape), -1)
        boxes = (far_corners - corners + 1).reshape(len(shape), -1)  # (axes, means)
        box = boxes[:, :1]
        is_filled = box.prod() * boxes.shape[1] == indices.size
        if not is_filled or (boxes != box).any() or (corners_by_axis % box).any() or box[-1] != 1:
            return None
        out_shape = tuple(int(size // side) for size, side in zip(shape, box[:, 0]))
        pooled = self.pool(View(view.layer), "average", out_shape[:-1], _side_by_side(box[:-1, 0]))
        places = np.ravel_multi_index(tuple(corners_by_axis // box), out_shape)
        return View(pooled.layer, places.astype(np.int32).reshape(corners.shape[1:]))

    def pad(self, view: View, before: Sizes, after: Sizes) -> View:
        source = self._as_map(view)
        if not any(before + after):
            return View(source)
        space = [size + leading + trailing for size, leading, trailing in zip(source.step.out_shape, before, after)]
        return View(self._add("pad", [source], (*space, source.step.out_channels), padding=before))

    def concatenation(self, views: Sequence[View]) -> View:
        inputs = [self._as_map(view) for view in views]
        widths = [layer.step.out_channels for layer in inputs]
        return View(self._add("concat", inputs, (*inputs[0].step.out_shape[:-1], sum(widths)), widths=widths))

    def finish(self, outputs: Sequence[View], gives_tuple: bool) -> Graph:
        """The graph of the layers that these outputs need. Raises Unsupported."""
        needed = {view.layer for view in outputs}
        if self.layers[0] in needed or any(self.shape_of(view)[0] != 1 for view in outputs):
            raise Unsupported("the network does not compute a row from each input")
        for layer in reversed(self.layers):
            if layer in needed:
                needed.update(layer.inputs)
        layers = [layer for layer in self.layers if layer in needed]
        if len(self.layers[0].step.out_shape) < 2 or not any(layer.step.kind == "direct" for layer in layers):
            raise Unsupported("the network has no convolution")
        return Graph(layers, [View(view.layer, view.all_indices()) for view in outputs], gives_tuple)
