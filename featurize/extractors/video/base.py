"""What the networks over windows of frames share."""

import dataclasses
import math
from abc import abstractmethod
from typing import Annotated, Any, ClassVar

import numpy as np
import pydantic

from featurize.extractors.base import Count, PictureExtractor
from featurize.needs import Frames, LastWindow
from featurize.recipe import Added, Recipe

USUAL_FPS = 30  # at which `stride` and `hop` count frames for a model that has no rate of its own


class VideoExtractor(PictureExtractor):
    """A network that sees `window` frames at once, taking every `stride`-th of the frames at `fps`.

    `hop` counts the frames at `fps` from one window's start to the next. By default windows lie end to end.
    A last short window repeats its last frame. With `last_window: drop` it is left out, unless it is the only one.
    Where `default_fps` is 0 and no setting asks for a rate, one window is spread over the whole clip.
    """

    min_window: ClassVar[int] = 1

    window: Count | None = None
    stride: Annotated[Count, Added(before=1)] = 1
    hop: Annotated[int, pydantic.Field(gt=0)] | None = None
    last_window: Annotated[LastWindow, Added(before="pad")] = "pad"

    @pydantic.model_validator(mode="before")
    @classmethod
    def _settle_rate(cls, settings: Any) -> Any:
        if not isinstance(settings, dict) or settings.get("fps") is not None:
            return settings
        if cls.default_fps or settings.get("hop") or settings.get("stride", cls.model_fields["stride"].default) != 1:
            return settings | {"fps": cls.default_fps or USUAL_FPS}
        return settings | {"count": 1} if settings.get("count") is None else settings

    @pydantic.model_validator(mode="after")
    def _check_windows(self) -> "VideoExtractor":
        if self.count and self.hop:
            raise ValueError("give `count` or `hop`, not both: `count` places the windows by itself")
        if self.window and self.window < self.min_window:
            raise ValueError(f"{self.name} needs a `window` of at least {self.min_window} frames")
        return self

    @abstractmethod
    def default_window(self) -> int:
        """The number of frames that the network was trained on."""

    def frames_per_window(self) -> int:
        return self.window or self.default_window()

    def needs(self) -> Frames:
        decoded_stride = self._decoded_stride()
        fps = self.fps / decoded_stride if self.fps else None
        window = self.frames_per_window() * self.stride // decoded_stride
        hop = self.hop // decoded_stride if self.hop else None
        return dataclasses.replace(super().needs(), fps=fps, window=window, hop=hop, last_window=self.last_window)

    def _decoded_stride(self) -> int:
        """Where a window may start between two frames of the one before, the decoder must give those between too."""
        return math.gcd(self.stride, self.hop or self.stride)

    def network_inputs(self, batch: np.ndarray) -> np.ndarray:
        return super().network_inputs(np.ascontiguousarray(batch[:, :: self.stride // self._decoded_stride()]))

    def recipe(self) -> Recipe:
        """Spelling out the default window or hop makes no other feature."""
        recipe = super().recipe()
        settings = dict(recipe.settings)
        if self.window == self.default_window():
            del settings["window"]
        elif self.window:
            self.layer_shapes()  # a window that the network cannot take is refused before any work
        if self.hop == self.frames_per_window() * self.stride:
            del settings["hop"]
        return dataclasses.replace(recipe, settings=settings)
