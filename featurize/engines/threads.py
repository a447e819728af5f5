"""Keep PyTorch usable in a program that has threads, or that forks."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator

_patching = threading.RLock()


@contextlib.contextmanager
def patching_torch() -> Iterator[None]:
    """Let one thread at a time run code that patches PyTorch for a while, as transformers does."""
    with _patching:
        yield


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Give PyTorch this many threads for a while."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _after_fork() -> None:
    global _patching
    _patching = threading.RLock()  # the thread that held it does not exist here
    # OpenMP's threads do not survive a fork, and the child's first parallel loop would wait for them for ever.
    set_num_threads = getattr(sys.modules.get("torch"), "set_num_threads", None)
    if set_num_threads:
        set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
