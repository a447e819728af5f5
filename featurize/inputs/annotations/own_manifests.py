"""What a manifest of ours says beyond its clips, and how its CSV form spells a name."""

import contextlib
import functools
import json
from typing import Any

from featurize.clip import FIELDS
from featurize.files import spreadsheet
from featurize.inputs.annotations.cells import without_float_ending
from featurize.inputs.annotations.columns import plain
from featurize.inputs.annotations.record import RawRecord

MANIFEST_FORMAT = 1
# Lists a line's scores and other results, so that a `text` or `source_start` among them is taken for nothing else.
EXTRA_COLUMNS = "extra_columns"
MANIFEST_KEYS = ("format", "made_up_id", "made_up_split", "split_seed", EXTRA_COLUMNS)  # beside those of a clip
NAME_KEYS = ("id", "video", "audio", "given_label", "made_up_id")
KEYS_BY_PLAIN_NAME = {plain(key): key for key in (*FIELDS, *MANIFEST_KEYS)}


def is_own_manifest(record: RawRecord) -> bool:
    """Whether a table's row has the columns that we give every manifest."""
    fields = _with_own_spelling(record.fields)
    return {"id", "video", "captions"} <= fields.keys() and without_float_ending(str(fields.get("format"))).isdecimal()


def _with_own_spelling(fields: dict[str, Any]) -> dict[str, Any]:
    """Someone may have retyped a table's header."""
    return {KEYS_BY_PLAIN_NAME.get(plain(name), name): value for name, value in fields.items()}


def extra_names(record: RawRecord) -> tuple[str, ...] | None:
    """The columns that the record calls extra. None if it has no list of them."""
    names = record.fields.get(EXTRA_COLUMNS)
    if isinstance(names, str):
        names = _parsed(names)
    return tuple(map(str, names)) if isinstance(names, list) else None


def without_extra_columns(record: RawRecord, wanted: frozenset[str]) -> RawRecord:
    """The record without the columns that it calls extra, but for those that the user has asked for by name."""
    names = extra_names(record)
    if names is None:
        return record
    unread = _unread_names(tuple(record.fields), names, wanted)
    return record._replace(fields={name: value for name, value in record.fields.items() if name not in unread})


@functools.lru_cache(maxsize=64)  # the lines of a file have the same few
def _unread_names(names: tuple[str, ...], extra: tuple[str, ...], wanted: frozenset[str]) -> set[str]:
    plain_extra = set(map(plain, extra)) - set(map(plain, wanted))
    return {EXTRA_COLUMNS, *(name for name in names if plain(name) in plain_extra and name not in FIELDS)}


def name_as_cell(name: str) -> str:
    """A table's cells lose the spaces at their ends, so such a name is written as a JSON string."""
    is_plain = name == name.strip() and name.isprintable() and not name.startswith('"')
    return name if is_plain else json.dumps(name)


def with_names_of_cells(record: RawRecord) -> RawRecord:
    """A row of a CSV manifest of ours, with its ids and paths as they were before they became cells."""
    fields = _with_own_spelling(record.fields)
    for key in fields.keys() & NAME_KEYS:
        name = spreadsheet.unmarked(fields[key])
        fields[key] = (name.startswith('"') and _parsed(name)) or name
    return record._replace(fields=fields)


def _parsed(text: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return None
