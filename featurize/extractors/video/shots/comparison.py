"""How much two frames differ once motion and light are allowed for.

Each block of one frame is looked for near its place in the other, as a video encoder does, and is judged by its
normalised correlation there. So a pan, a moving person or a lamp that is switched on leaves the frames alike, a dark
scene counts as much as a bright one, and a subtitle or a logo counts only for the blocks that it covers.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from featurize.extractors.video.shots.footage import CHROMA_STEP, Footage

BLOCK = 8  # pixels a side
REACH = 6  # pixels that a block may move each way
PLACES = 2 * REACH + 1
UNMOVED = PLACES**2 // 2
BLUR = (5, 5)  # what survives this is light and shade, and not detail
BAR_LEVEL = 10  # a letterbox's bars are no brighter
USUAL_BRIGHTNESS = 90  # levels
USUAL_CONTRAST = 40
MAX_GAIN = 4
UNCHANGED_CORRELATION = 0.95
NOISE_POWER = 1.0  # the variance that noise and banding give to a flat block
TEXTURE_POWER = 9.0  # a block with this variance has half a say
FLAT_WEIGHT = 0.3  # blocks' worth of say for the frames' plain difference, which decides where there is no texture
FLAT_DIFFERENCE = 30  # levels between two flat frames that are wholly different
LUMA_NOISE = 8  # levels
CHROMA_NOISE = 6


class Difference(NamedTuple):
    """Of two frames. Each part is 0 for equal ones.

    `structure` is what block matching leaves unexplained: about 0.1 for motion, and 0.5 for unrelated pictures.
    `palette` compares the distributions of brightness and of colour, wherever they lie, and adds up to 1 for each.
    `extent` is the share of the picture's texture that changed at all, motion included.
    """

    structure: float
    palette: float
    extent: float

    @property
    def distance(self) -> float:
        """A new palette adds to a change of structure. By itself it is only a change of light."""
        return self.structure * (1 + self.palette)


def compare(footage: Footage, first: int, second: int) -> Difference:
    """The difference between two frames, within any black bars that they share."""
    luma = footage.luma(np.array([first, second]))
    chroma = np.stack([footage.chroma(first), footage.chroma(second)])
    rows, columns = within_bars(luma)
    luma = luma[:, rows, columns]
    chroma = chroma[:, _for_chroma(rows), _for_chroma(columns)]

    correlations, weights = _match_blocks(luma)
    total_weight = weights.sum() + FLAT_WEIGHT
    levels_apart = np.abs(luma[0] - luma[1]).mean() + np.abs(chroma[0] - chroma[1]).mean()
    flat_mismatch = min(1.0, levels_apart / FLAT_DIFFERENCE)
    structure = ((1 - correlations.max(1)) @ weights + flat_mismatch * FLAT_WEIGHT) / total_weight
    unchanged = (correlations[:, UNMOVED] > UNCHANGED_CORRELATION) @ weights / total_weight
    tone = _distribution_difference(luma.reshape(2, -1, 1), LUMA_NOISE)
    colour = _distribution_difference(chroma.reshape(2, -1, 2), CHROMA_NOISE)
    return Difference(float(structure), tone + colour, float(1 - unchanged))


def layout_correlation(footage: Footage, first: int, second: int) -> float:
    """Of two frames' pixels in place, within any black bars. Frames of one scene keep some, even in fast motion."""
    luma = footage.luma(np.array([first, second]))
    rows, columns = within_bars(luma)
    old, new = (picture - picture.mean() for picture in luma[:, rows, columns])
    return float(np.vdot(old, new) / (np.linalg.norm(old) * np.linalg.norm(new) + NOISE_POWER))


def within_bars(luma: np.ndarray) -> tuple[slice, slice]:
    """The rows and the columns between the black bars that these pictures share."""
    is_lit = luma.max(0) > BAR_LEVEL
    return _between_bars(is_lit.any(1)), _between_bars(is_lit.any(0))


def fine_detail(luma: np.ndarray) -> np.ndarray:
    """A picture less its blurred self."""
    import cv2

    return luma - cv2.blur(luma, BLUR)


def texture_weights(power: np.ndarray) -> np.ndarray:
    """The say of blocks with this much detail: none for a flat one, and about the same for all with texture."""
    return power / (power + TEXTURE_POWER)


def _between_bars(is_lit: np.ndarray) -> slice:
    """Bars come in equal pairs. The line next to each is left out too, because a part of it is bar."""
    bar = int(min(is_lit.argmax(), is_lit[::-1].argmax()))
    margin = min(bar + 1, (len(is_lit) - BLOCK) // 2) if bar else 0
    return slice(margin, len(is_lit) - margin)


def _for_chroma(part: slice) -> slice:
    return slice(math.ceil(part.start / CHROMA_STEP), part.stop // CHROMA_STEP)


def _block_starts(length: int) -> np.ndarray:
    """Blocks overlap where the length is no multiple of theirs."""
    return np.minimum(np.arange(0, length, BLOCK), length - BLOCK)


def _brightened(luma: np.ndarray) -> np.ndarray:
    """A picture that is dark and faint is amplified, so that its texture is not taken for noise."""
    strength = max(luma.mean() / USUAL_BRIGHTNESS, luma.std() / USUAL_CONTRAST)
    return luma / float(np.clip(strength, 1 / MAX_GAIN, 1))


def _match_blocks(luma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each block of the frame with more detail, its correlation with each place in the other, and its say."""
    import cv2

    target, source = sorted((fine_detail(_brightened(picture)) for picture in luma), key=np.linalg.norm)
    tops = _block_starts(source.shape[0])[:, None]
    lefts = _block_starts(source.shape[1])
    blocks = sliding_window_view(source, (BLOCK, BLOCK))[tops, lefts].reshape(-1, 1, BLOCK**2)
    own_power = np.square(blocks).mean(2)  # (blocks, 1)

    padded = cv2.copyMakeBorder(target, REACH, REACH, REACH, REACH, cv2.BORDER_REPLICATE)
    shifted = sliding_window_view(sliding_window_view(padded, (BLOCK, BLOCK)), (PLACES, PLACES), (0, 1))
    candidates = shifted[tops, lefts].reshape(-1, BLOCK**2, PLACES**2)
    powers = cv2.blur(np.square(padded), (BLOCK, BLOCK), anchor=(0, 0))
    other_power = sliding_window_view(powers, (PLACES, PLACES))[tops, lefts].reshape(-1, PLACES**2)

    covariance = (blocks @ candidates)[:, 0] / BLOCK**2  # (blocks, places)
    correlation = (covariance + NOISE_POWER) / np.sqrt((own_power + NOISE_POWER) * (other_power + NOISE_POWER))
    return correlation, texture_weights(np.maximum(own_power[:, 0], other_power[:, UNMOVED]))


def _distribution_difference(samples: np.ndarray, noise: float) -> float:
    """The earth mover's distance between two frames' values, (2, pixels, channels), relative to their spread."""
    ordered = np.sort(samples, axis=1)
    moved = np.abs(ordered[0] - ordered[1]).mean()
    spread = ordered.std(1).mean()
    return float(moved / (moved + spread + noise))
