"""Choose the engine for a network."""

import ctypes
import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from featurize.errors import InputError

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)
Compute = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Normalization:
    """A network takes (pixel - mean) / std, with pixels from 0 to 255, in its own channel order."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False

    @classmethod
    def of_unit_range(
        cls, mean: "tuple[float, ...] | list[float]", std: "tuple[float, ...] | list[float]"
    ) -> "Normalization":
        return cls(tuple(255 * value for value in mean), tuple(255 * value for value in std))


IMAGENET = Normalization.of_unit_range((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@dataclass(frozen=True)
class EngineUse:
    """How a network really runs. `reason` says why that is not what was asked for."""

    engine: str  # "kernels" or "torch"
    precision: str  # "exact" or "fast"
    reason: str | None = None


@dataclass(frozen=True)
class Runtime:
    """Where and how precisely networks run. `engine="torch"` turns our CPU kernels off."""

    device: str = "cpu"
    precision: str = "exact"
    engine: str = "auto"
    # One entry for each network that this runtime has loaded. Each feature is given a runtime of its own.
    used: list[EngineUse] = field(default_factory=list, init=False, compare=False, repr=False)

    def module(self, module: "torch.nn.Module", normalization: Normalization | None = None) -> Compute:
        """Run a PyTorch module on batches. With `normalization`, a batch is uint8 pictures, channels last."""
        from featurize.engines.eager import Eager

        return Eager(module, normalization, self)

    def convnet(
        self, build: "Callable[[], torch.nn.Module]", normalization: Normalization, shape: tuple[int, ...], key: str
    ) -> Compute:
        """Like `module`, through our kernels where they can run it. `key` must identify the network and weights."""
        if self.device != "cpu" or self.engine == "torch":
            return self.module(build(), normalization)
        from featurize.engines.cpu.compiled import load_compiled
        from featurize.engines.cpu.target import Target

        rounded = self.precision == "fast" and Target.host().has_vnni
        native = (rounded and load_compiled(build, normalization, shape, key, True)) or load_compiled(
            build, normalization, shape, key, False
        )
        if native is None:
            return self.module(build(), normalization)
        return native


def cuda_devices() -> int:
    """Without a driver there is none, which spares the seconds that importing torch takes."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    import torch

    return torch.cuda.device_count()


def resolve_device(device: str) -> str:
    if device == "cpu" or not cuda_devices():
        if device == "cuda":
            raise InputError("--device cuda: PyTorch sees no CUDA GPU here. Use --device cpu, or check `nvidia-smi`.")
        return "cpu"
    return "cuda"
