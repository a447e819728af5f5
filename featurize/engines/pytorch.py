"""The engine of plain PyTorch on a CPU. `Eager` also runs the modules that other engines have changed."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch

from featurize.engines.interface import EngineUse, NetworkSpec, Normalization, as_tuple
from featurize.engines.memory import is_out_of_memory
from featurize.engines.precision import true_float32
from featurize.engines.target import Target
from featurize.engines.threads import side_by_side

log = logging.getLogger(__name__)
CPU_BATCH_BYTES = 8 * 224 * 224 * 3  # larger batches only push activations out of the cache
Result = TypeVar("Result")


def load(spec: NetworkSpec, precision: str) -> "Eager":
    """`fast` is bfloat16, where the processor has it."""
    module = spec.build()
    store_channels_last(module)
    if precision == "fast" and Target.host().has_bfloat16:
        return Eager(module, spec.normalization, EngineUse("torch", "fast"), torch.bfloat16)
    return Eager(module, spec.normalization, EngineUse("torch", "exact"))


def store_channels_last(module: torch.nn.Module) -> None:
    """Convolutions are quicker so, on every device."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        elif isinstance(layer, torch.nn.Conv3d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last_3d)


def _keys_by_position(_: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    if len(inputs) != 3 or inputs[1] is not inputs[2] or inputs[0] is inputs[1]:
        return inputs
    query, keys, _values = inputs
    keys = keys.transpose(0, 1).contiguous().transpose(0, 1)
    return query, keys, keys


def order_attention_keys(module: torch.nn.Module) -> None:
    """Lay keys out as nn.MultiheadAttention reads them. SigLIP's pooling would take a product for each position."""
    for layer in module.modules():
        if type(layer) is torch.nn.MultiheadAttention and layer.batch_first:
            layer.register_forward_pre_hook(_keys_by_position)


def check_finite(values: torch.Tensor) -> None:
    """Raise FloatingPointError after an overflow. The best of NaN scores is the first token, and no error."""
    if not values.isfinite().all():
        raise FloatingPointError("the network gave NaN or infinite values")


class Eager:
    """Runs a module on NumPy batches, and gives an array, or a tuple of them."""

    device = torch.device("cpu")

    def __init__(
        self,
        module: torch.nn.Module,
        normalization: Normalization | None,
        use: EngineUse,
        autocast_type: torch.dtype | None = None,
    ) -> None:
        self.module = module.eval().requires_grad_(False).to(self.device)
        self.use = use
        self.autocast_type = autocast_type
        self.normalization = normalization
        if normalization:
            self.mean = torch.tensor(normalization.mean, dtype=torch.float32, device=self.device)
            self.std = torch.tensor(normalization.std, dtype=torch.float32, device=self.device)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """For a caller that calls the module's parts itself. Running out of memory raises MemoryError."""
        autocast = torch.autocast(self.device.type, self.autocast_type, enabled=self.autocast_type is not None)
        try:
            with torch.inference_mode(), true_float32(), autocast:
                yield
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise MemoryError(str(error)) from None
            raise

    def run_checked(self, function: Callable[[], Result]) -> Result:
        """Call `function` within `running`. It should call `check_finite` on what the network gives.

        After an overflow of float16 the network goes on in float32, and `function` is called again.
        """
        try:
            with self.running():
                return function()
        except FloatingPointError:
            if self.autocast_type is not torch.float16:
                raise
        self._widen_to_float32()
        log.warning("A network has overflowed float16, and goes on in float32.")
        return self.run_checked(function)

    def _widen_to_float32(self) -> None:
        self.module.float()
        self.autocast_type = None  # only now: should memory run out midway, autocast still joins the two types

    def __call__(self, batch: np.ndarray) -> Any:
        size = self._inputs_at_once(batch)
        threads = torch.get_num_threads()
        # PyTorch's idle threads spin, and would take the cores from those of our products.
        if self.use.engine == "kernels" and 1 < threads <= len(batch):
            pieces = np.array_split(batch, threads * math.ceil(len(batch) / (threads * size)))
            with side_by_side(threads) as pool:
                parts = list(pool.map(self._run, [piece for piece in pieces if len(piece)]))
        else:
            parts = [self._run(batch[start : start + size]) for start in range(0, len(batch), size)]
        if isinstance(parts[0], tuple):
            return tuple(np.concatenate(outputs) for outputs in zip(*parts))
        return np.concatenate(parts)

    def _inputs_at_once(self, batch: np.ndarray) -> int:
        return max(1, CPU_BATCH_BYTES // batch[0].nbytes)

    def _on_device(self, batch: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(batch).to(self.device)

    def _run(self, batch: np.ndarray) -> Any:
        return self.run_checked(lambda: self._forward(batch))

    def _forward(self, batch: np.ndarray) -> Any:
        inputs = self._on_device(batch)
        if self.normalization:
            pixels = inputs.flip(-1) if self.normalization.bgr else inputs
            inputs = ((pixels - self.mean) / self.std).movedim(-1, 1)
        result = self.module(inputs)
        if self.autocast_type is torch.float16:  # in other types the input is to blame, and the store refuses the rows
            for rows in as_tuple(result):
                check_finite(rows)
        arrays = tuple(rows.float().cpu().numpy() for rows in as_tuple(result))
        return arrays if isinstance(result, tuple) else arrays[0]
