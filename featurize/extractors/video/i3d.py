"""I3D ResNet-50, with pytorchvideo's Kinetics-400 weights."""

from typing import TYPE_CHECKING

from featurize.engines.runtime import Normalization
from featurize.extractors.base import Count, PictureExtractor, Resize
from featurize.extractors.checkpoints import load_state, read_state
from featurize.files.downloads import Weights, from_file
from featurize.needs import Frames, View

if TYPE_CHECKING:
    from torch import nn

URL = "https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics/I3D_8x8_R50.pyth"


class I3D(PictureExtractor):
    """pytorchvideo's I3D ResNet-50 (Kinetics-400): 2048 values for each 8 frames, taken every `stride`-th."""

    name = "i3d"
    labels = "kinetics"
    default_fps = 30

    resize: Resize = "squash"
    stride: Count = 8

    def window(self) -> int:
        return 8

    def view(self) -> View:
        return View((224, 224), 256 if self.resize == "crop" else None)

    def needs(self) -> Frames:
        sampled_fps = (self.fps or self.default_fps) / self.stride
        return Frames(self.view(), sampled_fps, self.count, self.window())

    def normalization(self) -> Normalization:
        return Normalization.of_unit_range([0.45] * 3, [0.225] * 3)

    def width(self) -> int:
        return 2048

    def checkpoint(self) -> Weights:
        return from_file(self.weights or URL)

    def network(self) -> "nn.Module":
        return self._create(with_classifier=False)

    def classifier(self) -> "nn.Module":
        return self._create(with_classifier=True)

    def _create(self, with_classifier: bool) -> "nn.Module":
        import torch

        from featurize.extractors.video.i3d_network import i3d_r50

        with torch.device("meta"):
            network = i3d_r50(with_classifier)
        path = self.checkpoint().path
        return load_state(network, read_state(path), path)
