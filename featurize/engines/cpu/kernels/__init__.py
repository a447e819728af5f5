"""The CPU kernels, written out as LLVM IR for one step's exact sizes."""

from collections.abc import Sequence

from llvmlite import ir

from featurize.engines.cpu.kernels.channelwise import write_elementwise, write_window
from featurize.engines.cpu.kernels.direct import DirectConvolution, direct_scratch_size
from featurize.engines.cpu.kernels.tiled import TiledConvolution, tiled_scratch_sizes
from featurize.engines.graph.steps import Step
from featurize.engines.target import Target

NUMPY_KINDS = ("input", "pad", "concat", "gather")  # these only copy, and have no kernel


def kernel_name(step: Step) -> str:
    """Steps of the same sizes share a kernel."""
    sizes = (step.in_shape, step.out_shape, step.kernel, step.stride, step.padding, step.tile, step.pool)
    flags = (step.activation, step.combine, step.rounded)
    size_names = ["x".join(map(str, size)) for size in sizes]
    return "_".join([step.kind, *size_names, *map(str, flags)])


def scratch_sizes(step: Step, target: Target) -> tuple[int, int]:
    """The floats of scratch space that a step needs before and after its product."""
    if step.kind == "winograd":
        return tiled_scratch_sizes(step, target.for_width(step.out_channels))
    if step.kind == "direct":
        return direct_scratch_size(step, target.for_width(step.out_channels)), 0
    return 0, 0


def compile_steps(steps: Sequence[Step], target: Target) -> bytes:
    """An object file with a kernel for each step."""
    module = ir.Module()
    for name, step in {kernel_name(step): step for step in steps}.items():
        if step.kind == "direct":
            DirectConvolution(module, name, step, target.for_width(step.out_channels)).write()
        elif step.kind == "winograd":
            TiledConvolution(module, name, step, target.for_width(step.out_channels)).write()
        elif step.kind == "elementwise":
            write_elementwise(module, name, step, target)
        else:
            write_window(module, name, step, target)
    return target.compile(module)
