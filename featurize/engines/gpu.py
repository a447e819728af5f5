"""What the engines of all GPUs share: weights that must fit, and batches that are sized to the room that is left."""

import functools
import logging
import math
import platform
from abc import abstractmethod

import numpy as np
import torch
from torch import nn

from featurize.engines.footprint import Footprint
from featurize.engines.interface import EngineUse, Normalization
from featurize.engines.memory import is_out_of_memory
from featurize.engines.pytorch import Eager, store_channels_last
from featurize.errors import InputError

log = logging.getLogger(__name__)
# Of a batch's tensors. The rest of a worker's share of a card goes to its context, cuDNN's workspace and gaps.
MAX_BATCH_BYTES = 6 << 30
SHARE_OF_FREE_MEMORY = 0.6


def narrow_type(device: str | torch.device) -> torch.dtype:
    """The 16-bit type of `fast`: bfloat16, which has the range of float32, where the card has it."""
    is_card = torch.device(device).type == "cuda"
    return torch.bfloat16 if is_card and torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


@functools.cache
def prepare_process() -> None:
    """Call this before anything runs on a GPU."""
    # Newer releases of PyTorch hand some products to Triton, which fails where there is no C compiler.
    if native := getattr(torch.backends, "python_native", None):
        native.triton.enabled = False
    _pass_over_old_cards()
    # Windows, also under WSL, moves what does not fit to the machine's memory. That raises no error, and crawls.
    is_windows = platform.system() == "Windows" or "microsoft" in platform.release().lower()
    if is_windows and torch.cuda.is_available():
        free_bytes, total_bytes = torch.cuda.mem_get_info()
        torch.cuda.set_per_process_memory_fraction(min(1.0, (free_bytes + torch.cuda.memory_reserved()) / total_bytes))


def _pass_over_old_cards() -> None:
    """PyTorch's first look at cuDNN, as by an LSTM, raises if any card is too old for it, even one that is not used."""
    try:
        torch.backends.cudnn.version()
    except RuntimeError as error:
        if "not compatible with devices" not in str(error):
            log.warning("%s", error)


class EagerOnGpu(Eager):
    """Raises InputError if the module's weights do not fit on the GPU."""

    def __init__(
        self, module: nn.Module, normalization: Normalization | None, use: EngineUse, dtype: torch.dtype | None = None
    ) -> None:
        prepare_process()
        store_channels_last(module)
        weight_bytes = sum(weight.nbytes for weight in module.parameters() if weight.is_cpu)
        free_bytes = self.free_bytes()
        if weight_bytes > free_bytes:
            raise _does_not_fit(weight_bytes, free_bytes, use)
        try:
            super().__init__(module, normalization, use, dtype)
        except RuntimeError as error:
            if is_out_of_memory(error):  # another process has taken the room meanwhile
                raise _does_not_fit(weight_bytes, free_bytes, use) from None
            raise
        # By the shape of an input, and the type of autocast.
        self.footprints: dict[tuple[tuple[int, ...], torch.dtype | None], Footprint] = {}

    @abstractmethod
    def free_bytes(self) -> int:
        """What this process could take of the GPU's memory now."""

    def _widen_to_float32(self) -> None:
        more_bytes = sum(weight.nbytes for weight in self.module.parameters() if weight.dtype is torch.float16)
        if more_bytes > self.free_bytes():
            raise InputError(
                f"The model overflows float16. This card has no bfloat16, and lacks the {more_bytes / 1e9:.1f} GB more"
                " that float32 takes. Use another model, a newer card, or `device='cpu'`."
            )
        super()._widen_to_float32()

    def _inputs_at_once(self, batch: np.ndarray) -> int:
        if len(batch) == 1:
            return 1
        key = (batch.shape[1:], self.autocast_type)
        if key not in self.footprints:
            with Footprint() as footprint:
                self._run(batch[:1])
            self.footprints[key] = footprint
        room_bytes = min(MAX_BATCH_BYTES, int(SHARE_OF_FREE_MEMORY * self.free_bytes()))
        parts = math.ceil(len(batch) / self.footprints[key].inputs_that_fit(room_bytes))
        return math.ceil(len(batch) / parts)


def _does_not_fit(weight_bytes: int, free_bytes: int, use: EngineUse) -> InputError:
    ways = ["a smaller model", "fewer `workers=` if several share the GPU", "or `device='cpu'`"]
    if use.device == "cuda":
        ways.insert(1, "another card, named in CUDA_VISIBLE_DEVICES")
    if (use.device, use.precision) == ("cuda", "exact"):
        ways.insert(0, "`precision='fast'`, which halves them")
    return InputError(
        f"The model does not fit on the GPU: its weights take {weight_bytes / 1e9:.1f} GB, and"
        f" {free_bytes / 1e9:.1f} GB are free. Use {'; '.join(ways)}."
    )
