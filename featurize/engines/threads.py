"""Keep PyTorch usable in a program that has threads, or that forks."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import psutil

MAX_THREADS = 8  # on our kernels each has buffers of its own, of up to some hundred MB
_patching = threading.RLock()
_is_forked = False


def cpu_threads() -> int:
    """Among how many threads a batch is divided: as many as PyTorch has, or would have if it were imported."""
    return min(MAX_THREADS, _threads_of_torch())


def _threads_of_torch() -> int:
    if get_num_threads := getattr(sys.modules.get("torch"), "get_num_threads", None):
        return int(get_num_threads())
    if _is_forked:
        return 1
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return int(setting) if setting.isdigit() and int(setting) else psutil.cpu_count(logical=False) or 1


def process_wide(apply: Callable[[], Iterator[None]]) -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Like `contextlib.contextmanager`, for threads that overlap: the first to enter applies, and the last undoes."""
    lock = threading.Lock()
    applied = contextlib.ExitStack()
    users = 0
    if hasattr(os, "register_at_fork"):  # a child must not find the lock held by a thread that it does not have
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    @contextlib.contextmanager
    @functools.wraps(apply)
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if users == 0:
                applied.enter_context(contextlib.contextmanager(apply)())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if users == 0:
                    applied.close()

    return shared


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


@contextlib.contextmanager
def side_by_side(threads: int) -> Iterator[ThreadPoolExecutor]:
    """A pool in which PyTorch has one thread for each task. That is faster than its own threads within a task."""
    pool = ThreadPoolExecutor(threads)  # a pool that was kept would not survive a fork
    with torch_threads(1):
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def _after_fork() -> None:
    global _patching, _is_forked
    _is_forked = True
    _patching = threading.RLock()  # the thread that held it does not exist here
    # OpenMP's threads do not survive a fork, and the child's first parallel loop would wait for them for ever.
    set_num_threads = getattr(sys.modules.get("torch"), "set_num_threads", None)
    if set_num_threads:
        set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
