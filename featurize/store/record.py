"""The `zarr.json` of one clip's array: Zarr's metadata, and our completion record among its attributes."""

import base64
import hashlib
import itertools
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydantic_core

CHUNK = "c.0.0"
METADATA = "zarr.json"
DTYPES = {"float16": "<f2", "float32": "<f4", "float64": "<f8"}


@dataclass(frozen=True)
class Origin:
    """What a clip's rows were computed from. Rows of an equal origin need no computing again."""

    recipe: str
    source: str
    start: float | None = None
    end: float | None = None

    @property
    def key(self) -> str:
        span = [float(self.start or 0), None if self.end is None else float(self.end)]
        return hashlib.sha256(json.dumps([self.recipe, self.source, span]).encode()).hexdigest()[:32]


@dataclass(frozen=True, eq=False)
class Record:
    id: str
    origin: Origin
    width: int
    dtype: str
    times: np.ndarray
    sha256: str
    row_crc32: np.ndarray  # lets a reader check the few rows that it takes from a long clip
    partial: bool = False

    @property
    def rows(self) -> int:
        return len(self.times)

    @property
    def row_bytes(self) -> int:
        return self.width * np.dtype(self.dtype).itemsize

    def _document(self, times: Any) -> dict[str, Any]:
        record = {
            "id": self.id,
            **vars(self.origin),
            "partial": self.partial,
            "sha256": self.sha256,
            "row_crc32": base64.b64encode(self.row_crc32.astype("<u4").tobytes()).decode(),
        }
        record["check"] = hashlib.sha256(
            json.dumps([record, self.width, self.dtype], sort_keys=True).encode() + self.times.astype("<f8").tobytes()
        ).hexdigest()[:16]
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [self.rows, self.width],
            "data_type": self.dtype,
            "chunk_grid": {
                "name": "regular",
                "configuration": {"chunk_shape": [max(self.rows, 1), self.width]},
            },
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": "NaN",  # so that plain Zarr reads a lost chunk as NaN rather than as zeros
            "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
            "attributes": {"featurize": record, "times": times},
        }

    def dump(self) -> bytes:
        return json.dumps(self._document(self.times.tolist()), separators=(",", ":")).encode()

    @classmethod
    def parse(cls, data: bytes) -> "Record":
        """Raises ValueError unless the document is, in all that we wrote, the one that its checksum covers."""
        try:
            document = _loads(data)
            fields, times = document["attributes"]["featurize"], document["attributes"]["times"]
            record = cls(
                fields["id"],
                Origin(fields["recipe"], fields["source"], fields["start"], fields["end"]),
                document["shape"][1],
                document["data_type"],
                np.fromiter(itertools.chain.from_iterable(times), np.float64).reshape(-1, 2),
                fields["sha256"],
                np.frombuffer(base64.b64decode(fields["row_crc32"]), "<u4"),
                fields["partial"],
            )
            expected = record._document(times)
            document["attributes"] = {"featurize": fields, "times": times}
            if any(document[key] != value for key, value in expected.items()):
                raise ValueError("its record does not match its checksum")
        except (KeyError, TypeError, IndexError) as error:
            raise ValueError("its record is incomplete") from error
        return record


def _loads(data: bytes) -> Any:
    # pydantic's parser is several times faster on the times, and refuses the lone surrogates that stand for
    # the bytes of a file name that is not UTF-8.
    try:
        return json.loads(data) if b"\\ud" in data else pydantic_core.from_json(data)
    except ValueError as error:
        raise ValueError("its record is torn") from error
