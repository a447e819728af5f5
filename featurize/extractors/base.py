"""What every extractor is: frozen settings that say what they need and map a batch to rows."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import pydantic

from featurize.engines.runtime import IMAGENET, Compute, Normalization, Runtime
from featurize.files.cache import key_of
from featurize.files.documents import Settings
from featurize.files.downloads import Weights
from featurize.needs import Frames, Sound, View
from featurize.recipe import Recipe

if TYPE_CHECKING:
    from torch import nn

Fps = Annotated[float, pydantic.Field(gt=0, le=1000)]
Count = Annotated[int, pydantic.Field(gt=0, le=4096)]
Resize = Literal["squash", "crop"]
LOCATORS = {"weights", "revision"}  # say where the weights are; their digest says what they are


class Extractor(Settings):
    """Its fields are its settings in a pipeline file. Raise `version` whenever its output changes.

    A field that is None stays out of the recipe, so a new setting that defaults to None keeps old stores valid.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1

    @abstractmethod
    def needs(self) -> Frames | Sound:
        """The pictures or samples that make one input."""

    @abstractmethod
    def width(self) -> int:
        """The number of values in a row."""

    @abstractmethod
    def load(self, runtime: Runtime) -> Compute:
        """Called once in each worker. The result maps a batch of inputs to (batch, width), or to
        (batch, rows, width) where each input gives several rows that divide its time evenly."""

    def rows_per_input(self) -> int:
        """For a dry run's estimate of the store's size."""
        return 1

    def checkpoint(self) -> Weights | None:
        """The weights on this machine, downloaded if need be."""
        return None

    def recipe(self) -> Recipe:
        weights = self.checkpoint()
        settings = self.model_dump(mode="json", exclude=LOCATORS, exclude_none=True)
        notes: dict[str, Any] = self.model_dump(mode="json", include=LOCATORS, exclude_none=True)
        if weights and weights.commit and "revision" in type(self).model_fields:
            notes["revision"] = weights.commit
        return Recipe(self.name, self.version, settings, weights.digest if weights else None, notes)


class PictureExtractor(Extractor):
    """A PyTorch network over frames, or over windows of them."""

    default_fps: ClassVar[float] = 24
    labels: ClassVar[str | None] = None  # the classes of its classifier: "imagenet" or "kinetics"

    weights: str | None = None
    fps: Fps | None = None
    count: Count | None = None

    @pydantic.model_validator(mode="after")
    def _settle_rate(self) -> "PictureExtractor":
        if self.count and self.window() is None:
            if self.fps:
                raise ValueError("give `fps` or `count`, not both")
        elif self.fps is None and self.default_fps:
            self.__dict__["fps"] = float(self.default_fps)
        return self

    def window(self) -> int | None:
        return None

    def normalization(self) -> Normalization:
        return IMAGENET

    @abstractmethod
    def view(self) -> View: ...

    @abstractmethod
    def checkpoint(self) -> Weights: ...

    @abstractmethod
    def network(self) -> "nn.Module":
        """From normalised pictures, (batch, 3, height, width) or (batch, 3, window, height, width), to rows."""

    def classifier(self) -> "nn.Module | None":
        """The network up to its class scores, where the checkpoint has them."""
        return None

    def needs(self) -> Frames:
        return Frames(self.view(), self.fps, self.count, self.window())

    def load(self, runtime: Runtime) -> Compute:
        recipe = self.recipe()
        shaping = {key: value for key, value in recipe.settings.items() if key not in ("fps", "count", "resize")}
        key = key_of(recipe.extractor, recipe.revision, shaping, recipe.weights)
        return runtime.convnet(self.network, self.normalization(), self.needs().shape, key)
