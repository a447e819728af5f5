"""The files of an export, which `export` writes and `import` reads back.

manifest.jsonl          the clips
FEATURE/ID.npy          the values, or FEATURE.h5
FEATURE.times/ID.npy    each row's start and end, or FEATURE.times.h5
FEATURE.export.json     what the arrays alone do not say
"""

from pathlib import Path

import pydantic

from featurize.errors import InputError
from featurize.files.documents import check, read_json
from featurize.spans import RowMoment

FORMAT = 1
MANIFEST = "manifest.jsonl"


class Description(pydantic.BaseModel):
    """`dimensions` names the axes of a row. `untimed` lists the clips whose times only count their rows, and `damage`
    has the cause for each clip that is stored as partial. `whole` is false while the files are moved into place.
    `contents` has, for "npy" and "hdf5", a digest of the rows that were written in that format. `row_moment`
    says which rows belong to a span.
    """

    format: int = FORMAT
    dimensions: tuple[str, ...] = ()
    untimed: list[str] = []
    damage: dict[str, str] = {}
    row_moment: RowMoment = "middle"
    whole: bool = True
    contents: dict[str, str] = {}


def times_beside(values: Path, is_folder: bool) -> Path:
    """Where the times of these values are."""
    return values.with_name(f"{values.name}.times") if is_folder else values.with_suffix(f".times{values.suffix}")


def description_beside(values: Path, is_folder: bool) -> Path:
    """Where the description of these values is."""
    return values.with_name(f"{values.name if is_folder else values.stem}.export.json")


def read_description(path: Path) -> Description | None:
    """The description in this file, if there is one. Raises InputError if it cannot be read."""
    if not path.is_file():
        return None
    description = check(Description, read_json(path), path)
    if description.format > FORMAT:
        raise InputError(f"{path} has export format {description.format}, from a newer release. Upgrade to read it.")
    return description
