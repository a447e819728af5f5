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


def _line(row: Sequence[object]) -> str:
    # The writer quotes a cell for the characters of its own line ending alone, so it must be given both.
    text = io.StringIO()
    csv.writer(text, lineterminator="\r\n").writerow(map(_marked, row))
    return text.getvalue().removesuffix("\r\n") + "\n"


def to_csv(rows: Iterable[Sequence[object]]) -> str:
    """Text that starts like a formula gets an apostrophe before it. Numbers are written as they are."""
    return "".join(map(_line, rows))
