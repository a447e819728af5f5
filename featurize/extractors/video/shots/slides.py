"""Find the cuts between pictures that stand still: the slides of a talk, and the photos of a quick slideshow."""

import numpy as np

from featurize.extractors.video.shots.comparison import compare, within_bars
from featurize.extractors.video.shots.cuts import CUT_DISTANCE
from featurize.extractors.video.shots.footage import SIZE, Footage, Transition

SLIDE_SECONDS = 0.8  # for which a slide stands still, at least
SURE_SECONDS = 2.5  # a camera's frames follow each other sooner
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

PHOTO_SECONDS = 0.4  # for which a photo is shown, at least
PHOTO_STRUCTURE = 0.33
PHOTO_CORRELATION = 0.2  # frames of one scene keep more of their layout, even in fast motion
REACH = 2  # steps on each side


def find_slides(footage: Footage) -> list[Transition]:
    """The steps to a new slide or photo. Text changes too little of a picture, and photos too often, to stand out."""
    frames = np.arange(1, len(footage))
    seconds = np.diff(footage.starts, append=footage.end)
    is_slow = np.minimum(seconds[:-1], seconds[1:]) >= PHOTO_SECONDS
    change = np.pad(footage.change, (0, 1))
    stands_out = change[frames] > 2 * np.maximum(change[frames - 1], change[frames + 1])
    found = []
    for frame in frames[(is_slow | stands_out) & (change[frames] >= MIN_CHANGE)].tolist():
        if _is_new_slide(footage, frame) or (is_slow[frame - 1] and _is_new_photo(footage, frame)):
            found.append(Transition("cut", frame - 1, frame, frame))
    return found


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
    is_background = np.abs(new - old) <= SAME_LEVELS
    if _is_moving(footage, frame, SURE_SECONDS).mean() > is_changed.mean() / 2:
        # This may as well be a fixed camera's slow footage, but that has no background of one colour.
        is_background &= np.abs(old - np.bincount(old.astype(int).ravel()).argmax()) <= SAME_LEVELS
    return bool(is_background[within_bars(np.stack([old, new]))].mean() >= MIN_BACKGROUND_SHARE)


def _is_moving(footage: Footage, frame: int, seconds: float) -> np.ndarray:
    """The pixels that change, with their neighbours, within so long before or after the step to this frame."""
    import cv2

    second = footage.starts[frame]
    before = footage.luma(np.arange(min(frame - 1, footage.frame_at(second - seconds)), frame))
    after = footage.luma(np.arange(frame, max(frame, footage.frame_at(second + seconds)) + 1))
    is_moving = np.maximum(np.ptp(before, axis=0), np.ptp(after, axis=0)) > CHANGED_LEVELS
    return cv2.dilate(is_moving.astype(np.uint8), np.ones((3, 3), np.uint8)).astype(bool)


def _is_new_photo(footage: Footage, frame: int) -> bool:
    """Whether the pictures have little in common at this step, and nothing at most of those nearby."""
    if compare(footage, frame - 1, frame).distance < CUT_DISTANCE:
        return False
    nearby = range(max(1, frame - REACH), min(len(footage), frame + REACH + 1))
    return 2 * sum(_are_unrelated(footage, other) for other in nearby) > len(nearby)


def _are_unrelated(footage: Footage, frame: int) -> bool:
    old, new = (picture - picture.mean() for picture in footage.luma(np.array([frame - 1, frame])))
    keeps_layout = np.vdot(old, new) >= PHOTO_CORRELATION * np.linalg.norm(old) * np.linalg.norm(new)
    return not keeps_layout and compare(footage, frame - 1, frame).structure >= PHOTO_STRUCTURE
