"""Users' own networks over frames."""

import numpy as np

from featurize.engines.runtime import Runtime
from featurize.pipeline import load_pipeline

SOURCE = """
from torch import nn

from featurize.extractors.base import PictureExtractor
from featurize.needs import View


class Constant(PictureExtractor):
    name = "constant"

    def view(self):
        return View((16, 16))

    def width(self):
        return 64

    def checkpoint(self):
        return None

    def network(self):
        convolution = nn.Conv2d(3, 64, 3)
        nn.init.zeros_(convolution.weight)
        nn.init.constant_(convolution.bias, {value})
        return nn.Sequential(convolution, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()).eval()
"""


def test_an_edited_network_is_not_taken_for_the_one_compiled_before(own_cache, tmp_path):
    file = tmp_path / "mine.py"
    for value in (1, 2):
        file.write_text(SOURCE.format(value=value))
        extractor = load_pipeline({"mine": {"extractor": f"{file}:Constant"}})["mine"]
        rows = extractor.load(Runtime())(np.zeros((1, 16, 16, 3), np.uint8))
        np.testing.assert_allclose(rows, value, rtol=1e-5)
