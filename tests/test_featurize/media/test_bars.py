"""Black bars are found, and dark scenes are left whole."""

import numpy as np
import pytest

from featurize.media.bars import Box, picture_box

WHOLE = Box(0, 90, 0, 160)


def framed(box):
    frames = np.zeros((2, 90, 160, 3), np.uint8)
    frames[:, box.top : box.bottom, box.left : box.right] = 120
    return frames


@pytest.mark.parametrize(
    "box", [WHOLE, Box(12, 78, 0, 160), Box(0, 90, 55, 105), Box(8, 82, 20, 140), Box(0, 70, 0, 160)]
)
def test_bars_on_any_side(box):
    assert picture_box(framed(box)) == box


def test_a_subtitle_in_a_bar_and_a_dark_edge_of_the_scene():
    box = Box(15, 75, 0, 160)
    with_subtitle = framed(box)
    with_subtitle[0, 80:85, 40:120:2] = 255
    with_night_sky = framed(box)
    with_night_sky[:, :30] = 0
    with_night_sky[:, 25:30, :10] = 200
    assert picture_box(with_subtitle) == picture_box(with_night_sky) == box


def test_what_is_only_dark_has_no_bars():
    y, x = np.mgrid[:90, :160]
    moon = 200 * (np.hypot(y - 45, x - 80) < 25).astype(np.uint8)[None]
    title = framed(Box(40, 50, 0, 160))
    assert picture_box(moon) == picture_box(title) == picture_box(0 * title) == WHOLE
