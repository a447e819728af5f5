"""How one clip's rows lie in a Zarr array: in a single uncompressed chunk that ends with a CRC-32C."""

import functools
import json
import math
from typing import Any

import numpy as np

from featurize.features import TEXT, TIME_DIMENSION, ArrayRow, RowType, TextRow

CRC_BYTES = 4
BLOCK_BYTES = 16 << 20  # of a chunk, that are copied at one time
TEXT_DATA_TYPE = "string"
# The keys of an array's metadata that Zarr reads it by.
ZARR_KEYS = (
    "zarr_format",
    "node_type",
    "shape",
    "data_type",
    "chunk_grid",
    "chunk_key_encoding",
    "fill_value",
    "codecs",
    "dimension_names",
)


def row_shape(row_type: RowType) -> tuple[int, ...]:
    return () if isinstance(row_type, TextRow) else row_type.shape


def row_bytes(row_type: RowType) -> int | None:
    """None for text, whose rows differ in length."""
    if isinstance(row_type, TextRow):
        return None
    return math.prod(row_type.shape) * np.dtype(row_type.dtype).itemsize


def chunk_name(row_type: RowType) -> str:
    axes = 1 + len(row_shape(row_type))
    return ".".join(["c", *["0"] * axes])


@functools.cache
def _metadata_for_one_row(row_type: RowType) -> dict[str, Any]:
    """Built by Zarr, once for each type of row. To have it build each array's would cost more than the write."""
    import zarr
    from zarr.codecs import BytesCodec, Crc32cCodec, VLenUTF8Codec

    is_text = isinstance(row_type, TextRow)
    dtype = TEXT if isinstance(row_type, TextRow) else np.dtype(row_type.dtype)
    shape = (1, *row_shape(row_type))
    array = zarr.create_array(
        {},
        shape=shape,
        chunks=shape,
        dtype=dtype,
        serializer=VLenUTF8Codec() if is_text else BytesCodec(endian="little"),
        compressors=Crc32cCodec(),
        fill_value=np.nan if dtype.kind == "f" else None,  # so that plain Zarr reads a lost chunk as NaN, not as zeros
        chunk_key_encoding={"name": "default", "separator": "."},
        zarr_format=3,
    )
    document = array.metadata.to_buffer_dict(zarr.core.buffer.default_buffer_prototype())["zarr.json"]
    return {key: value for key, value in json.loads(document.to_bytes()).items() if key in ZARR_KEYS}


def zarr_metadata(row_type: RowType, rows: int, name: str) -> dict[str, Any]:
    """The metadata of the array `name`, without attributes."""
    shape = row_shape(row_type)
    dimensions = () if isinstance(row_type, TextRow) else row_type.dimensions
    return _metadata_for_one_row(row_type) | {
        "shape": [rows, *shape],
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [max(rows, 1), *shape]}},
        # xarray wants the arrays of a group to agree on a dimension's length, so each clip has a time of its own.
        "dimension_names": [f"{TIME_DIMENSION}:{name}", *dimensions],
    }


def row_type_of(metadata: dict[str, Any]) -> RowType:
    dimensions = metadata.get("dimension_names", ())
    return _row_type(metadata["data_type"], tuple(metadata["shape"][1:]), tuple(dimensions[1:]))


@functools.lru_cache(maxsize=256)
def _row_type(data_type: str, shape: tuple[int, ...], dimensions: tuple[str, ...]) -> RowType:
    return TextRow() if data_type == TEXT_DATA_TYPE else ArrayRow(shape, data_type, dimensions)


def encode(values: np.ndarray, row_type: RowType) -> bytes:
    """Arrays may be encoded a few rows at a time. Text starts with its count, so it needs all of its rows."""
    if isinstance(row_type, TextRow):
        from numcodecs import VLenUTF8

        return bytes(VLenUTF8().encode(values.astype(object)))
    return values.astype(np.dtype(row_type.dtype).newbyteorder("<"), copy=False).tobytes()


def decode(data: bytes | memoryview, row_type: RowType) -> np.ndarray:
    if isinstance(row_type, TextRow):
        from numcodecs import VLenUTF8

        return np.array(VLenUTF8().decode(data), TEXT)
    stored = np.frombuffer(data, np.dtype(row_type.dtype).newbyteorder("<"))
    return stored.reshape(-1, *row_type.shape).astype(row_type.dtype)
