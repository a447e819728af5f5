"""Put a network on an engine, and note which one really runs it."""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

import featurize.engines.threads  # noqa: F401  (prepares for a fork)
from featurize.engines.devices import cuda_devices, resolve_device
from featurize.engines.interface import IMAGENET, Compute, EngineUse, NetworkSpec, Normalization, load_on

if TYPE_CHECKING:
    from featurize.engines.pytorch import Eager

__all__ = [
    "IMAGENET",
    "Compute",
    "EngineUse",
    "NetworkSpec",
    "Normalization",
    "Runtime",
    "cuda_devices",
    "resolve_device",
]


@dataclass(frozen=True)
class Runtime:
    """Where and how precisely networks run.

    `device` is "cpu" or "cuda". `precision` is "exact", or "fast" to allow 16-bit or 8-bit arithmetic.
    On a CPU, `engine` is "kernels", "onednn" or "torch", or "auto" for the fastest of them.
    """

    device: str = "cpu"
    precision: str = "exact"
    engine: str = "auto"
    # One entry for each network that this runtime has loaded. Each feature is given a runtime of its own.
    used: list[EngineUse] = field(default_factory=list, init=False, compare=False, repr=False)

    def load(self, spec: NetworkSpec) -> Compute:
        """A function that runs the network on batches, from NumPy to NumPy.

        That function raises MemoryError for a batch that is too large.
        """
        spec = dataclasses.replace(spec, build=functools.cache(spec.build))  # a trial and its winner share one
        if self.device == "cuda":
            loaded = load_on("cuda", spec, self.precision)
            use = loaded.use
        else:
            from featurize.engines.choice import choose

            use = choose(spec, self.precision, self.engine)
            loaded = load_on(use.engine, spec, use.precision)
        self.used.append(use)
        return loaded

    def load_in_place(self, spec: NetworkSpec) -> "Eager":
        """Like `load`, by changing the module's own layers. So the caller may go on using it, as to generate text."""
        return cast("Eager", self.load(dataclasses.replace(spec, keeps_module=True)))
