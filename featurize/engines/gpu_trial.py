"""Try a small network on one GPU. Run as a program, with "cuda" or "mps", it prints the result as one line of JSON."""

import ctypes
import json
import sys
import time
import warnings
from typing import Any, NamedTuple

DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
COMPUTE_MODE = 20  # CU_DEVICE_ATTRIBUTE_COMPUTE_MODE; its value is 0 where several processes may use the GPU
OLDEST_IN_CUDA_13 = (7, 5)  # the compute capability of a T4
TOLERANCE = 1e-3  # as a share of the output's length
TIMED_SHAPE = (32, 64, 56, 56)  # a batch in the first stage of a ResNet
TIMED_RUNS = 5


class Gpu(NamedTuple):
    """What a trial found. `problem` says why the GPU cannot be used, and is None where it works."""

    name: str = ""
    problem: str | None = None
    shareable_bytes: int = 0  # the free memory that several processes could divide; 0 if it takes only one
    speedup: float = 0  # of Apple's GPU, over PyTorch on all cores


def try_gpu(device: str) -> Gpu:
    """Where the GPU works, this process keeps some of its memory until it ends."""
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):  # they repeat the error
            return _try_mps(torch) if device == "mps" else _try_cuda(torch)
    except Exception as error:  # noqa: BLE001  (PyTorch reports a GPU's faults with several unrelated classes)
        first_line = str(error).strip().partition("\n")[0]
        return Gpu(problem=first_line.rstrip(".") or type(error).__name__)


def _try_cuda(torch: Any) -> Gpu:
    if not (torch.version.cuda or torch.version.hip):
        return Gpu(problem="this PyTorch was built without CUDA or ROCm")
    name = torch.cuda.get_device_name()
    if _is_too_old(torch):
        advice = "install PyTorch 2.14 or earlier from https://download.pytorch.org/whl/cu126"
        return Gpu(name, f"this PyTorch has no kernels for a {name}; {advice}")
    # A plain kernel, cuDNN and cuBLAS can each fail by itself. Reading the result waits for all three.
    ones = torch.ones(2, 1, 4, 4, device="cuda")
    convolved = torch.nn.functional.conv2d(ones, ones).flatten(1)  # a product of 1x1 matrices would go to Triton
    (convolved @ convolved).sum().item()
    free_bytes, _ = torch.cuda.mem_get_info()
    is_shareable = torch.version.hip or _takes_several_processes(torch.cuda.current_device())
    return Gpu(name, shareable_bytes=free_bytes if is_shareable else 0)


def _is_too_old(torch: Any) -> bool:
    """PyTorch's default wheels are built with CUDA 13, which has dropped the V100 and all before it."""
    if not torch.version.cuda or int(torch.version.cuda.partition(".")[0]) < 13:
        return False
    return bool(torch.cuda.get_device_capability() < OLDEST_IN_CUDA_13)


def _takes_several_processes(index: int) -> bool:
    """Clusters often put their GPUs in exclusive mode, which PyTorch does not tell."""
    driver = ctypes.CDLL(DRIVER)
    device = ctypes.c_int()
    mode = ctypes.c_int()
    if driver.cuDeviceGet(ctypes.byref(device), index):
        return False
    failed = driver.cuDeviceGetAttribute(ctypes.byref(mode), COMPUTE_MODE, device)
    return not failed and mode.value == 0


def _try_mps(torch: Any) -> Gpu:
    if not torch.backends.mps.is_available():
        return Gpu(problem="this PyTorch cannot use Metal here")
    generator = torch.Generator().manual_seed(0)
    channels = TIMED_SHAPE[1]
    maps = torch.randn(TIMED_SHAPE, generator=generator)
    weight = torch.randn(channels, channels, 3, 3, generator=generator)
    expected, cpu_seconds = _timed(torch, maps, weight)
    found, gpu_seconds = _timed(torch, maps.to("mps"), weight.to("mps"))
    if not (found - expected).norm() <= TOLERANCE * expected.norm():
        return Gpu(problem="its results differ from the CPU's")
    return Gpu("Apple's GPU", None, torch.mps.recommended_max_memory(), cpu_seconds / gpu_seconds)


def _timed(torch: Any, maps: Any, weight: Any) -> tuple[Any, float]:
    """The rows of a convolution and a product, and the least time that they took."""
    seconds = []
    for _ in range(TIMED_RUNS):
        started = time.perf_counter()
        convolved = torch.nn.functional.conv2d(maps, weight, padding=1).relu().flatten(2)
        rows = (convolved @ convolved.mT).cpu()
        seconds.append(time.perf_counter() - started)
    return rows, min(seconds)


if __name__ == "__main__":
    print(json.dumps(try_gpu(sys.argv[1])))
