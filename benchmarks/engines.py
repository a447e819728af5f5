"""Our CPU kernels against other engines, on one core, and each network's share of the core's arithmetic peak.

ONNX Runtime, OpenVINO and ncnn (with pnnx) are tried where they are installed; none is a dependency.
"""

import argparse
import contextlib
import importlib.util
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}

import numpy as np
import torch
from llvmlite import ir
from measure import machine

from featurize.engines.cpu.kernels.emitter import Emitter
from featurize.engines.graph.steps import Step
from featurize.engines.interface import NetworkSpec, load_on
from featurize.engines.target import Target, call
from featurize.extractors import extractor_class
from featurize.extractors.base import PictureExtractor

Run = Callable[[], object]
PEAK_CHAINS = 12  # enough independent sums to hide a multiply-add's latency
PEAK_STEPS = 50_000_000


def best_seconds(run: Run, repeats: int = 2) -> float:
    """The least CPU time of a few runs, after one to warm up."""
    run()
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        run()
        seconds.append(time.process_time() - start)
    return min(seconds)


def measure_peak() -> float:
    """Multiplications a second, from a loop of independent multiply-adds that touches no memory."""
    target = Target.host()
    module = ir.Module()
    emit = Emitter(module, "peak", arrays=1, lanes=target.lanes)
    (values,) = emit.arrays
    factor = emit.load(values)
    sums = [emit.variable(emit.load(values, chain * emit.lanes)) for chain in range(PEAK_CHAINS)]
    with emit.loop(0, emit.count):
        for total in sums:
            emit.assign(total, emit.multiply_add(factor, factor, emit.value_of(total)))
    for chain, total in enumerate(sums):
        emit.store(emit.value_of(total), values, chain * emit.lanes)
    emit.finish()
    kernel = target.link(target.compile(module))("peak")
    zeros = np.zeros(PEAK_CHAINS * target.lanes, np.float32)
    return PEAK_STEPS * len(zeros) / best_seconds(lambda: call(kernel, PEAK_STEPS, zeros), repeats=5)


def onnx_file(network: torch.nn.Module, inputs: torch.Tensor) -> str:
    torch.onnx.export(network, (inputs,), "network.onnx", dynamo=False, input_names=["inputs"])
    return "network.onnx"


def onnxruntime(network: torch.nn.Module, inputs: torch.Tensor) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(onnx_file(network, inputs), options)
    return lambda: session.run(None, {"inputs": inputs.numpy()})


def openvino(network: torch.nn.Module, inputs: torch.Tensor) -> Run:
    sys.modules["openvino_telemetry"] = None  # OpenVINO then sends nothing
    import openvino

    options = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(onnx_file(network, inputs), "CPU", options)
    return lambda: model(inputs.numpy())


def ncnn(network: torch.nn.Module, inputs: torch.Tensor) -> Run:
    import ncnn
    import pnnx

    torch.jit.trace(network, inputs).save("network.pt")
    shape = ",".join(map(str, inputs.shape))
    converter = Path(pnnx.__file__).with_name("pnnx")
    subprocess.run([converter, "network.pt", f"inputshape=[{shape}]", "fp16=0"], capture_output=True, check=True)
    net = ncnn.Net()
    net.opt.num_threads = 1
    net.opt.use_fp16_storage = False
    net.opt.use_fp16_packed = False
    net.load_param("network.ncnn.param")
    net.load_model("network.ncnn.bin")

    def run() -> object:
        extractor = net.create_extractor()
        extractor.input("in0", ncnn.Mat(inputs[0].numpy()).clone())
        return extractor.extract("out0")

    return run


def eager(network: torch.nn.Module, inputs: torch.Tensor) -> Run:
    return lambda: network(inputs)


def inductor(network: torch.nn.Module, inputs: torch.Tensor) -> Run:
    return eager(torch.compile(network, options={"freezing": True}), inputs)


ENGINES = {engine.__name__: engine for engine in (eager, onnxruntime, openvino, ncnn, inductor)}


def multiplications_done(step: Step) -> int:
    if step.kind != "winograd":
        return step.multiplications
    return math.prod(step.grid) * math.prod(step.tile_in) * step.in_channels * step.out_channels


def compare(name: str, extractor: PictureExtractor, engines: list[str], peak: float) -> None:
    shape = extractor.needs().shape
    spec = NetworkSpec(extractor.network, extractor.network_key(), shape, extractor.normalization())
    ours = load_on("kernels", spec, "exact")
    batch = np.zeros((12 if extractor.frames_per_window() else 24, *shape), np.uint8)
    seconds = best_seconds(lambda: ours(batch)) / len(batch)
    share = sum(map(multiplications_done, ours.steps)) / seconds / peak
    direct_share = sum(step.multiplications for step in ours.steps) / seconds / peak
    print(f"{name}: ours {seconds * 1e3:.0f} ms; {share:.0%} of peak ({direct_share:.0%} as direct convolution)")
    for engine in engines:
        inputs = torch.randn(1, *shape).movedim(-1, 1).contiguous()
        run = ENGINES[engine](extractor.network(), inputs)
        print(f"  {engine}: {best_seconds(run) / seconds:.2f}x our time", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="from `usual_way.py weights`")
    parser.add_argument("--engines", nargs="*", choices=ENGINES, default=list(ENGINES))
    arguments = parser.parse_args()
    installed = [name for name in arguments.engines if name in ("eager", "inductor") or importlib.util.find_spec(name)]
    weights = arguments.weights.absolute()
    extractors = {name: extractor_class(name)(weights=str(weights / f"{name}.pth")) for name in ("vgg16", "c3d")}
    extractors["resnet50"] = extractor_class("timm")(model="resnet50.a1_in1k")

    peak = measure_peak()
    print(f"{machine()}; one core's peak is {2 * peak / 1e9:.0f} GFLOP/s")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), torch.no_grad():
        for name, extractor in extractors.items():
            compare(name, extractor, installed, peak)


if __name__ == "__main__":
    main()
