"""Fold each normalisation, sum and activation into the step before it, which saves a pass over memory."""

from featurize.engines.graph.steps import Graph, Layer

CONVOLUTIONS = ("direct", "depthwise")


def fuse(graph: Graph) -> Graph:
    """Changes the graph. A value that something else reads too stays as it is."""
    order = {layer: place for place, layer in enumerate(graph.layers)}
    readers = graph.readers()
    for layer in graph.layers[1:]:
        before = max(layer.inputs, key=order.__getitem__)
        is_free = readers[before] == 1 and before.step.activation is None
        if is_free and (_fold_affine(layer, before) or _fold_sum(layer, before) or _fold_activation(layer, before)):
            graph.bypass(layer, before)
            readers[before] = readers[layer]
    return graph


def _fold_affine(layer: Layer, before: Layer) -> bool:
    step = layer.step
    is_affine = step.kind == "depthwise" and set(step.kernel + step.stride) == {1} and not any(step.padding)
    if not (is_affine and before.step.kind in CONVOLUTIONS and before.step.combine is None):
        return False
    assert not (layer.weight is None or layer.bias is None or before.weight is None or before.bias is None)
    before.weight = before.weight * layer.weight
    before.bias = before.bias * layer.weight.ravel() + layer.bias
    return True


def _fold_sum(layer: Layer, before: Layer) -> bool:
    if not (layer.step.combine == "add" and before.step.kind == "direct" and before.step.combine is None):
        return False
    before.step.combine = "add"
    before.inputs += [other for other in layer.inputs if other is not before]
    return True


def _fold_activation(layer: Layer, before: Layer) -> bool:
    is_activation = layer.step.kind == "elementwise" and layer.step.combine is None
    if not (is_activation and before.step.kind in (*CONVOLUTIONS, "elementwise")):
        return False
    before.step.activation = layer.step.activation
    return True
