"""Choosing a device, with a stand-in for torch that has a working or a broken GPU."""

import os

import pytest

from featurize import InputError
from featurize.engines import devices
from featurize.engines.devices import resolve_device

FAKE_TORCH = """
import os, pathlib, time
from types import SimpleNamespace

class Tensor:
    def __matmul__(self, other):
        return self

    def item(self):
        with pathlib.Path(__file__).with_name("trials").open("a") as log:
            print(os.getpid(), file=log)
        {outcome}

version = SimpleNamespace(cuda={cuda!r}, hip=None)
ones = lambda *shape, device: Tensor()
nn = SimpleNamespace(functional=SimpleNamespace(conv2d=lambda picture, weight: picture))
cuda = SimpleNamespace(device_count=lambda: 2, get_device_name=lambda index: f"Card {{index}}")
"""
NO_KERNEL = r"raise RuntimeError('CUDA error: no kernel image is available\nCompile with TORCH_USE_CUDA_DSA.')"


@pytest.fixture
def warnings(monkeypatch):
    logged = []
    monkeypatch.setattr(devices.log, "warning", lambda message, *values: logged.append(message % values))
    return logged


@pytest.fixture
def install_torch(tmp_path, monkeypatch):
    """The stand-in is found by new processes alone."""
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(devices, "_has_driver", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.syspath_prepend(tmp_path)

    def install(outcome="return 1.0", cuda="13.0"):
        (tmp_path / "torch.py").write_text(FAKE_TORCH.format(outcome=outcome, cuda=cuda))

    devices._trial.cache_clear()
    devices._warn_once.cache_clear()
    yield install
    devices._trial.cache_clear()


def test_a_working_gpu_is_tried_once_and_in_another_process(install_torch, tmp_path, warnings):
    install_torch()
    assert resolve_device("auto") == resolve_device("cuda") == "cuda"
    assert devices.find_gpus()["names"] == ["Card 0", "Card 1"]
    (process,) = (tmp_path / "trials").read_text().split()
    assert int(process) != os.getpid()
    assert warnings == []


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"outcome": NO_KERNEL}, "CUDA error: no kernel image is available"),
        ({"outcome": "os._exit(11)"}, "crashed PyTorch"),
        ({"cuda": None}, "built without CUDA"),
    ],
    ids=["an old card", "a crash", "a build for the CPU"],
)
def test_a_broken_gpu_is_explained_in_one_line(install_torch, warnings, fault, reason):
    install_torch(**fault)
    assert resolve_device("auto") == resolve_device("auto") == "cpu"
    (warning,) = warnings
    assert reason in warning
    assert "\n" not in warning
    with pytest.raises(InputError, match=f"--device cuda.*{reason}"):
        resolve_device("cuda")


def test_a_gpu_that_hangs_is_given_up(install_torch, monkeypatch):
    install_torch("time.sleep(600)")
    monkeypatch.setattr(devices, "TRIAL_SECONDS", 0.2)
    with pytest.raises(InputError, match="did not answer"):
        resolve_device("cuda")


def test_no_gpu_is_tried_where_none_is_wanted_or_there(install_torch, tmp_path, monkeypatch, warnings):
    install_torch()
    assert resolve_device("cpu") == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert resolve_device("auto") == "cpu"
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(devices, "_has_driver", lambda: False)
    assert resolve_device("auto") == "cpu"
    with pytest.raises(InputError, match="no CUDA driver"):
        resolve_device("cuda")
    assert warnings == []
    assert not (tmp_path / "trials").exists()
