"""Find the black bars around a picture: a letterbox, a pillarbox, or both.

A bar is black in every frame, and ends at a straight edge. The edge tells it from the dark parts of a scene.
"""

from typing import NamedTuple

import numpy as np

BLACK_LEVEL = 16  # of 255, which leaves room for the ringing of compression
MAX_LIT_SHARE = 0.01  # of a line that is black
MIN_EDGE_SHARE = 0.25  # of the first line of the picture
EDGE_LINES = 2  # over which scaling may have spread an edge
MAX_MARKED_SHARE = 0.15  # of a bar that holds a logo or a subtitle
MIN_PICTURE_SHARE = 0.2  # of each side. A cinema's picture has 0.24 of an upright frame


class Box(NamedTuple):
    """A part of a frame, in pixels. `bottom` and `right` are the first row and column beyond it."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def pixels(self) -> int:
        return (self.bottom - self.top) * (self.right - self.left)


def picture_box(frames: np.ndarray) -> Box:
    """What lies within the bars of these frames, (frames, height, width, 3) in RGB or (frames, height, width) in grey.

    Without bars, and for frames that are all black, that is the whole frame.
    """
    brightest = frames.max(axis=0)
    if brightest.ndim == 3:
        brightest = brightest @ np.array([0.299, 0.587, 0.114], np.float32)
    is_lit = brightest > BLACK_LEVEL
    top, bottom = _between_bars(is_lit.mean(axis=1))
    left, right = _between_bars(is_lit[top:bottom].mean(axis=0))
    return Box(top, bottom, left, right)


def may_have_bars(grey: np.ndarray) -> bool:
    """False for a frame that is lit along all four sides. No clip that holds such a frame has bars."""
    sides = (grey[0], grey[-1], grey[:, 0], grey[:, -1])
    return any(np.mean(side > BLACK_LEVEL) < MIN_EDGE_SHARE for side in sides)


def _between_bars(lit_shares: np.ndarray) -> tuple[int, int]:
    """The first line of the picture, and the first beyond it. `lit_shares` has the share of each that is not black."""
    lines = len(lit_shares)
    first = _bar_width(lit_shares)
    last = _bar_width(lit_shares[::-1])
    # Bars come in pairs. So one that is plain to see tells where the other ends, beside a dark scene or under a logo.
    if first < last and _may_be_bar(lit_shares, last):
        first = last
    elif last < first and _may_be_bar(lit_shares[::-1], first):
        last = first
    if lines - first - last < MIN_PICTURE_SHARE * lines:
        return 0, lines
    return first, lines - last


def _bar_width(lit_shares: np.ndarray) -> int:
    """The number of black lines at the start, if an edge follows them."""
    width = int(np.argmax(lit_shares > MAX_LIT_SHARE))
    return width if _has_edge(lit_shares, width) else 0


def _has_edge(lit_shares: np.ndarray, line: int) -> bool:
    return bool(lit_shares[line : line + EDGE_LINES].max() >= MIN_EDGE_SHARE)


def _may_be_bar(lit_shares: np.ndarray, width: int) -> bool:
    within = lit_shares[: max(1, width - 1)]  # the two bars may differ by a line
    if within.max() <= MAX_LIT_SHARE:
        return True
    ends_clearly = within[-1] < MIN_EDGE_SHARE and _has_edge(lit_shares, width)
    return bool(ends_clearly and within.mean() <= MAX_MARKED_SHARE)
