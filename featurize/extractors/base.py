"""What every extractor is: frozen settings that say what they need and map a batch to rows."""

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
import pydantic

from featurize.columns import Column
from featurize.engines.interface import LayerShapes, Tap, as_tuple
from featurize.engines.runtime import IMAGENET, Compute, NetworkSpec, Normalization, Runtime
from featurize.errors import Error, InputError, first_line
from featurize.extractors.crops import cut_crops, group_crops, uncropped_view, with_crop_axis
from featurize.extractors.last_stage import LastStage
from featurize.extractors.layers import find_layer, last_map, row_type_of, tap_of
from featurize.features import ArrayRow, Features, RowType
from featurize.files.cache import key_of, remembered
from featurize.files.documents import Settings
from featurize.files.downloads import Weights
from featurize.needs import AllRows, Frames, Need, View, row_giver
from featurize.recipe import VIDEO_FILTERS, Added, Recipe, recorded_settings
from featurize.traits import Modality

if TYPE_CHECKING:
    from torch import nn

Fps = Annotated[float, pydantic.Field(gt=0, le=1000)]
Count = Annotated[int, pydantic.Field(gt=0, le=4096)]
Resize = Literal["squash", "crop"]
LOCATORS = {"weights", "flow_weights", "revision"}  # say where the weights are; their digest says what they are
# These choose the pictures, and leave the network as it is.
SAMPLING_SETTINGS = {"fps", "count", "resize", "stride", "hop", "last_window", "crops"}
OUTPUT_SETTINGS = {"layer", "pool"}  # choose what is taken from the network
Build = Callable[[], "nn.Module"]


class Extractor(Settings):
    """The base class of everything that turns frames, sound or other features into rows.

    A subclass gives a `name`, and implements `needs`, `load`, and either `width` or `row_type`. Its fields are its
    settings in a pipeline file, and they make up its recipe. Raise `version` whenever its output changes.

    Every extractor of pictures also takes `tone_map` and `deinterlace`. Left out, they are on for a new feature,
    and stay as they were for a feature that is already in the store.

    It may declare a `role`, which tells readers what its rows are for: "shots", "speech", "caption", "score" or
    "tokens". Its `modality` is "picture", "motion", "sound" or "text", and by default follows from its needs.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    role: ClassVar[str | None] = None
    modality: ClassVar[Modality | None] = None
    has_last_stage: ClassVar[bool] = False  # declared by defining `finish_clip`
    supports_layers: ClassVar[bool] = False  # `layer` and `pool` work, and such features share a forward pass
    pads_sound: ClassVar[bool] = True  # otherwise a clip's last window is as short as its sound, and comes alone
    takes_times: ClassVar[bool] = False  # the function from `load` gets `times`: each input's start and end second
    settings_kept_by_store: ClassVar[tuple[str, ...]] = ()  # left out, they stay as the stored feature has them

    tone_map: bool | None = None
    deinterlace: bool | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        """A class that defines one of these two methods need not say so as well."""
        super().__init_subclass__(**options)
        if cls.finish_clip is not Extractor.finish_clip:
            cls.has_last_stage = True
        if "load" in vars(cls) and "supports_layers" not in vars(cls):
            cls.supports_layers = False

    @abstractmethod
    def needs(self) -> Need:
        """What makes one input: `Frames`, `Sound`, or `EachRow` or `AllRows` of other features."""

    def also_reads(self) -> tuple[str, ...]:
        """The features whose rows the function from `load` gets beside its inputs.

        It then takes a further argument, with a dict for each input: the rows of that input's time, by feature name.
        """
        return ()

    def brings(self) -> Mapping[str, "Extractor"]:
        """By name, the extractors of the features that this one reads, for a pipeline that does not name them.

        Without one, such a feature is the store's own, or else that of the built-in extractor of its name.
        """
        return {}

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

    def last_stage(self) -> LastStage:
        """What takes one clip's rows to `finish_clip`. An extractor that need not hold them all gives its own."""
        return LastStage(self.finish_clip)

    def rows_per_input(self) -> int:
        """How many rows one input gives. A dry run estimates the store's size from it."""
        return 1

    def takes_clips(self) -> bool:
        """Whether the function from `load` takes a second argument: the Clip of each input, or None in a trial."""
        return False

    def batch_size(self, device: str) -> int | None:
        """How many inputs to compute at once. By default that follows from their size and their time."""
        return None

    def text_model(self) -> str | None:
        """The model whose embeddings of sentences lie in the same space as these rows, if there is one."""
        return None

    def columns(self) -> Sequence[Column]:
        """What `select` and `--where` show of these rows, for each clip or shot."""
        return ()

    def memory_bytes(self) -> int | None:
        """The memory that one loaded copy needs. By default, the size of its weights in float32."""
        return None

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
            notes.update({key: getattr(needs, key) for key in VIDEO_FILTERS})
        settings = recorded_settings(self, leave_out={*LOCATORS, *VIDEO_FILTERS})
        return Recipe(self.name, self.version, settings, weights.digest if weights else None, notes)


