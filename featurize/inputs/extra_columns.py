"""Read the scores and other extra columns of a manifest of ours, so that a command can hand them on."""

import contextlib
from typing import Any

from featurize.files import spreadsheet
from featurize.files.documents import PathLike
from featurize.files.listing import suffix
from featurize.files.locations import absolute
from featurize.inputs.annotations.columns import ColumnMap
from featurize.inputs.annotations.lines import read_records
from featurize.inputs.annotations.own_manifests import extra_names


def read_extra_columns(manifest: PathLike) -> dict[str, dict[str, Any]]:
    """By the clip's id. A line without extra columns is left out."""
    location = absolute(manifest)
    records, _ = read_records(location, ColumnMap(), is_manifest=True)
    lines = {}
    for record in records:
        if names := extra_names(record):
            lines[str(record.fields.get("id"))] = {name: record.fields.get(name) for name in names}
    if suffix(location) == ".csv":
        for name in {name for line in lines.values() for name in line}:
            values = _values_of_cells([line.get(name) for line in lines.values()])
            for line, value in zip(lines.values(), values):
                line[name] = value
    return lines


def _values_of_cells(cells: list[str | None]) -> list[Any]:
    """A column of a CSV file is one of numbers if each cell that is filled holds one."""
    texts = [spreadsheet.unmarked(cell or "") for cell in cells]
    with contextlib.suppress(ValueError):
        return [float(text) if text else None for text in texts]
    return texts
