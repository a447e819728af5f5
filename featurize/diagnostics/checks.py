"""`featurize doctor`: show that the devices, the downloads and the networks work on this machine."""

import dataclasses
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

import numpy as np

from featurize.clip import Clip
from featurize.engines.devices import find_gpus, resolve_device, why_no_card
from featurize.engines.interface import ENGINE_NAMES
from featurize.engines.runtime import Runtime
from featurize.engines.target import Target
from featurize.errors import ClipError, Error, argument, counted, error_message, some
from featurize.extraction.network import InputContext, Network
from featurize.extraction.options import ComputeOptions
from featurize.extraction.summary import EngineFacts
from featurize.extraction.upstream import UpstreamRows, items_of
from featurize.extractors.base import PictureExtractor, treated_needs, upstream_names
from featurize.features import TEXT, Features, RowType, TextRow
from featurize.files.cache import cache_folder
from featurize.files.documents import PathLike
from featurize.files.locations import absolute
from featurize.media.decode import decode_items
from featurize.needs import Frames, Sound
from featurize.pipeline import DEFAULT, Pipeline, PipelineLike, advice_on_weights, load_pipeline

LIBRARIES = ("featurize-caption", "torch", "av", "distributed")
TOLERANCES = {"exact": 1e-3, "fast": 0.1}  # as a share of the length of the rows
TOP_CLASSES = 5
FRAMES_TO_CLASSIFY = 4
WINDOWS_TO_CLASSIFY = 2
INPUTS_FOR_LAST_STAGE = 4
UPSTREAM_ROWS = 2
MAX_SECONDS_LOST = 10  # to downloads that fail; after that no other is tried, so that the report comes within a minute


@dataclass(frozen=True)
class Finding:
    """One check: what it is about, whether it passed, and what it found or why it failed."""

    subject: str
    ok: bool
    detail: str


def doctor(
    pipeline: PipelineLike = DEFAULT,
    video: PathLike | None = None,
    *,
    device: str = "auto",
    features: str | Sequence[str] | None = None,
    precision: str = "exact",
    engine: str = "auto",
) -> list[Finding]:
    """Check the devices, then each feature's weights and network, and name its top classes on `video`.

    `pipeline` and `features` are as for `load_pipeline`, and `device`, `precision` and `engine` as for `extract`.
    Weights are downloaded if need be. A check that fails is returned as a finding that is not `ok`. Raises InputError
    for a wrong option, and for a pipeline that cannot be read.
    """
    options = ComputeOptions.from_arguments("doctor", {"device": device, "precision": precision, "engine": engine})
    extractors = load_pipeline(pipeline, features=features)
    devices = _check("devices", _describe_devices, device)
    findings = [Finding("libraries", True, _describe_libraries()), Finding("cache", True, str(cache_folder())), devices]
    runtime = Runtime(resolve_device(device) if devices.ok else "cpu", options.precision, options.engine)

    seconds_lost = 0.0
    for position, (name, extractor) in enumerate(extractors.items()):
        if seconds_lost > MAX_SECONDS_LOST:
            rest = list(extractors)[position:]
            advice = f"not checked, because a download hung. Check with {argument('features', ','.join(rest))}."
            findings.append(Finding(some(rest), False, advice))
            break
        start = time.monotonic()
        findings.append(_check(f"{name} weights", _describe_weights, name, extractors))
        if not findings[-1].ok:
            seconds_lost += time.monotonic() - start
            continue
        findings.append(_check(f"{name} network", _describe_network, name, extractors, runtime))
        if findings[-1].ok and video and isinstance(extractor, PictureExtractor):
            findings.append(_check(f"{name} classes", _describe_classes, extractor, video, runtime.device))
    return findings


def _check(subject: str, describe_subject: Callable[..., str], *arguments: object) -> Finding:
    try:
        return Finding(subject, True, describe_subject(*arguments))
    except Exception as error:  # noqa: BLE001  (a user's extractor can fail in any way, and that is the finding)
        return Finding(subject, False, error_message(error))


def _describe_libraries() -> str:
    described = []
    for library in LIBRARIES:
        try:
            described.append(f"{library} {version(library)}")
        except PackageNotFoundError:
            described.append(f"no {library}")
    return ", ".join(described)


def _describe_devices(device: str) -> str:
    cpu = Target.host()
    cores = counted(os.cpu_count() or 1, f"{cpu.cpu} core")
    found = [f"{gpu.name or card} ({gpu.problem})" if gpu.problem else gpu.name for card, gpu in find_gpus().items()]
    gpus = ", ".join(found) or f"none ({why_no_card()})"
    return f"{cores}; GPUs: {gpus}; using {resolve_device(device)}"


def _describe_weights(name: str, pipeline: Pipeline) -> str:
    with advice_on_weights(name, pipeline):
        weights = pipeline[name].checkpoint()
    return f"{weights.path}, SHA-256 {weights.digest[:12]}" if weights else "it needs none"


