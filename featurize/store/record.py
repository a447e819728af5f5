"""The `zarr.json` of one clip's array: Zarr's metadata, and our completion record among its attributes."""

import base64
import functools
import hashlib
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pydantic_core

from featurize.errors import InputError
from featurize.features import RowType
from featurize.files.versions import FileVersion
from featurize.redaction import hide_secrets
from featurize.store import format1, layout
from featurize.store.names import escape

ChunkReader = Callable[[Sequence[int], int], Iterator[bytes]]  # like `Backend.ranges`, for one chunk
_SORTING_ENCODER = json.JSONEncoder(sort_keys=True, check_circular=False)  # made once: a rerun checks every record


@dataclass(frozen=True)
class Origin:
    """What a clip's rows were computed from. Rows of an origin that agrees need no computing again."""

    recipe: str  # its id
    source: str  # the fingerprint of the file
    start: float | None = None
    end: float | None = None
    fps: float | None = None  # of a folder of frames
    version: FileVersion | None = field(default=None, compare=False)  # None for imported rows, and in older records
    sound: "Origin | None" = None  # of a sound file that was read beside the video
    upstream: Mapping[str, str] = field(default_factory=dict, hash=False)  # the `digest` of each feature that was read
    reading: int = field(default=0, compare=False)  # the decoder's, see `reading.py`
    inode: str | None = field(default=None, compare=False)  # see `inode_of`

    def is_of(self, source: str, start: float | None, end: float | None, fps: float | None) -> bool:
        """Whether it names this fingerprint and this span."""
        return (self.source, self.start or 0, self.end, self.fps) == (source, start or 0, end, fps)

    def agrees_with(self, other: "Origin") -> bool:
        """Whether rows of these two origins can stand in for each other, as far as both records tell."""
        if (self.recipe, self.upstream) != (other.recipe, other.upstream):
            return False
        if not self.is_of(other.source, other.start, other.end, other.fps):
            return False
        if self.version is None or other.version is None:
            return True
        if self.version.differs_from(other.version):
            return False
        return self.sound.agrees_with(other.sound) if self.sound and other.sound else self.sound is other.sound

    def as_fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {key: getattr(self, key) for key in ("recipe", "source", "start", "end", "fps")}
        if self.version:
            fields["version"] = list(self.version)
        if self.sound:
            fields["sound"] = self.sound.as_fields()
        if self.upstream:
            fields["upstream"] = dict(self.upstream)
        if self.reading:
            fields["reading"] = self.reading
        if self.inode:
            fields["inode"] = self.inode
        return fields

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Origin":
        version = FileVersion(*fields["version"]) if "version" in fields else None
        sound = cls.from_fields(fields["sound"]) if "sound" in fields else None
        return cls(
            recipe=fields["recipe"],
            source=fields["source"],
            start=fields["start"],
            end=fields["end"],
            fps=fields["fps"],
            version=version,
            sound=sound,
            upstream=dict(fields.get("upstream", {})),
            reading=int(fields.get("reading", 0)),
            inode=str(fields["inode"]) if "inode" in fields else None,
        )


@dataclass(frozen=True, eq=False)
class Record:
    """All that is known of an array without reading its values."""

    id: str
    origin: Origin
    row_type: RowType
    times: np.ndarray
    size: int  # of the values, in bytes
    sha256: str
    row_crc32: np.ndarray  # lets a reader check the few rows that it takes from a long clip; empty for text
    damage: str | None = None  # what was wrong with the video, for a clip that is stored as partial
    timed: bool = True  # false for rows that were imported without times, whose times only count them
    stored_id: str | None = None  # where the array lies under another id than the clip's: see `old_ids.py`
    read_chunk: ChunkReader | None = None  # where reading the record has opened a short way to the chunk

    @property
    def rows(self) -> int:
        return len(self.times)

    @property
    def partial(self) -> bool:
        return self.damage is not None

    @functools.cached_property
    def digest(self) -> str:
        """Stands for the rows: their recipe, values and times. The origin of rows that are made of them holds it."""
        described = f"{self.origin.recipe} {self.sha256} {self.partial} ".encode()
        return hashlib.sha256(described + self.times.astype("<f8").tobytes()).hexdigest()[:32]

    def dump(self) -> bytes:
        metadata = layout.zarr_metadata(self.row_type, self.rows, escape(self.id))
        fields = {
            "id": self.id,
            **self.origin.as_fields(),
            "partial": self.partial,
            "damage": self.damage and hide_secrets(self.damage),
            "timed": self.timed,
            "size": self.size,
            "sha256": self.sha256,
            "row_crc32": base64.b64encode(self.row_crc32.astype("<u4").tobytes()).decode(),
        }
        fields["check"] = _check(metadata, fields, self.times)
        document = metadata | {"attributes": {"featurize": fields, "times": self.times.tolist()}}
        return json.dumps(document, separators=(",", ":")).encode()

    @classmethod
    def parse(cls, data: bytes, read_chunk: ChunkReader | None = None, is_checked: bool = False) -> "Record":
        """Raises ValueError unless the document is, in all that we wrote, the one that its checksum covers.

        `is_checked` says that these very bytes have passed before.
        """
        document = _load_json(data)
        try:
            fields = document["attributes"]["featurize"]
            seconds = itertools.chain.from_iterable(document["attributes"]["times"])
            times = np.fromiter(seconds, np.float64).reshape(-1, 2)
            if "dimension_names" not in document:
                fields = format1.checked_fields(document, times)
            elif not is_checked and fields["check"] != _check(document, fields, times):
                raise ValueError("its record does not match its checksum")
            return cls(
                id=fields["id"],
                origin=Origin.from_fields(fields),
                row_type=layout.row_type_of(document),
                times=times,
                size=fields["size"],
                sha256=fields["sha256"],
                row_crc32=np.frombuffer(base64.b64decode(fields["row_crc32"]), "<u4"),
                damage=fields["damage"] and hide_secrets(fields["damage"]),
                timed=fields["timed"],
                read_chunk=read_chunk,
            )
        except (KeyError, TypeError, IndexError, AttributeError, InputError) as error:
            raise ValueError("its record is incomplete") from error


def _check(metadata: dict[str, Any], fields: dict[str, Any], times: np.ndarray) -> str:
    """Covers what we wrote, so that an attribute which a user adds with Zarr does no harm."""
    covered = [metadata[key] for key in layout.ZARR_KEYS]
    covered.append({key: value for key, value in fields.items() if key != "check"})
    text = _SORTING_ENCODER.encode(covered)
    return hashlib.sha256(text.encode() + times.astype("<f8").tobytes()).hexdigest()[:16]


def _load_json(data: bytes) -> Any:
    # pydantic's parser is several times faster on the times. It refuses the lone surrogates that stand for
    # the bytes of a file name that is not UTF-8.
    try:
        return json.loads(data) if b"\\ud" in data else pydantic_core.from_json(data)
    except ValueError as error:
        raise ValueError("its record is torn") from error
