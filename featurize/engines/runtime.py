"""Put a network on an engine, and note which one really runs it."""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

import featurize.engines.threads  # noqa: F401  (prepares for a fork)
from featurize.engines.devices import resolve_device
from featurize.engines.interface import IMAGENET, Compute, EngineUse, Loaded, NetworkSpec, Normalization, load_on

if TYPE_CHECKING:
    import torch

    from featurize.engines.pytorch import Eager

__all__ = [
    "IMAGENET",
    "Compute",
    "EngineUse",
    "NetworkSpec",
    "Normalization",
    "Runtime",
    "resolve_device",
]


@dataclass(frozen=True)
class Runtime:
    """Where and how precisely networks run.

    `device` is "cpu", "cuda" or "mps". `precision` is "exact", or "fast" to allow 16-bit or 8-bit arithmetic.
    On a CPU, `engine` is "kernels", "onednn" or "torch", or "auto" for the fastest of them.
    """

    device: str = "cpu"
    precision: str = "exact"
    engine: str = "auto"
    label: str = field(default="the network", compare=False, repr=False, kw_only=True)  # for messages
    # One entry for each network that this runtime has loaded. Each feature is given a runtime of its own.
    used: list[EngineUse] = field(default_factory=list, init=False, compare=False, repr=False)

    def load(self, spec: NetworkSpec) -> Compute:
        """A function that runs the network on batches, from NumPy to NumPy.

        That function raises MemoryError for a batch that is too large.
        """
        build = functools.cache(spec.build)  # a trial and its winner share one module
        label = f"the {spec.part} of {self.label}" if spec.part else self.label
        loaded, use = self._load(dataclasses.replace(spec, build=build, label=label))
        self.used.append(use)
        return loaded

    def _load(self, spec: NetworkSpec) -> tuple[Loaded, EngineUse]:
        from featurize.engines.choice import choose, problem_on_mps

        problem = problem_on_mps(spec) if self.device == "mps" else None
        if self.device != "cpu" and problem is None:
            loaded = load_on(self.device, spec, self.precision)
            return loaded, loaded.use
        use = choose(spec, self.precision, self.engine)
        return load_on(use.engine, spec, use.precision), dataclasses.replace(use, reason=problem or use.reason)

    def weight_type(self) -> "torch.dtype":
        """The type in which to load a large model's weights, so that they never lie in memory in a wider one."""
        import torch

        from featurize.engines.gpu import narrow_type

        return narrow_type("cuda") if (self.device, self.precision) == ("cuda", "fast") else torch.float32

    def load_in_place(self, spec: NetworkSpec) -> "Eager":
        """Like `load`, by changing the module's own layers. So the caller may go on using it, as to generate text."""
        return cast("Eager", self.load(dataclasses.replace(spec, keeps_module=True)))
