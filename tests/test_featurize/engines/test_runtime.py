"""Which engine and precision really run, and what they do among threads and after a fork."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from featurize.engines import trial
from featurize.engines.cpu.dense import LinearProduct
from featurize.engines.runtime import EngineUse
from featurize.engines.target import Target
from test_featurize.engines.networks import (
    CONVOLUTIONAL,
    EXACT_KERNELS,
    TINY_SHAPE,
    assert_close,
    load,
    needs_avx2,
    needs_kernels,
    pictures,
    plain,
    seeded,
    tiny_network,
)

pytestmark = [needs_kernels, pytest.mark.usefixtures("own_cache")]
BATCH = pictures(3, TINY_SHAPE)
VECTORS = np.random.default_rng(0).normal(size=(200, 256)).astype("f4")


def use_of(build=tiny_network, tolerance=1e-4, **settings):
    """How the network runs, once its rows have proved right."""
    compute, use = load(build, **settings)
    assert_close(compute(BATCH), plain(build(), BATCH), tolerance)
    return use


def linear_network():
    return seeded(lambda: nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 256)))


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("engine", ["kernels", "onednn", "torch"])
def test_what_was_asked_for_needs_no_reason(engine):
    assert use_of(engine=engine) == EngineUse(engine, "exact")


def test_an_engine_that_lacks_a_layer_is_passed_over_and_the_layer_is_named_each_time():
    for _ in range(2):
        use = use_of(lambda: tiny_network(nn.Tanh), engine="kernels")
        assert use == EngineUse("torch", "exact", "kernels was passed over at exact, because it has no step for tanh")


def test_a_network_whose_rows_are_maps_keeps_their_shape():
    assert use_of(lambda: tiny_network()[:-2], engine="kernels") == EXACT_KERNELS


@needs_avx2
def test_fast_rounds():
    assert use_of(precision="fast", engine="kernels", tolerance=1e-2) == EngineUse("kernels", "fast")


@needs_avx2
def test_fast_is_exact_where_rounding_loses_the_answer(monkeypatch):
    monkeypatch.setitem(trial.TOLERANCES, "fast", 1e-9)
    reason = "kernels was passed over at fast, because its rows differ from PyTorch's by more than 1e-09"
    assert use_of(precision="fast", engine="kernels") == EngineUse("kernels", "exact", reason)


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_fast_is_exact_on_a_processor_without_16_bit_arithmetic(monkeypatch, engine):
    monkeypatch.setattr(Target, "has_int16_products", False)
    monkeypatch.setattr(Target, "has_bfloat16", False)
    use = use_of(precision="fast", engine=engine)
    assert use.precision == "exact"
    assert "this processor has no" in use.reason


def test_fast_takes_bfloat16_in_pytorch(monkeypatch):
    monkeypatch.setattr(Target, "has_bfloat16", True)
    assert use_of(precision="fast", engine="torch", tolerance=3e-2) == EngineUse("torch", "fast")
    with pytest.raises(AssertionError):
        use_of(precision="fast", engine="torch", tolerance=1e-5)


@needs_avx2
def test_fast_linear_layers_give_the_same_rounded_rows_on_any_number_of_threads(two_threads):
    compute, use = load(linear_network, (256,), None, precision="fast", engine="kernels")
    rows = compute(VECTORS)
    exact = linear_network()(torch.from_numpy(VECTORS)).detach().numpy()
    assert use == EngineUse("kernels", "fast")
    assert 1e-5 < np.abs(rows - exact).max() < 5e-2
    torch.set_num_threads(1)
    np.testing.assert_array_equal(compute(VECTORS), rows)


def test_the_kernels_give_the_same_rows_on_any_number_of_threads(two_threads):
    compute, _ = load(tiny_network, engine="kernels")
    rows = compute(BATCH)
    assert_close(rows, plain(tiny_network(), BATCH))
    torch.set_num_threads(1)
    np.testing.assert_array_equal(compute(BATCH), rows)


def test_packed_weights_follow_their_layers_names():
    def declared_in_order(*names):
        layers = dict(zip("ab", linear_network()[::2]))
        network = nn.ModuleDict({name: layers[name] for name in names})
        network.forward = lambda rows: network["b"](network["a"](rows))
        return load(lambda: network, (256,), None, engine="kernels")[0](VECTORS)

    np.testing.assert_array_equal(declared_in_order("a", "b"), declared_in_order("b", "a"))


def test_a_later_process_packs_no_weights(monkeypatch):
    rows = load(linear_network, (256,), None, engine="kernels")[0](VECTORS)
    monkeypatch.delattr(LinearProduct, "packed_weight")
    np.testing.assert_array_equal(load(linear_network, (256,), None, engine="kernels")[0](VECTORS), rows)


@pytest.mark.parametrize("engine", ["kernels", "onednn", "torch"])
def test_threads_that_share_a_network_get_the_rows_of_one_thread(engine):
    shape = (64, 64, 3)
    compute, _ = load(tiny_network, shape, engine=engine)
    batches = [pictures(8, shape, seed) for seed in range(24)]
    alone = [compute(batch) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(compute, batches)), alone, atol=1e-6)


def test_a_network_runs_while_another_thread_traces_one():
    running, _ = load(tiny_network, engine="torch")
    results = []

    class Meanwhile(nn.Module):
        def forward(self, maps):
            with ThreadPoolExecutor(1) as pool:
                results.append(pool.submit(running, BATCH).result())
            return maps

    assert use_of(lambda: nn.Sequential(Meanwhile(), tiny_network()), engine="kernels") == EXACT_KERNELS
    for result in results:
        assert_close(result, plain(tiny_network(), BATCH))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_networks_that_have_run_on_several_threads_work_after_a_fork(two_threads):
    shape = (64, 64, 3)
    batch = pictures(8, shape)
    cases = [(load(tiny_network, shape, engine=engine)[0], batch) for engine in ("kernels", "onednn", "torch")]
    cases.append((load(linear_network, (256,), None, precision="fast")[0], VECTORS))
    expected = [compute(inputs) for compute, inputs in cases]

    def run_again():
        for (compute, inputs), rows in zip(cases, expected):
            assert_close(compute(inputs), rows, 1e-2)

    child = multiprocessing.get_context("fork").Process(target=run_again)
    child.start()
    child.join(60)
    status = child.exitcode
    child.kill()
    assert status == 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
@pytest.mark.parametrize(("precision", "tolerance"), [("exact", 1e-4), ("fast", 2e-2)])
@CONVOLUTIONAL
def test_on_a_gpu(build, shape, precision, tolerance):
    compute, use = load(lambda: seeded(build), shape, device="cuda", precision=precision)
    batch = pictures(9, shape)
    assert_close(compute(batch), plain(seeded(build), batch), tolerance)
    assert use == EngineUse("torch", precision, device="cuda")
