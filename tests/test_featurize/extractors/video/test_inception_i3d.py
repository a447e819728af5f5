"""Inception I3D, against its layers written out."""

from functools import partial

import pytest
import torch
from making import write_video

from featurize import Clip, Featurizer, Frames, InputError, View, load_pipeline
from featurize.engines.runtime import Normalization
from featurize.extractors.video.inception_i3d import InceptionI3D
from test_featurize.engines.networks import assert_close, pictures, plain
from test_featurize.extractors.generating import make, on_kernels
from test_featurize.extractors.video.inception import generated_inception, reference


@pytest.fixture(scope="module")
def state():
    return generated_inception(in_channels=3)


@pytest.fixture(scope="module")
def extractor(state, tmp_path_factory):
    path = tmp_path_factory.mktemp("inception") / "weights.pt"
    torch.save(state, path)
    yield make("inception-i3d", weights=path, frames=16)
    path.unlink()


class SmallInception(InceptionI3D):
    def view(self):
        return View((64, 64))


def test_its_rows_and_classes(state, extractor, own_cache):
    extractor = SmallInception(weights=str(extractor.weights), window=16)
    batch = pictures(1, (16, 64, 64, 3))
    expected = plain(partial(reference, state), batch, Normalization((127.5,) * 3, (127.5,) * 3))
    assert_close(on_kernels(extractor, batch), expected)
    assert plain(extractor.classifier(), batch).shape == (1, 400)


def test_a_clip_shorter_than_one_row(extractor, tmp_path, own_cache, no_trial):
    clip = Clip("a", str(write_video(tmp_path / "a.mp4", frames=2)))
    found = Featurizer({"i3d": extractor}, device="cpu")(clip)["i3d"]
    assert found.values.shape == (1, 1024)
    assert found.times.tolist() == [[0, 0.25]]


def test_window_is_another_name_for_frames(extractor, own_cache):
    recipe = make("inception-i3d", weights=extractor.weights, window=16).recipe()
    assert recipe == extractor.recipe()
    assert recipe.settings == {"fps": 25, "resize": "crop", "frames": 16}


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"window": 16, "frames": 32}, "only one of them"), ({"window": 20}, "multiple of 8"), ({"window": 8}, "to 16")],
)
def test_wrong_windows_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        load_pipeline({"i3d": {"extractor": "inception-i3d"} | settings})


def test_stride_hop_and_layer(extractor, own_cache):
    strided = make(
        "inception-i3d", weights=extractor.weights, window=16, stride=2, hop=8, layer="Mixed_4f", pool="none"
    )
    assert strided.needs() == Frames(strided.view(), fps=12.5, window=16, hop=4)
    assert strided.row_type().shape == (832, 2, 14, 14)
