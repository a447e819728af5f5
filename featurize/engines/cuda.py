"""The engine of a CUDA GPU: PyTorch, fed from pinned memory."""

import numpy as np
import torch

from featurize.engines.interface import EngineUse, NetworkSpec
from featurize.engines.pytorch import Eager, store_channels_last


class EagerOnGpu(Eager):
    device = torch.device("cuda")

    def _inputs_at_once(self, batch: np.ndarray) -> int:
        return len(batch)

    def _on_device(self, batch: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(batch).pin_memory().to(self.device, non_blocking=True)


def load(spec: NetworkSpec, precision: str) -> Eager:
    """`fast` is float16."""
    # These switches are the whole process's, so a fast network must not turn them on under an exact one.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    module = spec.build()
    store_channels_last(module)
    autocast_type = torch.float16 if precision == "fast" else None
    return EagerOnGpu(module, spec.normalization, EngineUse("torch", precision), autocast_type)
