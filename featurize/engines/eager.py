"""Plain PyTorch, on any device."""

import numpy as np
import torch

from featurize.engines.cpu.dense import with_fast_linears
from featurize.engines.cpu.target import Target
from featurize.engines.runtime import Normalization, Runtime

CPU_BATCH_BYTES = 8 * 224 * 224 * 3  # larger batches only push activations out of the cache


def _is_mostly_linear(module: torch.nn.Module) -> bool:
    linear = sum(layer.weight.numel() for layer in module.modules() if type(layer) is torch.nn.Linear)
    return 2 * linear > sum(parameter.numel() for parameter in module.parameters())


def _rounded_type(module: torch.nn.Module, runtime: Runtime) -> torch.dtype | None:
    if runtime.precision != "fast":
        return None
    if runtime.device == "cuda":
        return torch.float16
    target = Target.host()
    if runtime.engine == "auto" and target.has_vnni and not target.has_tiles and _is_mostly_linear(module):
        return None  # our integer product is faster by itself than with conversions around it
    return torch.bfloat16 if target.has_bfloat16 else None


class Eager:
    def __init__(self, module: torch.nn.Module, normalization: Normalization | None, runtime: Runtime) -> None:
        self.device, self.normalization, self.rounded = (
            torch.device(runtime.device),
            normalization,
            _rounded_type(module, runtime),
        )
        self.module = module.eval().requires_grad_(False).to(self.device)
        for layer in module.modules():
            if isinstance(layer, torch.nn.Conv2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
            elif isinstance(layer, torch.nn.Conv3d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last_3d)
        if runtime.device == "cuda":
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = runtime.precision == "fast"
        elif runtime.engine == "auto" and self.rounded is None:
            with_fast_linears(self.module, may_round=runtime.precision == "fast")
        if normalization:
            self.mean, self.std = (
                torch.tensor(v, dtype=torch.float32, device=self.device)
                for v in (normalization.mean, normalization.std)
            )

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        size = len(batch) if self.device.type == "cuda" else max(1, CPU_BATCH_BYTES // batch[0].nbytes)
        try:
            return np.concatenate([self._run(batch[at : at + size]) for at in range(0, len(batch), size)])
        except torch.OutOfMemoryError as error:
            raise MemoryError(str(error)) from None
        except RuntimeError as error:
            if "can't allocate memory" in str(error) or "ALLOC_FAILED" in str(error):
                raise MemoryError(str(error)) from None
            raise

    @torch.inference_mode()
    def _run(self, batch: np.ndarray) -> np.ndarray:
        x = torch.from_numpy(batch)
        if self.device.type == "cuda":
            x = x.pin_memory().to(self.device, non_blocking=True)
        if self.normalization:
            x = (((x.flip(-1) if self.normalization.bgr else x) - self.mean) / self.std).movedim(-1, 1)
        with torch.autocast(self.device.type, self.rounded, enabled=self.rounded is not None):
            rows = self.module(x).float()
        if self.rounded is not None and not rows.isfinite().all():
            rows = self.module(x)  # half precision overflowed
        return rows.cpu().numpy()
