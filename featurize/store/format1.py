"""Read the record of an array that was written in store format 1, where every row is a vector of floats."""

import hashlib
import json
from typing import Any

import numpy as np

from featurize.recipe import IMPORTED


def checked_fields(document: dict[str, Any], times: np.ndarray) -> dict[str, Any]:
    """The record's fields, as format 2 has them. Raises ValueError where the document has been changed."""
    fields = dict(document["attributes"]["featurize"])
    check = fields.pop("check")
    width = document["shape"][1]
    dtype = document["data_type"]
    covered = json.dumps([fields, width, dtype], sort_keys=True).encode() + times.astype("<f8").tobytes()
    expected = _zarr_metadata(len(times), width)
    if check != hashlib.sha256(covered).hexdigest()[:16] or any(document[key] != expected[key] for key in expected):
        raise ValueError("its record does not match its checksum")
    return fields | {
        "fps": None,
        "size": len(times) * width * np.dtype(dtype).itemsize,
        "damage": "it is truncated or damaged" if fields["partial"] else None,
        "timed": not (fields["source"].startswith(IMPORTED) and _only_count_rows(times)),
    }


def _only_count_rows(times: np.ndarray) -> bool:
    """Rows that were imported without times were put one second apart."""
    return np.array_equal(times, np.arange(len(times))[:, None] + np.array([0, 1]))


def _zarr_metadata(rows: int, width: int) -> dict[str, Any]:
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [rows, width],
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [max(rows, 1), width]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": "NaN",
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
    }
