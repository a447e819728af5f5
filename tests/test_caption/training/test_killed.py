"""A training process that is killed between writing a file and putting it in place."""

import json
import signal
import subprocess
import sys

from making import SMALL

import caption

TRAIN_UNTIL_KILLED = """
import json, os, pathlib, signal, sys

import caption

store, folder, settings, fatal_name = sys.argv[1:]
real_replace = pathlib.Path.replace
written = []


def replace(source, target):
    written.append(pathlib.Path(target).name)
    if written.count(fatal_name) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return real_replace(source, target)


pathlib.Path.replace = replace
caption.train(store, folder, **json.loads(settings))
"""


def test_a_killed_run_ends_as_an_unbroken_one(small, tmp_path):
    folder = tmp_path / "run"
    for fatal_name in ("weights.safetensors", "state.safetensors"):
        command = [sys.executable, "-c", TRAIN_UNTIL_KILLED, small.store, folder, json.dumps(SMALL), fatal_name]
        assert subprocess.run(command).returncode == -signal.SIGKILL
    assert len(caption.train(small.store, folder)) == SMALL["epochs"]
    assert (folder / "weights.safetensors").read_bytes() == (small.run / "weights.safetensors").read_bytes()
    assert not list(folder.glob(".*.partial"))
