"""The steps of a convolutional network. Each reads earlier values and makes one, a map with its channels last."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

Sizes = tuple[int, ...]


@dataclass
class Step:
    """What one step does. Shapes are for one item: (*space, channels).

    | `kind`             | Its value                                                                     |
    | "input"            | The network's input                                                           |
    | "direct"           | A convolution. A fully connected layer is one whose kernel covers its input   |
    | "winograd"         | The same by Winograd's method, in tiles of `tile`, and then a max-`pool`      |
    | "depthwise"        | A convolution of each channel by itself. Batch normalisation is one of size 1 |
    | "max", "average"   | A pool                                                                        |
    | "elementwise"      | Its first input                                                               |
    | "pad"              | Its input within zeros                                                        |
    | "concat"           | Its inputs side by side, which have `widths` channels                         |
    | "gather"           | Chosen values of its input                                                    |

    Convolutions and "elementwise" then `combine` that with a second input, and apply their `activation`.
    `padding` is what comes before the input on each axis. What comes after it follows from `out_shape`.
    """

    kind: str
    in_shape: Sizes
    out_shape: Sizes
    kernel: Sizes = ()
    stride: Sizes = ()
    padding: Sizes = ()
    groups: int = 1  # of a "direct" convolution
    pads_zeros: bool = True  # a max-pool's own padding never wins, while that of a "pad" before it may
    combine: str | None = None  # "add" a map, or "scale" each channel
    activation: str | None = None  # "relu", "silu" or "sigmoid"
    widths: Sizes = ()
    tile: Sizes = ()  # Winograd's outputs along each axis
    pool: Sizes = ()
    rounded: bool = False  # its product is taken in 16-bit integers

    def __post_init__(self) -> None:
        for name in ("in_shape", "out_shape", "kernel", "stride", "padding", "widths", "tile", "pool"):
            setattr(self, name, tuple(map(int, getattr(self, name))))

    @property
    def in_channels(self) -> int:
        return self.in_shape[-1]

    @property
    def out_channels(self) -> int:
        return self.out_shape[-1]

    @property
    def positions(self) -> int:
        """The number of output pixels."""
        return math.prod(self.out_shape[:-1])

    @property
    def padded_space(self) -> Sizes:
        """The size of the input with all the padding that the windows read."""
        axes = zip(self.in_shape, self.out_shape, self.kernel, self.stride, self.padding)
        return tuple(max(size + before, (out - 1) * stride + taps) for size, out, taps, stride, before in axes)

    @property
    def tile_in(self) -> Sizes:
        """The size of the input that one tile reads."""
        return tuple(outputs + taps - 1 for outputs, taps in zip(self.tile, self.kernel))

    @property
    def tile_out(self) -> Sizes:
        """The size of the output that one tile writes, after its pool."""
        return tuple(outputs // pool for outputs, pool in zip(self.tile, self.pool))

    @property
    def grid(self) -> Sizes:
        """The number of tiles along each axis."""
        return tuple(math.ceil(size / tile) for size, tile in zip(self.out_shape, self.tile_out))

    @property
    def merged_taps(self) -> int:
        """A direct convolution reads this many neighbours along the last axis as one segment of memory."""
        return 1 if self.padded_space[-1] > self.in_shape[-2] else self.kernel[-1]

    @property
    def multiplications(self) -> int:
        """That a direct convolution would need, for one item."""
        if self.kind not in ("direct", "winograd"):
            return 0
        return self.positions * math.prod(self.pool) * math.prod(self.kernel) * self.in_channels * self.out_channels


@dataclass(eq=False)
class Layer:
    """A step in a graph, with the layers whose values it reads, and its arrays."""

    step: Step
    inputs: "list[Layer]"
    weight: np.ndarray | None = None  # (out, in / groups, *kernel)
    bias: np.ndarray | None = None
    indices: np.ndarray | None = None  # of a "gather": the place of each of its values in the flattened input


@dataclass
class View:
    """A layer's value as PyTorch sees it. `indices` has that tensor's shape, and each element's place in the value.

    None stands for the usual view, (1, channels, *space).
    """

    layer: Layer
    indices: np.ndarray | None = None

    def all_indices(self) -> np.ndarray:
        return channels_first_indices(self.layer.step.out_shape) if self.indices is None else self.indices


def channels_first_indices(shape: Sizes) -> np.ndarray:
    """The indices of the usual view of a value of this shape."""
    return np.moveaxis(np.arange(math.prod(shape), dtype=np.int32).reshape(shape), -1, 0)[None]


@dataclass
class Graph:
    """Layers in the order in which they run, from the input on. With `gives_tuple` the network returns a tuple."""

    layers: list[Layer]
    outputs: list[View] = field(default_factory=list)
    gives_tuple: bool = False

    def readers(self) -> Counter[Layer]:
        """How often each layer's value is read, by a layer or as an output."""
        counts = Counter(view.layer for view in self.outputs)
        for layer in self.layers:
            counts.update(layer.inputs)
        return counts

    def bypass(self, layer: Layer, substitute: Layer) -> None:
        """Remove a layer. Whatever read its value reads that of `substitute`."""
        self.layers.remove(layer)
        for reader in self.layers:
            reader.inputs = [substitute if source is layer else source for source in reader.inputs]
        for view in self.outputs:
            if view.layer is layer:
                view.layer = substitute
