"""The engines of GPUs, on a pretend one: batches that fit, and precision that is right."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision
from pretend_gpu import pretend_gpu
from torch import nn

from featurize import InputError, Runtime
from featurize.engines import gpu
from featurize.engines.footprint import Footprint
from featurize.engines.interface import EngineUse, NetworkSpec
from featurize.engines.pytorch import check_finite
from featurize.engines.tapping import Adapted
from featurize.extractors.video.raft_network import PairFlow
from test_featurize.engines.networks import assert_close

ROWS = np.random.default_rng(0).uniform(1, 2, (100, 4)).astype("f4")


def layer(weight=1.0):
    linear = nn.Linear(4, 4, bias=False)
    nn.init.constant_(linear.weight, weight)
    return linear


def loaded(module, device="cuda", precision="exact"):
    runtime = Runtime(device, precision, "torch")
    return runtime.load(NetworkSpec(lambda: module, "test", (4,))), runtime.used[0]


def footprint_on_meta(build, shape):
    with torch.device("meta"):
        network = build().eval()
        with torch.no_grad(), Footprint() as footprint:
            network(torch.zeros(1, *shape))
    return footprint


def test_the_peak_counts_what_is_alive_at_once_and_no_weights_or_views():
    first_two_maps = 2 * 64 * 224 * 224 * 4
    footprint = footprint_on_meta(lambda: torchvision.models.vgg16(init_weights=False), (3, 224, 224))
    assert footprint.peak_bytes == first_two_maps + 3 * 224 * 224 * 4
    assert footprint.inputs_that_fit(10 * footprint.peak_bytes + 1) == 10
    assert footprint.inputs_that_fit(1 << 50) == (2**31 - 1) // (64 * 224 * 224)


def test_a_batch_of_raft_keeps_to_cudnns_limit():
    footprint = footprint_on_meta(lambda: PairFlow("raft_small", 1), (3, 2, 224, 224))
    assert footprint.inputs_that_fit(1 << 50) == 65_535 // (28 * 28)


def test_batches_follow_the_networks_peak_and_the_cards_free_memory():
    sizes = []

    def forward(rows):
        sizes.append(len(rows))
        return rows[:, None].repeat(1, 1000, 1).mean(1)  # 16 kB for each input

    with pretend_gpu() as card:
        compute, _ = loaded(Adapted(layer(), forward))
        compute(ROWS)
        card.memory = 700_000
        assert_close(compute(ROWS), ROWS)
    assert sizes == [1, 100, 25, 25, 25, 25]


def test_grid_sample_is_never_given_more_than_cudnn_takes():
    def forward(rows):
        maps = rows[:, :1].repeat(1, 1000).reshape(-1, 1, 1, 1)
        grid = maps.new_zeros(len(maps), 1, 1, 2)
        return nn.functional.grid_sample(maps, grid, align_corners=True).reshape(len(rows), -1)[:, :1]

    with pretend_gpu():
        assert_close(loaded(Adapted(layer(), forward))[0](ROWS), ROWS[:, :1])


@pytest.mark.parametrize(("has_bfloat16", "dtype"), [(True, torch.bfloat16), (False, torch.float16)])
def test_fast_rounds_the_weights_once_to_the_cards_type(has_bfloat16, dtype):
    module = nn.Sequential(nn.LayerNorm(4), layer())
    with pretend_gpu(has_bfloat16=has_bfloat16):
        compute, use = loaded(module, precision="fast")
        assert compute(ROWS).dtype == np.float32
        assert (Runtime("cuda", "fast").weight_type(), Runtime("cuda").weight_type()) == (dtype, torch.float32)
    assert [module[0].weight.dtype, module[1].weight.dtype] == [torch.float32, dtype]
    assert use == EngineUse("torch", "fast", device="cuda")


@pytest.mark.parametrize("weight", [30_000, 1e6], ids=["in a sum", "in a weight"])
def test_rows_that_overflow_float16_are_computed_again(weight):
    with pretend_gpu(has_bfloat16=False):
        rows = loaded(layer(weight), precision="fast")[0](ROWS)
    assert_close(rows, weight * ROWS.sum(1, keepdims=True).repeat(4, 1))


def test_an_overflow_with_no_room_for_float32_is_told_and_leaves_the_network_whole():
    with pretend_gpu(has_bfloat16=False) as card:
        compute, _ = loaded(layer(30_000), precision="fast")
        card.memory = 10
        with pytest.raises(InputError, match="overflows float16"):
            compute(ROWS[:1])
        assert not compute(0 * ROWS[:1]).any()


def test_a_network_that_overflows_while_it_is_measured_is_measured_again():
    with pretend_gpu(has_bfloat16=False):
        compute, _ = loaded(layer(30_000), precision="fast")
        compute(ROWS)
        compute(ROWS)
    assert [dtype for _, dtype in compute.footprints] == [torch.float16, None]


def test_an_old_card_beside_the_one_in_use_does_not_stop_an_lstm(monkeypatch):
    if not torch.backends.cudnn.is_available() or torch.version.hip:
        pytest.skip("this PyTorch has no cuDNN")
    monkeypatch.setattr(torch.backends.cudnn.m, "__cudnn_version", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", [(8, 9), (6, 1)].__getitem__)
    monkeypatch.setattr(gpu, "platform", SimpleNamespace(system=str, release=str))
    gpu.prepare_process.__wrapped__()
    assert torch.backends.cudnn.version()


def test_generation_that_is_not_finite_even_in_float32_is_an_error():
    with pretend_gpu(has_bfloat16=False):
        engine, _ = loaded(layer(np.nan), precision="fast")
        with pytest.raises(FloatingPointError):
            engine.run_checked(lambda: check_finite(engine.module(torch.ones(4, device="cuda"))))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_exact_is_exact_whatever_the_program_has_set(device, monkeypatch):
    operations = [torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.mkldnn.matmul]
    seen = []

    def forward(rows):
        seen.extend(operation.fp32_precision for operation in operations)
        return rows

    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    with pretend_gpu():
        loaded(Adapted(layer(), forward), device)[0](ROWS[:1])
    assert seen == ["ieee"] * 3
    assert [operation.fp32_precision for operation in operations] == ["tf32"] * 3
    monkeypatch.undo()
    assert torch.backends.cuda.matmul.fp32_precision == "none"


def test_a_model_that_does_not_fit_is_told_the_ways_on():
    with pretend_gpu(memory=40):
        with pytest.raises(InputError, match=r"does not fit on the GPU.*`precision='fast'`.*`device='cpu'`"):
            loaded(layer())
        assert loaded(layer(), precision="fast")[0](ROWS[:2]).shape == (2, 4)


def test_nothing_is_handed_to_triton_and_windows_may_not_spill(monkeypatch):
    fractions = []
    native = getattr(torch.backends, "python_native", None)
    monkeypatch.setattr(gpu.platform, "release", lambda: "6.6.87.2-microsoft-standard-WSL2")
    with pretend_gpu(), monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "mem_get_info", lambda: (6, 8))
        patch.setattr(torch.cuda, "set_per_process_memory_fraction", fractions.append)
        gpu.prepare_process.__wrapped__()
    assert fractions == [0.75]
    assert native is None or not native.triton.enabled


def test_apples_gpu_runs_a_network_that_passes_its_check(own_cache):
    with pretend_gpu("mps"):
        compute, use = loaded(layer(), "mps")
        assert_close(compute(ROWS), ROWS.sum(1, keepdims=True).repeat(4, 1))
    assert use == EngineUse("torch", "exact", device="mps")


@pytest.mark.parametrize(
    ("change", "reason"),
    [(lambda rows: rows + rows.is_mps, "its rows differ"), (lambda rows: rows.double(), "support float64")],
)
def test_a_network_that_apples_gpu_gets_wrong_runs_on_the_cpu(own_cache, change, reason):
    linear = layer()
    with pretend_gpu("mps"):
        compute, use = loaded(Adapted(linear, lambda rows: change(linear(rows))), "mps")
        assert_close(compute(ROWS), ROWS.sum(1, keepdims=True).repeat(4, 1))
    assert use.device == "cpu"
    assert reason in use.reason
