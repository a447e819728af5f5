"""Compile a network once for this processor, check it against PyTorch, and keep it in the cache.

Workers map the same weight files into memory, so a machine holds them once, and none has to import torch.
"""

import contextlib
import dataclasses
import gc
import json
import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import llvmlite
import numpy as np

from featurize.engines.cpu.native import Native
from featurize.engines.cpu.plan import Sizes, Step
from featurize.engines.cpu.target import Target
from featurize.engines.runtime import Normalization, Runtime
from featurize.files.cache import cache_folder, key_of
from featurize.files.documents import write_file

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)
TOLERANCE, ROUNDED_TOLERANCE = 2e-4, 5e-2
Parts = tuple[dict[str, Any], dict[str, np.ndarray]]  # a plan with no steps stands for "PyTorch runs this"


def _probe(shape: Sizes) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (1, *shape), np.uint8)


def _link(parts: Parts, normalization: Normalization, target: Target) -> Native:
    plan, arrays = parts
    steps = [Step(**step) for step in plan["steps"]]
    return Native(steps, plan["border"], arrays, bytes.fromhex(plan["code"]), normalization, target)


def _agree(rows: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    return bool(np.linalg.norm(rows - expected) <= tolerance * np.linalg.norm(expected))


def _assemble(parts: Parts, normalization: Normalization, shape: Sizes, target: Target) -> Native | None:
    """None unless the network gives the answer that it gave when it was made, which catches a damaged cache."""
    if not parts[0]["steps"]:
        return None
    native = _link(parts, normalization, target)
    return native if _agree(native(_probe(shape)), parts[1]["expected"], TOLERANCE) else None


def compile_network(
    network: "torch.nn.Module", normalization: Normalization, shape: Sizes, target: Target, rounded: bool = False
) -> Parts:
    from featurize.engines.cpu.kernels import compile_steps
    from featurize.engines.cpu.lowering import Unsupported, lower

    try:
        steps, border, arrays = lower(network, shape, target, rounded)
    except Unsupported as reason:
        log.debug("PyTorch runs this network, because of %s", reason)
        return {"steps": []}, {}
    plan = {
        "steps": list(map(dataclasses.asdict, steps)),
        "border": border,
        "code": compile_steps(steps, target).hex(),
    }
    arrays["expected"] = _link((plan, arrays), normalization, target)(_probe(shape))
    plain = Runtime(engine="torch").module(network, normalization)(_probe(shape))
    if not _agree(arrays["expected"], plain, ROUNDED_TOLERANCE if rounded else TOLERANCE):
        log.debug("Our kernels lose too much precision on this network")
        return {"steps": []}, {}
    return plan, arrays


def _save(parts: Parts, folder: Path) -> None:
    plan, arrays = parts
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    write_file(folder / "plan.json", json.dumps({"plan": plan, "arrays": list(arrays), "check": key_of(plan)}))


def _read(folder: Path) -> Parts | None:
    try:
        saved = json.loads((folder / "plan.json").read_bytes())
        arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in saved["arrays"]}
        return (saved["plan"], arrays) if saved["check"] == key_of(saved["plan"]) else None
    except (OSError, ValueError, KeyError, EOFError):
        return None


def load_compiled(
    build: "Callable[[], torch.nn.Module]", normalization: Normalization, shape: Sizes, key: str, rounded: bool
) -> Native | None:
    """None where PyTorch has to run the network."""
    target = Target.host()
    if not target.usable:
        return None
    sources = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
    identity = key_of(key, shape, rounded, repr(normalization), repr(target), llvmlite.__version__, sources)
    folder = cache_folder() / "compiled" / identity

    def cached() -> tuple[bool, Native | None]:
        parts = _read(folder)
        native = parts and _assemble(parts, normalization, shape, target)
        return parts is not None and (native is not None or not parts[0]["steps"]), native

    if (found := cached())[0]:
        return found[1]
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):
            folder.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(os.fspath(folder) + ".lock"))
            if (found := cached())[0]:
                return found[1]
        parts = compile_network(build(), normalization, shape, target, rounded)
        gc.collect()
        try:
            _save(parts, folder)
        except OSError as error:
            shutil.rmtree(folder, ignore_errors=True)
            log.warning("Cannot keep the compiled network in %s (%s); every run compiles it again.", folder, error)
        return _assemble(_read(folder) or parts, normalization, shape, target)
