"""Find out which layers a network has and what they give, by running it on tensors that have shapes and no values."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from featurize.engines.interface import LayerFacts, LayerShapes
from featurize.engines.tapping import main_tensor, named_layers
from featurize.engines.threads import patching_torch

Shape = tuple[int, ...]
CHANNELS_FIRST = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.GroupNorm)
CHANNELS_LAST = (nn.Linear, nn.LayerNorm)


@dataclass(frozen=True)
class _Call:
    """One call of a submodule. `shape` starts with the batch."""

    name: str
    shape: Shape
    channels_first: bool


class _Recorder:
    """Notes the output of each submodule, in the order in which they finish."""

    def __init__(self, network: nn.Module) -> None:
        self.calls: list[_Call] = []
        # The layout and the width of the last layer that had weights for its channels.
        self.channels_first = True
        self.channels = 0
        for name, module in named_layers(network).items():
            if not isinstance(module, nn.Identity):  # it may stand in for a classifier, under that one's name
                module.register_forward_hook(functools.partial(self._note, name))

    def _note(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        tensor = main_tensor(output)
        if not (isinstance(tensor, torch.Tensor) and tensor.is_floating_point() and tensor.ndim > 1):
            return
        shape = tuple(tensor.shape)
        if isinstance(module, CHANNELS_FIRST) and not all(shape[2:]):  # which torch 2.9 allows where it has no values
            raise RuntimeError(f"The input of {name} is smaller than its kernel")
        if isinstance(module, CHANNELS_FIRST + CHANNELS_LAST):
            self.channels_first = isinstance(module, CHANNELS_FIRST)
            self.channels = shape[1 if self.channels_first else -1]
        self.calls.append(_Call(name, shape, self._has_channels_first(shape)))

    def _has_channels_first(self, shape: Shape) -> bool:
        """No module says where its channels are, and many transpose their output after their last weights."""
        ends_in_square_map = len(shape) > 3 and shape[-2] == shape[-1] != shape[-3]
        if ends_in_square_map:
            return True
        if (shape[1] == self.channels) != (shape[-1] == self.channels):
            return shape[1] == self.channels
        return self.channels_first


def layer_shapes(build: Callable[[], nn.Module], input_shape: Shape) -> LayerShapes:
    """What the network gives for one input. Raises whatever the network raises if it cannot take that shape."""
    with contextlib.suppress(RuntimeError, TypeError):  # its code may need to see values
        return _shapes_on("meta", build(), input_shape)
    return _shapes_on("cpu", build(), input_shape)


def _shapes_on(device: str, network: nn.Module, input_shape: Shape) -> LayerShapes:
    network = network.eval().to(device)
    recorder = _Recorder(network)
    with patching_torch(), torch.no_grad():
        output = network(torch.zeros(1, *input_shape, device=device))
        calls = recorder.calls
        recorder.calls = []
        network(torch.zeros(2, *input_shape, device=device))
    shapes_for_two = {call.name: call.shape for call in recorder.calls}
    times_called = Counter(call.name for call in calls)
    layers = {}
    for call in calls:
        leading, *rest = call.shape
        grows_with_batch = shapes_for_two.get(call.name) == (2 * leading, *rest)  # a position embedding does not
        if times_called[call.name] == 1 and grows_with_batch and all(call.shape):
            layers[call.name] = LayerFacts(groups=leading, shape=rest, channels_first=call.channels_first)
    return LayerShapes(layers=layers, output=list(output.shape[1:]))
