"""Activations: those that end a step, and x * sigmoid(x * (a + b x²)) as a kernel of its own.

The tanh form of GELU is that function, and so is CLIP's quick GELU.
"""

import math

from llvmlite import ir

from featurize.engines.cpu.kernels.emitter import ROUNDING_OFFSET, Emitter, Value
from featurize.engines.target import Target

NAME = "gated"
MAX_EXPONENT = 60  # beyond this the gate is 0 or 1, and subnormal results would be slow
TO_EXPONENT = -math.log2(math.e)  # sigmoid(y) = 1 / (1 + 2^(-y log2 e))
TAYLOR_TERMS = 7  # give 2^f to float32's precision, for f within ±0.5


def activate(emit: Emitter, value: Value, activation: str | None) -> Value:
    """Apply a step's activation to a vector."""
    if activation is None:
        return value
    if activation == "relu":
        return emit.relu(value)
    denominator = emit.add(_exp2(emit, emit.multiply(value, emit.constant(TO_EXPONENT))), emit.constant(1))
    return emit.builder.fdiv({"silu": value, "sigmoid": emit.constant(1)}[activation], denominator)


def write_gated(module: ir.Module, linear: float, cubic: float, target: Target) -> None:
    """Its arrays are the source and the result, and its count is that of their values, in whole vectors."""
    emit = Emitter(module, NAME, arrays=2, lanes=target.lanes)
    source, out = emit.arrays
    with emit.loop(0, emit.count, emit.lanes) as position:
        value = emit.load(source, position)
        square = emit.multiply(value, value)
        slope = emit.multiply_add(square, emit.constant(TO_EXPONENT * cubic), emit.constant(TO_EXPONENT * linear))
        denominator = emit.add(_exp2(emit, emit.multiply(value, slope)), emit.constant(1))
        emit.store(emit.builder.fdiv(value, denominator), out, position)
    emit.finish()


def _exp2(emit: Emitter, exponent: Value) -> Value:
    """2^whole, which is built from its bits, times a series for 2^fraction."""
    exponent = emit.clamp(exponent, MAX_EXPONENT)
    shifted = emit.add(exponent, emit.constant(ROUNDING_OFFSET))
    fraction = emit.subtract(exponent, emit.subtract(shifted, emit.constant(ROUNDING_OFFSET)))
    series = emit.constant(0)
    for power in reversed(range(TAYLOR_TERMS)):
        series = emit.multiply_add(series, fraction, emit.constant(math.log(2) ** power / math.factorial(power)))
    return emit.times_power_of_two(series, shifted)
