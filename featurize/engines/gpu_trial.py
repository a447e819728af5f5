"""Try a small network on the first GPU. Run as a program, it prints the result as one line of JSON."""

import json
import warnings
from typing import TypedDict


class GpuTrial(TypedDict):
    """The names of the visible GPUs, and why the first cannot be used. `problem` is None where it works."""

    names: list[str]
    problem: str | None


def try_gpu() -> GpuTrial:
    """Where the GPU works, this leaves a CUDA context on it until the process ends."""
    import torch

    if not (torch.version.cuda or torch.version.hip):
        return {"names": [], "problem": "this PyTorch was built without CUDA"}
    try:
        with warnings.catch_warnings(action="ignore"):  # they repeat the error
            # A plain kernel, cuDNN and cuBLAS can each fail by itself. Reading the result waits for all three.
            ones = torch.ones(1, 1, 4, 4, device="cuda")
            convolved = torch.nn.functional.conv2d(ones, ones)
            (convolved @ convolved).item()
            names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    except Exception as error:  # noqa: BLE001  (PyTorch reports CUDA's faults with several unrelated classes)
        first_line = str(error).strip().partition("\n")[0]
        return {"names": [], "problem": first_line.rstrip(".") or type(error).__name__}
    return {"names": names, "problem": None}


if __name__ == "__main__":
    print(json.dumps(try_gpu()))
