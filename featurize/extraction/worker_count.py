"""The one rule for how many workers a run starts on this machine, and what each of them gets."""

import itertools
import logging
from dataclasses import dataclass

import psutil

from featurize.engines.devices import working_gpus
from featurize.engines.gpu_trial import Gpu
from featurize.engines.threads import MAX_THREADS
from featurize.extraction.weight_sizes import loaded_bytes
from featurize.extractors import is_built_in
from featurize.pipeline import Pipeline

log = logging.getLogger(__name__)
MIN_BYTES_PER_WORKER = 1536 << 20  # of memory that workers do not share, with networks of the usual size
BYTES_BESIDE_WEIGHTS = 768 << 20  # of a worker on a CPU: libraries, frames and activations
CAPTION_CLIPS_PER_WORKER = 4  # fewer are done before another worker has loaded the model
CAPTION_WEIGHTS_FACTOR = 3  # a language model's weights, their copy for the CPU kernels, and a batch
CORES_PER_GPU_WORKER = 4  # one drives the GPU, and the others decode
MAX_WORKERS_PER_GPU = 8
BYTES_PER_GPU_WORKER = 4 << 30  # of the machine's memory: CUDA's libraries, and the frames that wait
CARD_BYTES_PER_WORKER = 10 << 30  # beside its weights. The engine keeps a batch within this: see gpu.MAX_BATCH_BYTES
MIN_CARD_BYTES = 2 << 30  # beside the weights, for small batches


@dataclass(frozen=True)
class Workers:
    """A `count` of 0 means this process alone. `gpus` has the id of each worker's GPU, or is empty."""

    count: int
    threads: int = 1
    gpus: tuple[str, ...] = ()


def plan_workers(pipeline: Pipeline, device: str, clips: int, asked_for: int | None = None) -> Workers:
    """The workers for so many clips on "cpu", "cuda" or "mps". `asked_for` is the user's own number, if any.

    Workers of one thread are faster than one of many threads, but each loads and holds all the networks. So where
    clips or memory are short there are fewer, and they divide the cores.
    """
    if asked_for == 0:
        return Workers(0)
    writes_captions = any(extractor.role == "caption" for extractor in pipeline.values())
    most = clips // CAPTION_CLIPS_PER_WORKER if writes_captions and asked_for is None else clips
    if asked_for is None and writes_captions and most <= 1:
        return Workers(0)

    if device != "cpu" and _may_use_a_gpu(pipeline):
        weight_bytes = loaded_bytes(pipeline)
        gpus = _with_room(working_gpus(), weight_bytes)
        if asked_for:
            places = list(itertools.islice(itertools.cycle(gpus), asked_for))
        elif writes_captions:
            places = list(gpus)  # one batch fills a card, and its size is not known beforehand
        else:
            places = _places_on(gpus, weight_bytes)
        return Workers(min(len(places), most), gpus=tuple(places[:most]))

    if asked_for:
        return Workers(min(asked_for, most))
    weight_bytes = loaded_bytes(pipeline) * (CAPTION_WEIGHTS_FACTOR if writes_captions else 1)
    by_memory = _memory_bytes() // max(MIN_BYTES_PER_WORKER, BYTES_BESIDE_WEIGHTS + weight_bytes)
    count = max(1, min(cores(), by_memory, most))
    return Workers(count, threads=min(MAX_THREADS, cores() // count))


def _may_use_a_gpu(pipeline: Pipeline) -> bool:
    """Ours do only if they have weights. A user's extractor may make its network in any way."""
    return any(not is_built_in(type(extractor)) or extractor.checkpoint() for extractor in pipeline.values())


def _with_room(gpus: dict[str, Gpu], weight_bytes: int) -> dict[str, Gpu]:
    """Leave out a card that other programs have filled, where another has far more room. Its worker would stop the run.

    One in exclusive mode has no `shareable_bytes`, but has passed its trial, so nobody else is on it.
    """
    most_bytes = max((gpu.shareable_bytes for gpu in gpus.values()), default=0)
    least_bytes = min(weight_bytes + MIN_CARD_BYTES, most_bytes // 2)
    full = [card for card, gpu in gpus.items() if 0 < gpu.shareable_bytes < least_bytes]
    for card in full:
        log.warning("GPU %s is left out: only %.1f GB of its memory are free.", card, gpus[card].shareable_bytes / 1e9)
    return {card: gpu for card, gpu in gpus.items() if card not in full}


def _places_on(gpus: dict[str, Gpu], weight_bytes: int) -> list[str]:
    """A GPU's id for each worker, with every GPU's first worker before any second one.

    Python's lock limits the frames that one worker can feed, so several share a GPU where there is room for them.
    """
    by_cores = cores() // len(gpus) // CORES_PER_GPU_WORKER
    by_memory = _memory_bytes() // len(gpus) // (BYTES_PER_GPU_WORKER + weight_bytes)
    places = list(gpus)
    for number in range(2, min(by_cores, by_memory, MAX_WORKERS_PER_GPU) + 1):
        needed_bytes = number * (CARD_BYTES_PER_WORKER + weight_bytes)
        places += [card for card, gpu in gpus.items() if gpu.shareable_bytes >= needed_bytes]
    return places


def cores() -> int:
    """Dask is slow to import, but unlike the standard library it heeds a container's quota."""
    from dask.system import CPU_COUNT

    return int(CPU_COUNT)


def _memory_bytes() -> int:
    """What is free now, within a container's or a job's limit."""
    from distributed.system import MEMORY_LIMIT

    return int(min(MEMORY_LIMIT, psutil.virtual_memory().available))
