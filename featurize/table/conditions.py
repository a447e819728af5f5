"""Evaluate a SQL condition over columns, in a DuckDB that can reach no file, no network and no Python object."""

import functools
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from featurize.errors import InputError, unknown
from featurize.store.catalogue.keys import decoded

SANDBOX: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "temp_directory": "",  # or a large query would spill to the working folder
    "memory_limit": "1GB",
    "threads": 1,
}
ROW_NUMBER = "row number"  # no column can have this name
MISSING_COLUMN = re.compile(r'Referenced column "(.+?)" (was )?not found')
EXAMPLE = "duration > 2 and split = 'train'"


def named_in(condition: str, columns: Iterable[str]) -> list[str]:
    """The columns whose names are words of the condition. It can need no others."""
    words = set(re.findall(r"\w+", condition.lower()))
    return [name for name in columns if name in words]


def matching(
    columns: Mapping[str, Any], condition: str, *, rows: int | None = None, known: Iterable[str] = ()
) -> np.ndarray:
    """The numbers of the rows for which the condition is true. A column is in Arrow, or a list with None for NULL.

    `rows` is their count, which is needed only without any column. `known` names further columns, for a message.

    Raises InputError for a condition that is no SQL, names a wrong column, or is not true or false.
    """
    import duckdb
    import pyarrow as pa

    if rows is None:
        rows = len(next(iter(columns.values())))
    arrays = {name: as_arrow(values) for name, values in columns.items()}
    table = pa.table({ROW_NUMBER: np.arange(rows, dtype=np.int32), **arrays})
    with _database(os.getpid()).cursor() as connection:
        try:
            expression = duckdb.SQLExpression(_with_end_quoted(condition))
            answers = connection.from_arrow(table).select(
                duckdb.SQLExpression(f'"{ROW_NUMBER}"'), expression.alias("met")
            )
            if [str(kind) for kind in answers.types[1:]] != ["BOOLEAN"]:
                raise InputError(f"`where=` must be true or false, and {condition!r} is not. Write it like: {EXAMPLE}")
            return answers.filter("met").select(f'"{ROW_NUMBER}"').fetchnumpy()[ROW_NUMBER]
        except (duckdb.Error, UnicodeError) as error:
            raise _explained(error, condition, [*columns, *known]) from error


@functools.cache
def _database(process_id: int) -> Any:
    """One for each process, since opening it takes as long as a condition over a million rows."""
    import duckdb

    database = duckdb.connect(config=SANDBOX)
    database.execute("set global python_enable_replacements = false; set lock_configuration = true")
    return database


def sorted_numbers(column: Any, *, descending: bool) -> np.ndarray:
    """The numbers of an Arrow array's values in their order, with equal ones as they stand and NULL last."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_list(column.type):
        column = pc.binary_join(column, "\n")
    elif pa.types.is_dictionary(column.type):
        column = column.cast(pa.string())
    return pc.array_sort_indices(column, order="descending" if descending else "ascending").to_numpy()


def as_arrow(values: Any, kind: Any = None) -> Any:
    """A list, a NumPy array with NaN for no value, or an Arrow array, as a chunked array whose bytes are text."""
    import pyarrow as pa

    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values, kind, from_pandas=isinstance(values, np.ndarray) and np.isnan(values).any())
        except UnicodeError:
            values = pa.array(list(map(_as_valid_text, values)), kind)
    if pa.types.is_binary(values.type):
        try:
            values = values.cast(pa.string())
        except pa.ArrowInvalid:
            return as_arrow([value and decoded(value) for value in values.to_pylist()], pa.string())
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def _as_valid_text(value: Any) -> Any:
    """For a file's name that is not UTF-8."""
    if isinstance(value, list | tuple):
        return list(map(_as_valid_text, value))
    return value and value.encode(errors="replace").decode()


def _with_end_quoted(condition: str) -> str:
    """`end` is one of our columns, and in SQL it closes a CASE. Without a CASE it can only be the column."""
    import duckdb

    text = condition.encode()  # the tokens' places count bytes
    keywords = [place for place, kind in duckdb.tokenize(condition) if kind == duckdb.token_type.keyword]
    if any(text[place : place + 4].lower() == b"case" for place in keywords):
        return condition
    for place in reversed(keywords):
        if re.match(rb"end\b", text[place:], re.IGNORECASE):
            text = text[:place] + b'"end"' + text[place + 3 :]
    return text.decode()


def _explained(error: Exception, condition: str, columns: list[str]) -> InputError:
    import duckdb

    if isinstance(error, duckdb.PermissionException):
        return InputError("`where=` can read no file and no URL. It is a condition over the table's columns.")
    if missing := MISSING_COLUMN.search(str(error)):
        return InputError(
            f"`where=`: {unknown('column', missing[1], set(columns))} Text goes in 'single quotes'."
            " A score needs its feature, such as those of: featurize extract VIDEOS --pipeline curate --out STORE"
        )
    complaint = str(error).partition("\n")[0].rstrip(".")
    return InputError(f"`where=` cannot evaluate {condition!r}: {complaint}. Write a SQL condition, like: {EXAMPLE}")
