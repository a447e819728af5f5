"""Choosing a device, with a stand-in for torch whose cards work or are broken."""

import os
from types import SimpleNamespace

import pytest
import torch
from pretend_gpu import pretend_gpu

from featurize import InputError
from featurize.engines import devices, gpu_trial
from featurize.engines.devices import resolve_device, resolve_torch_device, working_gpus
from featurize.engines.gpu_trial import Gpu

FAKE_TORCH = """
import ctypes, os, pathlib, time
from types import SimpleNamespace

CARD = os.environ.get("HIP_VISIBLE_DEVICES") or os.environ["CUDA_VISIBLE_DEVICES"]

class Tensor:
    __matmul__ = flatten = sum = lambda self, *others: self

    def item(self):
        with pathlib.Path(__file__).with_name("trials").open("a") as log:
            print(os.getpid(), file=log)
        if CARD in {bad!r}:
            {fault}

ctypes.CDLL = lambda name: SimpleNamespace(cuDeviceGet=lambda *_: 0, cuDeviceGetAttribute=lambda *_: 0)
version = SimpleNamespace(cuda={cuda!r}, hip={hip!r})
ones = lambda *shape, device: Tensor()
nn = SimpleNamespace(functional=SimpleNamespace(conv2d=lambda picture, weight: picture))
cuda = SimpleNamespace(
    get_device_name=lambda: f"Card {{CARD}}",
    get_device_capability=lambda: {capability},
    current_device=lambda: 0,
    mem_get_info=lambda: (70, 80),
)
"""
ECC_ERROR = r"raise RuntimeError('CUDA error: uncorrectable ECC error\nCompile with TORCH_USE_CUDA_DSA.')"
HAS_DRIVER = devices._has_driver


@pytest.fixture
def warnings(monkeypatch):
    logged = []
    monkeypatch.setattr(devices.log, "warning", lambda message, *values: logged.append(message % values))
    devices._warn_once.cache_clear()
    return logged


@pytest.fixture
def install_torch(tmp_path, monkeypatch):
    """The stand-in is found by new processes alone. It has two cards."""
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(devices, "_has_driver", lambda: True)
    monkeypatch.setattr(devices, "_is_apple_silicon", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # so that it is restored
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.syspath_prepend(tmp_path)

    def install(fault="pass", bad=("0", "1"), cuda="13.0", hip=None, capability=(9, 0)):
        text = FAKE_TORCH.format(fault=fault, bad=bad, cuda=cuda, hip=hip, capability=capability)
        (tmp_path / "torch.py").write_text(text)

    devices._try_card.cache_clear()
    yield install
    devices._try_card.cache_clear()


def test_a_working_gpu_is_tried_once_and_in_another_process(install_torch, tmp_path, warnings):
    install_torch()
    assert resolve_device("auto") == resolve_device("cuda") == "cuda"
    (process,) = (tmp_path / "trials").read_text().split()
    assert int(process) != os.getpid()
    assert working_gpus() == {"0": Gpu("Card 0", None, 70), "1": Gpu("Card 1", None, 70)}
    assert "CUDA_VISIBLE_DEVICES" not in os.environ
    assert warnings == []


@pytest.mark.parametrize("fault", [ECC_ERROR, "os._exit(11)"], ids=["an error", "a crash"])
@pytest.mark.parametrize(("bad", "first"), [("5", "2"), ("2", "5")])
def test_one_bad_card_does_not_stop_the_others(install_torch, monkeypatch, warnings, fault, bad, first):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, 2,7")
    install_torch(fault, bad=[bad])
    assert resolve_device("auto") == "cuda"
    assert devices.card_ids()[0] == first, "this process would use the bad card"
    assert list(working_gpus()) == [first, "7"]
    (warning,) = warnings
    assert warning.startswith(f"GPU {bad} is left out")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"fault": ECC_ERROR}, "CUDA error: uncorrectable ECC error"),
        ({"capability": (7, 0)}, "no kernels for a Card 0; install PyTorch 2.14 or earlier from"),
        ({"fault": "os._exit(11)"}, "crashed PyTorch"),
        ({"cuda": None}, "built without CUDA"),
    ],
    ids=["an error", "a V100", "a crash", "a build for the CPU"],
)
def test_a_broken_gpu_is_explained_in_one_line(install_torch, warnings, fault, reason):
    install_torch(**fault)
    assert resolve_device("auto") == resolve_device("auto") == "cpu"
    (warning,) = warnings
    assert reason in warning
    assert "\n" not in warning
    with pytest.raises(InputError, match=f"`device='cuda'`.*{reason}"):
        resolve_device("cuda")


