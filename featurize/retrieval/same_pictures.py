"""Decide from two videos whether one shows nothing but the other's pictures, in the same order.

Pictures that are alike prove little: two takes from a fixed camera are alike throughout. So where the picture changes,
it must change in the same way in both. Where it stands still, it must be the same in every place but one corner.
"""

from typing import NamedTuple

import numpy as np
import scipy.signal

from featurize.retrieval.alignment import (
    MIDDLE,
    NOISE_LEVELS,
    Alignment,
    corners,
    cut_out,
    patterns,
    spread_moments,
    without_corners,
)
from featurize.retrieval.footage import Footage, read_spectrum
from featurize.retrieval.vectors import EPSILON, mean_direction

SKETCH_SIDE = 6
SKETCH_FRAMES = 64
SKETCH_FPS = 0.5  # where that gives more frames
SIDE = 32
CELLS = 16  # each way
MIN_MOMENTS = 24  # a longer clip is compared once a second
MAX_SHIFT_SECONDS = 0.5
MIN_CHANGE_LEVELS = 8  # of 255: a cell that changes by less may only have been compressed differently
# Chosen on altered copies of MSR-VTT clips.
MIN_SKETCH_CORRELATION = 0.7
MIN_PICTURE_CORRELATION = 0.8
MIN_CHANGE_CORRELATION = 0.6
MIN_CHANGES = 3  # with fewer, a clip counts as a still picture
MAX_DIFFERENCE_OF_STILLS = 0.15  # of a cell, in units of the picture's contrast
MAX_DIFFERENCE_IN_PAUSES = 0.5
MAX_BRIGHTENING = 2  # in the same units
PAUSE_TIMES_THE_USUAL = 2
MAX_UNMATCHED_SHARE = 0.1
MAX_UNMATCHED_IN_A_ROW = 2
MIN_SOUND_CORRELATION = 0.9
# Standard deviations of a pixel over time, of 255 levels.
MAX_STILL_LEVELS = 3
MIN_MOVING_LEVELS = 10


class Retouching(NamedTuple):
    """How a copy's pictures differ from another's.

    `brightness` is in levels of 255. `covered` is the share of the frame that a logo hides in this copy and not in the
    other, and is negative if it is the other that has the logo.
    """

    brightness: float = 0
    covered: float = 0


def sketch(footage: Footage) -> np.ndarray:
    """A few kilobytes that stand for a clip in `may_be_within`."""
    moments = spread_moments(footage, max(SKETCH_FRAMES, round(SKETCH_FPS * footage.seconds)))
    pictures = footage.pictures[np.unique(footage.frames_at(moments))]
    return patterns(cut_out(pictures, MIDDLE, SKETCH_SIDE)).astype(np.float16)


def outline(thumbnails: np.ndarray) -> np.ndarray:
    """One unit vector for a few thumbnails of a clip. That of a copy is near, whatever a network makes of the two."""
    return mean_direction(patterns(cut_out(thumbnails, MIDDLE, SKETCH_SIDE)))


def may_be_within(part_sketch: np.ndarray, whole_sketch: np.ndarray) -> bool:
    """A quick test that most other footage fails, so that its video need not be read again."""
    correlations = part_sketch.astype(np.float32) @ whole_sketch.astype(np.float32).T
    return bool(np.median(correlations.max(1)) >= MIN_SKETCH_CORRELATION)


def pictures_are_within(part: Footage, whole: Footage, place: Alignment) -> bool:
    """Whether `whole` shows, in this place, all that `part` does. A still picture must have the same sound too."""
    ours, theirs = _matched_frames(part, whole, place)
    has_changed, change_correlations = _changes(ours, theirs)
    is_still = has_changed.sum() < MIN_CHANGES
    is_same_change = change_correlations >= MIN_CHANGE_CORRELATION
    differences = _largest_differences(ours, theirs)
    max_difference = MAX_DIFFERENCE_OF_STILLS
    if not is_still:  # the moments of change show how much the copying itself has altered
        usual = PAUSE_TIMES_THE_USUAL * float(np.median(differences[has_changed]))
        max_difference = min(max(usual, MAX_DIFFERENCE_OF_STILLS), MAX_DIFFERENCE_IN_PAUSES)
    is_same_picture = differences <= max_difference
    is_matched = np.where(has_changed, is_same_change, is_same_picture)
    is_matched &= (patterns(ours) * patterns(theirs)).sum(1) >= MIN_PICTURE_CORRELATION
    if is_still:
        return bool(is_matched.all()) and _sound_is_within(part, whole)
    has_own_changes = np.mean(~is_same_change[has_changed]) > 1 / 2
    return is_nearly_all(is_matched) and not has_own_changes


def retouching(part: Footage, whole: Footage, place: Alignment) -> Retouching:
    """Of `part`, beside `whole`. A logo is a place in a corner that stands still, where the other copy moves."""
    ours, theirs = _matched_frames(part, whole, place)
    our_motion = ours.std(0).max(0)
    their_motion = theirs.std(0).max(0)
    hidden_in_ours = (our_motion < MAX_STILL_LEVELS) & (their_motion > MIN_MOVING_LEVELS)
    hidden_in_theirs = (their_motion < MAX_STILL_LEVELS) & (our_motion > MIN_MOVING_LEVELS)
    pixels = sum(int(hidden_in_ours[corner].sum()) - int(hidden_in_theirs[corner].sum()) for corner in corners(SIDE))
    return Retouching(float(without_corners(ours - theirs).mean()), pixels / SIDE**2)


