"""Our CPU kernels against other engines, on one core, and each network's share of the core's arithmetic peak.

ONNX Runtime, OpenVINO and ncnn (with pnnx) are tried where they are installed; none is a dependency.
"""

import argparse
import importlib.util
import math
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}

import numpy as np
import torch
from llvmlite import ir
from measure import machine

from featurize import Runtime
from featurize.engines.cpu.kernels.emitter import Emitter
from featurize.engines.cpu.target import Target, call
from featurize.extractors import extractor_class

Run = Callable[[], object]


def best_seconds(run: Run, repeats: int = 2) -> float:
    found = []
    for _ in range(repeats + 1):
        start = time.process_time()
        run()
        found.append(time.process_time() - start)
    return min(found[1:])


def peak() -> float:
    """Multiplications a second, from a loop of independent multiply-adds that touches no memory."""
    target, module, chains, steps = Target.host(), ir.Module(), 12, 50_000_000
    e = Emitter(module, "peak", 1, target.lanes)
    factor, sums = e.load(e.arrays[0]), [e.variable(e.load(e.arrays[0], n * e.lanes)) for n in range(chains)]
    with e.loop(0, e.count):
        for total in sums:
            e.b.store(e.fma(factor, factor, e.b.load(total)), total)
    for n, total in enumerate(sums):
        e.store(e.b.load(total), e.arrays[0], n * e.lanes)
    e.finish()
    kernel = target.link(target.compile(module))("peak")
    return steps * chains * target.lanes / best_seconds(lambda: call(kernel, steps, np.zeros(256, "f4")), 5)


def onnx_file(network: torch.nn.Module, x: torch.Tensor) -> str:
    torch.onnx.export(network, (x,), "network.onnx", dynamo=False, input_names=["x"])
    return "network.onnx"


def onnxruntime(network: torch.nn.Module, x: torch.Tensor) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(onnx_file(network, x), options)
    return lambda: session.run(None, {"x": x.numpy()})


def openvino(network: torch.nn.Module, x: torch.Tensor) -> Run:
    import openvino

    options = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(onnx_file(network, x), "CPU", options)
    return lambda: model(x.numpy())


def ncnn(network: torch.nn.Module, x: torch.Tensor) -> Run:
    import subprocess

    import ncnn
    import pnnx

    torch.jit.trace(network, x).save("network.pt")
    shape = ",".join(map(str, x.shape))
    subprocess.run(
        [Path(pnnx.__file__).with_name("pnnx"), "network.pt", f"inputshape=[{shape}]", "fp16=0"],
        capture_output=True,
        check=True,
    )
    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_fp16_storage, net.opt.use_fp16_packed = 1, False, False
    net.load_param("network.ncnn.param")
    net.load_model("network.ncnn.bin")

    def run() -> object:
        extractor = net.create_extractor()
        extractor.input("in0", ncnn.Mat(x[0].numpy()).clone())
        return extractor.extract("out0")

    return run


def eager(network: torch.nn.Module, x: torch.Tensor) -> Run:
    return lambda: network(x)


def inductor(network: torch.nn.Module, x: torch.Tensor) -> Run:
    return eager(torch.compile(network, options={"freezing": True}), x)


if __name__ == "__main__":
    engines = {engine.__name__: engine for engine in (eager, onnxruntime, openvino, ncnn, inductor)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="from `usual_way.py weights`")
    parser.add_argument("--engines", nargs="*", choices=engines, default=list(engines))
    given = parser.parse_args()
    networks = {
        name: extractor_class(name)(weights=str(given.weights.absolute() / f"{name}.pth")) for name in ("vgg16", "c3d")
    }
    networks["resnet50"] = extractor_class("timm")(model="resnet50.a1_in1k")
    most = peak()
    print(f"{machine()}; one core's peak is {2 * most / 1e9:.0f} GFLOP/s")
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        os.chdir(scratch)
        for name, extractor in networks.items():
            shape = extractor.needs().shape
            ours, batch = extractor.load(Runtime()), np.zeros((12 if name == "c3d" else 24, *shape), np.uint8)
            seconds = best_seconds(lambda: ours(batch)) / len(batch)  # noqa: B023
            plain = sum(step.multiplications for step in ours.steps)
            tiled = [step for step in ours.steps if step.tile]
            done = plain + sum(
                math.prod((*s.grid, *s.tile_in, s.in_shape[-1], s.out_shape[-1])) - s.multiplications for s in tiled
            )
            print(
                f"{name}: ours {seconds * 1e3:.0f} ms; {done / seconds / most:.0%} of peak"
                f" ({plain / seconds / most:.0%} as direct convolution)"
            )
            for engine in given.engines:
                if engine in ("eager", "inductor") or importlib.util.find_spec(engine):
                    run = engines[engine](extractor.network(), torch.randn(1, *shape).movedim(-1, 1).contiguous())
                    print(f"  {engine}: {best_seconds(run) / seconds:.2f}x our time", flush=True)
