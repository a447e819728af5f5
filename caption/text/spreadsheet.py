"""CSV whose cells a spreadsheet shows as text, and never runs as formulas."""

import csv
import io
from collections.abc import Iterable, Sequence

FORMULA_SIGNS = ("=", "+", "-", "@")
TEXT_MARK = "'"


def _looks_like_formula(cell: str) -> bool:
    # Earlier marks are passed over, so that `unmarked` can tell the user's own apostrophe from ours.
    return cell.lstrip(TEXT_MARK).lstrip().startswith(FORMULA_SIGNS)


def _marked(cell: object) -> object:
    if isinstance(cell, str) and _looks_like_formula(cell):
        return TEXT_MARK + cell
    return cell


def unmarked(cell: str) -> str:
    """The text that `to_csv` was given for this cell."""
    return cell.removeprefix(TEXT_MARK) if _looks_like_formula(cell) else cell


def to_csv(rows: Iterable[Sequence[object]]) -> str:
    """Text that starts like a formula gets an apostrophe before it. Numbers are written as they are."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        writer.writerow(map(_marked, row))
    return text.getvalue()
