"""The kernel of a max-pool that no convolution has taken over."""

import functools
import math

from llvmlite import ir

from featurize.engines.cpu.kernels.emitter import Emitter
from featurize.engines.cpu.plan import Step
from featurize.engines.cpu.target import Target


def write_max_pool(module: ir.Module, name: str, step: Step, target: Target) -> None:
    """Add the kernel to the module. Its count is that of the output pixels of all items."""
    emit = Emitter(module, name, arrays=3, lanes=target.lanes)
    source, out, table = emit.arrays
    taps = math.prod(step.kernel)
    with emit.loop(0, emit.count) as row:
        item, position = emit.divmod(row, step.positions)
        image = emit.at(source, item, math.prod(step.in_shape))
        entries = emit.at(table, position, taps)
        pixels = [emit.look_up(entries, tap, image, outside=image) for tap in range(taps)]  # the table is clamped
        with emit.loop(0, step.out_channels, emit.lanes) as channel:
            largest = functools.reduce(emit.maximum, [emit.load(pixel, channel) for pixel in pixels])
            emit.store(largest, out, emit.affine(row, step.out_channels, channel))
    emit.finish()
