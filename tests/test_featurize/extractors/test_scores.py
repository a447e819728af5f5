"""Which text counts as a defect, which frames are examined for it, and what makes a picture sharp."""

import cv2
import numpy as np
import pytest

from featurize.extractors.scores.picture_measures import measure_window, sharpness
from featurize.extractors.scores.text import text_cover
from featurize.extractors.scores.text_lines import Line
from featurize.extractors.scores.text_tracking import lines_in_frames


def line(text, left, right, top, tilt=0):
    return Line(text, 1, left, top, right, top + 0.05, tilt)


@pytest.mark.parametrize(
    ("lines", "counts"),
    [
        ([line("Thank you.", 0.42, 0.58, 0.9)], True),
        ([line("We", 0.3, 0.38, 0.9), line("leave", 0.41, 0.55, 0.9), line("now", 0.58, 0.7, 0.9)], True),
        ([line("Prices rose again last month", 0.05, 0.4, 0.85)], True),
        ([line("CHAPTER ONE", 0.3, 0.7, 0.4)], True),
        ([line("Key grip", 0.1, 0.25, top / 10) for top in range(7)], True),
        ([line("clipz.tv", 0.8, 0.97, 0.9)], False),
        ([line("MAIN ST", 0.4, 0.6, 0.3)], False),
        ([line("Fresh bread every day", 0.2, 0.8, 0.3, tilt=0.3)], False),
    ],
)
def test_a_logo_or_a_sign_is_not_a_subtitle(lines, counts):
    assert (text_cover(lines) > 0) == counts


class CountingReader:
    """Finds a line wherever the bottom of the frame is not flat."""

    finds = 0
    reads = 0

    def find(self, frame):
        self.finds += 1
        return [np.float32([[100, 500], [540, 500], [540, 530], [100, 530]])] if frame[500:].std() > 5 else []

    def read(self, frame, box):
        self.reads += 1
        return f"line {self.reads}", 1


def test_a_line_is_found_when_it_appears_and_read_once():
    frames = np.full((8, 640, 640, 3), 100, np.uint8) + np.arange(8, dtype=np.uint8)[:, None, None, None]
    for seed, shown in enumerate([frames[1:6], frames[6:7]]):
        shown[:, 502:528, 100:540] = 255 * np.random.default_rng(seed).integers(0, 2, 220).repeat(2)[:, None]
    reader = CountingReader()
    found = ["".join(line.text for line in lines) for lines in lines_in_frames(frames, reader)]
    assert found == ["", *["line 1"] * 5, "line 2", ""]
    assert (reader.finds, reader.reads) == (4, 2)


def test_neither_dusk_nor_bars_nor_a_logo_changes_what_is_sharp():
    picture = np.random.default_rng(0).integers(40, 256, (12, 16), np.uint8).repeat(20, 0).repeat(20, 1)
    blurred = cv2.GaussianBlur(picture, (0, 0), 3)
    with_logo = cv2.putText(blurred.copy(), "TV 5", (255, 230), 0, 0.6, 255, 2)
    with_bars = np.pad(blurred[30:-30], [(30, 30), (0, 0)])
    barred_sharpness = measure_window(np.stack([cv2.cvtColor(with_bars, cv2.COLOR_GRAY2RGB)] * 2), 2)[0, 3]
    assert min(sharpness(picture), sharpness(picture // 4)) > 0.5
    assert max(sharpness(blurred), sharpness(with_logo), barred_sharpness) < 0.3