def test_a_v100_works_with_a_pytorch_that_has_its_kernels(install_torch):
    install_torch(cuda="12.6", capability=(7, 0))
    assert resolve_device("auto") == "cuda"


def test_rocm_is_used(install_torch, tmp_path, monkeypatch):
    install_torch(cuda=None, hip="7.0")
    monkeypatch.setattr(devices, "_has_driver", HAS_DRIVER)
    monkeypatch.setattr(gpu_trial, "DRIVER", "no-such-library.so")
    monkeypatch.setattr(devices, "ROCM_DRIVER", tmp_path / "kfd")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "3")
    assert resolve_device("auto") == "cpu"
    (tmp_path / "kfd").touch()
    monkeypatch.setattr(devices, "_is_built_for_rocm", lambda: True)
    assert resolve_device("auto") == "cuda"
    assert working_gpus() == {"3": Gpu("Card 3", None, 70)}


@pytest.mark.skipif(bool(torch.version.hip), reason="this PyTorch has ROCm")
def test_amd_graphics_without_rocm_cost_no_trial_and_no_warning(install_torch, tmp_path, monkeypatch, warnings):
    install_torch(ECC_ERROR)
    monkeypatch.setattr(devices, "_has_driver", HAS_DRIVER)
    monkeypatch.setattr(gpu_trial, "DRIVER", "no-such-library.so")
    monkeypatch.setattr(devices, "ROCM_DRIVER", tmp_path)
    assert resolve_device("auto") == "cpu"
    assert warnings == []
    with pytest.raises(InputError, match="this PyTorch has no ROCm"):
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
    with pytest.raises(InputError, match="no Mac with Apple silicon"):
        resolve_device("mps")
    assert warnings == []
    assert not (tmp_path / "trials").exists()


@pytest.mark.parametrize(("mode", "expected"), [(0, True), (3, False)])
def test_a_gpu_in_exclusive_mode_is_not_shared(monkeypatch, mode, expected):
    def get_attribute(found, attribute, device):
        found._obj.value = mode

    driver = SimpleNamespace(cuDeviceGet=lambda *_: 0, cuDeviceGetAttribute=get_attribute)
    monkeypatch.setattr(gpu_trial.ctypes, "CDLL", lambda name: driver)
    assert gpu_trial._takes_several_processes(0) == expected


@pytest.fixture
def mac(monkeypatch, own_cache):
    """Each trial of Apple's GPU gives the next of the results in this list."""
    results = []
    monkeypatch.setattr(devices, "_is_apple_silicon", lambda: True)
    monkeypatch.setattr(devices, "_has_driver", lambda: False)
    monkeypatch.setattr(devices, "_try_in_another_process", lambda *_: results.pop(0))
    return results


@pytest.mark.parametrize(("speedup", "chosen"), [(6, "mps"), (1.2, "cpu")])
def test_auto_takes_apples_gpu_only_where_its_one_trial_was_faster(mac, speedup, chosen):
    mac.append(Gpu("Apple's GPU", speedup=speedup))
    assert resolve_device("auto") == resolve_device("auto") == chosen
    assert resolve_device("mps") == resolve_torch_device("mps") == "mps"
    assert resolve_torch_device("auto") == "cpu"


def test_a_failed_trial_of_apples_gpu_is_held_again(mac, warnings):
    mac += [Gpu(problem="its results differ"), Gpu("Apple's GPU", speedup=6)]
    assert resolve_device("auto") == "cpu"
    assert "its results differ" in warnings[0]
    assert resolve_device("auto") == "mps"


def test_the_trial_of_apples_gpu_notices_wrong_results(monkeypatch):
    monkeypatch.setattr(gpu_trial, "TIMED_SHAPE", (2, 4, 8, 8))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    convolve = torch.nn.functional.conv2d
    with pretend_gpu("mps"):
        found = gpu_trial.try_gpu("mps")
        assert (found.problem, found.speedup > 0) == (None, True)
        monkeypatch.setattr(torch.nn.functional, "conv2d", lambda x, w, padding: convolve(x + x.is_mps, w, padding=1))
        assert gpu_trial.try_gpu("mps").problem == "its results differ from the CPU's"
