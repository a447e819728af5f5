"""Read the rows of a Parquet file of captions, or of a manifest."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from featurize.errors import InputError, first_line
from featurize.files.locations import open_location
from featurize.inputs.annotations.record import RawRecord
from featurize.redaction import without_secrets

PARQUET = ".parquet"
ROWS_AT_ONCE = 8192


def read_parquet_records(location: str) -> Iterator[RawRecord]:
    """A record for each row. Raises InputError for a file that cannot be read, or has two columns of one name."""
    path = without_secrets(location)
    return (RawRecord(f"{path}, row {number}", row) for number, row in enumerate(_rows(location, path), 1))


def _rows(location: str, path: str) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet

    try:
        with open_location(location) as file:
            parquet = pyarrow.parquet.ParquetFile(file, page_checksum_verification=True)
            for name, count in Counter(parquet.schema_arrow.names).items():
                if count > 1:
                    raise InputError(f"{path} has two columns named {name!r}. Rename one.")
            columns = [column.path for column in parquet.schema if not _holds_bytes(column)]
            for batch in parquet.iter_batches(ROWS_AT_ONCE, columns=columns):
                yield from batch.to_pylist()
    except (OSError, ValueError, OverflowError, pyarrow.ArrowException) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"Cannot read {path} as Parquet: {cause}.") from error


def _holds_bytes(column: Any) -> bool:
    """A dataset's table may hold its whole videos, beside their paths."""
    return bool(column.physical_type == "BYTE_ARRAY" and column.logical_type.type == "NONE")
