"""One row of a table, or one object of a JSON file."""

from typing import Any, NamedTuple

from featurize.errors import InputError


class NamesNoVideo(InputError):
    """A file has no column that says which video a record is about."""


class RawRecord(NamedTuple):
    """`fields` has the file's own names, and `where` is the place for messages.

    `key` and `split` are what the record's place in a JSON file says: the name, or the split, that it stands under.
    """

    where: str
    fields: dict[str, Any]
    key: str | None = None
    split: str | None = None