def is_nearly_all(is_matched: np.ndarray) -> bool:
    """Whether the moments that do not match are few and scattered, as where a cut falls between two frames."""
    matched = np.flatnonzero(np.concatenate([[True], is_matched, [True]]))
    longest_gap = np.diff(matched).max() - 1
    return bool(np.mean(~is_matched) <= MAX_UNMATCHED_SHARE and longest_gap <= MAX_UNMATCHED_IN_A_ROW)


def _matched_frames(part: Footage, whole: Footage, place: Alignment) -> tuple[np.ndarray, np.ndarray]:
    """The pictures that each shows at the same moments, cut to the same view, as (moments, 3, SIDE, SIDE)."""
    moments = spread_moments(part, max(MIN_MOMENTS, round(part.seconds)))
    our_box, their_box = place.shared_boxes()
    if part.frame_seconds >= whole.frame_seconds:
        return _nearest_frames(part, our_box, moments, whole, their_box, place.offset)
    theirs, ours = _nearest_frames(whole, their_box, moments + place.offset, part, our_box, -place.offset)
    return ours, theirs


def _nearest_frames(
    sparse: Footage, box: np.ndarray, moments: np.ndarray, dense: Footage, dense_box: np.ndarray, offset: float
) -> tuple[np.ndarray, np.ndarray]:
    """A change of frame rate shifts frames a little. So each frame of the clip with fewer takes its best neighbour."""
    frames = np.unique(sparse.frames_at(moments))
    pictures = cut_out(sparse.pictures[frames], box, SIDE)
    shift = min(sparse.frame_seconds, MAX_SHIFT_SECONDS)
    partners = []
    for picture, start in zip(pictures, sparse.starts[frames] + offset):
        first, last = dense.frames_at(start + np.array([-shift, 1.5 * shift]))
        near = cut_out(dense.pictures[first : last + 1], dense_box, SIDE)
        correlations = patterns(near) @ patterns(picture[None])[0]
        distances = np.abs(near - picture).mean((1, 2, 3)) / 255  # decides among blank pictures
        partners.append(near[np.argmax(correlations - distances / 100)])
    return pictures, np.stack(partners)


def _cell_means(pictures: np.ndarray) -> np.ndarray:
    """From (moments, 3, SIDE, SIDE) to (moments, CELLS, CELLS)."""
    return pictures.reshape(len(pictures), 3, CELLS, SIDE // CELLS, CELLS, SIDE // CELLS).mean((1, 3, 5))


def _changes(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each moment: whether either clip has changed since the last, and how alike the two changes are there."""
    our_steps = np.diff(ours, axis=0, prepend=ours[:1])
    their_steps = np.diff(theirs, axis=0, prepend=theirs[:1])
    our_squares = _cell_means(our_steps**2)
    their_squares = _cell_means(their_steps**2)
    changed_cells = np.maximum(our_squares, their_squares) > MIN_CHANGE_LEVELS**2

    def total(cells: np.ndarray) -> np.ndarray:
        return (cells * changed_cells).sum((1, 2))

    lengths = np.sqrt(total(our_squares) * total(their_squares))
    return changed_cells.any((1, 2)), total(_cell_means(our_steps * their_steps)) / np.maximum(lengths, EPSILON)


def _largest_differences(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """For each moment, that of the cell that differs most, once brightness and contrast are made equal."""

    def levels(pictures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = without_corners(pictures)
        return values.mean(1).reshape(-1, 1, 1, 1), values.std(1).reshape(-1, 1, 1, 1) + 2 * NOISE_LEVELS

    our_brightness, our_contrast = levels(ours)
    their_brightness, their_contrast = levels(theirs)
    differences = (ours - our_brightness) / our_contrast - (theirs - their_brightness) / their_contrast
    cells = np.sqrt(_cell_means(differences**2))
    without_one_corner = []
    for rows, columns in corners(CELLS):
        others = cells.copy()
        others[:, rows, columns] = 0
        without_one_corner.append(others.max((1, 2)))
    is_another_shade = np.abs(our_brightness - their_brightness) > MAX_BRIGHTENING * our_contrast
    return np.where(is_another_shade.ravel(), np.inf, np.min(without_one_corner, axis=0))


def _sound_is_within(part: Footage, whole: Footage) -> bool:
    """Two songs may have one cover. A silent part is within anything."""
    ours = read_spectrum(part.clip) if part.has_sound else np.empty(0)
    if not ours.any():
        return True
    theirs = np.pad(read_spectrum(whole.clip), [(len(ours), len(ours)), (0, 0)])
    products = scipy.signal.correlate(theirs, ours, mode="valid")[:, 0]  # one for each offset
    their_squares = scipy.signal.correlate((theirs**2).sum(1), np.ones(len(ours)), mode="valid")
    lengths = np.linalg.norm(ours) * np.sqrt(np.maximum(their_squares, EPSILON))
    return bool((products / lengths).max() >= MIN_SOUND_CORRELATION)
