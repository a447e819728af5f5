"""Turn one cell or JSON value into a name, a time or captions, however its writer spelt it.

Each function raises InputError for a value of another kind. The caller adds where the value is.
"""

import ast
import json
import math
import re
import unicodedata
import warnings
from fractions import Fraction
from typing import Any

from featurize.errors import InputError

# How pandas, R, databases and spreadsheets write an empty cell.
MISSING = frozenset(["", "nan", "NaN", "NaT", "NA", "<NA>", "N/A", "n/a", "#N/A", "None", "null", "NULL"])
QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
# Python puts commas between a list's items. NumPy puts spaces.
LIST_OF_QUOTED = re.compile(
    rf"\[\s*(?:(?:{QUOTED}|np\.str_\((?:{QUOTED})\)|nan|None|null)[,\s]*)*\]|[({{]\s*(?:(?:{QUOTED})[,\s]*)+[)}}]"
)
NUMPY_NUMBER = re.compile(r"np\.(?:float|int)[0-9]+\(([^()]*)\)")  # as NumPy 2 writes one in a list
SPACE_BETWEEN_ITEMS = re.compile(r"(?<=[0-9.\]])\s+(?=[0-9\[])")
CLOCK_RANGE = re.compile(r"([0-9]+:[0-9:.,]+)\s*(?:-->|[-\u2013]|to)\s*([0-9]+:[0-9:.,]+)")
WHOLE_FLOAT = re.compile(r"(0|[1-9][0-9]*)\.0")
SECONDS = re.compile(r"([-+]?(?:[0-9]+[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\s*(?:s|secs?|seconds?)?")
CLOCK = re.compile(r"(?:0 days )?(?:([0-9]{1,6}):)?([0-9]{1,6}):([0-5][0-9](?:[.,][0-9]+)?)")
THOUSANDS_OR_DECIMAL = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
SHOWN_CHARACTERS = 60

Seconds = float | None


def _shown(value: Any) -> str:
    return repr(value)[:SHOWN_CHARACTERS]


def is_missing(value: Any) -> bool:
    """Whether the value stands for an empty cell."""
    if isinstance(value, str):
        return value.strip() in MISSING
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_name(value: Any) -> str | None:
    """A path or an id. A number gives its digits, even if pandas has made a float of it."""
    if isinstance(value, str):
        return value or None
    if is_missing(value):
        return None
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InputError(f"{_shown(value)} is not a name.")
    return without_float_ending(str(value))


def as_label(value: Any) -> str | None:
    """A class's name. Its number says nothing without the list that it counts in, and gives None."""
    is_name = isinstance(value, str) and not is_missing(value) and any(character.isalpha() for character in value)
    return value.strip() if is_name else None


def without_float_ending(name: str) -> str:
    """`1001` for `1001.0`, which is how pandas writes the ids of a column that has a gap."""
    return name.removesuffix(".0") if WHOLE_FLOAT.fullmatch(name) else name


def as_seconds(value: Any) -> Seconds:
    """A time from seconds (`83.5`, `83,5`) or from a clock (`1:23.5`, `0:01:23.5`)."""
    if type(value) is float and math.isfinite(value):
        return value
    if is_missing(value):
        return None
    text = str(value).strip()
    if clock := CLOCK.fullmatch(text):
        hours, minutes, seconds = clock.groups("0")
        return float(seconds.replace(",", ".")) + 60 * float(minutes) + 3600 * float(hours)
    if number := SECONDS.fullmatch(text):
        if THOUSANDS_OR_DECIMAL.fullmatch(number[1]):
            either = f"{number[1].replace(',', '.')} or {number[1].replace(',', '')}"
            raise InputError(f"{text!r} could be {either} seconds. Write the one that is meant.")
        time = float(number[1].replace(",", "."))
        if math.isfinite(time):
            return time
    raise InputError(f"{_shown(value)} is not a time. Write seconds with a point, as 83.5, or 0:01:23.5.")


def as_spans(value: Any) -> list[tuple[Seconds, Seconds]] | None:
    """The spans of `[start, end]`, of a list of such pairs, or of `0:05-0:09`. None for a value of any other shape."""
    if isinstance(value, str) and (clocks := CLOCK_RANGE.fullmatch(value)):
        value = clocks.groups()
    elif isinstance(value, str) and value.startswith(("[", "(")):
        value = _literal(SPACE_BETWEEN_ITEMS.sub(", ", NUMPY_NUMBER.sub(r"\1", value)))
    if not isinstance(value, list | tuple) or not value:
        return None
    pairs = value if isinstance(value[0], list | tuple) else [value]
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        return None
    return [(as_seconds(start), as_seconds(end)) for start, end in pairs]


def as_frame_rate(value: Any) -> float | None:
    """A frame rate from `25`, `29.97` or `30000/1001`."""
    if is_missing(value):
        return None
    numerator, slash, denominator = str(value).replace(",", ".").partition("/")
    try:
        return float(Fraction(int(numerator), int(denominator))) if slash else float(numerator)
    except (ValueError, ZeroDivisionError, OverflowError):
        raise InputError(f"{_shown(value)} is not a frame rate. Write a number, such as 25.") from None


def as_captions(value: Any) -> list[str]:
    """The captions that are not blank, from one text, a list, or a list that has been written as text."""
    if is_missing(value):
        return []
    if isinstance(value, str) and value.startswith("[{") and isinstance(_literal(value), list):
        raise InputError(f"{_shown(value)} is a list of objects, written as text. Save the table as JSON.")
    if isinstance(value, str):
        value = _written_list(value.strip()) if LIST_OF_QUOTED.fullmatch(value.strip()) else [value]
    elif not isinstance(value, list):
        value = [value]
    captions = []
    for caption in value:
        if isinstance(caption, bool | list | dict):
            raise InputError(f"{_shown(caption)} is not a caption.")
        if isinstance(caption, str) or not is_missing(caption):
            captions.append(str(caption))
    return [composed(caption) for caption in captions if caption.strip()]


def composed(text: str) -> str:
    """The text with each accented letter as one character. macOS may save it as two, which would be another word."""
    return unicodedata.normalize("NFC", text)


def _written_list(text: str) -> list[str]:
    try:
        return list(json.loads(text))
    except ValueError:
        items = [_literal(item) for item in re.findall(QUOTED, text)]
    return [text] if None in items else items


def _literal(text: str) -> Any:
    """The value of a Python literal, or None if the text is none. No code is run."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about a backslash before an ordinary letter
            return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