def _describe_network(name: str, pipeline: Pipeline, runtime: Runtime) -> str:
    """Run the extractor on noise as a worker would, and hold its rows against those of plain PyTorch."""
    extractor = pipeline[name]
    network = Network(name, extractor, runtime)
    description = _describe_rows(network.row_type)
    if unknown := [read for read in upstream_names(extractor) if read not in pipeline]:
        return f"{description}; it loads, and was not run because the pipeline lacks {some(unknown)}"
    upstream = {read: _upstream_noise(pipeline[read].row_type()) for read in upstream_names(extractor)}
    rows = _rows_of_noise(network, upstream)
    engines = [_describe_engine(facts) for facts in network.engines if facts["engine"] != "extractor"]
    if runtime.device == "cpu" and not engines:
        return description  # it computes by itself, so there is nothing to compare
    plain_rows = _rows_of_noise(Network(name, extractor, Runtime(engine="torch")), upstream)
    advice = "Use `precision='exact'`." if runtime.precision == "fast" else "Use `engine='torch'` and `device='cpu'`."
    if isinstance(network.row_type, TextRow) or rows.shape != plain_rows.shape:
        is_same = rows.tolist() == plain_rows.tolist()
        if not is_same and runtime.precision == "exact":  # rounding may well change what a model says of noise
            raise Error(f"its rows differ from those of plain PyTorch on the CPU. {advice}")
        agreement = "the same as" if is_same else "on noise not the same as"
    else:
        error = _relative_error(rows, plain_rows)
        if error > TOLERANCES[runtime.precision]:
            raise Error(f"its rows differ from those of plain PyTorch on the CPU by {error:.1e}. {advice}")
        agreement = f"within {error:.0e} of"
    return "; ".join([f"{description}, {agreement} plain PyTorch on the CPU", *engines])


def _describe_rows(row_type: RowType) -> str:
    if isinstance(row_type, TextRow):
        return "rows of text"
    if len(row_type.shape) == 1:
        return f"{counted(row_type.shape[0], 'value')} a row"
    return f"rows of shape {row_type.shape}"


def _describe_engine(facts: EngineFacts) -> str:
    engine = f"runs on {ENGINE_NAMES[facts['engine']]}"
    if (facts["device"], facts["precision"]) != ("cpu", "exact"):
        engine += f", {facts['device']}, {facts['precision']}"
    return f"{engine} ({facts['reason']})" if facts["reason"] else engine


def _relative_error(rows: np.ndarray, expected: np.ndarray) -> float:
    distance = np.linalg.norm(rows.astype(np.float64) - expected)
    return float(distance / (np.linalg.norm(expected.astype(np.float64)) or 1))


def _noise(needs: Frames | Sound, count: int) -> np.ndarray:
    random = np.random.default_rng(0)
    if isinstance(needs, Frames):
        return random.integers(0, 256, (count, *needs.shape), np.uint8)
    return random.uniform(-0.5, 0.5, (count, *needs.shape)).astype(np.float32)


def _seconds(count: int) -> np.ndarray:
    """The times of so many rows of one second each."""
    starts = np.arange(count, dtype=float)
    return np.stack([starts, starts + 1], axis=1)


def _upstream_noise(row_type: RowType) -> UpstreamRows:
    if isinstance(row_type, TextRow):
        values = np.array(["A man walks a dog."] * UPSTREAM_ROWS, TEXT)
    else:
        values = np.random.default_rng(0).random((UPSTREAM_ROWS, *row_type.shape)).astype(row_type.dtype)
    return UpstreamRows(_seconds(UPSTREAM_ROWS), "middle", lambda rows: values[rows])


def _rows_of_noise(network: Network, upstream: dict[str, UpstreamRows]) -> np.ndarray:
    needs = network.needs
    if isinstance(needs, Frames | Sound):
        inputs = list(_noise(needs, INPUTS_FOR_LAST_STAGE if network.has_last_stage else 1))
    else:
        inputs = [item.data for item in items_of(needs, upstream) if item.data is not None]
    beside = {read: upstream[read].whole() for read in network.extractor.also_reads()}
    outputs = network.forward_pass(inputs, [InputContext(upstream=beside)] * len(inputs))
    rows = np.concatenate([output[network.name] for output in outputs])
    if network.has_last_stage:
        rows = network.extractor.finish_clip(Features(rows, _seconds(len(inputs)))).values
    if len(rows):
        _check_rows(rows, network.row_type)
    return rows


def _check_rows(rows: np.ndarray, row_type: RowType) -> None:
    """Raises Error for rows that a store would refuse."""
    if isinstance(row_type, TextRow):
        if not all(isinstance(text, str) for text in rows.tolist()):
            raise Error("it declares rows of text, and gave something else.")
    elif rows.shape[1:] != row_type.shape:
        raise Error(f"it declares rows of shape {row_type.shape}, and gave the shape {rows.shape[1:]}.")
    elif not np.isfinite(rows).all():
        raise Error("it gave values that are not finite.")


def _class_names(labels: str | None, count: int) -> list[str]:
    from torchvision import models

    known = {"imagenet": models.VGG16_Weights.DEFAULT, "kinetics": models.video.R3D_18_Weights.DEFAULT}
    names = known[labels].meta["categories"] if labels in known else []
    return names if len(names) == count else [f"class {number}" for number in range(count)]


def _a_few_inputs(extractor: PictureExtractor, video: PathLike) -> np.ndarray:
    needs = treated_needs(extractor)
    assert isinstance(needs, Frames)
    count = WINDOWS_TO_CLASSIFY if needs.window else FRAMES_TO_CLASSIFY
    items = decode_items(Clip("clip", absolute(video)), {"few": dataclasses.replace(needs, count=count, hop=None)})
    inputs = [item.data for _, item in items if item.data is not None]
    if not inputs:
        raise ClipError(f"{video} has no picture")
    return extractor.network_inputs(np.stack(inputs))


def _describe_classes(extractor: PictureExtractor, video: PathLike, device: str) -> str:
    from scipy.special import softmax

    classifier = extractor.classifier()
    if classifier is None:
        return "its checkpoint has no classifier"
    classify = extractor.run(Runtime(device, engine="torch"), lambda: classifier, "")
    probabilities = softmax(classify(_a_few_inputs(extractor, video)), axis=1).mean(axis=0)
    names = _class_names(extractor.labels, len(probabilities))
    best = np.argsort(-probabilities)[:TOP_CLASSES]
    return ", ".join(f"{names[index]} {probabilities[index]:.0%}" for index in best)