def treated_needs(extractor: Extractor) -> Need:
    """The extractor's needs, with its `tone_map` and `deinterlace` applied."""
    needs = extractor.needs()
    if not isinstance(needs, Frames):
        return needs
    chosen = extractor.model_dump(include=set(VIDEO_FILTERS), exclude_none=True)
    return dataclasses.replace(needs, **chosen)


def upstream_names(extractor: Extractor) -> tuple[str, ...]:
    """All the features that the extractor reads. The first is the one that its inputs are made of, or taken from."""
    needs = extractor.needs()
    names = list(needs.features) if isinstance(needs, AllRows) else []
    if giver := row_giver(needs):
        names.append(giver)
    beside = extractor.also_reads()
    if isinstance(beside, str):
        raise InputError(f"{type(extractor).__name__}.also_reads must return a tuple of names, such as ({beside!r},).")
    return tuple(dict.fromkeys([*names, *beside]))


class NetworkExtractor(Extractor):
    """An extractor that runs one PyTorch network, and so can give any of its layers.

    `layer` names a submodule of the network, or one of `layer_aliases`. A map or a sequence of tokens is averaged,
    unless `pool` is "none". Features that differ in these two settings alone share one forward pass.

    A subclass implements `network`, `input_shape`, `run` and `width`, and leaves `load` as it is.
    """

    layer_aliases: ClassVar[Mapping[str, str]] = {}  # the names that papers use, each with its module
    default_layer: ClassVar[str | None] = None  # where `network` ends, if `whole_network` goes further
    supports_layers = True

    layer: Annotated[str | None, pydantic.Field(coerce_numbers_to_str=True)] = None
    pool: Annotated[Literal["mean", "none"], Added(before="mean")] = "mean"

    @pydantic.model_validator(mode="after")
    def _has_layers(self) -> "NetworkExtractor":
        if not self.supports_layers and (self.layer or self.pool == "none"):
            raise ValueError(f"{self.name} loads its network in a way of its own, and takes no `layer` or `pool`")
        return self

    @abstractmethod
    def network(self) -> "nn.Module":
        """From a batch of the network's inputs to the rows that are given without `layer` and `pool`."""

    def whole_network(self) -> "nn.Module":
        """The network in which `layer` is looked for."""
        return self.network()

    @abstractmethod
    def input_shape(self) -> tuple[int, ...]:
        """Of one input as the network takes it, after whatever `run` does first."""

    @abstractmethod
    def run(self, runtime: Runtime, build: Build, key: str) -> Compute:
        """Put the network that `build` makes on an engine, behind what prepares its inputs. `key` identifies it."""

    def network_inputs(self, batch: np.ndarray) -> np.ndarray:
        """The part of the decoder's inputs that goes to the function from `run`."""
        return batch

    def row_maker(self) -> Compute | None:
        """What turns the output of `tap` into rows, if it is not rows as it is."""
        return None

    def label(self) -> str:
        """What messages call the network."""
        return str(getattr(self, "model", self.name))

    def layer_shapes(self) -> LayerShapes:
        """The network's layers and their shapes. Raises InputError if it cannot take an input of `input_shape`."""

        def run_network() -> LayerShapes:
            from featurize.engines.layer_shapes import layer_shapes

            try:
                return layer_shapes(self.whole_network, self.input_shape())
            except Error:
                raise
            except Exception as error:  # a network's own code can fail in any way
                raise InputError(
                    f"{self.label()} cannot be run on an input of shape {self.input_shape()} ({first_line(error)})."
                ) from error

        key = ["layer shapes", self.network_key(), self.input_shape(), *self.library_versions()]
        result: LayerShapes = remembered(key, run_network)
        return result

    def library_versions(self) -> list[str]:
        """Of the libraries that name the network's layers."""
        return [version(library) for library in ("featurize-caption", "timm", "torchvision")]

    def chosen_layer(self) -> str | None:
        """The module that `layer` names. Raises InputError for a wrong name."""
        if self.layer is None:
            return None
        return find_layer(self.layer, self.layer_shapes()["layers"], self.layer_aliases, self.label())

    def tap(self) -> Tap:
        """What is taken from the network. Raises InputError for a wrong `layer`."""
        if self.layer is None and self.pool != "none":
            return Tap()
        layers = self.layer_shapes()["layers"]
        module = self.chosen_layer() or last_map(layers, self.label())
        return tap_of(module, layers[module], pooled=self.pool != "none", rows=self.rows_per_input())

    def row_type(self) -> RowType:
        tap = self.tap()
        return row_type_of(tap) if tap.module else super().row_type()

    def check(self) -> None:
        """Raise InputError for settings that the network does not allow. It is called before any work."""
        self.tap()

    def recipe(self) -> Recipe:
        """Spelling out the default layer makes no other feature."""
        self.check()
        recipe = super().recipe()
        settings = dict(recipe.settings)
        if self.layer and self.layer == self.default_layer and self.pool != "none":
            del settings["layer"]
        return dataclasses.replace(recipe, settings=settings)

    def network_key(self) -> str:
        """Identifies the network and its weights."""
        weights = self.checkpoint()
        settings = recorded_settings(self, leave_out={*LOCATORS, *VIDEO_FILTERS, *SAMPLING_SETTINGS, *OUTPUT_SETTINGS})
        identity = [self.name, self.version, settings, weights.digest if weights else None]
        kind = type(self)
        if not kind.__module__.startswith("featurize."):
            # Two users' classes may share a name and weights, and not a network. The module of a user's file is
            # named by its digest, so an edit compiles the network again.
            identity += [kind.__module__, kind.__qualname__]
        return key_of(*identity)

    def load(self, runtime: Runtime) -> Compute:
        compute = load_together([self], runtime)
        return lambda batch: compute(batch)[0]


