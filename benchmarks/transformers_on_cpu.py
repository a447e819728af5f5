"""A Transformer on one core: our engine beside PyTorch, ONNX Runtime and OpenVINO, in float32 and in 8 bits.

ONNX Runtime (with onnx) and OpenVINO (with nncf) are tried where they are installed; none is a dependency.
To keep all of them to AVX2, set ATEN_CPU_CAPABILITY=avx2, ONEDNN_MAX_CPU_ISA=AVX2 and MKL_ENABLE_INSTRUCTIONS=AVX2.
ONNX Runtime has no such setting.
"""

import argparse
import contextlib
import functools
import importlib.util
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}

import numpy as np
import torch
from measure import machine
from precision import spread_inputs

import featurize

Network = Callable[[np.ndarray], np.ndarray]  # from a batch of uint8 frames to their rows
BATCH_SIZE = 4
ROUNDS = 2


class Engines:
    """Each public method gives the extractor's network on one engine."""

    def __init__(self, extractor: featurize.Extractor, frames: np.ndarray) -> None:
        self.extractor = extractor
        self.frames = frames

    def _pixels(self, frames: np.ndarray) -> np.ndarray:
        normalization = self.extractor.normalization()
        pixels = (frames - normalization.mean) / normalization.std
        return np.ascontiguousarray(np.moveaxis(pixels, -1, 1), np.float32)

    def _in_pytorch(self, network: torch.nn.Module) -> Network:
        return lambda frames: network(torch.from_numpy(self._pixels(frames))).numpy()

    @functools.cached_property
    def _onnx_file(self) -> str:
        example = torch.from_numpy(self._pixels(self.frames[:BATCH_SIZE]))
        torch.onnx.export(self.extractor.network(), (example,), "float.onnx", dynamo=False, input_names=["pixels"])
        return "float.onnx"

    def _in_onnxruntime(self, file: str) -> Network:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(file, options)
        return lambda frames: session.run(None, {"pixels": self._pixels(frames)})[0]

    def _in_openvino(self, model: object) -> Network:
        import openvino

        options = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
        compiled = openvino.Core().compile_model(model, "CPU", options)
        return lambda frames: compiled(self._pixels(frames))[0]

    def torch_float32(self) -> Network:
        return self._in_pytorch(self.extractor.network())

    def ours_exact(self) -> Network:
        return self.extractor.load(featurize.Runtime(precision="exact"))

    def ours_fast(self) -> Network:
        return self.extractor.load(featurize.Runtime(precision="fast"))

    def torch_int8(self) -> Network:
        network = self.extractor.network()
        layers = {torch.nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
        return self._in_pytorch(torch.ao.quantization.quantize_dynamic(network, layers, inplace=True))

    def onnxruntime_float32(self) -> Network:
        return self._in_onnxruntime(self._onnx_file)

    def onnxruntime_int8(self) -> Network:
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(self._onnx_file, "int8.onnx", op_types_to_quantize=["MatMul"], per_channel=True)
        return self._in_onnxruntime("int8.onnx")

    def openvino_float32(self) -> Network:
        return self._in_openvino(self._onnx_file)

    def openvino_int8(self) -> Network:
        """Calibrated on the very frames that it is then judged on, which favours it."""
        import nncf
        import openvino

        batches = [self._pixels(batch) for batch in in_batches(self.frames)]
        model = openvino.Core().read_model(self._onnx_file)
        options = {"model_type": nncf.ModelType.TRANSFORMER, "subset_size": len(batches)}
        return self._in_openvino(nncf.quantize(model, nncf.Dataset(batches), **options))


ENGINES = [name for name in vars(Engines) if not name.startswith("_")]


def in_batches(frames: np.ndarray) -> list[np.ndarray]:
    return np.split(frames, len(frames) // BATCH_SIZE)


def seconds_in_turns(networks: dict[str, Network], frames: np.ndarray) -> dict[str, float]:
    """Each network's median time for a frame. They take turns, so that a slow spell of the machine hits all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in networks}
    for batch in ROUNDS * in_batches(frames):
        for name, network in networks.items():
            start = time.process_time()
            network(batch)
            seconds[name].append(time.process_time() - start)
    return {name: float(np.median(times)) / BATCH_SIZE for name, times in seconds.items()}


def rows_of(network: Network, frames: np.ndarray) -> torch.Tensor:
    return torch.tensor(np.concatenate([network(batch) for batch in in_batches(frames)]))


def is_installed(engine: str) -> bool:
    library = engine.partition("_")[0]
    return library == "ours" or importlib.util.find_spec(library) is not None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("videos", nargs="+", type=Path, help=f"two or more; {BATCH_SIZE} frames are taken from each")
    parser.add_argument("--model", default="google/siglip-base-patch16-224")
    parser.add_argument("--engines", nargs="+", choices=ENGINES[1:], default=ENGINES[1:])
    arguments = parser.parse_args()
    sys.modules["openvino_telemetry"] = None  # OpenVINO then sends nothing
    extractor = featurize.load_pipeline({"model": {"extractor": "hf-image", "model": arguments.model, "count": 1}})[
        "model"
    ]
    frames = spread_inputs(extractor, arguments.videos, BATCH_SIZE)
    engines = Engines(extractor, frames)
    print(f"{machine()}; {arguments.model}, {len(frames)} frames")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), torch.no_grad():
        names = ["torch_float32", *filter(is_installed, arguments.engines)]
        networks = {name: getattr(engines, name)() for name in names}
        rows = {name: rows_of(network, frames) for name, network in networks.items()}  # this also warms them up
        seconds = seconds_in_turns(networks, frames)
    for name in names:
        cosine = torch.cosine_similarity(rows[name], rows["torch_float32"]).min()
        ratio = seconds["torch_float32"] / seconds[name]
        print(f"{name}: {seconds[name] * 1e3:.0f} ms a frame, {ratio:.2f}x, least cosine {cosine:.4f}")


if __name__ == "__main__":
    main()
