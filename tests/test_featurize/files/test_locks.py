"""The lock, on file systems with and without flock."""

import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from featurize.files import locks
from featurize.files.locks import LockTimeout, locked

fcntl = pytest.importorskip("fcntl")
LEASE_SECONDS = 0.6
HOLDER = """
import fcntl, os, socket, sys
from pathlib import Path

def refuse(*arguments):
    raise OSError(code, "no flock")

if code := int(sys.argv[2]):
    fcntl.flock = refuse
socket.gethostname = lambda: "another-machine"

from featurize.files import locks

locks.LEASE_SECONDS = float(sys.argv[3])
with locks.locked(Path(sys.argv[1]), 0):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=[0, errno.ENOSYS, errno.ENOLCK], ids=["flock", "ENOSYS", "ENOLCK"])
def flock_error(request, monkeypatch):
    def refuse(*arguments):
        raise OSError(request.param, os.strerror(request.param))

    if request.param:
        monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "LEASE_SECONDS", LEASE_SECONDS)
    return request.param


def test_threads_take_turns(tmp_path, flock_error):
    events = []

    def work(number):
        with locked(tmp_path / "new" / "lock", 30):
            events.append(number)
            time.sleep(0.01)
            events.append(number)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert events[::2] == events[1::2]
    assert sorted(events[::2]) == [0, 1, 2]


def test_a_living_holder_keeps_the_lock_and_a_killed_one_loses_it(tmp_path, flock_error):
    path = tmp_path / "lock"
    command = [sys.executable, "-c", HOLDER, path, str(flock_error), str(LEASE_SECONDS)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline().strip() == b"held"
        with pytest.raises(LockTimeout, match="Another process holds"), locked(path, 0):
            pass
        holder.kill()
    with locked(path, 0):
        assert holder.returncode != 0
