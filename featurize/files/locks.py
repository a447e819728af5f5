"""One lock for caches and run folders, which holds between processes and between threads."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

from featurize.errors import InputError

NO_FLOCK = {errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP}
LEASE_SECONDS = 15.0  # a lease that nobody renews for this long belongs to a dead process
LEASE_MARGIN = 1.2


class LockTimeout(InputError):
    """A living process or thread holds the lock."""


@contextlib.contextmanager
def locked(path: Path, timeout: float) -> Iterator[None]:
    """Hold the lock at `path`, waiting up to `timeout` seconds for it. Its folder is made if need be.

    The lock of a killed process is free again. Some network file systems have no `flock`. There the lock is a
    lease that its holder keeps renewing, and the wait is always long enough to see a dead holder's lease run out.

    Raises LockTimeout if the lock stays taken, and OSError if its file cannot be written.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = _acquire(path, timeout)
    except filelock.Timeout as error:
        raise LockTimeout(f"Another process holds {path}. Wait for it to end, or stop it.") from error
    try:
        yield
    finally:
        lock.release()


def _acquire(path: Path, timeout: float) -> filelock.BaseFileLock:
    # filelock's own fallback never expires, so a process killed on another machine would hold it for ever.
    lock = filelock.FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(timeout)
        return lock
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
    lease = filelock.SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS)
    lease.acquire(max(timeout, LEASE_SECONDS * LEASE_MARGIN))
    return lease
