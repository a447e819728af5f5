"""Frozen linear layers in training."""

import copy

import pytest
import torch

from featurize.engines.cpu.frozen import with_frozen_products
from featurize.engines.target import Target


@pytest.mark.parametrize(("bits", "tolerance"), [(8, 0.03), (16, 0.002)])
def test_outputs_and_gradients_are_near_those_of_pytorch(bits, tolerance):
    torch.manual_seed(0)
    plain = torch.nn.Linear(192, 512).requires_grad_(False)
    fast = copy.deepcopy(plain)
    with_frozen_products([fast], bits)
    assert ("forward" in vars(fast)) == Target.host().has_int16_products
    inputs = torch.randn(7, 192, requires_grad=True)
    output_gradient = torch.randn(7, 512)

    def both_ways(layer):
        outputs = layer(inputs)
        return outputs, *torch.autograd.grad(outputs, inputs, output_gradient)

    for found, expected in zip(both_ways(copy.deepcopy(fast)), both_ways(plain)):
        assert (found - expected).norm() < tolerance * expected.norm()
