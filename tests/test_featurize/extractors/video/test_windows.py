"""`window`, `stride` and `hop`."""

import numpy as np
import pytest
import torch
from making import items, write_video
from torch import nn

from featurize import Featurizer, Frames, InputError, View, load_pipeline
from featurize.engines.runtime import Normalization
from featurize.extractors.hub import as_module
from featurize.extractors.video.base import VideoExtractor
from test_featurize.engines.networks import assert_close, pictures, plain
from test_featurize.extractors.generating import in_pytorch, make, tiny_model

VIEW = View((4, 4))


class FirstPixels(VideoExtractor):
    """The red of the first pixel of each frame that the network is given."""

    name = "first-pixels"
    default_fps = 8

    def default_window(self):
        return 4

    def view(self):
        return VIEW

    def normalization(self):
        return Normalization((0, 0, 0), (1, 1, 1))

    def width(self):
        return self.frames_per_window()

    def checkpoint(self):
        return None

    def network(self):
        return as_module(nn.Identity(), lambda pixels: pixels[:, 0, :, 0, 0])


@pytest.mark.parametrize(
    ("settings", "first_windows"),
    [
        ({}, [[0, 1, 2, 3], [4, 5, 6, 7]]),
        ({"window": 2, "hop": 5}, [[0, 1], [5, 6]]),
        ({"window": 3, "stride": 2}, [[0, 2, 4], [6, 8, 10]]),
        ({"window": 3, "stride": 2, "hop": 4}, [[0, 2, 4], [4, 6, 8]]),
        ({"window": 3, "stride": 4, "hop": 3}, [[0, 4, 8], [3, 7, 11]]),
    ],
)
def test_the_frames_that_a_network_sees(tmp_path, settings, first_windows):
    video = write_video(tmp_path / "a.mp4", frames=20, sound=False)
    frames, _ = items(video, Frames(VIEW, 8))
    found = Featurizer({"x": FirstPixels(**settings)}, device="cpu")(video)["x"]
    np.testing.assert_array_equal(found.values[:2], frames[first_windows, 0, 0, 0])
    assert found.times[:2, 0].tolist() == [0, first_windows[1][0] / 8]
    assert found.times[0, 1] == len(first_windows[0]) * settings.get("stride", 1) / 8


def test_defaults_that_are_spelt_out_leave_the_recipe_as_it_is():
    assert FirstPixels(window=4, stride=1, hop=4).recipe().settings == {"fps": 8}
    assert FirstPixels(window=2, stride=2, hop=1).recipe().settings == {"fps": 8, "window": 2, "stride": 2, "hop": 1}


def test_i3d_counts_its_hop_before_its_stride():
    assert make("i3d", hop=16).needs() == Frames(View((224, 224)), 3.75, window=8, hop=2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"extractor": "c3d", "window": 8}, "c3d needs a `window` of at least 16"),
        ({"extractor": "i3d", "count": 2, "hop": 8}, "`count` or `hop`, not both"),
        ({"extractor": "vgg16", "window": 8}, "Unknown key 'window'"),
    ],
)
def test_settings_that_cannot_be(settings, message):
    with pytest.raises(InputError, match=message):
        load_pipeline({"x": settings})


def test_a_window_that_the_network_cannot_take_is_refused_before_any_work():
    class NeedsThree(FirstPixels):
        def network(self):
            return nn.Sequential(nn.Conv3d(3, 4, 3), nn.AdaptiveAvgPool3d(1), nn.Flatten())

    with pytest.raises(InputError, match=r"cannot be run on an input of shape \(3, 2, 4, 4\)"):
        NeedsThree(window=2).recipe()


def test_xclip_attends_across_a_window_of_any_length(tmp_path):
    model = tiny_model(tmp_path, "XCLIP")
    model.vision_model.encoder.layers[0].num_frames = 16
    extractor = make("xclip", weights=tmp_path, window=16)
    batch = pictures(1, (16, 32, 32, 3))

    def embed(pixels):
        return model.visual_projection(model.vision_model(pixel_values=torch.squeeze(pixels, 0).transpose(0, 1))[1])

    assert_close(in_pytorch(extractor, batch)[0], plain(embed, batch, extractor.normalization()))
    assert in_pytorch(make("xclip", weights=tmp_path, window=16, rows="window"), batch).shape == (1, 32)
