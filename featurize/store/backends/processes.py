"""Tell whether the process that left something unfinished in a store is still at work."""

import functools
import socket
from pathlib import Path

import psutil

ABANDONED_SECONDS = 24 * 3600  # after which another machine's unfinished work is taken for a dead writer's


@functools.lru_cache(maxsize=1)
def this_machine() -> str:
    """Names the machine and the container, within which a process id means something."""
    namespace = Path("/proc/self/ns/pid")
    container = namespace.stat().st_ino if namespace.exists() else 0
    return f"{socket.gethostname()}-{container}"


def is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)
