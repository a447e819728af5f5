"""Five or ten crops of each picture, as an axis of its row.

As in published features such as RTFM's, the frame is scaled to 4:3, which is 340x256 for a network of 224x224. The
crops are in the order of torchvision's `TenCrop`: top left, top right, bottom left, bottom right and centre, and then
the same five of the mirrored picture.
"""

import dataclasses

import numpy as np

from featurize.features import ArrayRow
from featurize.needs import View

SCALED_PER_CROPPED = 256 / 224
WIDTH_PER_HEIGHT = 340 / 256
WITH_MIRRORED = 10


def uncropped_view(view: View) -> View:
    """The whole picture from which crops of the view's size are cut. A model's own margin is kept."""
    height, width = view.size
    if isinstance(view.scale, tuple) and view.scale[0] > height and view.scale[1] > width:
        return View(view.scale, interpolation=view.interpolation)
    scaled_height = round(height * SCALED_PER_CROPPED)
    if isinstance(view.scale, int) and view.scale > height:
        scaled_height = view.scale
    scaled_width = round(scaled_height * WIDTH_PER_HEIGHT * width / height)
    return View((scaled_height, scaled_width), interpolation=view.interpolation)


def cut_crops(batch: np.ndarray, size: tuple[int, int], count: int) -> np.ndarray:
    """From (batch, ..., height, width, 3) to (batch * count, ..., *size, 3). An input's crops are neighbours."""
    height, width = size
    bottom = batch.shape[-3] - height
    right = batch.shape[-2] - width
    corners = [(0, 0), (0, right), (bottom, 0), (bottom, right), (round(bottom / 2), round(right / 2))]
    versions = [batch, batch[..., ::-1, :]] if count == WITH_MIRRORED else [batch]
    crops = []
    for pictures in versions:
        crops += [pictures[..., top : top + height, left : left + width, :] for top, left in corners]
    return np.stack(crops, axis=1).reshape(-1, *crops[0].shape[1:])


def group_crops(rows: np.ndarray, count: int, rows_per_input: int) -> np.ndarray:
    """From the rows of `cut_crops` to (batch, count, ...), or to (batch, rows, count, ...) where each gives several."""
    grouped = rows.reshape(-1, count, *rows.shape[1:])
    return grouped.swapaxes(1, 2) if rows_per_input > 1 else grouped


def with_crop_axis(row_type: ArrayRow, count: int) -> ArrayRow:
    return dataclasses.replace(row_type, shape=(count, *row_type.shape), dimensions=("crop", *row_type.dimensions))