def forward_pass_key(extractor: Extractor) -> str | None:
    """Equal for extractors that can be given to `load_together`. None for one that must be loaded by itself."""
    if not extractor.supports_layers:
        return None
    settings = extractor.model_dump_json(exclude={*OUTPUT_SETTINGS, *VIDEO_FILTERS})
    return key_of(id(type(extractor)), settings, repr(treated_needs(extractor)))


def load_together(extractors: Sequence[NetworkExtractor], runtime: Runtime) -> Compute:
    """A function that runs these extractors' common network once, and gives a tuple with the rows of each."""
    first = extractors[0]
    taps = [extractor.tap() for extractor in extractors]
    row_makers = [extractor.row_maker() for extractor in extractors]
    if set(taps) == {Tap()}:
        distinct_taps = [Tap()]
        run = first.run(runtime, first.network, first.network_key())
    else:
        if first.default_layer:
            default_tap = first.model_copy(update={"layer": first.default_layer, "pool": "mean"}).tap()
            taps = [tap if tap.module else default_tap for tap in taps]
        distinct_taps = sorted(set(taps), key=repr)  # so that the compiled network does not depend on their order
        key = key_of(first.network_key(), repr(distinct_taps))
        run = first.run(runtime, lambda: _tapped(first.whole_network(), distinct_taps), key)

    def compute(batch: np.ndarray) -> tuple[np.ndarray, ...]:
        outputs = dict(zip(distinct_taps, as_tuple(run(first.network_inputs(batch)))))
        return tuple(make_rows(outputs[tap]) if make_rows else outputs[tap] for tap, make_rows in zip(taps, row_makers))

    return compute


def _tapped(network: "nn.Module", taps: Sequence[Tap]) -> "nn.Module":
    from featurize.engines.tapping import Tapped

    return Tapped(network, taps)


class PictureExtractor(NetworkExtractor):
    """A PyTorch network over frames. One over windows of frames is a `VideoExtractor`.

    A subclass implements `view`, `checkpoint`, `network` and `width`. It then runs on the fastest engine.
    With 5 or 10 `crops`, each row has an axis for the corners and the centre, and for their mirror images.
    """

    default_fps: ClassVar[float] = 24
    labels: ClassVar[str | None] = None  # the classes of its classifier: "imagenet" or "kinetics"

    weights: str | None = None
    fps: Fps | None = None
    count: Count | None = None
    crops: Annotated[Literal[1, 5, 10], Added(before=1)] = 1

    @pydantic.model_validator(mode="after")
    def _can_crop(self) -> "PictureExtractor":
        if self.crops > 1 and not self.supports_layers:
            raise ValueError(f"{self.name} loads its network in a way of its own, and takes no `crops`")
        return self

    @pydantic.model_validator(mode="before")
    @classmethod
    def _settle_rate(cls, settings: Any) -> Any:
        """For single pictures. An extractor of windows has a rule of its own under this name."""
        if not isinstance(settings, dict):
            return settings
        if settings.get("count") and settings.get("fps"):
            raise ValueError("give `fps` or `count`, not both")
        if settings.get("count") or settings.get("fps") is not None or not cls.default_fps:
            return settings
        return settings | {"fps": cls.default_fps}

    def frames_per_window(self) -> int | None:
        """The number of frames that the network sees at once, or None for one that takes single pictures."""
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
        view = uncropped_view(self.view()) if self.crops > 1 else self.view()
        return Frames(view, self.fps, self.count, self.frames_per_window())

    def network_inputs(self, batch: np.ndarray) -> np.ndarray:
        return cut_crops(batch, self.view().size, self.crops) if self.crops > 1 else batch

    def row_maker(self) -> Compute | None:
        if self.crops == 1:
            return None
        return functools.partial(group_crops, count=self.crops, rows_per_input=self.rows_per_input())

    def row_type(self) -> RowType:
        row_type = super().row_type()
        return with_crop_axis(row_type, self.crops) if self.crops > 1 and isinstance(row_type, ArrayRow) else row_type

    def input_shape(self) -> tuple[int, ...]:
        frames = self.frames_per_window()
        return (3, frames, *self.view().size) if frames else (3, *self.view().size)

    def run(self, runtime: Runtime, build: Build, key: str) -> Compute:
        channels, *sizes = self.input_shape()
        return runtime.load(NetworkSpec(build, key, (*sizes, channels), self.normalization()))
