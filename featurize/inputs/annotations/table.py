"""Read a CSV or TSV file by the names of its columns."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator

from featurize.errors import InputError
from featurize.files.documents import PathLike, read_text

TITLE_ROWS = 20


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def read_table(
    path: PathLike, is_header: Callable[[list[str]], bool], wanted: str
) -> Iterator[tuple[str, dict[str, str]]]:
    """Where each row is, and its stripped cells by column, named in lower-case letters and digits.

    The header is the first row that `is_header` accepts, which also settles the delimiter.
    """
    text = read_text(path)
    for skipped, line in enumerate(itertools.islice(io.StringIO(text, newline=""), TITLE_ROWS)):
        for delimiter in ",;\t|":
            header = [
                _plain(cell) for cell in next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            ]
            if is_header(header):
                return _rows(path, text, skipped + 1, delimiter, header)
    first = text.lstrip().partition("\n")[0][:80].strip()
    raise InputError(f"{path} needs a header row with {wanted}. Its first row is {first!r}.")


def _rows(
    path: PathLike, text: str, skipped: int, delimiter: str, header: list[str]
) -> Iterator[tuple[str, dict[str, str]]]:
    named = [name for name in header if name]
    if twice := next((name for name in named if named.count(name) > 1), None):
        raise InputError(f"{path} has two columns named {twice!r}. Rename one; caption1, caption2 are both read.")
    last = header.index(named[-1]) + 1
    lines = itertools.islice(io.StringIO(text, newline=""), skipped, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        where = f"{path}, line {skipped + reader.line_num + 1}"
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            raise InputError(f'{where}: {error}. Put a cell that holds " in quotes, and double the ".') from error
        if any(cells[last:]):
            raise InputError(
                f"{where} has more cells than the header. Put quotes around a cell that holds {delimiter!r}."
            )
        if any(cells) and [_plain(cell) for cell in cells[:last]] != header[:last]:
            yield where, dict(itertools.zip_longest(header[:last], cells[:last], fillvalue=""))
