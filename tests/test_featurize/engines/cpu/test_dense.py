"""Our linear layers and activations against plain PyTorch."""

import dataclasses
import re

import pytest
import scipy.linalg
import torch
from torch import nn

from featurize.engines.cpu import dense
from featurize.engines.cpu.activations import GatedActivation, with_fast_activations
from featurize.engines.cpu.dense import LinearProduct, use_our_products
from featurize.engines.cpu.kernels.byte_product import SIGNS
from featurize.engines.target import Target
from test_featurize.engines.networks import assert_close, needs_avx2, needs_kernels

pytestmark = needs_kernels
TOLERANCES = {8: 4e-2, 16: 3e-3}


@pytest.fixture(params=[(8, 2, False), (16, 4, False), (8, 2, True), (16, 4, True)], ids=str)
def each_x86(request, monkeypatch):
    """Compiles for each kind of processor whose code this one can run: AVX2 or AVX-512, without VNNI or with it."""
    lanes, vectors, has_vnni = request.param
    host = Target.host()
    if not host.has_int16_products or lanes > host.lanes or has_vnni > host.has_vnni:
        pytest.skip("this processor lacks the instructions")
    features = host.features if has_vnni else re.sub(r"\+(avx\w*vnni)", r"-\1", host.features)
    target = dataclasses.replace(host, features=features, lanes=lanes, vectors=vectors)
    monkeypatch.setattr(Target, "host", lambda: target)
    monkeypatch.setattr(dense, "_kernel", dense._kernel.__wrapped__)
    monkeypatch.setattr(dense, "_byte_kernel", dense._byte_kernel.__wrapped__)


def linear(depth, width, **options):
    torch.manual_seed(0)
    return nn.Linear(depth, width, **options).requires_grad_(False)


def test_a_layer_whose_depth_fills_no_vector():
    layer = linear(50, 128)
    inputs = torch.randn(7, 50, 3).transpose(1, 2)
    assert_close(LinearProduct(layer, bits=32)(inputs).numpy(), layer(inputs).numpy())


@pytest.mark.parametrize("bits", [8, 16])
def test_rounding_suits_rows_of_any_size_and_hides_no_fault(bits, each_x86):
    layer = linear(4096, 64, bias=False)
    layer.weight[0] = 1  # with itself as the row, the largest sum that there can be
    layer.weight[1:3] = 0
    layer.weight[2, 5] = 1  # and the largest single value
    scaled_noise = torch.randn(3, 4096) * torch.tensor([[1e-9], [1], [1e9]])
    inputs = torch.cat([layer.weight[:3], scaled_noise])
    product = LinearProduct(layer, bits)
    for ours, theirs in zip(product(inputs).numpy(), layer(inputs).numpy()):
        assert_close(ours, theirs, TOLERANCES[bits])
    inputs[4, 7] = torch.nan
    inputs[5, 7] = torch.inf
    assert product(inputs).isfinite().any(1).tolist() == [True, True, True, True, False, False]


def test_no_sum_of_bytes_overflows(each_x86):
    """Sums are largest where a row equals a column, and its rotated values are all alike or crowd into a few places."""
    rotated = torch.randn(64, 256, generator=torch.Generator().manual_seed(0))
    for row, count in enumerate([1, 2, 3, 4, 8, 16, 32, 256]):
        rotated[row] = torch.arange(256) < count
        rotated[row + 8] = -rotated[row]
    layer = linear(256, 64, bias=False)
    layer.weight[:] = rotated @ torch.from_numpy(scipy.linalg.hadamard(256, "float32") * SIGNS)
    for ours, theirs in zip(LinearProduct(layer, bits=8)(layer.weight).numpy(), layer(layer.weight).numpy()):
        assert_close(ours, theirs, 3e-2)


@pytest.mark.parametrize("depth", [192, 768])
def test_8_bits_keep_the_small_channels_beside_a_large_one(depth, each_x86):
    layer = linear(depth, 128)
    layer.weight[:, 3] = 0
    inputs = torch.randn(415, depth)
    inputs[:, 3] = 100  # without the rotation, the rows would be a fifth off
    product = LinearProduct(layer, bits=8)
    rows = product(inputs)
    assert_close(rows.numpy(), layer(inputs).numpy(), 0.1)
    assert torch.equal(product(inputs[300:301]), rows[300:301]), "a row depends on its batch"


@needs_avx2
def test_each_layer_gets_the_narrowest_product_that_suits_it():
    network = nn.Sequential(linear(256, 256), linear(272, 256), linear(8, 64))
    use_our_products(network, fewest_bits=8)
    assert [getattr(layer.forward, "bits", None) for layer in network] == [8, 16, None]


def test_activations_equal_pytorchs():
    from transformers.activations import ACT2FN

    values = torch.cat([torch.linspace(-100, 100, 4092), torch.tensor([0, 1e-20, 1e9, torch.nan])])
    for layer in (nn.GELU("tanh"), ACT2FN["gelu_pytorch_tanh"], ACT2FN["gelu_new"], ACT2FN["quick_gelu"]):
        expected = layer(values.double()).float()
        with_fast_activations(layer)
        assert isinstance(layer.forward, GatedActivation)
        torch.testing.assert_close(layer(values), expected, rtol=1e-6, atol=1e-6, equal_nan=True)
        torch.testing.assert_close(layer(values[:7]), expected[:7], rtol=1e-6, atol=1e-6)
