"""Which engine runs a network on this kind of processor. A trial finds that out once, and the cache keeps it."""

import dataclasses
from importlib.metadata import version

from featurize.engines.interface import EngineUse, NetworkSpec
from featurize.engines.storage import Compiled, compiled_once
from featurize.engines.target import Target

NO_FAST_ARITHMETIC = "this processor has no 16-bit arithmetic in PyTorch"


def choose(spec: NetworkSpec, precision: str, engine: str) -> EngineUse:
    """The fastest engine that is accurate, or the one that is named if it is, with the precision that it has."""
    if engine == "torch":
        if precision == "fast" and not Target.host().has_bfloat16:
            return EngineUse("torch", "exact", NO_FAST_ARITHMETIC)
        return EngineUse("torch", precision)

    def hold_trial() -> Compiled:
        from featurize.engines.trial import best_engine

        return Compiled(dataclasses.asdict(best_engine(spec, precision, engine)), {})

    key = ["choice", *spec.identity(), precision, engine, version("torch")]
    return EngineUse(**compiled_once(key, hold_trial).facts)
