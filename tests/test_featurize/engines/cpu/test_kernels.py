"""Our CPU kernels against plain PyTorch."""

import dataclasses

import numpy as np
import pytest

from featurize.engines.cpu.kernels import winograd
from featurize.engines.cpu.lowering import lower
from featurize.engines.cpu.native import Native
from featurize.engines.graph.tracing import trace
from featurize.engines.runtime import Normalization
from featurize.engines.target import Target
from test_featurize.engines.networks import (
    CONVOLUTIONAL,
    assert_close,
    needs_avx2,
    needs_kernels,
    pictures,
    plain,
    seeded,
)

pytestmark = needs_kernels
NORMALIZATION = Normalization((9, 99, 199), (50, 60, 70), bgr=True)
REGISTERS = {"avx2": (8, 2), "avx512": (16, 4), "arm": (4, 4)}  # lanes and vectors


@pytest.mark.parametrize("outputs", winograd.POINTS)
def test_winograds_identity(outputs):
    transforms = winograd.transforms(outputs)
    signal = np.random.default_rng(outputs).normal(size=outputs + 2)
    taps = np.array([1, -2, 0.5])
    ours = transforms.output @ ((transforms.weight @ taps) * (transforms.input @ signal))
    np.testing.assert_allclose(ours, np.correlate(signal, taps), atol=1e-7)


def check_kernels(build, shape, registers, rounded, tolerance):
    """Gives the steps."""
    lanes, vectors = REGISTERS[registers]
    target = dataclasses.replace(Target.host(), lanes=lanes, vectors=vectors)
    network = seeded(build)
    native = Native(lower(trace(network, (3, *shape[:-1])), target, rounded), NORMALIZATION, target)
    batch = pictures(29, shape)
    rows = native(batch)
    assert_close(rows, plain(network, batch, NORMALIZATION), tolerance)
    np.testing.assert_array_equal(native(batch[17:18]), rows[17:18], "a row depends on its batch")
    return native.steps


# LLVM splits or widens vectors to fit, so the kernels for AVX-512 and for Arm are checked on any processor.
@pytest.mark.parametrize("registers", REGISTERS)
@CONVOLUTIONAL
def test_kernels_equal_pytorch(build, shape, registers):
    steps = check_kernels(build, shape, registers, rounded=False, tolerance=1e-4)
    assert {step.kind for step in steps} >= {"winograd", "direct", "max"}


@needs_avx2
@pytest.mark.parametrize("registers", ["avx2", "avx512"])
@CONVOLUTIONAL
def test_rounded_kernels_are_near_pytorch(build, shape, registers):
    if registers == "avx512" and "+avx512bw" not in Target.host().features:
        pytest.skip("this processor has no AVX-512")
    steps = check_kernels(build, shape, registers, rounded=True, tolerance=1e-2)
    assert {step.kind for step in steps if step.rounded} == {"winograd", "direct"}
