"""What an extractor says about its rows, so that a table of clips or shots can show them and filter by them.

The columns are written into the recipe's notes. A store therefore explains itself, and its table needs no extractor.
"""

import dataclasses
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from featurize.errors import InputError
from featurize.recipe import Recipe

COLUMNS_NOTE = "columns"
NAME = re.compile(r"[a-z][a-z0-9_]*")  # so that SQL needs no quotes


@dataclass(frozen=True)
class Defect:
    """A reason for `select` to drop a clip: the value of a column is `below` one threshold, or `above` another.

    Raises InputError without a threshold, and for a name of other than lower-case letters, digits and underscores.
    """

    name: str
    below: float | None = None
    above: float | None = None

    def __post_init__(self) -> None:
        _check_name("defect", self.name)
        if self.below is None and self.above is None:
            raise InputError(f"The defect {self.name} needs a threshold: `below` or `above`.")

    def applies_to(self, value: Any) -> Any:
        """Whether a clip with this value has the defect. An array of values gives a mask. NaN has no defect."""
        is_too_low = self.below is not None and value < self.below
        is_too_high = self.above is not None and value > self.above
        return is_too_low | is_too_high


@dataclass(frozen=True)
class Column:
    """One value for each clip or shot, made from the rows that were seen or heard in it.

    Of rows that are vectors, it is a `quantile` of the values in one `channel`: 0 is the least, 0.5 the median, and 1
    the greatest. Between two values it takes the lower. Of rows that are text, it is their distinct lines.
    A clip without rows has no value.

    Raises InputError for a name of other than lower-case letters, digits and underscores, or a number out of range.
    """

    name: str
    channel: int = 0
    quantile: float = 0.5
    defect: Defect | None = None

    def __post_init__(self) -> None:
        _check_name("column", self.name)
        if self.channel < 0 or not 0 <= self.quantile <= 1:
            raise InputError(f"The column {self.name} needs a channel of at least 0, and a quantile from 0 to 1.")


def _check_name(kind: str, name: str) -> None:
    if not NAME.fullmatch(name):
        raise InputError(f"The {kind} {name!r} needs a name of lower-case letters, digits and underscores.")


def dump_columns(columns: Iterable[Column]) -> list[dict[str, Any]]:
    """The value of a recipe's COLUMNS_NOTE."""
    return [dataclasses.asdict(column) for column in columns]


def columns_of(recipe: Recipe) -> list[Column]:
    """Those that the recipe's extractor declared."""
    columns = []
    for fields in recipe.notes.get(COLUMNS_NOTE, ()):
        defect = fields["defect"] and Defect(**fields["defect"])
        columns.append(Column(fields["name"], fields["channel"], fields["quantile"], defect))
    return columns
