"""The files of an export, which `export` writes and `import` reads back.

manifest.jsonl          the clips, or clips.parquet
FEATURE/ID.npy          the values, or FEATURE.h5
FEATURE.times/ID.npy    each row's start and end, or FEATURE.times.h5
FEATURE.mask/ID.npy     where each feature of a join has values, or FEATURE.mask.h5
FEATURE/ID.npz          those three in one file, or for all clips FEATURE.parquet
FEATURE.export.json     what the arrays alone do not say
"""

from pathlib import Path
from typing import Any

import pydantic

from featurize.errors import InputError
from featurize.files.documents import check, read_json
from featurize.spans import RowMoment

FORMAT = 1
MANIFEST = "manifest.jsonl"
CLIP_TABLE = "clips.parquet"


class Description(pydantic.BaseModel):
    """`dimensions` names the axes of a row. `untimed` lists the clips whose times only count their rows, and `damage`
    has the cause for each clip that is stored as partial. `whole` is false while the files are moved into place.
    `contents` has, for each format, a digest of the rows that were written in it. `row_moment` says which rows belong
    to a span, and `recipes` how each feature was made. Where rows were joined, pooled or normalised, `layout` says how,
    and `channels` has each feature's first and end channel.
    """

    format: int = FORMAT
    dimensions: tuple[str, ...] = ()
    untimed: list[str] = []
    damage: dict[str, str] = {}
    row_moment: RowMoment = "middle"
    whole: bool = True
    contents: dict[str, str] = {}
    recipes: dict[str, dict[str, Any]] = {}
    layout: dict[str, Any] = {}
    channels: dict[str, tuple[int, int]] = {}


def beside(values: Path, what: str, is_folder: bool) -> Path:
    """Where the "times" or the "mask" of these values are."""
    return values.with_name(f"{values.name}.{what}") if is_folder else values.with_suffix(f".{what}{values.suffix}")


def description_beside(values: Path, is_folder: bool) -> Path:
    """Where the description of these values is."""
    return values.with_name(f"{values.name if is_folder else values.stem}.export.json")


def read_description(path: Path) -> Description | None:
    """The description in this file, if there is one. Raises InputError if it cannot be read."""
    return parse_description(read_json(path), path) if path.is_file() else None


def parse_description(data: Any, path: Path) -> Description:
    """Raises InputError, naming `path`, for what is no description that this release can read."""
    description = check(Description, data, path)
    if description.format > FORMAT:
        raise InputError(f"{path} has export format {description.format}, from a newer release. Upgrade to read it.")
    return description
