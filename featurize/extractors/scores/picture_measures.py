"""The measures behind the `quality` extractor. Pictures are grey, with levels from 0 to 255."""

import cv2
import numpy as np

from featurize.media.bars import picture_box

DECIMALS = 4
BAR_MARGIN = 2  # pixels beside a bar, whose edge would pass for sharp detail
THUMBNAIL = (128, 96)  # (width, height), at which grain and the noise of compression have averaged out
NOISE_LEVELS = 4  # by which a thumbnail's pixel may differ between two encodings of one picture
OUTLIER_PERCENT = 1  # of the pixels at each end of the range, such as those of a small logo

GRID = 4  # cells each way, in which sharpness is judged
EDGE_PERCENTILE = 99  # of a cell's gradients: its strongest edges
GRAIN_LEVELS = 1  # for each pixel: a gradient of about this size may be grain
LOGO_CELLS = 2  # the strongest, which may be a sharp logo on a blurry picture
MIN_EDGE_SHARE = 0.5  # of the next cell's. Weaker ones may be a background that is out of focus by design
FINE_SIGMA = 0.6  # pixels. It takes out noise, which would pass for detail
COARSE_SIGMA = 2.5


def measure_window(frames: np.ndarray, fps: float) -> np.ndarray:
    """From RGB frames in order, (frames, height, width, 3), to their scores, (frames, 5)."""
    greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    scores = []
    for index, grey in enumerate(greys):
        within, bars = _within_bars(grey)
        neighbour = greys[index - 1 if index else 1]
        thumbnail = _thumbnail(grey[within])
        darkest, brightest = np.percentile(thumbnail, [OUTLIER_PERCENT, 100 - OUTLIER_PERCENT])
        speed = fps * displacement(thumbnail, _thumbnail(neighbour[within]))
        scores.append([thumbnail.mean() / 255, (brightest - darkest) / 255, speed, sharpness(grey[within]), bars])
    return np.round(scores, DECIMALS).astype(np.float32)


def _within_bars(grey: np.ndarray) -> tuple[tuple[slice, slice], float]:
    """The part of a frame to judge, and the share of the frame that is bars."""
    box = picture_box(grey[None])
    rows = slice(box.top + BAR_MARGIN, box.bottom - BAR_MARGIN)
    columns = slice(box.left + BAR_MARGIN, box.right - BAR_MARGIN)
    return (rows, columns), 1 - box.pixels / grey.size


def _thumbnail(grey: np.ndarray) -> np.ndarray:
    return cv2.resize(grey, THUMBNAIL, interpolation=cv2.INTER_AREA)


def displacement(first: np.ndarray, second: np.ndarray) -> float:
    """How far things move between two thumbnails, in percent of the frame.

    It is the root mean square of the optical flow, so that one small thing that moves still counts. Flow is a guess
    where a picture is flat, so it is taken as zero wherever nothing has changed.
    """
    has_changed = cv2.absdiff(cv2.blur(first, (3, 3)), cv2.blur(second, (3, 3))) > NOISE_LEVELS
    if not has_changed.any():
        return 0.0
    method = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    method.setFinestScale(1)
    flow = method.calc(first, second, None)[has_changed] / THUMBNAIL
    return float(100 * np.sqrt(np.square(flow).sum() / has_changed.size))


def sharpness(grey: np.ndarray) -> float:
    """The share of their steepness that edges lose when they are blurred. Those that are blurred already lose little.

    So it hardly depends on contrast, or on how much the picture shows. It is that of the cells of a grid
    that have the strongest edges.
    """
    levels = grey.astype(np.float32)
    fine = _strongest_edges(levels, FINE_SIGMA)
    coarse = _strongest_edges(levels, COARSE_SIGMA)
    has_edges = fine >= MIN_EDGE_SHARE * np.sort(fine)[-1 - LOGO_CELLS]
    losses = (fine - coarse)[has_edges] / (fine[has_edges] + GRAIN_LEVELS)
    return max(0.0, float(np.median(losses)))


def _strongest_edges(levels: np.ndarray, sigma: float) -> np.ndarray:
    """For each cell, in levels for each pixel, after a Gaussian blur."""
    smooth = cv2.GaussianBlur(levels, (0, 0), sigma)
    gradient = cv2.magnitude(cv2.Sobel(smooth, -1, 1, 0, scale=1 / 8), cv2.Sobel(smooth, -1, 0, 1, scale=1 / 8))
    height, width = (side // GRID for side in gradient.shape)
    cells = gradient[: GRID * height, : GRID * width].reshape(GRID, height, GRID, width).swapaxes(1, 2)
    rank = height * width * EDGE_PERCENTILE // 100
    return np.partition(cells.reshape(GRID * GRID, -1), rank)[:, rank]
