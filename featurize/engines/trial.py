"""Check each engine against float32 PyTorch on made-up inputs, and time it.

The times are one thread's CPU seconds, as a worker has one core, and so other work on the machine hardly changes them.
"""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from featurize.engines.interface import (
    CPU_ENGINES,
    ENGINE_NAMES,
    Compute,
    EngineUse,
    NetworkSpec,
    Unsupported,
    as_tuple,
    load_on,
)
from featurize.engines.target import Target
from featurize.engines.threads import torch_threads
from featurize.errors import InputError, first_line

log = logging.getLogger(__name__)
# The largest distance from PyTorch's output, as a share of its length. 0.1 is a cosine of 0.995.
TOLERANCES = {"exact": 2e-4, "fast": 0.1}
BATCH_SECONDS = 1.0  # in PyTorch. A batch has as many inputs as take so long
MAX_BATCH = 8
MAX_PASS_SECONDS = 1.5  # a Transformer that takes longer for one input is judged by its first layers
MIN_NORMS = 3  # so that a whole block is among them
SECONDS_PER_ENGINE = 1.5  # after so long no further run is begun
MAX_RUNS = 3
SLOW_NETWORK_SECONDS = 3  # for one input in PyTorch
HOPELESS = 2  # times the best so far
# An engine must be ahead of those before it by more than a timing's noise, and by more than decoding a frame takes.
MIN_LEAD = 0.05
MIN_LEAD_SECONDS = 1e-3
MIN_WEIGHTS_TO_ANNOUNCE = 10**6
DETAIL_SIZES = (1, 4, 16, 64)  # pixels


@dataclass(frozen=True)
class _Result:
    use: EngineUse
    seconds: float  # for one input

    def beats(self, other: "_Result") -> bool:
        return other.seconds - self.seconds > max(MIN_LEAD * other.seconds, MIN_LEAD_SECONDS)


def best_engine(spec: NetworkSpec, precision: str, engine: str) -> tuple[EngineUse, bool]:
    """The winner, and whether an engine was passed over for a cause that may pass, such as a lack of memory.

    `engine` is "auto", or the only one to try. Where that one fails, PyTorch takes over, and `reason` says why.
    """
    results: list[_Result] = []
    failures: dict[str, str] = {}
    is_provisional = False
    with torch_threads(1):
        trial = _Trial(dataclasses.replace(spec, is_on_trial=True), is_timed=engine == "auto")
        contestants = _contestants(engine, precision)
        for number, (name, own_precision) in enumerate(contestants, 1):
            trial.announce(f"trying {ENGINE_NAMES[name]}, {number} of {len(contestants)}")
            for attempt in dict.fromkeys([own_precision, "exact"]):
                least_seconds = min((result.seconds for result in results), default=math.inf)
                try:
                    results.append(trial.run(name, attempt, least_seconds))
                    break
                except Exception as error:  # whatever is wrong with one engine, the others can serve
                    if (name, attempt) == ("torch", "exact") and not isinstance(error, Unsupported | MemoryError):
                        raise  # the network's own fault
                    failures[name] = f"{name} was passed over at {attempt}, because {_cause(error)}"
                    is_provisional |= isinstance(error, MemoryError | OSError)
    log.debug("%s; %s", results, failures)
    best, *others = results or [_Result(EngineUse("torch", "exact"), 0)]
    for result in others:
        if result.beats(best):
            best = result

    if best.use.precision == precision and engine in ("auto", best.use.engine):
        reason = None
    elif any(result.use.precision == precision for result in results):
        reason = "narrower arithmetic is no faster for this network here"
    elif failures:
        reason = "; ".join(failures.values())
    else:
        reason = f"this processor has no narrower arithmetic that {ENGINE_NAMES[best.use.engine]} can use"
    return dataclasses.replace(best.use, reason=reason), is_provisional


def check_on_mps(spec: NetworkSpec) -> tuple[str | None, bool]:
    """Why Apple's GPU is passed over, if it is, and whether that cause may pass. Raises InputError for lack of room."""
    trial = _Trial(dataclasses.replace(spec, is_on_trial=True), is_timed=False)
    trial.announce("checking it on Apple's GPU")
    try:
        trial.run("mps", "exact", math.inf)
    except InputError:
        raise
    except Exception as error:  # noqa: BLE001  (whatever is wrong there, the CPU can serve)
        trial.module.to("cpu")
        return f"Apple's GPU was passed over, because {_cause(error)}", isinstance(error, MemoryError)
    return None, False


def _contestants(engine: str, precision: str) -> list[tuple[str, str]]:
    """Engines with a precision, in the order that settles a tie. Plain PyTorch rounds only where that is faster."""
    if engine != "auto":
        return [(engine, precision)]
    contestants = [(name, precision) for name in CPU_ENGINES]
    if precision == "fast" and Target.host().has_bfloat16:
        contestants.insert(CPU_ENGINES.index("torch"), ("torch", "exact"))
    return contestants


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, Unsupported) else f"it failed ({first_line(error)})"


