"""The oneDNN engine against plain PyTorch."""

import numpy as np
import pytest
import torch
from torch import nn

from featurize.engines.interface import IMAGENET, EngineUse, NetworkSpec, load_on
from featurize.engines.onednn import packed
from featurize.engines.onednn.graph import FusedNetwork
from featurize.engines.tapping import Tap, Tapped
from featurize.engines.target import Target
from test_featurize.engines.networks import CONVOLUTIONAL, assert_close, pictures, plain, seeded

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")
TOLERANCES = {"exact": 1e-4, "fast": 5e-2}
TOKENS = np.random.default_rng(0).normal(size=(3, 5, 32)).astype("f4")


def in_float32(operation):
    """One of oneDNN's operations as it is for bfloat16, where all tensors must have that type."""

    def emulated(*arguments):
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        assert {tensor.dtype for tensor in tensors} == {torch.bfloat16}
        return operation(*[each.float() if isinstance(each, torch.Tensor) else each for each in arguments]).bfloat16()

    return emulated


class EmulatedBfloat16:
    def __init__(self):
        self._linear_pointwise = in_float32(torch.ops.mkldnn._linear_pointwise)
        self._convolution_pointwise = in_float32(torch.ops.mkldnn._convolution_pointwise)
        self._convolution_pointwise.binary = in_float32(torch.ops.mkldnn._convolution_pointwise.binary)
        self._reorder_linear_weight = self._reorder_convolution_weight = lambda weight, *_: weight


@pytest.fixture(params=["exact", "fast"])
def precision(request, monkeypatch):
    """oneDNN has bfloat16 only on some processors. On the others, all that surrounds its operations still runs."""
    if request.param == "fast" and not Target.host().has_bfloat16:
        monkeypatch.setattr(Target, "has_bfloat16", True)
        monkeypatch.setattr(packed, "operations", EmulatedBfloat16())
    return request.param


@CONVOLUTIONAL
def test_a_traced_network_equals_pytorch(build, shape, precision):
    network = seeded(build)
    compute = load_on("onednn", NetworkSpec(lambda: network, "key", shape, IMAGENET), precision)
    assert isinstance(compute.module, FusedNetwork)
    assert compute.use == EngineUse("onednn", precision)
    for count in (3, 1):  # the weights are packed for the first
        batch = pictures(count, shape)
        assert_close(compute(batch), plain(network, batch), TOLERANCES[precision])


class Block(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.fc1 = nn.Linear(32, 64)
        self.act = activation
        self.fc2 = nn.Linear(64, 32, bias=False)

    def forward(self, tokens):
        return tokens + self.fc2(self.act(self.fc1(self.norm(tokens))))


def check_tokens(network, precision):
    with torch.no_grad():
        expected = network(torch.from_numpy(TOKENS))
    rows = load_on("onednn", NetworkSpec(lambda: network, "key", TOKENS.shape[1:]), precision)(TOKENS)
    for ours, theirs in zip(rows, expected):
        assert_close(ours, theirs.numpy(), TOLERANCES[precision])


@pytest.mark.parametrize("activation", [nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.ReLU()], ids=str)
def test_an_mlps_activation_is_fused(activation, precision):
    block = seeded(lambda: Block(activation))
    check_tokens(block, precision)
    assert block.fc1.forward.activation != "none"
    assert block(torch.from_numpy(TOKENS)).dtype == torch.float32, "code outside autocast met bfloat16"
    del activation.forward


def test_a_gated_mlp_is_not_fused(precision):
    from timm.layers import GluMlp

    check_tokens(seeded(lambda: GluMlp(32, 64)), precision)


def test_an_activation_stays_where_its_input_is_tapped_or_it_serves_two_layers(precision):
    taps = [Tap("fc1", (5, 64), channel_axis=1), Tap()]
    check_tokens(Tapped(seeded(lambda: Block(nn.GELU())), taps), precision)
    shared = nn.GELU()
    check_tokens(seeded(lambda: nn.Sequential(Block(shared), shared)), precision)
