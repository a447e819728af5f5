"""Measure what a Hugging Face model's processor does to a picture, so that our decoder can do the same.

Processors keep much in their code and not in their files: default sizes, crop ratios, offsets and channel orders. So
each is given a few test pictures, once, and the scaling, the crop and the normalisation are read from its output.
"""

import math
from importlib.metadata import version
from typing import Any, TypedDict

import numpy as np

from featurize.engines.interface import Normalization
from featurize.errors import Error, InputError, first_line
from featurize.extractors.hub import PIL_BICUBIC, import_transformers
from featurize.extractors.hub_preprocessors import load_picture_processor
from featurize.files.cache import remembered
from featurize.files.downloads import Weights
from featurize.needs import View

SQUARE = (480, 480)
WIDE = (480, 720)
RAMP = (97, 157)  # levels from top to bottom, and from left to right; being unequal, they dither each other's rounding
RAMP_TOLERANCE = 2  # levels; a picture further from a plane has been padded or tiled
BORDER = 2  # pixels that resampling bends
PIL_LANCZOS = 1
DECIMALS = 3


class _Measured(TypedDict):
    size: list[int]
    scale: list[int] | int | None
    interpolation: str
    mean: list[float]
    std: list[float]
    bgr: bool


def measured_view(weights: Weights, resize: str) -> View:
    """The picture that the model takes. With "crop" it is cut out as its processor does. Raises InputError."""
    measured = _measured(weights)
    height, width = measured["size"]
    scale = measured["scale"] if resize == "crop" else None
    return View((height, width), (scale[0], scale[1]) if isinstance(scale, list) else scale, measured["interpolation"])


def measured_normalization(weights: Weights) -> Normalization:
    """How the model's processor scales pixels. Raises InputError."""
    measured = _measured(weights)
    return Normalization(tuple(measured["mean"]), tuple(measured["std"]), measured["bgr"])


def _measured(weights: Weights) -> _Measured:
    def measure() -> _Measured:
        processor = load_picture_processor(weights)
        try:
            return _measure(processor, weights.origin)
        except Error:
            raise
        except Exception as error:  # a processor's own code can fail in any way
            raise InputError(f"The processor of {weights.origin} fails on a picture ({first_line(error)}).") from error

    measured: _Measured = remembered(["hub processor", version("transformers"), weights.digest], measure)
    return measured


def _measure(processor: Any, label: str) -> _Measured:
    def centre_of_flat(colour: tuple[int, int, int]) -> np.ndarray:
        output = _process(processor, np.full((*SQUARE, 3), colour, np.uint8), label)
        return output[:, output.shape[1] // 2, output.shape[2] // 2]

    black = centre_of_flat((0, 0, 0))
    std = 255 / (centre_of_flat((255, 255, 255)) - black)
    mean = -black * std
    red = centre_of_flat((255, 0, 0)) * std + mean

    square, wide = (_process(processor, _ramp(size), label)[0] * std[0] + mean[0] for size in (SQUARE, WIDE))
    resample = getattr(processor, "resample", None)
    is_cubic = resample in (PIL_BICUBIC, PIL_LANCZOS) or getattr(resample, "value", None) == "bicubic"
    return _Measured(
        size=list(square.shape),
        scale=_scale(square, wide),
        interpolation="bicubic" if is_cubic else "bilinear",
        mean=mean.round(DECIMALS).tolist(),
        std=std.round(DECIMALS).tolist(),
        bgr=bool(red[2] > red[0]),
    )


def _process(processor: Any, picture: np.ndarray, label: str) -> np.ndarray:
    """What the model is given for this picture, as (3, height, width)."""
    is_for_video = isinstance(processor, import_transformers().BaseVideoProcessor)
    inputs = processor([picture[None] if is_for_video else picture], return_tensors="pt")
    pixels = inputs["pixel_values_videos" if "pixel_values_videos" in inputs else "pixel_values"]
    if pixels.ndim < 4 or pixels.shape[-3] != 3 or math.prod(pixels.shape[:-3]) != 1:
        raise InputError(
            f"The processor of {label} cuts a picture into tiles or patches. Name a model that takes whole pictures."
        )
    return np.asarray(pixels.reshape(pixels.shape[-3:]), np.float64)


def _ramp(size: tuple[int, int]) -> np.ndarray:
    """A grey picture that brightens evenly to the right and downwards."""
    down, across = np.indices(size)
    levels = RAMP[0] * (down + 0.5) / size[0] + RAMP[1] * (across + 0.5) / size[1]
    return levels.round().astype(np.uint8)[..., None].repeat(3, axis=2)


def _scaled_size(levels: np.ndarray) -> list[int] | None:
    """The ramp's (height, width) before it was cropped, from its slopes. None if it is no longer one ramp."""
    inner = levels[BORDER:-BORDER, BORDER:-BORDER]
    down, across = np.indices(inner.shape).reshape(2, -1)
    terms = np.stack([down, across, np.ones(inner.size)], axis=1)
    plane = np.linalg.lstsq(terms, inner.ravel())[0]
    if np.abs(terms @ plane - inner.ravel()).max() > RAMP_TOLERANCE:
        return None
    return [round(rise / slope) for rise, slope in zip(RAMP, plane)]


def _scale(square: np.ndarray, wide: np.ndarray) -> list[int] | int | None:
    """A View's `scale`. None, which squashes the whole frame, stands in for a processor that pads."""
    of_square = _scaled_size(square)
    of_wide = _scaled_size(wide)
    if of_square is None or of_wide is None or of_wide[0] < square.shape[0]:
        return None
    keeps_aspect = of_wide[1] / of_square[1] > (1 + WIDE[1] / SQUARE[1]) / 2
    return of_square[0] if keeps_aspect else of_square
