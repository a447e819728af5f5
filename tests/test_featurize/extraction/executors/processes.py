"""Watch the real processes and ports of a run."""

import contextlib
import json
import time

import psutil

CLIPS = 24
PATIENCE_SECONDS = 180
# Probe extractors need no GPU, and looking for one would import torch in every process.
ON_CPU = ("--device", "cpu")


def summary_of(process, status=0):
    """Wait for `featurize extract --json` to end with this status, and give its summary."""
    output, errors = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == status, errors
    assert "Traceback" not in errors, errors
    return json.loads(output)


def message_of(process, status=2):
    """Wait for a command to end with this status, and give what it wrote to stderr."""
    _, errors = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == status, errors
    assert "Traceback" not in errors, errors
    return errors


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def stored_clips(store):
    """How many clips the feature `cells` has so far."""
    return len(list(store.glob("cells/*/zarr.json")))


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def listening_addresses(processes):
    connections = [connection for process in processes for connection in process.net_connections()]
    return {connection.laddr for connection in connections if connection.status == psutil.CONN_LISTEN}
