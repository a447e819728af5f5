import logging
import os
import sys
from pathlib import Path

import pytest

pytest_plugins = ["browsing", "s3_server", "skip_rules"]

PLUGIN = str(Path(__file__).with_name("plugin"))
sys.path.insert(0, PLUGIN)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [PLUGIN, os.environ.get("PYTHONPATH")]))
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the test files run side by side
os.environ.setdefault("FEATURIZE_CACHE", str(Path(__file__).parents[1] / ".test_cache"))


def pytest_runtest_call(item):
    """As root, the SVT-AV1 encoder leaves its caller with real-time priority, where busy threads starve each other."""
    if hasattr(os, "sched_setscheduler") and os.sched_getscheduler(0) in (os.SCHED_FIFO, os.SCHED_RR):
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@pytest.fixture
def caplog(caplog, monkeypatch):
    """pytest's own, which would hear nothing once a command of an earlier test has taken the log for itself."""
    for package in ("featurize", "caption"):
        monkeypatch.setattr(logging.getLogger(package), "handlers", [])
        monkeypatch.setattr(logging.getLogger(package), "propagate", True)
    return caplog


@pytest.fixture
def no_trial(monkeypatch):
    """Networks run in plain PyTorch, for a test that is not about engines and need not wait for their trial."""
    from featurize.engines import choice

    choose = choice.choose
    monkeypatch.setattr(choice, "choose", lambda spec, precision, engine: choose(spec, precision, "torch"))


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("FEATURIZE_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not folder.is_dir():
        pytest.skip(f"the research data is not at {folder}; $FEATURIZE_TEST_DATA names another place")
    return folder


@pytest.fixture
def pipeline(tmp_path):
    path = tmp_path / "probe.yaml"
    path.write_text("features:\n  cells: {extractor: cells, faults: true}\n  loudness: {extractor: loudness}\n")
    return path


@pytest.fixture
def into(tmp_path, pipeline):
    """The options that extract the cheap features into `tmp_path / "s.zarr"`."""
    return ["--pipeline", pipeline, "--out", tmp_path / "s.zarr"]


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """A store of imported features in which the picture tells the colour and the sound tells the noise."""
    from making import make_world

    return make_world(tmp_path_factory.mktemp("world"))


@pytest.fixture(scope="session")
def trained(world, tmp_path_factory):
    from making import SMALL

    import caption

    folder = tmp_path_factory.mktemp("trained") / "run"
    caption.train(world, folder, **SMALL)
    return folder
