"""Which engine runs a network on this kind of processor. A trial finds that out once, and the cache keeps it."""

import dataclasses

from featurize.engines.interface import EngineUse, NetworkSpec
from featurize.engines.storage import Compiled, compiled_once


def choose(spec: NetworkSpec, precision: str, engine: str) -> EngineUse:
    """The fastest engine that is accurate, or the one that is named if it is, with the precision that it has."""
    if (engine, precision) == ("torch", "exact"):  # which the others are checked against
        return EngineUse(engine, precision)

    def hold_trial() -> Compiled:
        from featurize.engines.trial import best_engine

        use, is_provisional = best_engine(spec, precision, engine)
        return Compiled(dataclasses.asdict(use), {}, is_provisional)

    return EngineUse(**compiled_once(["choice", *spec.identity(), precision, engine], hold_trial).facts)
