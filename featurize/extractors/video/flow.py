"""Dense optical flow between neighbouring frames, by OpenCV's DIS or torchvision's RAFT.

A field is (2, height, width). At each pixel of the earlier frame, channel 0 says how many pixels its content moves to
the right by the later frame, and channel 1 how many it moves down.
"""

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
import pydantic

from featurize.engines.runtime import Compute, NetworkSpec, Normalization, Runtime
from featurize.extractors.base import Count, Extractor, Fps, Resize
from featurize.extractors.checkpoints import load_state, read_state
from featurize.extractors.opencv import opencv_threads
from featurize.features import ArrayRow
from featurize.files.cache import key_of
from featurize.files.downloads import Weights, from_file
from featurize.needs import Frames, View

if TYPE_CHECKING:
    from torch import nn

Side = Annotated[int, pydantic.Field(ge=32, le=2160)]
RaftModel = Literal["raft_large", "raft_small"]

DEFAULT_FPS = 25.0  # for `hop` and `count`

# torchvision's default weights. It names a file by the start of its SHA-256.
RAFT_FILES = {"raft_large": ("C_T_SKHT_V2", "ff5fadd5"), "raft_small": ("C_T_V2", "01064c6d")}
RAFT_URL = "https://download.pytorch.org/models/{model}_{training}-{digest}.pth"
RAFT_NORMALIZATION = Normalization((127.5,) * 3, (127.5,) * 3)
RAFT_STRIDE = 8  # it matches pictures at an eighth of their size
RAFT_MIN_SIDE = 128  # for the four levels of its correlation pyramid


class FlowExtractor(Extractor):
    """A field for each pair of frames. A subclass implements `estimator`.

    A pair is a frame of the video and the next. With `fps`, frames are first sampled at that rate. `hop` and `count`
    choose among the pairs, and need a rate.

    `size` is the (height, width) to which frames are scaled, and the values are in pixels of that picture. With `cell`,
    the field is averaged over squares of that many pixels a side, which makes it smaller and keeps its unit.
    """

    role = "flow"

    fps: Fps | None = None
    count: Count | None = None
    hop: Count | None = None  # frames from one pair to the next; 1 if left out
    size: tuple[Side, Side] = (224, 224)
    resize: Resize = "squash"
    cell: Count = 1
    dtype: Literal["float16", "float32"] = "float16"

    @pydantic.field_validator("size", mode="before")
    @classmethod
    def _square(cls, size: Any) -> Any:
        return (size, size) if isinstance(size, int) else size

    @pydantic.model_validator(mode="after")
    def _check_layout(self) -> Self:
        height, width = self.size
        if self.count and self.hop:
            raise ValueError("give `count` or `hop`, not both")
        if height % self.cell or width % self.cell:
            raise ValueError(f"`cell` ({self.cell}) must divide both sides of `size` ({height} and {width})")
        if self.resize == "crop" and height != width:
            raise ValueError("`resize: crop` cuts out a square, so give `size` as one number")
        return self

    @pydantic.model_validator(mode="before")
    @classmethod
    def _default_rate(cls, settings: Any) -> Any:
        if (
            isinstance(settings, dict)
            and settings.get("fps") is None
            and (settings.get("count") or settings.get("hop"))
        ):
            return settings | {"fps": DEFAULT_FPS}
        return settings

    def needs(self) -> Frames:
        view = View(self.size, self.size[0] if self.resize == "crop" else None)
        if self.fps is None:
            return Frames(view, every_frame=True, window=2)
        hop = None if self.count else self.hop or 1
        return Frames(view, self.fps, self.count, window=2, hop=hop)

    def row_type(self) -> ArrayRow:
        height, width = self.size
        return ArrayRow((2, height // self.cell, width // self.cell), self.dtype, ("channel", "y", "x"))

    @abstractmethod
    def estimator(self, runtime: Runtime) -> Compute:
        """A function from pairs of RGB frames, (batch, 2, height, width, 3), to fields, (batch, 2, height, width)."""

    def load(self, runtime: Runtime) -> Compute:
        estimate = self.estimator(runtime)
        return lambda pairs: _cell_means(estimate(pairs), self.cell)


def _cell_means(fields: np.ndarray, cell: int) -> np.ndarray:
    if cell == 1:
        return fields
    batch, channels, height, width = fields.shape
    return fields.reshape(batch, channels, height // cell, cell, width // cell, cell).mean(axis=(3, 5))


class Dis(FlowExtractor):
    """Optical flow by OpenCV's DIS, which needs no weights: a field for each pair of frames.

    Dense inverse search (Kroeger et al., 2016) runs on the CPU, on grey pictures. `preset` is OpenCV's.
    """

    name = "dis"

    preset: Literal["ultrafast", "fast", "medium"] = "medium"

    def estimator(self, runtime: Runtime) -> Compute:
        import cv2

        preset = getattr(cv2, f"DISOPTICAL_FLOW_PRESET_{self.preset.upper()}")
        threads = 1 if runtime.device == "cpu" else cv2.getNumThreads()  # on a CPU each core has its own worker

        def estimate(pairs: np.ndarray) -> np.ndarray:
            method = cv2.DISOpticalFlow.create(preset)  # it keeps buffers, so calls must not share one
            fields = np.empty(pairs.shape[:-1], np.float32)
            with opencv_threads(threads):
                for field, pair in zip(fields, pairs):
                    earlier, later = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in pair)
                    field[:] = method.calc(earlier, later, None).transpose(2, 0, 1)
            return fields

        return estimate


class Raft(FlowExtractor):
    """Optical flow by torchvision's RAFT: a field for each pair of frames.

    RAFT (Teed and Deng, 2020) refines its estimate `iterations` times.
    """

    name = "raft"

    model: RaftModel = "raft_large"
    iterations: Annotated[int, pydantic.Field(ge=1, le=100)] = 12
    weights: str | None = None

    @pydantic.model_validator(mode="after")
    def _check_size(self) -> Self:
        if any(side < RAFT_MIN_SIDE or side % RAFT_STRIDE for side in self.size):
            raise ValueError(f"RAFT needs a `size` of at least {RAFT_MIN_SIDE}, in multiples of {RAFT_STRIDE}")
        return self

    def checkpoint(self) -> Weights:
        if self.weights:
            return from_file(self.weights)
        training, digest = RAFT_FILES[self.model]
        return from_file(RAFT_URL.format(model=self.model, training=training, digest=digest), digest)

    def estimator(self, runtime: Runtime) -> Compute:
        key = key_of(self.name, self.model, self.iterations, self.checkpoint().digest)
        return runtime.load(NetworkSpec(self._network, key, (2, *self.size, 3), RAFT_NORMALIZATION, keeps_module=True))

    def _network(self) -> "nn.Module":
        from featurize.extractors.video.raft_network import PairFlow

        network = PairFlow(self.model, self.iterations)
        path = self.checkpoint().path
        load_state(network.raft, read_state(path), path)
        return network
