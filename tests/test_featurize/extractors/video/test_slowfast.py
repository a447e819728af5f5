"""Our SlowFast against pytorchvideo's, on generated weights."""

import numpy as np
import pytest
import torch
from torch import nn

import featurize
from featurize.engines.runtime import Normalization
from featurize.extractors.video import slowfast
from featurize.extractors.video.slowfast import VARIANTS, SlowFast
from featurize.extractors.video.slowfast_network import SlowFastNetwork
from test_featurize.engines.networks import assert_close, pictures, plain
from test_featurize.extractors.generating import generate_weights, in_pytorch, on_kernels
from test_featurize.extractors.video.published import published_network, pytorchvideo_hub, tensor_shapes

NORMALIZATION = Normalization.of_unit_range([0.45] * 3, [0.225] * 3)
BATCH = pictures(1, (32, 64, 64, 3))
SLOW_FRAMES = [0, 4, 8, 13, 17, 22, 26, 31]  # those that pytorchvideo's uniform_temporal_subsample takes


class SmallSlowFast(SlowFast):
    def view(self):
        return featurize.View((64, 64))


@pytest.fixture(scope="module")
def theirs():
    network = published_network("slowfast_r50")
    network.blocks[5].pool = nn.ModuleList([nn.AdaptiveAvgPool3d(1)] * 2)  # its own fit 224x224 alone
    return network


@pytest.fixture(scope="module")
def weights(theirs, tmp_path_factory):
    path = tmp_path_factory.mktemp("slowfast") / "weights.pyth"
    torch.save({"model_state": generate_weights(theirs)}, path)
    yield str(path)
    path.unlink()


@pytest.fixture(scope="module")
def expected(theirs, weights):
    """The outputs of some of pytorchvideo's modules, by name."""
    outputs = {}
    for name in ("blocks.2.multipathway_blocks.1", "blocks.4.multipathway_blocks.0", "blocks.5"):
        theirs.get_submodule(name).register_forward_hook(
            lambda module, inputs, output, name=name: outputs.update({name: output.numpy()})
        )
    outputs["scores"] = plain(lambda frames: theirs([frames[:, :, SLOW_FRAMES], frames]), BATCH, NORMALIZATION)
    return outputs


def test_rows_and_classes_equal_pytorchvideos(weights, expected, own_cache):
    extractor = SmallSlowFast(weights=weights)
    rows = on_kernels(extractor, BATCH)
    assert rows.shape == (1, extractor.width())
    assert_close(rows, expected["blocks.5"].reshape(1, -1))
    assert_close(plain(extractor.classifier(), BATCH, NORMALIZATION), expected["scores"])


def test_layers_and_maps(weights, expected, own_cache):
    fast = in_pytorch(SmallSlowFast(weights=weights, layer="fast_res3"), BATCH)
    assert_close(fast, expected["blocks.2.multipathway_blocks.1"].mean((2, 3, 4)))
    unpooled = SmallSlowFast(weights=weights, pool="none")
    assert unpooled.row_type() == featurize.ArrayRow((2304, 8, 2, 2), dimensions=("channel", "frame", "y", "x"))
    maps = in_pytorch(unpooled, BATCH)
    assert_close(maps[:, :2048], expected["blocks.4.multipathway_blocks.0"])
    assert_close(maps.mean((2, 3, 4)), expected["blocks.5"].reshape(1, -1))


def test_windows(weights, own_cache):
    assert SlowFast().needs() == featurize.Frames(featurize.View((224, 224), 256), fps=15, window=32)
    extractor = SmallSlowFast(weights=weights, window=4, stride=3, hop=6)
    assert extractor.needs() == featurize.Frames(extractor.view(), fps=10, window=4, hop=2)
    assert np.isfinite(in_pytorch(extractor, BATCH[:, :4])).all()
    with pytest.raises(featurize.InputError, match=r"window.*multiple of 4"):
        featurize.load_pipeline({"video": {"extractor": "slowfast", "window": 30}})


@pytest.mark.parametrize("model", VARIANTS)
def test_each_model_has_pytorchvideos_file_and_tensors(model, monkeypatch):
    variant = VARIANTS[model]
    with torch.device("meta"):
        ours = SlowFastNetwork(variant.depths, variant.temporal_blocks, variant.fusion_kernel, with_classifier=True)
    theirs = published_network(model)
    assert tensor_shapes(ours) == tensor_shapes(theirs)
    assert theirs.blocks[5].pool[1].kernel_size == (variant.window, 7, 7)
    monkeypatch.setattr(slowfast, "from_file", str)
    assert SlowFast(model=model).checkpoint() == pytorchvideo_hub().slowfast.checkpoint_paths[model]
