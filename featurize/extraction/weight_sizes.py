"""How much memory a pipeline's weights take once they are loaded, which is as float32."""

import json
import math
import zipfile
from pathlib import Path

import psutil

from featurize.errors import InputError, some
from featurize.pipeline import Pipeline

FLOAT32_BYTES = 4
HEADER_SIZE_BYTES = 8
MAX_HEADER_BYTES = 100 << 20
HALF_STORAGES = (b"HalfStorage", b"BFloat16Storage")


def loaded_bytes(pipeline: Pipeline) -> int:
    """Of all its networks together: what an extractor declares, or else what its files' headers say."""
    declared_bytes = 0
    files: set[Path] = set()
    for extractor in pipeline.values():
        if (own_bytes := extractor.memory_bytes()) is not None:
            declared_bytes += own_bytes
        elif weights := extractor.checkpoint():
            files.update(weights.tensor_files)
    return declared_bytes + sum(map(_float32_bytes, files))


def check_fits_in_memory(pipeline: Pipeline) -> None:
    """Raise InputError for weights that this machine cannot hold. The system would kill the run without a word."""
    needed_bytes = loaded_bytes(pipeline)
    memory_bytes = psutil.virtual_memory().total
    if needed_bytes > memory_bytes + psutil.swap_memory().total:
        raise InputError(
            f"The weights of {some(pipeline)} take {needed_bytes / 1e9:.1f} GB, and this machine has"
            f" {memory_bytes / 1e9:.1f} GB of memory. Use a smaller model, fewer `features=` at a time, or a GPU"
            " with `precision='fast'`."
        )


def _float32_bytes(file: Path) -> int:
    try:
        if file.suffix == ".safetensors":
            return FLOAT32_BYTES * _values_in_safetensors(file)
        return file.stat().st_size * (2 if _is_pickled_in_16_bits(file) else 1)
    except (ValueError, KeyError, TypeError, AttributeError, zipfile.BadZipFile):
        return file.stat().st_size  # the worker that loads it says what is wrong


def _values_in_safetensors(file: Path) -> int:
    with file.open("rb") as opened:
        size = int.from_bytes(opened.read(HEADER_SIZE_BYTES), "little")
        header = json.loads(opened.read(min(size, MAX_HEADER_BYTES)))
    return sum(math.prod(tensor["shape"]) for name, tensor in header.items() if name != "__metadata__")


def _is_pickled_in_16_bits(file: Path) -> bool:
    """PyTorch's format is a zip file, whose pickle names the tensors' types. It is searched here, and not loaded."""
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        pickles = [archive.read(name) for name in archive.namelist() if name.endswith("data.pkl")]
    return any(storage in data for data in pickles for storage in HALF_STORAGES)
