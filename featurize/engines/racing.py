"""`--precision fast` on a CPU with AMX: take PyTorch's bfloat16 where it proves faster than our kernels."""

import time
from collections.abc import Callable

import numpy as np

from featurize.engines.cpu.target import Target
from featurize.engines.runtime import Compute
from featurize.files.cache import remembered

MARGIN = 1.1


def _seconds(compute: Compute, batch: np.ndarray) -> float:
    def once() -> float:
        start = time.process_time()
        compute(batch)
        return time.process_time() - start

    return min(once() for _ in range(3))


def faster_of(ours: Compute, load_bfloat16: Callable[[], Compute], shape: tuple[int, ...], key: str) -> Compute:
    target = Target.host()
    if not target.has_tiles:
        return ours

    def bfloat16_wins() -> bool:
        batch = np.random.default_rng(0).integers(0, 256, (8 if len(shape) == 3 else 2, *shape), np.uint8)
        return _seconds(load_bfloat16(), batch) * MARGIN < _seconds(ours, batch)

    return load_bfloat16() if remembered(["bfloat16 wins", key, target.cpu, target.features], bfloat16_wins) else ours