class _Trial:
    """One network's inputs, and what float32 PyTorch makes of the first. The network's own errors are raised."""

    def __init__(self, spec: NetworkSpec, is_timed: bool) -> None:
        self.spec = spec
        self.is_timed = is_timed
        self.module = spec.build()
        self.cutoff = _Cutoff(self.module)
        first_input = _made_up_inputs(spec, 1)
        plain = load_on("torch", spec, "exact")
        started = time.thread_time()
        self.expected = self.cutoff.run(plain, first_input)
        self.seconds_in_pytorch = time.thread_time() - started
        count = min(MAX_BATCH, int(BATCH_SECONDS / max(self.seconds_in_pytorch, 1e-6)))
        self.batch = _made_up_inputs(spec, max(1, count))

    def announce(self, step: str) -> None:
        """A large network's trial takes long enough to look like a hang."""
        if sum(weight.numel() for weight in self.module.parameters()) >= MIN_WEIGHTS_TO_ANNOUNCE:
            log.info("Preparing %s for this machine, once: %s", self.spec.label, step)

    def run(self, engine: str, precision: str, seconds_to_beat: float) -> _Result:
        """Raises Unsupported for an engine that does not apply, or is not accurate."""
        with _undoing_changes(self.module):
            loaded = load_on(engine, self.spec, precision)
            is_slow_network = self.seconds_in_pytorch > SLOW_NETWORK_SECONDS
            if is_slow_network and loaded.use == EngineUse("torch", "exact"):
                return _Result(loaded.use, self.seconds_in_pytorch)
            started = time.thread_time()
            self._check(self.cutoff.run(loaded, self.batch[:1]), TOLERANCES[loaded.use.precision])
            first_seconds = time.thread_time() - started
            # The first run also packs weights and touches new memory. Only in a slow network is that a small share.
            if not self.is_timed or (is_slow_network and first_seconds > HOPELESS * seconds_to_beat):
                return _Result(loaded.use, first_seconds)
            seconds: list[float] = []
            while len(seconds) < MAX_RUNS and sum(seconds) < SECONDS_PER_ENGINE:
                started = time.thread_time()
                self.cutoff.run(loaded, self.batch)
                seconds.append(time.thread_time() - started)
        return _Result(loaded.use, min(seconds) / len(self.batch))

    def _check(self, outputs: tuple[np.ndarray, ...], tolerance: float) -> None:
        for ours, plain in zip(outputs, self.expected, strict=True):
            if ours.shape != plain.shape or not np.linalg.norm(ours - plain) <= tolerance * np.linalg.norm(plain):
                raise Unsupported(f"its rows differ from PyTorch's by more than {tolerance:g}")


class _PassEnded(Exception):
    """Ends a forward pass, with the values that it has reached."""


class _Cutoff:
    """Ends every pass where the first had taken long enough: before a layer norm, which no engine changes.

    A network without one is always run to its end.
    """

    def __init__(self, module: nn.Module) -> None:
        self.norms = [layer for layer in module.modules() if type(layer).__name__.endswith(("LayerNorm", "RMSNorm"))]
        self.is_first_pass = True
        self.last_norm: int | None = None  # counted in the order of the calls

    def run(self, compute: Compute, batch: np.ndarray) -> tuple[np.ndarray, ...]:
        """The network's outputs, or the input of the norm at which the pass ends."""
        deadline = time.thread_time() + MAX_PASS_SECONDS
        norms_reached = 0

        def before_norm(_: nn.Module, inputs: tuple[Any, ...]) -> None:
            nonlocal norms_reached
            norms_reached += 1
            if self.is_first_pass and norms_reached >= MIN_NORMS and time.thread_time() > deadline:
                self.last_norm = norms_reached
            if norms_reached == self.last_norm:
                raise _PassEnded(inputs[0].float().cpu().numpy())

        hooks = [norm.register_forward_pre_hook(before_norm) for norm in self.norms]
        try:
            return as_tuple(compute(batch))
        except _PassEnded as ended:
            return ended.args
        finally:
            self.is_first_pass = False
            for hook in hooks:
                hook.remove()


@contextlib.contextmanager
def _undoing_changes(module: nn.Module) -> Iterator[None]:
    """Takes back each `forward` that an engine gives a layer. Its other changes, of layouts, leave the values alone."""
    own_forwards = {layer: vars(layer).get("forward") for layer in module.modules()}
    try:
        yield
    finally:
        for layer, forward in own_forwards.items():
            vars(layer).pop("forward", None)
            if forward is not None:
                layer.forward = forward


def _made_up_inputs(spec: NetworkSpec, count: int) -> np.ndarray:
    """Copies of one input. A picture has detail of several sizes, as rounding harms plain noise in other ways."""
    random = np.random.default_rng(0)
    if spec.vocabulary_size:
        example = random.integers(0, spec.vocabulary_size, spec.shape)
    elif spec.normalization is None:
        example = random.uniform(-1, 1, spec.shape).astype(np.float32)
    else:
        *frames, height, width, channels = spec.shape
        example = np.zeros(spec.shape, np.uint8)
        for size in DETAIL_SIZES:
            coarse_shape = (*frames, math.ceil(height / size), math.ceil(width / size), channels)
            coarse = random.integers(0, 256 // len(DETAIL_SIZES), coarse_shape, np.uint8)
            example += coarse.repeat(size, -3).repeat(size, -2)[..., :height, :width, :]
    return np.stack([example] * count)
