"""The engine of Apple's GPU: PyTorch on Metal, in float32."""

import torch

from featurize.engines.gpu import EagerOnGpu
from featurize.engines.interface import EngineUse, NetworkSpec


class EagerOnMps(EagerOnGpu):
    device = torch.device("mps")

    def free_bytes(self) -> int:
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()


def load(spec: NetworkSpec, precision: str) -> EagerOnMps:
    reason = "Apple's GPU is used in float32 only" if precision == "fast" else None
    return EagerOnMps(spec.build(), spec.normalization, EngineUse("torch", "exact", reason, device="mps"))
