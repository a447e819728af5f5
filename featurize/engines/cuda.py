"""The engine of NVIDIA's and AMD's cards: PyTorch, fed from pinned memory."""

import numpy as np
import torch
from torch import nn

from featurize.engines.gpu import EagerOnGpu, narrow_type
from featurize.engines.interface import EngineUse, NetworkSpec

ROUNDED_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.MultiheadAttention)


class EagerOnCuda(EagerOnGpu):
    device = torch.device("cuda")

    def free_bytes(self) -> int:
        free_bytes, _ = torch.cuda.mem_get_info()
        return free_bytes + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()

    def _on_device(self, batch: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(batch).pin_memory().to(self.device, non_blocking=True)


def load(spec: NetworkSpec, precision: str) -> EagerOnCuda:
    """`fast` is bfloat16, or float16 on a card without it."""
    module = spec.build()
    use = EngineUse("torch", precision, device="cuda")
    if precision == "exact":
        return EagerOnCuda(module, spec.normalization, use)
    dtype = narrow_type("cuda")
    _round_weights(module, dtype)
    return EagerOnCuda(module, spec.normalization, use, dtype)


def _round_weights(module: nn.Module, dtype: torch.dtype) -> None:
    """Autocast would do this again at every call, because it keeps only the weights that need gradients."""
    for layer in module.modules():
        if isinstance(layer, ROUNDED_LAYERS):
            for weight in layer.parameters(recurse=False):
                rounded = weight.data.to(dtype)
                if dtype is torch.bfloat16 or rounded.isfinite().all():  # one that overflows is needed in float32
                    weight.data = rounded
