"""Our X3D against pytorchvideo's, on generated weights."""

import math

import pytest
import torch
from making import write_video

import featurize
from featurize.engines.runtime import Normalization
from featurize.extractors.video import x3d, x3d_network
from featurize.extractors.video.x3d import VARIANTS, X3D
from featurize.pipeline import pipeline_of
from test_featurize.engines.networks import assert_close, pictures, plain
from test_featurize.extractors.generating import generate_weights, on_kernels
from test_featurize.extractors.video.published import published_network, pytorchvideo_hub, tensor_shapes

NORMALIZATION = Normalization.of_unit_range([0.45] * 3, [0.225] * 3)
BATCH = pictures(1, (4, 160, 160, 3))


@pytest.fixture(scope="module")
def theirs():
    network = published_network("x3d_xs")
    network.blocks[5].activation = None  # a softmax
    return network


@pytest.fixture(scope="module")
def weights(theirs, tmp_path_factory):
    path = tmp_path_factory.mktemp("x3d") / "weights.pyth"
    torch.save({"model_state": generate_weights(theirs)}, path)
    return str(path)


def test_rows_and_classes_equal_pytorchvideos(theirs, weights, own_cache):
    pooled = []
    with theirs.blocks[5].pool.register_forward_hook(lambda module, inputs, output: pooled.append(output)):
        scores = plain(theirs, BATCH, NORMALIZATION)
    extractor = X3D(model="x3d_xs", weights=weights)
    rows = on_kernels(extractor, BATCH)
    assert rows.shape == (1, extractor.width())
    assert_close(rows, pooled[0].flatten(1).numpy())
    assert_close(plain(extractor.classifier(), BATCH, NORMALIZATION), scores)


def test_layers_and_windows(weights, tmp_path, own_cache, no_trial):
    settings = {"extractor": "x3d", "model": "x3d_xs", "weights": weights, "fps": 8, "window": 2, "stride": 2, "hop": 3}
    pipeline = {"means": settings | {"layer": "conv5"}, "maps": settings | {"layer": "conv5", "pool": "none"}}
    rows = featurize.Featurizer(pipeline, device="cpu")(write_video(tmp_path / "a.mp4", frames=7))
    assert rows["maps"].values.shape == (2, 432, 2, 5, 5)
    assert rows["maps"].times.tolist() == [[0, 0.5], [0.375, 0.875]]
    assert_close(rows["means"].values, rows["maps"].values.mean((2, 3, 4)))


@pytest.mark.parametrize(("settings", "stride"), [({}, 5), ({"model": "x3d_xs"}, 12), ({"stride": 1}, 1)])
def test_the_stride_is_the_models_unless_it_is_given(settings, stride, weights, own_cache):
    extractor = X3D(weights=weights, **settings)
    assert extractor.needs().fps == 30 / stride
    assert pipeline_of({"x3d": extractor.recipe()})["x3d"].needs() == extractor.needs()


@pytest.mark.parametrize("model", VARIANTS)
def test_each_model_has_pytorchvideos_file_and_tensors(model, monkeypatch):
    variant = VARIANTS[model]
    with torch.device("meta"):
        ours = x3d_network.x3d(variant.depths, with_classifier=True)
    theirs = published_network(model)
    assert tensor_shapes(ours) == tensor_shapes(theirs)
    side = math.ceil(variant.crop / 32)
    assert theirs.blocks[5].pool.pool.kernel_size == (variant.window, side, side)
    monkeypatch.setattr(x3d, "from_file", str)
    assert X3D(model=model).checkpoint() == pytorchvideo_hub().x3d.checkpoint_paths[model]
