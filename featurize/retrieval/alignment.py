"""Find where one clip lies in another: from which second on, and in which part of the frame."""

import itertools
from dataclasses import dataclass

import numpy as np

from featurize.retrieval.footage import Footage

# A box is the (top, bottom, left, right) of a part of the frame, in shares of its height and width.
MIDDLE = np.array([0.1, 0.9, 0.1, 0.9])  # a clip is aligned by this, since its copy may have lost the edges
WITHOUT_RIM = np.array([0.02, 0.98, 0.02, 0.98])
# The search starts from these ratios of height and width: equal, cropped either way, and with black bars on either.
ZOOMS = ((1, 1), (0.85, 0.85), (1.18, 1.18), (0.75, 1), (1.33, 1), (1, 0.75), (1, 1.33))
BOX_STEPS = (0.04, 0.02, 0.01, 0.005, 0.0025)
BOX_MOVES = np.array([[1, 1, 0, 0], [0, 0, 1, 1], [-1, 1, 0, 0], [0, 0, -1, 1]])  # down, right, taller, wider
MOVES_PER_STEP = 4
MIN_BOX_SIDE = 0.4  # between unrelated clips, the box may shrink to nothing
CORNER_HEIGHT = 1 / 4
CORNER_WIDTH = 3 / 8
COARSE_SIDE = 12
FINE_SIDE = 24
SEARCH_MOMENTS = 24
BOX_MOMENTS = 6
FRAMES_AT_ONCE = 512
OVERHANG_SECONDS = 0.5  # by which a clip may begin before the other, or end after it
MIN_ROUGH_CORRELATION = 0.6
NOISE_LEVELS = 2.0  # of 255: what compression adds to a thumbnail


@dataclass(frozen=True)
class Alignment:
    """The part's second 0 is the whole's second `offset`, and its MIDDLE shows what the whole shows in `box`."""

    offset: float
    box: np.ndarray

    @property
    def view(self) -> float:
        """How much the part shows of the scene, beside the whole: below 1 if it is cropped. Bars leave it at 1."""
        height, width = _sides(self.box) / _sides(MIDDLE)
        return float(np.median([height, width, 1]))

    def shared_boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """The boxes, in the part and in the whole, of all that both show."""
        zoom = np.repeat(_sides(self.box) / _sides(MIDDLE), 2)
        in_whole = (self.box + (WITHOUT_RIM - MIDDLE) * zoom).clip(WITHOUT_RIM.min(), WITHOUT_RIM.max())
        return MIDDLE + (in_whole - self.box) / zoom, in_whole


def _sides(box: np.ndarray) -> np.ndarray:
    """Its height and width."""
    return box[1::2] - box[::2]


def _weights(first: float, last: float, size: int, side: int) -> np.ndarray:
    """(side, size): the matrix that scales a line of `size` pixels, between two shares of its length, to `side`."""
    centres = size * (first + (last - first) * (np.arange(side) + 0.5) / side)
    reach = max(1, size * (last - first) / side)
    distances = np.abs(np.arange(size) + 0.5 - centres.clip(0.5, size - 0.5)[:, None])
    weights = np.maximum(1 - distances / reach, 0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def cut_out(pictures: np.ndarray, box: np.ndarray, side: int) -> np.ndarray:
    """The box of each of (frames, height, width, 3) pictures, scaled to (frames, 3, side, side) in float32."""
    rows = _weights(box[0], box[1], pictures.shape[1], side)
    columns = _weights(box[2], box[3], pictures.shape[2], side)
    parts = []
    for start in range(0, len(pictures), FRAMES_AT_ONCE):
        planes = pictures[start : start + FRAMES_AT_ONCE].transpose(0, 3, 1, 2).astype(np.float32, order="C")
        parts.append(rows @ (planes @ columns.T))
    return np.concatenate(parts)


def corners(side: int) -> list[tuple[slice, slice]]:
    """The rows and columns of the four places where a picture of this size may have gained a logo."""
    height = round(side * CORNER_HEIGHT)
    width = round(side * CORNER_WIDTH)
    return list(itertools.product((slice(height), slice(-height, None)), (slice(width), slice(-width, None))))


def without_corners(pictures: np.ndarray) -> np.ndarray:
    """From (frames, 3, side, side) to (frames, values)."""
    is_kept = np.ones(pictures.shape[2:], bool)
    for corner in corners(len(is_kept)):
        is_kept[corner] = False
    return pictures.reshape(len(pictures), -1).compress(np.tile(is_kept.ravel(), 3), axis=1)


def patterns(pictures: np.ndarray) -> np.ndarray:
    """Unit vectors whose inner product is the pictures' correlation, which ignores brightness, contrast and corners.

    The last value stands for noise, so that two blank pictures are alike.
    """
    flat = without_corners(pictures)
    noise = np.full((len(flat), 1), NOISE_LEVELS * flat.shape[1] ** 0.5, np.float32)
    vectors = np.hstack([flat - flat.mean(1, keepdims=True), noise])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def spread_moments(footage: Footage, count: int) -> np.ndarray:
    """The middles of so many equal parts of the clip, in seconds."""
    return (np.arange(count) + 0.5) * footage.seconds / count


def align(part: Footage, whole: Footage) -> Alignment | None:
    """The place in `whole` that is most like `part`. None where even a rough look finds none."""
    boxes = [0.5 + (MIDDLE - 0.5) * np.repeat(zoom, 2) for zoom in ZOOMS]
    tried = [_best_offset(part, whole, box) for box in boxes]
    correlation, rough = max(tried, key=lambda result: result[0])
    if correlation < MIN_ROUGH_CORRELATION:
        return None
    _, found = _best_offset(part, whole, _best_box(part, whole, rough))
    box = _best_box(part, whole, found)
    return Alignment(found.offset, box) if _sides(box).min() >= MIN_BOX_SIDE else None


def _best_offset(part: Footage, whole: Footage, box: np.ndarray) -> tuple[float, Alignment]:
    """The largest mean correlation that any offset gives with this box."""
    moments = spread_moments(part, SEARCH_MOMENTS)
    ours = patterns(cut_out(part.pictures[part.frames_at(moments)], MIDDLE, COARSE_SIDE))
    correlations = ours @ patterns(cut_out(whole.pictures, box, COARSE_SIDE)).T  # (moments, frames of the whole)
    latest = max(0, whole.seconds - part.seconds) + OVERHANG_SECONDS
    offsets = np.arange(-OVERHANG_SECONDS, latest, min(whole.frame_seconds, OVERHANG_SECONDS) / 4)
    frames = whole.frames_at(offsets[:, None] + moments)  # (offsets, moments)
    means = correlations[np.arange(len(moments)), frames].mean(1)
    return float(means.max()), Alignment(float(offsets[means.argmax()]), box)


def _best_box(part: Footage, whole: Footage, start: Alignment) -> np.ndarray:
    """Move and stretch the box in ever smaller steps, for as long as the pictures become more alike."""
    moments = spread_moments(part, BOX_MOMENTS)
    ours = patterns(cut_out(part.pictures[part.frames_at(moments)], MIDDLE, FINE_SIDE))
    theirs = whole.pictures[whole.frames_at(moments + start.offset)]

    def likeness(box: np.ndarray) -> float:
        return float(np.vdot(ours, patterns(cut_out(theirs, box, FINE_SIDE))))

    box = start.box
    for step in BOX_STEPS:
        for _ in range(MOVES_PER_STEP):
            best = max([box, *(box + step * BOX_MOVES), *(box - step * BOX_MOVES)], key=likeness)
            if best is box:
                break
            box = best
    return box
