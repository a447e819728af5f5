"""Follow the text through a few seconds of frames, running the networks on as few of them as will do.

Looking for text costs fifty times as much as comparing two frames. So a frame is examined only if it has strokes like
those of letters where the last examined one had none, or if that one is some frames old. A line whose pixels have not
changed is not read again.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np

from featurize.extractors.scores.text_lines import Line

if TYPE_CHECKING:
    from featurize.extractors.scores.text_reader import TextReader

DECIMALS = 3
MAX_UNEXAMINED_FRAMES = 3  # in a row. This finds the text that is too faint or too small for the test of strokes
MAX_LINES = 40  # of a frame, the largest
MIN_CONFIDENCE = 0.7

STROKE_LEVELS = 40  # of 255, by which a letter's stroke is lighter or darker than both of its sides
STROKE_WIDTH = 1 / 64  # of the frame, at most
WORD_SIZE = (1 / 8, 1 / 64)  # the width and height of a short word, in shares of the frame
MIN_STROKE_SHARE = 0.5  # of the pixels of a word
MIN_SAME_CORRELATION = 0.7  # of the strokes of one line in two frames
SAME_PARTS = 4  # of a line, each of which must be the same, so that one new word is noticed


@dataclass(frozen=True, eq=False)
class _Sighting:
    """A line, with the strokes that its box held when it was read."""

    line: Line
    place: tuple[slice, slice]
    strokes: np.ndarray

    def is_in(self, strokes: np.ndarray) -> bool:
        parts = zip(np.array_split(self.strokes, SAME_PARTS, 1), np.array_split(strokes[self.place], SAME_PARTS, 1))
        return all(_correlation(then, now) >= MIN_SAME_CORRELATION for then, now in parts)


def lines_in_frames(frames: np.ndarray, reader: "TextReader") -> list[list[Line]]:
    """The lines of each of these RGB frames, which are in order."""
    found: list[list[Line]] = []
    sightings: list[_Sighting] = []
    examined_strokes = None
    unexamined = 0
    for index, frame in enumerate(frames):
        if index and np.array_equal(frame, frames[index - 1]):
            found.append(found[-1])
            continue
        strokes = _strokes(frame)
        remaining = [sighting for sighting in sightings if sighting.is_in(strokes)]
        if examined_strokes is None or unexamined == MAX_UNEXAMINED_FRAMES or _has_new_word(strokes, examined_strokes):
            sightings = _examine(frame, strokes, remaining, reader)
            remaining = sightings
            examined_strokes = strokes
            unexamined = 0
        else:
            unexamined += 1
        found.append([sighting.line for sighting in remaining if _is_legible(sighting.line)])
    return found


def _is_legible(line: Line) -> bool:
    return line.confidence >= MIN_CONFIDENCE and any(letter.isalnum() for letter in line.text)


def _strokes(frame: np.ndarray) -> np.ndarray:
    """By how many levels each pixel is lighter (above 0) or darker (below 0) than what lies left and right of it."""
    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    kernel = np.ones((1, round(STROKE_WIDTH * grey.shape[1]) | 1), np.uint8)
    lighter = cv2.morphologyEx(grey, cv2.MORPH_TOPHAT, kernel)
    darker = cv2.morphologyEx(grey, cv2.MORPH_BLACKHAT, kernel)
    return cv2.subtract(lighter, darker, dtype=cv2.CV_16S)


def _has_new_word(strokes: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether some patch of a word's size is dense with strokes that were not there before."""
    is_new = (np.abs(strokes) >= STROKE_LEVELS) & (np.abs(strokes - earlier) >= STROKE_LEVELS)
    height, width = strokes.shape
    word = (round(WORD_SIZE[0] * width), round(WORD_SIZE[1] * height))
    return bool(cv2.blur(is_new.astype(np.uint8) * 255, word).max() >= MIN_STROKE_SHARE * 255)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    first = first.astype(np.float32)
    second = second.astype(np.float32)
    lengths = np.sqrt(np.square(first).sum() * np.square(second).sum())
    return float((first * second).sum() / lengths) if lengths else 0.0


def _examine(frame: np.ndarray, strokes: np.ndarray, known: list[_Sighting], reader: "TextReader") -> list[_Sighting]:
    """Find the frame's lines, and read those that are not among the known ones."""
    boxes = reader.find(frame)
    least_area = min(sorted(map(cv2.contourArea, boxes), reverse=True)[:MAX_LINES], default=0)
    sightings = []
    for box in boxes:
        if cv2.contourArea(box) < least_area:
            continue
        left, top, width, height = cv2.boundingRect(box)
        place = (slice(top, top + height), slice(left, left + width))
        sighting = next((each for each in known if _is_same_place(each.place, place)), None)
        if sighting is None:
            sighting = _Sighting(_line_in(frame, box, reader), place, strokes[place])
        if sighting not in sightings:
            sightings.append(sighting)
    return sightings


def _is_same_place(first: tuple[slice, slice], second: tuple[slice, slice]) -> bool:
    """Whether no side of the two boxes differs by half a line's height."""
    tolerance = (first[0].stop - first[0].start) / 2
    return all(max(abs(a.start - b.start), abs(a.stop - b.stop)) < tolerance for a, b in zip(first, second))


def _line_in(frame: np.ndarray, box: np.ndarray, reader: "TextReader") -> Line:
    text, confidence = reader.read(frame, box)
    height, width = frame.shape[:2]
    left, top = box.min(axis=0) / (width, height)
    right, bottom = box.max(axis=0) / (width, height)
    run, rise = np.abs(box[1] - box[0])
    numbers = (confidence, left, top, right, bottom, rise / max(run, 1))
    return Line(text, *(round(float(number), DECIMALS) for number in numbers))
