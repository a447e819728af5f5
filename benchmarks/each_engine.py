"""Time each built-in convolutional network on each engine, on one core, and show which one the trial chooses.

Inception I3D has the weights that you name. The others have generated ones, which cost the same time.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from measure import machine
from torchvision import models

import featurize
from featurize.engines.interface import CPU_ENGINES, IMAGENET, NetworkSpec, Unsupported, load_on
from featurize.extractors.video.i3d_network import i3d_r50
from featurize.extractors.video.raft_network import PairFlow
from featurize.extractors.video.slowfast_network import SlowFastNetwork
from featurize.extractors.video.x3d_network import x3d

GENERATED = {
    "I3D ResNet-50": (lambda: i3d_r50(with_classifier=False), (8, 224, 224, 3)),
    "SlowFast R50": (lambda: SlowFastNetwork((3, 4, 6, 3), 6, 7, with_classifier=False), (32, 224, 224, 3)),
    "X3D-M": (lambda: x3d((3, 5, 11, 7), with_classifier=False), (16, 224, 224, 3)),
    "R(2+1)D": (models.video.r2plus1d_18, (16, 112, 112, 3)),
    "S3D": (models.video.s3d, (16, 224, 224, 3)),
    "RAFT": (lambda: PairFlow("raft_large", 12), (2, 224, 224, 3)),
}


def seeded(build: Callable[[], torch.nn.Module]) -> Callable[[], torch.nn.Module]:
    def build_seeded() -> torch.nn.Module:
        torch.manual_seed(0)
        return build().eval()

    return build_seeded


def timed(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def compare(name: str, spec: NetworkSpec, precision: str) -> None:
    batch = np.random.default_rng(0).integers(0, 256, (1, *spec.shape), np.uint8)
    plain = load_on("torch", spec, "exact")
    expected = plain(batch)
    plain_seconds = timed(lambda: plain(batch))
    cells = [f"PyTorch {plain_seconds:.2f} s"]
    for engine in (engine for engine in CPU_ENGINES if engine != "torch"):
        try:
            started = time.process_time()
            compute = load_on(engine, spec, precision)
            loading_seconds = time.process_time() - started
        except Unsupported:
            continue
        error = np.linalg.norm(compute(batch) - expected) / np.linalg.norm(expected)
        ratio = plain_seconds / timed(lambda compute=compute: compute(batch))
        cells.append(f"{engine} {ratio:.2f}x (error {error:.0e}, loads in {loading_seconds:.0f} s)")
    runtime = featurize.Runtime(precision=precision)
    trial_seconds = timed(lambda: runtime.load(spec))
    print(f"{name}: {'; '.join(cells)}; a trial of {trial_seconds:.0f} s chose {runtime.used[0].engine}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inception_weights", type=Path)
    parser.add_argument("--precision", choices=["exact", "fast"], default="exact")
    arguments = parser.parse_args()
    print(machine())
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FEATURIZE_CACHE"] = cache
        settings = {"extractor": "inception-i3d", "weights": str(arguments.inception_weights)}
        inception = featurize.load_pipeline({"i3d": settings})["i3d"]
        spec = NetworkSpec(inception.network, "inception", inception.needs().shape, inception.normalization())
        compare("Inception I3D", spec, arguments.precision)
        for name, (build, shape) in GENERATED.items():
            compare(name, NetworkSpec(seeded(build), name, shape, IMAGENET), arguments.precision)


if __name__ == "__main__":
    main()
