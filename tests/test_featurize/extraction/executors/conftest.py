import contextlib
import os
import signal
import subprocess

import psutil
import pytest
from making import FEATURIZE, contents, extract, write_videos

from .processes import CLIPS, ON_CPU


@pytest.fixture(scope="package")
def videos(tmp_path_factory):
    return write_videos(tmp_path_factory.mktemp("videos"), CLIPS, frames=16)


@pytest.fixture(scope="package")
def probes(tmp_path_factory):
    """A pipeline of cheap extractors. A pure red clip crashes its worker, and a pure blue one hangs it."""
    path = tmp_path_factory.mktemp("pipeline") / "probes.yaml"
    path.write_text("features:\n  cells: {extractor: cells, faults: true}\n  loudness: {extractor: loudness}\n")
    return path


@pytest.fixture(scope="package")
def clean(videos, probes, tmp_path_factory):
    """What an undisturbed run in this process stores."""
    store = tmp_path_factory.mktemp("clean") / "clean.zarr"
    extract(videos, "--pipeline", probes, "--out", store, *ON_CPU)
    return contents(store)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.zarr"


@pytest.fixture
def spawn():
    """Starts a command in a process group of its own, which is killed after the test. Keywords are variables."""
    started = []

    def spawn(*command, preexec_fn=None, **variables):
        process = psutil.Popen(
            [str(word) for word in command],
            env=os.environ | variables,
            start_new_session=True,
            preexec_fn=preexec_fn,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process

    yield spawn
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def start_extract(spawn, videos, probes, store):
    """Starts `featurize extract` with two workers, unless the arguments say otherwise."""

    def start_extract(*arguments, source=videos, out=store, **options):
        command = [*FEATURIZE, "extract", source, "--pipeline", probes, "--out", out, "--json", *ON_CPU]
        return spawn(*command, "--workers", 2, *arguments, **options)

    return start_extract
