"""What an engine is, and the small types that extractors and engines share."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypedDict

import numpy as np

if TYPE_CHECKING:
    import torch

ENGINE_MODULES = {"kernels": "cpu.engine", "torch": "pytorch", "onednn": "onednn.engine", "cuda": "cuda", "mps": "mps"}
ENGINE_NAMES = {"kernels": "the CPU kernels", "onednn": "oneDNN", "torch": "PyTorch"}
CPU_ENGINES = ("kernels", "torch", "onednn")  # of two that are equally fast, the earlier is taken
# From a batch of inputs to their rows. What an engine returns may be called from several threads, and after a fork.
Compute = Callable[[np.ndarray], Any]


def as_tuple(result: Any) -> tuple[Any, ...]:
    """A network with taps gives a tuple, and any other gives its one output."""
    return result if isinstance(result, tuple) else (result,)


@dataclass(frozen=True)
class Normalization:
    """A network takes (pixel - mean) / std, with pixels from 0 to 255, in its own channel order."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False

    @classmethod
    def of_unit_range(cls, mean: Sequence[float], std: Sequence[float]) -> "Normalization":
        """From a mean and a standard deviation that are given for pixels from 0 to 1."""
        return cls(tuple(255 * value for value in mean), tuple(255 * value for value in std))


IMAGENET = Normalization.of_unit_range((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@dataclass(frozen=True)
class EngineUse:
    """How a network really runs. `reason` says why that is not what was asked for."""

    engine: str  # "kernels", "onednn" or "torch"
    precision: str  # "exact" or "fast"
    reason: str | None = None
    device: str = "cpu"


@dataclass(frozen=True)
class NetworkSpec:
    """A network as an engine is given it.

    `build` makes the module, and is not called where the cache has all that is needed. `key` identifies the network
    and its weights. `shape` is that of one input: a uint8 picture or window with its channels last if there is a
    `normalization`, tokens if there is a `vocabulary_size`, and otherwise float32 as the module takes it.
    With `keeps_module`, the module's own code must run, because it gets other shapes too or its parts are called.
    """

    build: "Callable[[], torch.nn.Module]"
    key: str
    shape: tuple[int, ...]
    normalization: Normalization | None = None
    vocabulary_size: int | None = None
    keeps_module: bool = False
    is_on_trial: bool = False
    label: str = "the network"  # what messages call it
    part: str | None = None  # of a model that has several networks, such as "decoder"

    @property
    def module_shape(self) -> tuple[int, ...]:
        """Of one input as the module takes it."""
        return (self.shape[-1], *self.shape[:-1]) if self.normalization else self.shape

    def identity(self) -> list[Any]:
        """For the key of what is kept about it."""
        return [self.key, self.shape, repr(self.normalization), self.keeps_module]


class Unsupported(Exception):
    """An engine cannot run this network. The message says why, as a clause about that engine."""


class Loaded(Protocol):
    """A network on an engine. `use` says at which precision, which may be more exact than was asked for."""

    use: EngineUse

    def __call__(self, batch: np.ndarray) -> Any: ...


def load_on(engine: str, spec: NetworkSpec, precision: str) -> Loaded:
    """Raises Unsupported. Only that engine is imported, because some need torch and others do not."""
    loaded: Loaded = importlib.import_module(f"featurize.engines.{ENGINE_MODULES[engine]}").load(spec, precision)
    return loaded


@dataclass(frozen=True)
class Tap:
    """One output that is taken from a network, and how it becomes rows.

    `module` names a submodule, or is None for the network's own output, which is left as it is. `shape` is that of
    the submodule's output for one input. That is cut into `rows` equal parts along `time_axis`. With `pooled`, each
    part is averaged over all but its `channel_axis`.
    """

    module: str | None = None
    shape: tuple[int, ...] = ()
    channel_axis: int = 0
    pooled: bool = False
    rows: int = 1

    @property
    def time_axis(self) -> int:
        """The first axis that is not the channels'."""
        return 1 if self.channel_axis == 0 else 0

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one row. A time axis of which each row has one step is left out."""
        if self.pooled:
            return (self.shape[self.channel_axis],)
        shape = list(self.shape)
        if self.rows > 1:
            shape[self.time_axis] //= self.rows
            if shape[self.time_axis] == 1:
                del shape[self.time_axis]
        return tuple(shape)


class LayerFacts(TypedDict):
    """What a layer gives for one input: `groups` arrays of `shape`.

    There are several groups where a network moves frames or patches into the batch axis.
    """

    groups: int
    shape: list[int]
    channels_first: bool


class LayerShapes(TypedDict):
    """A network's layers in the order in which they finish, and the shape of its own output for one input."""

    layers: dict[str, LayerFacts]
    output: list[int]
