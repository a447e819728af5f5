"""Find dissolves: stretches whose ends are different pictures, and whose middle is a blend of the two.

Motion also leads from one picture to another. A blend is told from it in two ways. It lies near the average of its
ends. And everywhere in the picture it has half their detail, since each of two unrelated pictures adds a quarter of its
own.
"""

import numpy as np

from featurize.extractors.video.shots.comparison import BLOCK, compare, fine_detail, texture_weights
from featurize.extractors.video.shots.footage import SIZE, Footage, Transition

HALF_SECONDS = (0.08, 0.16, 0.3, 0.5, 0.8, 1.3)  # of the stretches that are tried
STRETCHES_PER_HALF = 4
BLEND_DETAIL = 0.5  # a blend's share of its ends' detail
MAX_DETAIL = 0.8  # a stretch whose middle keeps more is not looked at
DETAIL_NOISE = 0.5
MIN_DIFFERENCE = 2.0  # levels between the ends
UNEVENNESS_WEIGHT = 0.2
MAX_DOUBT = 0.6
MIN_STRUCTURE = 0.25


def find_dissolves(footage: Footage, others: list[Transition]) -> list[Transition]:
    """The dissolves that overlap none of the `others`.

    The less a stretch is like a blend, the more its ends must differ.
    """
    is_taken = footage.steps_within(others)
    stretches = []
    for before, middle, after in _dips_in_detail(footage):
        if is_taken[before + 1 : after + 1].any():
            continue
        doubt = _doubt(footage, before, middle, after)
        if doubt <= MAX_DOUBT:
            # A part of a dissolve is a blend too. The whole one has the deeper dip, and must come first.
            rank = doubt + float(_kept_detail(footage.detail[[before, middle, after]]))
            stretches.append((rank, doubt, before, after))
    dissolves = []
    for _, doubt, before, after in sorted(stretches):
        steps = slice(before + 1, after + 1)
        if not is_taken[steps].any() and compare(footage, before, after).structure > max(doubt, MIN_STRUCTURE):
            is_taken[steps] = True
            dissolves.append(Transition("dissolve", before, _halfway(footage, before, after), after))
    return dissolves


def _dips_in_detail(footage: Footage) -> list[list[int]]:
    """The first, middle and last frame of each stretch whose middle has less detail than its ends."""
    dips = []
    for half in HALF_SECONDS:
        step = half / STRETCHES_PER_HALF
        centres = step * np.arange(footage.starts[0] // step, footage.end / step)  # the same in any piece of a clip
        frames = np.searchsorted(footage.starts[1:], centres[:, None] + [-half, 0, half], side="right")
        frames = frames[(np.diff(frames) > 0).all(1)]
        dips.append(frames[_kept_detail(footage.detail[frames.T]) <= MAX_DETAIL])
    return np.unique(np.concatenate(dips), axis=0).tolist()


def _kept_detail(detail: np.ndarray) -> np.ndarray:
    """The middle frame's share of the ends' detail, from (3, ...). Flat pictures say nothing against a blend."""
    first, middle, last = detail
    return (middle + BLEND_DETAIL * DETAIL_NOISE) / ((first + last) / 2 + DETAIL_NOISE)


def _doubt(footage: Footage, before: int, middle: int, after: int) -> float:
    """0 for an exact blend of two still pictures, and 0.6 or more for most motion."""
    frames = np.array([before, middle, after])
    first, blend, last = footage.values(frames)
    difference = np.abs(last - first).mean()
    if difference < MIN_DIFFERENCE:
        return np.inf
    residual = np.abs(blend - (first + last) / 2).mean() / difference
    if residual > MAX_DOUBT:
        return np.inf
    return float(residual + UNEVENNESS_WEIGHT * _unevenness(footage.luma(frames)))


def _unevenness(luma: np.ndarray) -> float:
    """How far the blocks of the middle frame are from having half the detail of the ends, as a mean log ratio."""
    power = np.square([fine_detail(picture) for picture in luma])
    blocks = power.reshape(3, SIZE[0] // BLOCK, BLOCK, -1, BLOCK).mean((2, 4))
    weights = texture_weights((blocks[0] + blocks[2]) / 2 + DETAIL_NOISE)
    return float(np.average(np.abs(np.log(_kept_detail(blocks) / BLEND_DETAIL)), weights=weights))


def _halfway(footage: Footage, before: int, after: int) -> int:
    """The first frame that is more like the new shot than like the old one."""
    frames = np.arange(before + 1, after + 1)
    is_nearer_new = footage.difference(after, frames) <= footage.difference(before, frames)
    return int(frames[is_nearer_new.argmax()])
