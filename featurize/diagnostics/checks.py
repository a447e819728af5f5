"""`featurize doctor`: show that the devices, the downloads and the networks work on this machine."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version

import numpy as np

from featurize.clip import Clip
from featurize.engines.cpu.target import Target
from featurize.engines.runtime import Runtime, resolve_device
from featurize.errors import ClipError, Error, describe
from featurize.extractors.base import Extractor, PictureExtractor
from featurize.files.cache import cache_folder
from featurize.files.documents import PathLike
from featurize.files.locations import absolute
from featurize.media.decode import decode
from featurize.needs import Frames
from featurize.pipeline import DEFAULT, PipelineLike, load_pipeline

TOLERANCE = 1e-3
TOP = 5


@dataclass(frozen=True)
class Finding:
    subject: str
    ok: bool
    detail: str


def _devices(device: str) -> str:
    import torch

    cpu = Target.host()
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    kernels = "our kernels" if cpu.usable else "PyTorch's kernels"
    cores = f"{os.cpu_count()} {cpu.cpu} cores ({kernels})"
    return f"{cores}; GPUs: {', '.join(gpus) or 'none'}; using {resolve_device(device)}"


def _weights(extractor: Extractor) -> str:
    found = extractor.checkpoint()
    return f"{found.path}, SHA-256 {found.digest[:12]}" if found else "it needs none"


def _agreement(extractor: Extractor, device: str) -> str:
    needs, random = extractor.needs(), np.random.default_rng(0)
    shape = (1, *needs.shape)
    batch = (
        random.integers(0, 256, shape, np.uint8)
        if isinstance(needs, Frames)
        else random.uniform(-0.5, 0.5, shape).astype("f4")
    )
    ours, plain = (
        extractor.load(runtime)(batch) for runtime in (Runtime(resolve_device(device)), Runtime(engine="torch"))
    )
    error = float(np.linalg.norm(ours - plain) / np.linalg.norm(plain))
    if not error <= TOLERANCE:
        raise Error(
            f"its rows differ from those of plain PyTorch on the CPU by {error:.1e}. Use --engine torch --device cpu."
        )
    return f"{ours.shape[-1]} values a row, within {error:.0e} of plain PyTorch on the CPU"


def _labels(kind: str | None, count: int) -> list[str]:
    from torchvision import models

    known = {"imagenet": models.VGG16_Weights.DEFAULT, "kinetics": models.video.R3D_18_Weights.DEFAULT}
    names = known[kind].meta["categories"] if kind else []
    return names if len(names) == count else [f"class {number}" for number in range(count)]


def _classes(extractor: PictureExtractor, video: PathLike, device: str) -> str:
    classifier, needs = extractor.classifier(), extractor.needs()
    if classifier is None:
        return "its checkpoint has no classifier"
    few = Frames(needs.view, needs.fps, 2 if needs.window else 4, needs.window)
    inputs = [item.data for _, item in decode(Clip("clip", absolute(video)), {"few": few}) if item.data is not None]
    if not inputs:
        raise ClipError(f"{video} has no picture")
    scores = Runtime(resolve_device(device), engine="torch").module(classifier, extractor.normalization())(
        np.stack(inputs)
    )
    shares = np.exp(scores - scores.max(1, keepdims=True))
    shares = (shares / shares.sum(1, keepdims=True)).mean(0)
    names = _labels(extractor.labels, len(shares))
    return ", ".join(f"{names[index]} {shares[index]:.0%}" for index in np.argsort(-shares)[:TOP])


def doctor(pipeline: PipelineLike = DEFAULT, video: PathLike | None = None, *, device: str = "auto") -> list[Finding]:
    """Check the devices, then each feature's weights and network, and its top classes on `video`."""
    libraries = ", ".join(f"{name} {version(name)}" for name in ("featurize-caption", "torch", "av", "distributed"))
    findings = [Finding("libraries", True, libraries), Finding("cache", True, str(cache_folder()))]

    def passes(subject: str, check: Callable[[], str]) -> bool:
        try:
            findings.append(Finding(subject, True, check()))
        except (Error, OSError) as error:
            findings.append(Finding(subject, False, describe(error)))
        return findings[-1].ok

    device = device if passes("devices", partial(_devices, device)) else "cpu"
    for name, extractor in load_pipeline(pipeline).items():
        works = passes(f"{name} weights", partial(_weights, extractor)) and passes(
            f"{name} network", partial(_agreement, extractor, device)
        )
        if works and video and isinstance(extractor, PictureExtractor):
            passes(f"{name} classes", partial(_classes, extractor, video, device))
    return findings
