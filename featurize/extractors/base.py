"""What every extractor is: frozen settings that say what they need and map a batch to rows."""

import dataclasses
from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import pydantic

from featurize.engines.runtime import IMAGENET, Compute, Normalization, Runtime
from featurize.errors import InputError
from featurize.features import ArrayRow, Features, RowType
from featurize.files.cache import key_of
from featurize.files.documents import Settings
from featurize.files.downloads import Weights
from featurize.needs import Frames, Sound, View
from featurize.recipe import TREATMENTS, Recipe, recorded_settings

if TYPE_CHECKING:
    from torch import nn

Fps = Annotated[float, pydantic.Field(gt=0, le=1000)]
Count = Annotated[int, pydantic.Field(gt=0, le=4096)]
Resize = Literal["squash", "crop"]
LOCATORS = {"weights", "revision"}  # say where the weights are; their digest says what they are
SAMPLING_SETTINGS = {"fps", "count", "resize"}  # choose the pictures, and leave the network as it is


class Extractor(Settings):
    """The base class of everything that turns frames or sound into rows.

    A subclass gives a `name`, and implements `needs`, `load`, and either `width` or `row_type`. Its fields are its
    settings in a pipeline file, and they make up its recipe. Raise `version` whenever its output changes.

    Every extractor of pictures also takes `tone_map` and `deinterlace`. Left out, they are on for a new feature,
    and stay as they were for a feature that is already in the store.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1

    tone_map: bool | None = None
    deinterlace: bool | None = None

    @abstractmethod
    def needs(self) -> Frames | Sound:
        """The pictures or samples that make one input."""

    def width(self) -> int:
        """The number of values in a row, for an extractor whose rows are vectors."""
        raise InputError(f"The extractor {type(self).__name__} must define `width` or `row_type`.")

    def row_type(self) -> RowType:
        """What one row is: an array of some shape, or text. By default, a vector of `width()` values."""
        return ArrayRow((self.width(),))

    @abstractmethod
    def load(self, runtime: Runtime) -> Compute:
        """Load the network, once in each worker, and return a function from a batch of inputs to their rows.

        For arrays that function returns (batch, *shape). Where each input gives several rows, which divide its time
        evenly, it returns (batch, rows, *shape). For text it returns one string for each input.
        """

    def finish_clip(self, rows: Features) -> Features:
        """An optional last stage, which sees all of one clip and returns the rows to store, with their own times.

        Where a subclass defines it, the function from `load` may return anything for each input. `rows` then holds
        those results, one row for each input, with that input's times. It is not called for a clip without inputs.
        """
        return rows

    def rows_per_input(self) -> int:
        """How many rows one input gives. A dry run estimates the store's size from it."""
        return 1

    def checkpoint(self) -> Weights | None:
        """The weights on this machine, downloaded if need be. Raises InputError where they cannot be had."""
        return None

    def recipe(self) -> Recipe:
        """What identifies this extractor's rows, with notes on where its weights are."""
        weights = self.checkpoint()
        notes: dict[str, Any] = self.model_dump(mode="json", include=LOCATORS, exclude_none=True)
        if weights and weights.commit and "revision" in type(self).model_fields:
            notes["revision"] = weights.commit
        needs = treated_needs(self)
        if isinstance(needs, Frames):
            notes.update({key: getattr(needs, key) for key in TREATMENTS})
        settings = recorded_settings(self, leave_out={*LOCATORS, *TREATMENTS})
        return Recipe(self.name, self.version, settings, weights.digest if weights else None, notes)


def treated_needs(extractor: Extractor) -> Frames | Sound:
    """What the decoder is asked for: the extractor's needs, with its `tone_map` and `deinterlace` applied."""
    needs = extractor.needs()
    if isinstance(needs, Sound):
        return needs
    chosen = extractor.model_dump(include=set(TREATMENTS), exclude_none=True)
    return dataclasses.replace(needs, **chosen)


def has_last_stage(extractor: Extractor) -> bool:
    """Whether the extractor defines `finish_clip`."""
    return type(extractor).finish_clip is not Extractor.finish_clip


class PictureExtractor(Extractor):
    """A PyTorch network over frames, or over windows of them.

    A subclass implements `view`, `checkpoint`, `network` and `width`. It then runs on our CPU kernels where they can
    run its layers, and in PyTorch otherwise.
    """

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
            self.__dict__["fps"] = float(self.default_fps)  # the settings are frozen
        return self

    def window(self) -> int | None:
        """The number of frames in one input, or None for a network that takes single pictures."""
        return None

    def normalization(self) -> Normalization:
        """How pixels are scaled for the network."""
        return IMAGENET

    @abstractmethod
    def view(self) -> View:
        """The size of a picture, and how it is cut from the frame."""

    @abstractmethod
    def checkpoint(self) -> Weights:
        """The weights on this machine, downloaded if need be. Raises InputError where they cannot be had."""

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
        network_settings = {key: value for key, value in recipe.settings.items() if key not in SAMPLING_SETTINGS}
        identity = [recipe.extractor, recipe.revision, network_settings, recipe.weights]
        kind = type(self)
        if not kind.__module__.startswith("featurize."):
            # Two users' classes may share a name and weights, and not a network. The module of a user's file is
            # named by its digest, so an edit compiles the network again.
            identity += [kind.__module__, kind.__qualname__]
        return runtime.convnet(self.network, self.normalization(), self.needs().shape, key_of(*identity))
