"""Our CPU kernels against plain PyTorch."""

import dataclasses

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.models.resnet import BasicBlock

from featurize import Runtime
from featurize.engines import racing
from featurize.engines.cpu import compiled, dense, winograd
from featurize.engines.cpu.native import Native
from featurize.engines.cpu.target import Target
from featurize.engines.runtime import IMAGENET, Normalization

pytestmark = pytest.mark.skipif(not Target.host().usable, reason="this processor has no vector multiply-add")
x86 = pytest.mark.skipif("+avx2" not in Target.host().features, reason="this processor has no AVX2")


def flat():
    shortcut = nn.Sequential(nn.Conv2d(64, 128, 1, 2), nn.BatchNorm2d(128))
    stem = [nn.Conv2d(3, 64, 5, 2, 2), nn.ReLU(), nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    blocks = [BasicBlock(64, 64), nn.MaxPool2d(3, 1, 1), BasicBlock(64, 128, 2, shortcut)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 64))


def deep():
    layers = [
        nn.Conv3d(3, 64, 3, padding=1),
        nn.ReLU(),
        nn.Conv3d(64, 64, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool3d(2),
    ]
    layers += [nn.Conv3d(64, 64, (1, 3, 3), padding=(0, 1, 1)), nn.Conv3d(64, 64, (3, 1, 1), padding=(1, 0, 0))]
    return nn.Sequential(
        *layers, nn.MaxPool3d(2, ceil_mode=True), nn.Flatten(), nn.Linear(64 * 2 * 3 * 4, 64), nn.ReLU()
    )


def seeded(build):
    torch.manual_seed(0)
    network = build().eval()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                nn.init.uniform_(tensor, 0.5, 1.5)
    return network


def plain(network, batch, colours=IMAGENET):
    pixels = (
        torch.from_numpy(batch[..., ::-1].copy() if colours.bgr else batch) - torch.tensor(colours.mean)
    ) / torch.tensor(colours.std)
    with torch.no_grad():
        return network(pixels.movedim(-1, 1).contiguous()).numpy()


def pictures(count, shape):
    return np.random.default_rng(1).integers(0, 256, (count, *shape), np.uint8)


def close(ours, theirs, tolerance=1e-4):
    assert ours.shape == theirs.shape and np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max()


@pytest.mark.parametrize("m", [2, 4, 5, 6])
def test_winograds_identity(m):
    (back, weights, forth), d, g = (
        winograd.matrices(m),
        np.random.default_rng(m).normal(size=m + 2),
        np.array([1, -2, 0.5]),
    )
    np.testing.assert_allclose(back @ ((weights @ g) * (forth @ d)), np.correlate(d, g), atol=1e-7)


# LLVM splits or widens vectors to fit, so the kernels for AVX-512 and for Arm are checked on any processor.
@pytest.mark.parametrize(("lanes", "vectors"), [(8, 2), (16, 4), (4, 4)])
@pytest.mark.parametrize(("build", "shape"), [(flat, (75, 92, 3)), (deep, (6, 10, 14, 3))], ids=["2d", "3d"])
def test_kernels_equal_pytorch(build, shape, lanes, vectors):
    network, batch, colours = seeded(build), pictures(29, shape), Normalization((9, 99, 199), (50, 60, 70), bgr=True)
    target = dataclasses.replace(Target.host(), lanes=lanes, vectors=vectors)
    native = compiled._assemble(compiled.compile_network(network, colours, shape, target), colours, shape, target)
    assert {step.kind for step in native.steps} >= {"winograd", "direct", "max"}
    close(native(batch), plain(network, batch, colours))
    np.testing.assert_array_equal(native(batch[17:18]), native(batch)[17:18])


@x86
@pytest.mark.parametrize(("lanes", "vectors"), [(8, 2), (16, 4)])
@pytest.mark.parametrize(("build", "shape"), [(flat, (75, 92, 3)), (deep, (6, 10, 14, 3))], ids=["2d", "3d"])
def test_rounded_kernels_are_near_pytorch(build, shape, lanes, vectors):
    if lanes > Target.host().lanes:
        pytest.skip("this processor has no AVX-512")
    network, batch = seeded(build), pictures(29, shape)
    target = dataclasses.replace(Target.host(), lanes=lanes, vectors=vectors)
    parts = compiled.compile_network(network, IMAGENET, shape, target, rounded=True)
    native = compiled._assemble(parts, IMAGENET, shape, target)
    assert {step.kind for step in native.steps if step.rounded} == {"winograd", "direct"}
    close(native(batch), plain(network, batch), 1e-2)
    np.testing.assert_array_equal(native(batch[17:18]), native(batch)[17:18])


def test_the_cache_is_used_and_a_damaged_one_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("FEATURIZE_CACHE", str(tmp_path))
    builds, shape = [], (32, 32, 3)

    def load():
        return Runtime().convnet(lambda: builds.append(1) or seeded(flat), IMAGENET, shape, "key")

    assert isinstance(load(), Native) and isinstance(load(), Native) and len(builds) == 1
    (weights,) = tmp_path.glob("compiled/*/weight1.npy")
    weights.write_bytes(weights.read_bytes()[:128].ljust(weights.stat().st_size, b"\0"))
    close(load()(pictures(2, shape)), plain(seeded(flat), pictures(2, shape)))
    assert len(builds) == 2


def test_other_layers_run_in_pytorch(tmp_path, monkeypatch):
    monkeypatch.setenv("FEATURIZE_CACHE", str(tmp_path))
    network = seeded(lambda: nn.Sequential(nn.Conv2d(3, 64, 3), nn.SiLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()))
    compute = Runtime().convnet(lambda: network, IMAGENET, (9, 9, 3), "key")
    assert not isinstance(compute, Native)
    close(compute(pictures(3, (9, 9, 3))), plain(network, pictures(3, (9, 9, 3))))


@pytest.mark.parametrize("rounded", [False, True])
def test_linear_layers(rounded):
    layer, x = nn.Linear(50, 128).requires_grad_(False), torch.randn(7, 50, 3).transpose(1, 2)
    close(dense._Product(layer, rounded)(x).numpy(), layer(x).numpy())


@x86
def test_rounding_suits_rows_of_any_size_and_hides_no_fault():
    torch.manual_seed(0)
    layer = nn.Linear(4096, 64, bias=False).requires_grad_(False)
    layer.weight[0], layer.weight[1], layer.weight[2] = 1, 0, torch.eye(4096)[5]
    # The first two give the largest sum and the largest value that there can be.
    x = torch.cat([layer.weight[:3], torch.randn(3, 4096) * torch.tensor([[1e-9], [1], [1e9]])])
    product = dense._Product(layer, rounded=True)
    for ours, theirs in zip(product(x).numpy(), layer(x).numpy()):
        close(ours, theirs, 3e-3)
    x[4, 7], x[5, 7] = torch.nan, torch.inf
    assert product(x).isfinite().any(1).tolist() == [True] * 4 + [False] * 2


@pytest.mark.skipif(not Target.host().has_vnni, reason="this processor has no VNNI")
def test_fast_rounds_unless_that_loses_the_answer(tmp_path, monkeypatch):
    monkeypatch.setenv("FEATURIZE_CACHE", str(tmp_path))
    monkeypatch.setattr(Target, "has_tiles", False)

    def rounds(precision, key):
        native = Runtime(precision=precision).convnet(lambda: seeded(flat), IMAGENET, (32, 32, 3), key)
        return any(step.rounded for step in native.steps)

    assert rounds("fast", "a") and not rounds("exact", "a")
    monkeypatch.setattr(compiled, "ROUNDED_TOLERANCE", 1e-9)
    assert not rounds("fast", "b")


def test_fast_takes_bfloat16_only_where_it_wins(tmp_path, monkeypatch):
    monkeypatch.setenv("FEATURIZE_CACHE", str(tmp_path))
    monkeypatch.setattr(racing, "_seconds", lambda cost, batch: cost)
    for has_it, exact, rounded, chosen in [(True, 2, 1, 1), (True, 2, 3, 2), (False, 2, 1, 2)]:
        monkeypatch.setattr(Target, "has_tiles", has_it)
        assert racing.faster_of(exact, lambda: rounded, (2, 2, 3), str(rounded)) == chosen  # noqa: B023


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
@pytest.mark.parametrize(("precision", "tolerance"), [("exact", 1e-4), ("fast", 2e-2)])
@pytest.mark.parametrize(("build", "shape"), [(flat, (75, 92, 3)), (deep, (6, 10, 14, 3))], ids=["2d", "3d"])
def test_on_a_gpu(build, shape, precision, tolerance):
    batch = pictures(9, shape)
    close(
        Runtime("cuda", precision).module(seeded(build), IMAGENET)(batch),
        plain(seeded(build), batch),
        tolerance,
    )
    assert torch.backends.cudnn.allow_tf32 == (precision == "fast")
