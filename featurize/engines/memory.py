"""Tell that memory has run out. PyTorch and the libraries under it say so in many ways."""

import sys

# In the text of a RuntimeError, in lower case.
SIGNS = (
    "out of memory",  # CUDA's, ROCm's and Metal's allocators and drivers
    "can't allocate memory",  # PyTorch on a CPU
    "not enough memory",  # the same under Windows
    "alloc_failed",  # cuBLAS and cuDNN 8
    "allocation_failed",  # cuDNN 9
    "allocfailed",  # MIOpen
    "unable to find an engine",  # cuDNN, when it has no room for any workspace
    "unable to find a valid cudnn algorithm",
    "invalid buffer size",  # Metal, for one tensor that is too large
)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a smaller batch may succeed where this was raised."""
    if isinstance(error, MemoryError):
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error).lower() for sign in SIGNS)


def release_cached_memory() -> None:
    """PyTorch keeps the memory that it has freed on a card, where cuBLAS, cuDNN and other workers cannot get it."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
