"""Text on screen: `ocr` finds and reads it, `screen-text` gives its words, and `text-cover` scores it."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import numpy as np
import pydantic

from featurize.columns import Column, Defect
from featurize.engines.runtime import Compute, Runtime
from featurize.engines.threads import cpu_threads
from featurize.errors import InputError, import_extra
from featurize.extractors.base import Extractor, Fps
from featurize.extractors.opencv import opencv_threads
from featurize.extractors.scores.text_lines import Line, dump_lines, parse_lines
from featurize.features import TextRow
from featurize.files.downloads import Weights
from featurize.needs import EachRow, Frames, View

DETECTOR = "PP-OCRv6_det_small.onnx"
RECOGNIZER = "PP-OCRv6_rec_small.onnx"
WINDOW = 8  # frames, within which a line is read once
MEMORY_BYTES = 400 << 20
Side = Annotated[int, pydantic.Field(ge=128, le=2160)]

# What tells a subtitle, a title or a slide from a logo or a sign. Sizes are shares of the frame.
# They were chosen with benchmarks/curate_thresholds.py.
MAX_TILT = 0.1
MAX_WORD_GAP = 0.05
MIN_SENTENCE_WORDS = 4
MIN_LETTERS = 3
WIDE_LINE = 0.45
MAX_OFF_CENTRE = 0.04
SUBTITLES_FROM = 0.7  # of the height
MIN_SENTENCE_WIDTH = 0.25
MIN_TITLE_WIDTH = 0.3
MANY_LINES = 6
MAX_COVER = 0.003


class Ocr(Extractor):
    """The lines of text in a frame of each second, by RapidOCR's PP-OCRv6, as a JSON list.

    A line has its `text`, `confidence` and `tilt`, and its `left`, `top`, `right` and `bottom` in shares of the frame.
    Frames are scaled to `size`, (height, width). A square suits upright and wide video alike. A larger one
    reads smaller print, and takes longer.
    """

    name = "ocr"
    role = "score"  # so that search reads the words in `screen-text`, and not this JSON

    fps: Fps = 1
    size: tuple[Side, Side] = (640, 640)

    def needs(self) -> Frames:
        return Frames(View(self.size, interpolation="area"), fps=self.fps, window=WINDOW)

    def row_type(self) -> TextRow:
        return TextRow()

    def rows_per_input(self) -> int:
        return WINDOW

    def batch_size(self, device: str) -> int:
        return 1  # nothing is gained by more, and an input is large

    def memory_bytes(self) -> int:
        return MEMORY_BYTES

    def checkpoint(self) -> Weights:
        """The recognizer, beside which the detector lies. Both come with the package, so nothing is downloaded."""
        if find_spec("onnx") is None:
            import_extra("onnx", "ocr")
        path = Path(str(import_extra("rapidocr", "ocr").__file__)).parent / "models" / RECOGNIZER
        if not (path.is_file() and path.with_name(DETECTOR).is_file()):
            raise InputError(
                f'The installed RapidOCR lacks {RECOGNIZER}. In the project\'s folder, run: pip install ".[ocr]"'
            )
        return Weights(path, "rapidocr")

    def load(self, runtime: Runtime) -> Compute:
        recognizer = self.checkpoint().path
        from featurize.extractors.scores.text_reader import TextReader
        from featurize.extractors.scores.text_tracking import lines_in_frames

        reader = TextReader(recognizer.with_name(DETECTOR), recognizer)

        def compute(batch: np.ndarray) -> np.ndarray:
            with opencv_threads(cpu_threads()):
                rows = [list(map(dump_lines, lines_in_frames(window, reader))) for window in batch]
            return np.array(rows, object)

        return compute


class ScreenText(Extractor):
    """The words on screen, for search: a row for each row of the feature `ocr`."""

    name = "screen-text"
    role = "screen-text"
    modality = "text"

    def needs(self) -> EachRow:
        return EachRow(Ocr.name)

    def row_type(self) -> TextRow:
        return TextRow()

    def columns(self) -> list[Column]:
        return [Column("screen_text")]

    def load(self, runtime: Runtime) -> Compute:
        return lambda batch: np.array(["\n".join(line.text for line in parse_lines(row)) for row in batch], object)


class TextCover(Extractor):
    """The share of the frame under subtitles, titles or a page of text: a row for each row of the feature `ocr`.

    Logos and signs do not count. A line counts if it is level, and is wide, or a sentence, or centred like a subtitle
    or a title, or one of many.
    """

    name = "text-cover"
    role = "score"

    def needs(self) -> EachRow:
        return EachRow(Ocr.name)

    def width(self) -> int:
        return 1

    def columns(self) -> list[Column]:
        return [Column("text", quantile=1, defect=Defect("text", above=MAX_COVER))]

    def load(self, runtime: Runtime) -> Compute:
        return lambda batch: np.array([[text_cover(parse_lines(row))] for row in batch], np.float32)


def text_cover(lines: list[Line]) -> float:
    level = [line for line in _joined(line for line in lines if line.tilt <= MAX_TILT) if len(line.text) >= MIN_LETTERS]
    overlaid = level if len(level) >= MANY_LINES else filter(_is_subtitle_or_title, level)
    return round(min(1.0, sum(line.area for line in overlaid)), 4)


def _joined(lines: Iterable[Line]) -> list[Line]:
    """Widely spaced words are found one by one. This makes them a line again."""
    joined: list[Line] = []
    for line in sorted(lines, key=lambda line: line.left):
        for index, start in enumerate(joined):
            height = min(start.bottom - start.top, line.bottom - line.top)
            is_beside = max(abs(start.top - line.top), abs(start.bottom - line.bottom)) < height / 2
            if is_beside and line.left - start.right < MAX_WORD_GAP:
                joined[index] = start._replace(text=f"{start.text} {line.text}", right=max(start.right, line.right))
                break
        else:
            joined.append(line)
    return joined


def _is_subtitle_or_title(line: Line) -> bool:
    is_centred = abs((line.left + line.right) / 2 - 0.5) <= MAX_OFF_CENTRE
    if is_centred and line.top >= SUBTITLES_FROM:
        return True
    if len(line.text.split()) >= MIN_SENTENCE_WORDS:
        return line.width >= MIN_SENTENCE_WIDTH
    return line.width >= (MIN_TITLE_WIDTH if is_centred else WIDE_LINE)
