from collections import OrderedDict
from typing import TYPE_CHECKING, Literal

from featurize.engines.runtime import Normalization
from featurize.extractors.base import PictureExtractor, Resize
from featurize.extractors.checkpoints import load_state, read_state
from featurize.files.cache import remembered
from featurize.files.downloads import Weights, from_file
from featurize.needs import View
from featurize.recipe import Recipe

if TYPE_CHECKING:
    from torch import nn

URL = "https://download.openmmlab.com/mmaction/recognition/c3d/c3d_sports1m_pretrain_20201016-dcc47ddc.pth"
SHA256 = "dcc47ddcdc7dd62eabc24bc70491b47c82b3b1045b864c52f6bdb669243dfcff"
STAGES = {"1": (64, "a"), "2": (128, "a"), "3": (256, "ab"), "4": (512, "ab"), "5": (512, "ab")}
MEANS = {"mmaction2": (104.0, 117.0, 128.0), "c3d-pytorch": (0.0, 0.0, 0.0)}


class C3D(PictureExtractor):
    """C3D fc6 after its ReLU (Sports-1M): 4096 values for each 16 frames."""

    name = "c3d"

    resize: Resize = "squash"
    channels: Literal["rgb", "bgr"] = "rgb"
    mean: tuple[float, float, float] | None = None  # in the order of `channels`; by default the checkpoint's own
    pool5: Literal["padded", "ceil"] = "padded"

    def window(self) -> int:
        return 16

    def view(self) -> View:
        return View((112, 112), 128 if self.resize == "crop" else (128, 171))

    def width(self) -> int:
        return 4096

    def checkpoint(self) -> Weights:
        return from_file(self.weights) if self.weights else from_file(URL, SHA256)

    def normalization(self) -> Normalization:
        weights = self.checkpoint()

        def layout() -> str:
            return "c3d-pytorch" if "conv1.weight" in read_state(weights.path) else "mmaction2"

        mean = self.mean or MEANS[remembered(["c3d layout", weights.digest], layout)]
        return Normalization(mean, (1.0, 1.0, 1.0), bgr=self.channels == "bgr")

    def recipe(self) -> Recipe:
        return PictureExtractor.recipe(self.model_copy(update={"mean": self.normalization().mean}))

    def network(self) -> "nn.Module":
        return self._layers({"fc6": 4096})

    def classifier(self) -> "nn.Module | None":
        if "fc8.weight" not in read_state(self.checkpoint().path):
            return None
        return self._layers({"fc6": 4096, "fc7": 4096, "fc8": 487})

    def _layers(self, dense: dict[str, int]) -> "nn.Module":
        from torch import nn

        layers: OrderedDict[str, nn.Module] = OrderedDict()
        before = 3
        for stage, (width, letters) in STAGES.items():
            for letter in letters:
                name = f"conv{stage}{letter if len(letters) > 1 else ''}"
                layers[name], layers[f"{name}_relu"] = (
                    nn.Conv3d(before, width, 3, padding=1, device="meta"),
                    nn.ReLU(True),
                )
                before = width
            layers[f"pool{stage}"] = nn.MaxPool3d((1, 2, 2) if stage == "1" else 2)
        layers["pool5"] = (
            nn.MaxPool3d(2, ceil_mode=True) if self.pool5 == "ceil" else nn.MaxPool3d(2, padding=(0, 1, 1))
        )
        layers["flatten"], before = nn.Flatten(), 8192
        for name, width in dense.items():
            layers[name], before = nn.Linear(before, width, device="meta"), width
            if name != "fc8":
                layers[f"{name}_relu"] = nn.ReLU(True)
        path = self.checkpoint().path
        state = {_own_key(key): value for key, value in read_state(path).items()}
        return load_state(nn.Sequential(layers), state, path)


def _own_key(key: str) -> str:
    """mmaction2's names, as c3d-pytorch has them."""
    return key.removeprefix("backbone.").replace(".conv.", ".").replace("conv1a", "conv1").replace("conv2a", "conv2")
