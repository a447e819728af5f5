"""Which engine runs a network on this kind of processor. A trial finds that out once, and the cache keeps it."""

import dataclasses
import platform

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


def problem_on_mps(spec: NetworkSpec) -> str | None:
    """Why Apple's GPU must not run this network, if there is a reason. Metal lacks some layers, and gets some wrong."""

    def hold_trial() -> Compiled:
        from featurize.engines.trial import check_on_mps

        problem, is_provisional = check_on_mps(spec)
        return Compiled({"problem": problem}, {}, is_provisional)

    problem: str | None = compiled_once(["mps", *spec.identity(), platform.mac_ver()], hold_trial).facts["problem"]
    return problem
