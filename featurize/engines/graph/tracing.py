"""Record a network's forward pass as a graph, or say that it does something for which there is no step.

The network's own code runs, on tensors that have shapes and no values, and each call of PyTorch comes to `_Recorder`.
So its code may look at shapes, as TensorFlow's SAME padding does, and other threads' networks are not disturbed.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from featurize.engines.graph.building import GraphBuilder
from featurize.engines.graph.fusion import fuse
from featurize.engines.graph.steps import Graph, Sizes, View
from featurize.engines.interface import Unsupported, as_tuple

QUESTIONS = {"size", "dim", "len", "numel", "is_floating_point", "get"}  # "get" reads an attribute, such as `shape`
IDENTITIES = {"dropout", "dropout2d", "dropout3d", "contiguous", "float"}
REARRANGEMENTS = {
    *("flatten", "unflatten", "reshape", "view", "squeeze", "unsqueeze"),
    *("transpose", "permute", "movedim", "getitem", "clone"),
}
ACTIVATIONS = {"relu", "silu", "sigmoid"}
IN_PLACE = {"relu_", "sigmoid_", "add_", "mul_", "__iadd__", "__imul__"}


def _stand_in(shape: Sequence[int]) -> Tensor:
    return torch.zeros(()).expand(*shape)


def _array(tensor: Tensor | None) -> np.ndarray | None:
    return None if tensor is None else tensor.detach().numpy()


def _for_each_axis(size: Any, maps: Tensor) -> Sizes:
    sizes = (size,) if isinstance(size, int) else tuple(size)
    return sizes * (maps.ndim - 2) if len(sizes) == 1 else sizes


class _Recorder(TorchFunctionMode):
    """A method for one of PyTorch's functions has that function's arguments, and gives None where no step does that.

    That for a convolution or a pool is first given the size of its output.
    """

    def __init__(self, inputs: Tensor) -> None:
        super().__init__()
        self.builder = GraphBuilder((*inputs.shape[2:], inputs.shape[1]))
        self.views: dict[Tensor, View] = {inputs: self.builder.input}  # tensors are hashed by their identity

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = function.__name__.strip("_")
        if not self._is_traced([*args, *kwargs.values()]):
            return function(*args, **kwargs)
        if name in IDENTITIES:
            return args[0]
        if name in QUESTIONS and not isinstance(answer := function(*args, **kwargs), Tensor):
            return answer
        view = self._record(name, function, args, kwargs)
        if view is None:
            raise Unsupported(f"it has no step for {name}")
        is_in_place = function.__name__ in IN_PLACE or kwargs.get("inplace")
        result = args[0] if is_in_place else _stand_in(self.builder.shape_of(view))
        self.views[result] = view
        return result

    def _is_traced(self, value: Any) -> bool:
        if isinstance(value, list | tuple):
            return any(map(self._is_traced, value))
        return isinstance(value, Tensor) and value in self.views

    def _record(self, name: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> View | None:
        if name in ACTIVATIONS:
            return self.builder.activation(self.views[args[0]], name)
        if name in REARRANGEMENTS:
            view = self.views[args[0]]
            indices = torch.from_numpy(view.all_indices().copy())
            return View(view.layer, function(indices, *args[1:], **kwargs).numpy())
        handlers: dict[str, Callable[..., View | None]] = {
            "conv": self._convolution,
            "linear": self._linear,
            "batch_norm": self._batch_norm,
            "max_pool": self._max_pool,
            "avg_pool": self._average_pool,
            "adaptive_avg_pool": self._adaptive_pool,
            "mean": self._mean,
            "pad": self._pad,
            "add": self._add,
            "iadd": self._add,
            "mul": self._multiply,
            "imul": self._multiply,
            "cat": self._concatenate,
        }
        handler = handlers.get(name.removesuffix("2d").removesuffix("3d"))
        if handler is None:
            return None
        if name.endswith(("2d", "3d")):  # a batch of no items costs nothing, and shows the size of the output
            out_space = function(torch.empty(0, *args[0].shape[1:]), *args[1:], **kwargs).shape[2:]
            return handler(tuple(out_space), *args, **kwargs)
        return handler(*args, **kwargs)

    def _window(self, maps: Tensor, kernel: Any, stride: Any, padding: Any) -> dict[str, Sizes]:
        sizes = {"kernel": kernel, "stride": stride or kernel, "padding": padding}
        return {name: _for_each_axis(size, maps) for name, size in sizes.items()}

    def _convolution(
        self,
        out_space: Sizes,
        maps: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> View | None:
        if isinstance(padding, str) or set(_for_each_axis(dilation, maps)) != {1} or self._is_traced([weight, bias]):
            return None
        window = self._window(maps, weight.shape[2:], stride, padding)
        weights = weight.detach().numpy()
        return self.builder.convolution(self.views[maps], weights, _array(bias), groups, out_space, window)

    def _linear(self, rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> View | None:
        if self._is_traced([weight, bias]):
            return None
        return self.builder.linear(self.views[rows], weight.detach().numpy(), _array(bias))

    def _batch_norm(
        self,
        maps: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> View | None:
        if training or running_mean is None or running_var is None or weight is None or bias is None:
            return None
        scale = weight / (running_var + eps).sqrt()
        return self.builder.affine(self.views[maps], scale.numpy(), (bias - running_mean * scale).numpy())

    def _max_pool(
        self,
        out_space: Sizes,
        maps: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        **_: Any,
    ) -> View | None:
        if set(_for_each_axis(dilation, maps)) != {1}:
            return None
        window = self._window(maps, kernel_size, stride, padding)
        return self.builder.pool(self.views[maps], "max", out_space, window)

    def _average_pool(
        self,
        out_space: Sizes,
        maps: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> View | None:
        window = self._window(maps, kernel_size, stride, padding)
        view = self.builder.pool(self.views[maps], "average", out_space, window)
        step = view.layer.step
        counted = [size + 2 * count_include_pad * before for size, before in zip(step.in_shape, step.padding)]
        divides_by_whole_window = all(read <= size for read, size in zip(step.padded_space, counted))
        return view if divides_by_whole_window and not divisor_override else None

    def _adaptive_pool(self, out_space: Sizes, maps: Tensor, output_size: Any) -> View | None:
        if any(size % out for size, out in zip(maps.shape[2:], out_space)):
            return None
        kernel = [size // out for size, out in zip(maps.shape[2:], out_space)]
        return self.builder.pool(self.views[maps], "average", out_space, self._window(maps, kernel, kernel, 0))

    def _mean(self, values: Tensor, dim: int | Sequence[int], keepdim: bool = False) -> View | None:
        return self.builder.mean(self.views[values], (dim,) if isinstance(dim, int) else tuple(dim), keepdim)

    def _pad(self, maps: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> View | None:
        axes = maps.ndim - 2
        if mode != "constant" or value or len(pad) > 2 * axes or min(pad) < 0:
            return None
        sizes = [*pad, *[0] * (2 * axes - len(pad))]  # PyTorch lists the last axis first
        return self.builder.pad(self.views[maps], before=tuple(sizes[-2::-2]), after=tuple(sizes[::-2]))

    def _add(self, left: Any, right: Any) -> View | None:
        if not (self._is_traced(left) and self._is_traced(right) and left.shape == right.shape):
            return None
        return self.builder.combination(self.views[left], self.views[right], "add")

    def _multiply(self, maps: Any, gate: Any) -> View | None:
        if not (self._is_traced(maps) and self._is_traced(gate)):
            return None
        if gate.shape != (*maps.shape[:2], *[1] * (maps.ndim - 2)):
            return None
        return self.builder.combination(self.views[maps], self.views[gate], "scale")

    def _concatenate(self, tensors: Sequence[Tensor], dim: int = 0) -> View | None:
        if dim != 1 or not all(map(self._is_traced, tensors)):
            return None
        return self.builder.concatenation([self.views[tensor] for tensor in tensors])


@torch.no_grad()
def trace(network: nn.Module, input_shape: Sizes) -> Graph:
    """The fused graph for inputs of (channels, *space). Raises Unsupported."""
    inputs = _stand_in((1, *input_shape))
    recorder = _Recorder(inputs)
    try:
        with recorder:
            result = network.eval()(inputs)
        outputs = [recorder.views[tensor] for tensor in as_tuple(result)]
    except Unsupported:
        raise
    except Exception as error:  # the network's own code runs on stand-ins, which can fail in any way
        raise Unsupported("the network cannot be traced") from error
    return fuse(recorder.builder.finish(outputs, gives_tuple=isinstance(result, tuple)))
