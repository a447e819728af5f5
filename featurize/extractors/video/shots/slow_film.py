"""Tell a camera's footage at a few frames a second, or fewer, from a slideshow.

In both, each frame stays for long and differs much from the one before. Only in footage do some steps change nearly
every pixel and still show the same scene.
"""

import numpy as np

from featurize.extractors.video.shots.comparison import compare, layout_correlation, within_bars
from featurize.extractors.video.shots.footage import Footage

SLOW_SECONDS = 0.4  # for which both frames of a slow step are shown, at least
SURE_SECONDS = 2.5  # a camera's frames seldom stay longer
SAME_SCENE_STRUCTURE = 0.33  # motion explains a step with less
SAME_SCENE_CORRELATION = 0.5
MAX_UNTOUCHED_SHARE = 0.25  # a screen leaves more of its pixels exactly as they were
REACH = 8  # steps on each side
# Of the slow steps nearby, the share that must be a camera's: for frames under SURE_SECONDS, and for longer ones.
FILMED_SHARE = 0.12
TIME_LAPSE_SHARE = 0.5
MIN_SLOW_STEPS = 3


def is_slow_step(footage: Footage) -> np.ndarray:
    """For each frame, whether both it and the one before stay for long."""
    seconds = footage.seconds()
    return np.minimum(np.r_[0, seconds[:-1]], seconds) >= SLOW_SECONDS


def is_slow_film(footage: Footage) -> np.ndarray:
    """For each frame, whether it lies amid slow steps of which enough are a camera's."""
    is_slow = is_slow_step(footage)
    is_filmed = np.zeros(len(footage), bool)
    is_filmed[is_slow] = [_is_filmed(footage, frame) for frame in np.flatnonzero(is_slow).tolist()]
    slow_steps = _count_nearby(is_slow)
    share = np.where(footage.seconds() < SURE_SECONDS, FILMED_SHARE, TIME_LAPSE_SHARE)
    return (slow_steps >= MIN_SLOW_STEPS) & (_count_nearby(is_filmed) >= share * slow_steps)


def _count_nearby(is_counted: np.ndarray) -> np.ndarray:
    return np.convolve(is_counted, np.ones(2 * REACH + 1))[REACH:-REACH]


def _is_filmed(footage: Footage, frame: int) -> bool:
    luma = footage.luma(np.array([frame - 1, frame]))
    rows, columns = within_bars(luma)
    old, new = luma[:, rows, columns]
    if np.mean(old == new) >= MAX_UNTOUCHED_SHARE:
        return False
    if layout_correlation(footage, frame - 1, frame) > SAME_SCENE_CORRELATION:
        return True
    return compare(footage, frame - 1, frame).structure < SAME_SCENE_STRUCTURE
