"""Choose a device that really works. "cuda" stands for AMD's cards under ROCm too, as it does in PyTorch."""

import ctypes
import functools
import json
import logging
import os
import platform
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution, version
from pathlib import Path

from featurize.engines import gpu_trial
from featurize.engines.gpu_trial import Gpu
from featurize.errors import InputError, unknown
from featurize.files.cache import remembered

log = logging.getLogger(__name__)
DEVICES = ("auto", "cpu", "cuda", "mps")
TRIAL_SECONDS = 180  # importing torch from a network file system can take minutes
ROCM_DRIVER = Path("/dev/kfd")
APPLE_GPU = "mps"  # its id, where a card has a number
MIN_MPS_SPEEDUP = 2  # over PyTorch on the CPU, which our own kernels beat


class _Unusable(Exception):
    """The message says why a device cannot be used."""


def resolve_device(device: str) -> str:
    """The device to use, "cpu", "cuda" or "mps", when asked for one of those or for "auto".

    "auto" takes a card on which a small network runs, or Apple's GPU if that is also clearly faster than the CPU. Where
    a GPU is there and fails, it logs the reason and takes the CPU. For a named GPU it raises InputError instead.
    """
    if device not in DEVICES:
        raise unknown("device", device, DEVICES)
    try:
        if device == "cuda" or (device == "auto" and not why_no_card()):
            _use_first_working_card()
            return "cuda"
        if device == "mps" or (device == "auto" and _is_apple_silicon()):
            is_faster = _apple_gpu().speedup >= MIN_MPS_SPEEDUP
            return "mps" if is_faster or device == "mps" else "cpu"
    except _Unusable as problem:
        if device == "cuda":
            advice = "Use `device='cpu'`, or check `nvidia-smi`."
            raise InputError(f"`device='cuda'`: no CUDA GPU can be used: {problem}. {advice}") from None
        if device == "mps":
            raise InputError(f"`device='mps'`: Apple's GPU cannot be used: {problem}. Use `device='cpu'`.") from None
        _warn_once(f"Using the CPU, because the GPU cannot be used: {problem}.")
    return "cpu"


def resolve_torch_device(device: str) -> str:
    """For code that runs PyTorch with no engine. Nothing checks its networks, so "auto" never takes Apple's GPU."""
    return resolve_device("cpu" if device == "auto" and _is_apple_silicon() else device)


def find_gpus() -> dict[str, Gpu]:
    """Every GPU that this process may use, by its id, whether or not it works. Each is tried once in a process."""
    if _is_apple_silicon():
        try:
            return {APPLE_GPU: _apple_gpu()}
        except _Unusable as problem:
            return {APPLE_GPU: Gpu(problem=str(problem))}
    if why_no_card():
        return {}
    cards = card_ids()
    with ThreadPoolExecutor(len(cards)) as pool:
        return dict(zip(cards, pool.map(_try_card, cards)))


def working_gpus() -> dict[str, Gpu]:
    """Those of `find_gpus` that work. It warns of the others."""
    found = find_gpus()
    for card, gpu in found.items():
        if gpu.problem:
            _warn_left_out(card, gpu)
    return {card: gpu for card, gpu in found.items() if not gpu.problem}


def visibility_variable() -> str:
    """The variable that lists the cards of a process. ROCm reads CUDA's too, unless its own is set."""
    return "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"


def card_ids() -> list[str]:
    """The cards that this process may use, as that variable names them. With none, a trial of "0" will say why."""
    if listed := os.environ.get(visibility_variable()):
        return [card.strip() for card in listed.split(",") if card.strip()]
    if listed := os.environ.get("ROCR_VISIBLE_DEVICES"):  # ROCm applies this first, and numbers those cards from 0
        return [str(index) for index in range(len(listed.split(",")))]
    import torch

    return [str(index) for index in range(max(1, torch.cuda.device_count()))]


def _has_driver() -> bool:
    try:
        ctypes.CDLL(gpu_trial.DRIVER)
    except OSError:
        return ROCM_DRIVER.exists() and _is_built_for_rocm()  # the driver comes with any AMD graphics, as a laptop's
    return True


def _is_built_for_rocm() -> bool:
    """From torch's own file of versions, which can be read without importing torch."""
    versions = runpy.run_path(str(distribution("torch").locate_file("torch/version.py")))
    return bool(versions.get("hip"))


def _is_apple_silicon() -> bool:
    return sys.platform == "darwin" and platform.machine() == "arm64"


def why_no_card() -> str | None:
    """The reason, where it is plain that there is no card. That spares the seconds that importing torch takes."""
    if os.environ.get(visibility_variable()) in ("", "-1"):
        return f"{visibility_variable()} hides every GPU"
    if not _has_driver():
        return "there is no CUDA driver here" + (", and this PyTorch has no ROCm" if ROCM_DRIVER.exists() else "")
    return None


def _holds_a_card() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_initialized())


def _own_card() -> str | None:
    """The card that this process has begun to use, if any."""
    return card_ids()[sys.modules["torch"].cuda.current_device()] if _holds_a_card() else None


def _use_first_working_card() -> None:
    """PyTorch takes the first visible card, so any before the one that works are hidden from this process."""
    if reason := why_no_card():
        raise _Unusable(reason)
    own_card = _own_card()
    cards = [own_card] if own_card else card_ids()
    for position, card in enumerate(cards):
        if _try_card(card).problem is None:
            for bad_card in cards[:position]:
                _warn_left_out(bad_card, _try_card(bad_card))
            if position:
                os.environ[visibility_variable()] = ",".join(cards[position:])
            return
    raise _Unusable(_try_card(cards[0]).problem)


@functools.cache
def _try_card(card: str) -> Gpu:
    if card == _own_card():  # in exclusive mode it would refuse a second process
        return gpu_trial.try_gpu("cuda")
    return _try_in_another_process("cuda", {visibility_variable(): card})


def _apple_gpu() -> Gpu:
    """The cache keeps a trial that has passed, so that later runs need not import torch to choose."""
    if not _is_apple_silicon():
        raise _Unusable("this is no Mac with Apple silicon")

    def hold_trial() -> Gpu:
        gpu = _try_in_another_process("mps", {})
        if gpu.problem:
            raise _Unusable(gpu.problem)
        return gpu

    return Gpu(*remembered(["Apple's GPU", platform.mac_ver(), os.cpu_count(), version("torch")], hold_trial))


def _try_in_another_process(device: str, variables: dict[str, str]) -> Gpu:
    """So a GPU that crashes or hangs takes nothing with it, and a command that only starts workers holds none."""
    command = [sys.executable, "-P", gpu_trial.__file__, device]
    environment = os.environ | variables | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        done = subprocess.run(command, env=environment, capture_output=True, timeout=TRIAL_SECONDS)
    except subprocess.TimeoutExpired:
        return Gpu(problem=f"it did not answer within {TRIAL_SECONDS} s")
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return Gpu(problem=f"trying it crashed PyTorch ({last_line or f'status {done.returncode}'})")
    return Gpu(*json.loads(done.stdout.splitlines()[-1]))


def _warn_left_out(card: str, gpu: Gpu) -> None:
    _warn_once(f"GPU {card} is left out: {gpu.problem}.")


@functools.cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
