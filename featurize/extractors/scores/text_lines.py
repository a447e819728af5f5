"""A line of text on screen, and how the `ocr` extractor stores a frame's lines."""

import json
from collections.abc import Iterable
from typing import NamedTuple


class Line(NamedTuple):
    """The box is in shares of the frame, from its top left corner. `tilt` is the line's rise over its length."""

    text: str
    confidence: float
    left: float
    top: float
    right: float
    bottom: float
    tilt: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def area(self) -> float:
        return self.width * (self.bottom - self.top)


def dump_lines(lines: Iterable[Line]) -> str:
    """A JSON list, with an object for each line."""
    return json.dumps([line._asdict() for line in lines], ensure_ascii=False, separators=(",", ":"))


def parse_lines(row: str) -> list[Line]:
    return [Line(**fields) for fields in json.loads(row)]
