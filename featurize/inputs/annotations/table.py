"""Read a CSV or TSV file by the names of its columns."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from featurize.errors import InputError
from featurize.files.listing import VIDEO
from featurize.inputs.annotations.columns import plain
from featurize.inputs.annotations.record import NamesNoVideo, RawRecord

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 20
MAX_HEADER_CHARACTERS = 10_000
NOT_A_HEADER = 0
MAYBE_A_HEADER = 1
SURELY_A_HEADER = 2

Row = tuple[int, list[str]]  # the number of its first line, and its cells
LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")  # `splitlines` also breaks at form feeds and the like


class _Header(NamedTuple):
    line_number: int
    delimiter: str
    names: list[str]


def read_table(text: str, path: object, rate_header: Callable[[list[str]], int], wanted: str) -> Iterator[RawRecord]:
    """The rows of a table that are not empty, with stripped cells.

    `rate_header` says how sure it is that some cells are the header, which also settles the delimiter. `wanted` says in
    words what it looks for. Raises InputError, naming `path`, if there is no header or a row does not fit it.
    """
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # a cell may hold a film's transcript
    lines = LINE.findall(text)
    header = _find_header(lines, rate_header)
    if header is None:
        first = text.lstrip().partition("\n")[0][:80].strip()
        raise NamesNoVideo(f"{path} needs a header row with {wanted}. Its first row is {first!r}.")
    names = _column_names(header.names, path)
    plain_header = [plain(name) for name in header.names[: len(names)]]
    for number, cells in _rows(lines, header, path):
        where = f"{path}, line {number}"
        cells = [cell.strip() for cell in cells]
        if any(cells[len(names) :]):
            raise InputError(
                f"{where} has more cells than the header. Put quotes around a cell that holds {header.delimiter!r}."
            )
        repeats_header = len(cells) >= len(names) and all(map(_is_spelling_of, cells, plain_header))
        if any(cells) and not repeats_header:
            yield RawRecord(where, dict(itertools.zip_longest(names, cells[: len(names)], fillvalue="")))


def _is_spelling_of(cell: str, plain_name: str) -> bool:
    return plain(cell) == plain_name


def _find_header(lines: list[str], rate_header: Callable[[list[str]], int]) -> _Header | None:
    possible = []
    for number, line in enumerate(lines[:MAX_TITLE_ROWS], 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[:MAX_HEADER_CHARACTERS]], delimiter=delimiter, skipinitialspace=True), [])
            header = _Header(number, delimiter, [cell.strip() for cell in cells])
            rating = rate_header(header.names)
            if rating == SURELY_A_HEADER:
                return header
            if rating == MAYBE_A_HEADER:
                possible.append(header)
    return max(possible, key=lambda header: sum(map(bool, header.names)), default=None)


def _column_names(cells: list[str], path: object) -> list[str]:
    """The names up to the last one given. A nameless first column is pandas' index, and keeps its empty name."""
    for name, count in Counter(plain(cell) for cell in cells).items():
        if name and count > 1:
            raise InputError(f"{path} has two columns named {name!r}. Rename one; caption1, caption2 are both read.")
    width = max(place for place, cell in enumerate(cells, 1) if cell)
    return [cell if cell or place == 1 else f"column {place}" for place, cell in enumerate(cells[:width], 1)]


def _rows(lines: list[str], header: _Header, path: object) -> Iterator[Row]:
    """Spreadsheets quote the cells of a TSV file, and scripts do not. One that is badly quoted is taken as typed."""
    try:
        for _ in _quoted_rows(lines, header, path):  # read twice, which costs less than to hold a million rows
            pass
    except InputError:
        if header.delimiter != "\t":
            raise
        body = lines[header.line_number :]
        return ((number, line.split("\t")) for number, line in enumerate(body, header.line_number + 1))
    return _quoted_rows(lines, header, path)


def _quoted_rows(lines: list[str], header: _Header, path: object) -> Iterator[Row]:
    reader = csv.reader(lines[header.line_number :], delimiter=header.delimiter, skipinitialspace=True, strict=True)
    swallowed_row = _swallowed_row_pattern(header.delimiter)
    advice = 'Put a cell that holds " in quotes, and double the ".'
    while True:
        number = header.line_number + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise InputError(f"{path}, line {number}: {error}. {advice}") from error
        is_one_line = header.line_number + reader.line_num == number
        if not is_one_line and any(map(swallowed_row.search, cells)):
            raise InputError(f"{path}, line {number}: a quote opens here, and closes in a later row. {advice}")
        yield number, cells


def _swallowed_row_pattern(delimiter: str) -> re.Pattern[str]:
    """Matches a cell in which two stray quotes have joined several rows."""
    if delimiter == "\t":
        return re.compile(r"[\r\n][^\r\n\t]*\t|\t[^\r\n\t]*[\r\n]")
    extensions = "|".join(map(re.escape, sorted(VIDEO)))
    return re.compile(rf"[\r\n][^\r\n]*({extensions}){re.escape(delimiter)}", re.IGNORECASE)
