"""The small types that extractors and engines share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# From a batch of inputs to their rows. What an engine returns may be called from several threads, and after a fork.
Compute = Callable[[np.ndarray], Any]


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

    engine: str  # "kernels" or "torch"
    precision: str  # "exact" or "fast"
    reason: str | None = None
