"""The options of all that computes, declared once. The command line's flags and the checks are made from them."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

from featurize.engines.devices import DEVICES
from featurize.errors import InputError, argument

# Of `load_pipeline`.
MODEL_ARGUMENTS = ("model", "fps", "count", "layer", "pool", "window", "stride", "hop", "crops", "last_window")


@dataclass(frozen=True)
class Declaration:
    """What the command line and the checks know of one option. A number has a `least` value."""

    help: str
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    least: int | None = None
    most: float = math.inf
    whole: bool = False  # a number without a fraction


def _option(default: Any, help: str, **declared: Any) -> Any:
    return dataclasses.field(default=default, metadata={"declaration": Declaration(help, **declared)})


@dataclass(frozen=True)
class ComputeOptions:
    """How and where any work on clips is done. Raises InputError for a wrong value, or a wrong pair of them."""

    workers: int | None = _option(
        None,
        "0 works in this process.  [default: one for each core, or a few for each GPU]",
        metavar="N",
        least=0,
        whole=True,
    )
    device: str = _option("auto", "auto takes a GPU where one works. mps is Apple's.", choices=DEVICES)
    precision: str = _option("exact", "fast allows 16-bit or 8-bit arithmetic.", choices=("exact", "fast"))
    engine: str = _option(
        "auto", "What runs networks on a CPU. auto takes the fastest.", choices=("auto", "kernels", "onednn", "torch")
    )
    scheduler: str | None = _option(None, "Join this Dask cluster.", metavar="ADDRESS")
    cluster: str | PathLike[str] | None = _option(None, "Start SLURM jobs from this YAML file.", metavar="FILE")
    timeout: float = _option(
        300, "A clip has hung after this long without progress.", metavar="SECONDS", least=1, most=1e6
    )
    decoders: int | None = _option(
        None,
        "Decoding threads for each worker.  [default: by its share of the cores]",
        metavar="N",
        least=1,
        whole=True,
    )

    def __post_init__(self) -> None:
        for option in dataclasses.fields(self):
            value = getattr(self, option.name)
            if value is not None or option.default is not None:
                _check_value(option.name, value, option.metadata["declaration"])
        if self.scheduler and self.cluster:
            raise InputError("Give `scheduler=` or `cluster=`, not both.")
        if self.workers == 0 and self.is_remote:
            raise InputError("`workers=0` works in this process. Leave it out to use `scheduler=` or `cluster=`.")

    @classmethod
    def from_arguments(cls, function: str, arguments: Mapping[str, Any]) -> Self:
        """The options that a call of `function` was given. Raises InputError, which names it, for a wrong one."""
        known = [option.name for option in dataclasses.fields(cls)]
        for name in arguments:
            if name not in known:
                raise InputError(f"{function} has no option {name!r}. For computing, it takes {', '.join(known)}.")
        try:
            return cls(**arguments)
        except InputError as error:
            raise InputError(f"{function}: {error}") from error

    @property
    def is_remote(self) -> bool:
        """Whether the workers may be on other machines."""
        return bool(self.scheduler or self.cluster)


@dataclass(frozen=True)
class ExtractOptions(ComputeOptions):
    """Those that an extraction into a store has as well."""

    dtype: str = _option("float32", "How values are stored.", choices=("float32", "float16"))
    shard: tuple[int, int] | None = _option(None, "Do part I of N, counted from 0.", metavar="I/N")
    recompute: Sequence[str] = _option(
        (), "Delete this feature, for all clips, and compute it again.", metavar="FEATURE"
    )
    max_missing: float | None = _option(None, "Refuse to start with more videos absent.", metavar="N|P%", least=0)
    allow_partial: bool = _option(False, "Store what can be read of a truncated video, marked as partial.")
    dry_run: bool = _option(False, "Say what would be done, and how much room it needs.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.recompute and self.shard:
            raise InputError(
                "With `shard=`, each job would erase the others' work. First run `recompute=` once, on one clip."
            )
        if self.shard and not 0 <= self.shard[0] < self.shard[1]:
            raise InputError(f"{argument('shard')} I/N: shards count from 0, so I must be below N.")


def _check_value(name: str, value: Any, declared: Declaration) -> None:
    if declared.choices and value not in declared.choices:
        raise InputError(f"{name} must be one of {', '.join(declared.choices)}, and is {value!r}.")
    if declared.least is None:
        return
    try:
        fits = declared.least <= value <= declared.most and not (declared.whole and value % 1)
    except TypeError:
        fits = False
    if not fits:
        kind = "a whole number" if declared.whole else "a number"
        upper = f" and at most {declared.most:,.0f}" if math.isfinite(declared.most) else ""
        raise InputError(f"{name} must be {kind} of at least {declared.least}{upper}, and is {value!r}.")
