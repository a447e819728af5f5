"""The kernels in which each channel keeps to itself. Each counts the output pixels of all items."""

import math

from llvmlite import ir

from featurize.engines.cpu.kernels.emitter import Emitter, Value
from featurize.engines.cpu.kernels.gated import activate
from featurize.engines.graph.steps import Step
from featurize.engines.target import Target

MAX_VECTORS = 6  # of a pixel at once. Each takes two registers


def write_window(module: ir.Module, name: str, step: Step, target: Target) -> None:
    """A pool or a depthwise convolution. Each line of a window is summed by itself, so a large mean stays precise."""
    emit = Emitter(module, name, arrays=7, lanes=target.lanes)
    source, out, _, weights, bias, table, zeros = emit.arrays
    vectors = max(count for count in range(1, MAX_VECTORS + 1) if step.out_channels % (count * emit.lanes) == 0)
    offsets = range(0, vectors * emit.lanes, emit.lanes)
    taps = math.prod(step.kernel)
    join = emit.maximum if step.kind == "max" else emit.add
    nothing = emit.constant(-math.inf if step.kind == "max" else 0)

    def join_tap(partial: Value, value: Value, tap: Value, channel: Value) -> Value:
        if step.kind != "depthwise":
            return join(partial, value)
        return emit.multiply_add(value, emit.load(weights, emit.affine(tap, step.out_channels, channel)), partial)

    with emit.loop(0, emit.count) as row:
        item, position = emit.divmod(row, step.positions)
        image = emit.at(source, item, math.prod(step.in_shape))
        entries = emit.at(table, position, taps)
        with emit.loop(0, step.out_channels, vectors * emit.lanes) as first:
            channels = [emit.affine(first, plus=offset) for offset in offsets]
            totals = [emit.variable(nothing) for _ in offsets]
            with emit.loop(0, taps, step.kernel[-1]) as line:
                partials = [emit.variable(nothing) for _ in offsets]
                with emit.loop(line, emit.affine(line, plus=step.kernel[-1])) as tap:
                    pixel = emit.look_up(entries, tap, image, zeros)
                    for channel, partial in zip(channels, partials):
                        emit.assign(partial, join_tap(emit.value_of(partial), emit.load(pixel, channel), tap, channel))
                for total, partial in zip(totals, partials):
                    emit.assign(total, join(emit.value_of(total), emit.value_of(partial)))
            for channel, total in zip(channels, totals):
                value = emit.value_of(total)
                if step.kind == "average":
                    value = emit.multiply(value, emit.constant(1 / taps))
                elif step.kind == "depthwise":
                    value = activate(emit, emit.add(value, emit.load(bias, channel)), step.activation)
                emit.store(value, out, emit.affine(row, step.out_channels, channel))
    emit.finish()


def write_elementwise(module: ir.Module, name: str, step: Step, target: Target) -> None:
    """A sum, a scaling or an activation that no convolution has taken over."""
    emit = Emitter(module, name, arrays=3, lanes=target.lanes)
    source, out, other = emit.arrays
    with emit.loop(0, emit.count) as row:
        item, _ = emit.divmod(row, step.positions)
        with emit.loop(0, step.out_channels, emit.lanes) as channel:
            place = emit.affine(row, step.out_channels, channel)
            value = emit.load(source, place)
            if step.combine == "add":
                value = emit.add(value, emit.load(other, place))
            elif step.combine == "scale":
                value = emit.multiply(value, emit.load(other, emit.affine(item, step.out_channels, channel)))
            emit.store(activate(emit, value, step.activation), out, place)
    emit.finish()
