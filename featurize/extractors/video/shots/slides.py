"""Find the cuts between pictures that stand still: the slides of a talk, and the photos of a quick slideshow."""

from collections.abc import Iterator

import numpy as np

from featurize.extractors.video.shots.comparison import (
    Difference,
    compare,
    fine_detail,
    layout_correlation,
    within_bars,
)
from featurize.extractors.video.shots.cuts import CUT_DISTANCE
from featurize.extractors.video.shots.footage import SIZE, Footage, Transition
from featurize.extractors.video.shots.slow_film import SURE_SECONDS, is_slow_step

SLIDE_SECONDS = 0.8  # for which a slide stands still, at least
MIN_CHANGE = 0.4  # levels
CHANGED_LEVELS = 4
SAME_LEVELS = 2
MAX_MOVING_SHARE = 0.3  # of the picture, for a speaker or a pointer
ABOVE_SUBTITLES = np.s_[: SIZE[0] * 4 // 5]
# Some ink must go and some must come, where a new bullet point only adds. These are shares of the picture.
MIN_SHARE_EACH_WAY = 0.01
MIN_CHANGED_SHARE = 0.05
MIN_CHANGED_ROWS = 5  # more than one line of text has
MIN_BACKGROUND_SHARE = 0.3
# A slide that is shown only briefly has a background of one colour, or else only its writing changes.
PLAIN_BACKGROUND_SHARE = 0.5
UNTOUCHED_SHARE = 0.65
SMOOTH_SHARE = 0.08  # of the picture, which is untouched and has no detail
UNTOUCHED_LEVELS = 1
WRITING_DETAIL_SHARE = 0.5  # of the power of the change
MAX_FAINT_CHANGES = 0.45  # for each clear one; motion and noise give more

# Two photos have unlike detail and another layout, or very unlike detail and another palette.
PHOTO_STRUCTURE = 0.33
PHOTO_CORRELATION = 0.2
SURE_PHOTO_STRUCTURE = 0.5
PHOTO_PALETTE = 0.45
REACH = 8  # steps on each side
PHOTO_SHARE = 0.65  # of the slow steps nearby


def find_slides(footage: Footage, is_film: np.ndarray) -> list[Transition]:
    """The steps to a new slide or photo. Text changes too little of a picture, and photos too often, to stand out.

    `is_film` marks the frames of a camera's slow footage, which are no photos.
    """
    is_slow = is_slow_step(footage)
    change = np.pad(footage.change, 1)
    stands_out = footage.change > 2 * np.maximum(change[:-2], change[2:])
    candidates = np.flatnonzero((is_slow | stands_out) & (footage.change >= MIN_CHANGE)).tolist()
    found = {frame for frame in candidates if _is_new_slide(footage, frame)}
    found.update(_new_photos(footage, is_slow & ~is_film))
    return [Transition("cut", frame - 1, frame, frame) for frame in sorted(found)]


def _is_new_slide(footage: Footage, frame: int) -> bool:
    old, new = footage.luma(np.array([frame - 1, frame]))
    is_moving = _is_moving(footage, frame, SLIDE_SECONDS)
    if is_moving.mean() > MAX_MOVING_SHARE:
        return False
    step = np.where(is_moving, 0, new - old)[ABOVE_SUBTITLES]
    is_changed = np.abs(step) > CHANGED_LEVELS
    each_way = min((step > CHANGED_LEVELS).mean(), (step < -CHANGED_LEVELS).mean())
    if each_way < MIN_SHARE_EACH_WAY or is_changed.mean() < MIN_CHANGED_SHARE:
        return False
    if is_changed.any(1).sum() < MIN_CHANGED_ROWS:
        return False
    within = within_bars(np.stack([old, new]))
    if _is_moving(footage, frame, SURE_SECONDS).mean() > is_changed.mean() / 2:
        return _looks_drawn(old[within], new[within])  # this may as well be a fixed camera's slow footage
    return bool(np.mean(np.abs(new - old)[within] <= SAME_LEVELS) >= MIN_BACKGROUND_SHARE)


def _looks_drawn(old: np.ndarray, new: np.ndarray) -> bool:
    step = new - old
    commonest_level = np.bincount(old.astype(int).ravel()).argmax()
    is_plain = (np.abs(step) <= SAME_LEVELS) & (np.abs(old - commonest_level) <= SAME_LEVELS)
    if is_plain.mean() >= PLAIN_BACKGROUND_SHARE:
        return True
    is_untouched = np.abs(step) <= UNTOUCHED_LEVELS
    is_smooth = np.abs(fine_detail(old)) + np.abs(fine_detail(new)) <= SAME_LEVELS
    if is_untouched.mean() < UNTOUCHED_SHARE or np.mean(is_untouched & is_smooth) < SMOOTH_SHARE:
        return False
    is_clear = np.abs(step) > CHANGED_LEVELS
    is_sharp = np.sum(~is_untouched & ~is_clear) <= MAX_FAINT_CHANGES * is_clear.sum()
    return bool(is_sharp and np.square(fine_detail(step)).sum() >= WRITING_DETAIL_SHARE * np.square(step).sum())


def _is_moving(footage: Footage, frame: int, seconds: float) -> np.ndarray:
    """The pixels that change, with their neighbours, within so long before or after the step to this frame."""
    import cv2

    second = footage.starts[frame]
    before = footage.luma(np.arange(min(frame - 1, footage.frame_at(second - seconds)), frame))
    after = footage.luma(np.arange(frame, max(frame, footage.frame_at(second + seconds)) + 1))
    is_moving = np.maximum(np.ptp(before, axis=0), np.ptp(after, axis=0)) > CHANGED_LEVELS
    return cv2.dilate(is_moving.astype(np.uint8), np.ones((3, 3), np.uint8)).astype(bool)


def _new_photos(footage: Footage, is_candidate: np.ndarray) -> Iterator[int]:
    """The steps at which the pictures have little in common, and nothing at most of those nearby."""
    differences = {frame: compare(footage, frame - 1, frame) for frame in np.flatnonzero(is_candidate).tolist()}
    is_unrelated = {frame: _is_unrelated(footage, frame, own) for frame, own in differences.items()}
    for frame, difference in differences.items():
        nearby = [is_unrelated[other] for other in range(frame - REACH, frame + REACH + 1) if other in is_unrelated]
        if difference.distance >= CUT_DISTANCE and np.mean(nearby) > PHOTO_SHARE:
            yield frame


def _is_unrelated(footage: Footage, frame: int, difference: Difference) -> bool:
    if difference.structure >= SURE_PHOTO_STRUCTURE and difference.palette >= PHOTO_PALETTE:
        return True
    return difference.structure >= PHOTO_STRUCTURE and layout_correlation(footage, frame - 1, frame) < PHOTO_CORRELATION
