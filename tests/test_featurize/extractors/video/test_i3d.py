"""Our I3D ResNet-50, against its layers written out, and against pytorchvideo's where that can be imported."""

import pytest
import torch
from torch.nn import functional

from featurize.engines.runtime import Normalization
from featurize.extractors.video.i3d_network import i3d_r50
from test_featurize.engines.networks import assert_close, pictures, plain
from test_featurize.extractors.generating import generate_weights, make, on_kernels

NORMALIZATION = Normalization.of_unit_range([0.45] * 3, [0.225] * 3)
BATCH = pictures(1, (8, 224, 224, 3))
TIME_KERNELS = {1: "333", 3: "3131", 4: "313131", 5: "131"}  # of each block, by the stage's number


@pytest.fixture(scope="module")
def state():
    with torch.device("meta"):
        network = i3d_r50(with_classifier=True)
    return generate_weights(network)


@pytest.fixture(scope="module")
def extractor(state, tmp_path_factory):
    path = tmp_path_factory.mktemp("i3d") / "weights.pyth"
    torch.save({"model_state": state}, path)
    yield make("i3d", weights=path)
    path.unlink()


def reference(state, maps):
    def convolve(maps, prefix, suffix="", stride=1):
        weight = state[f"{prefix}conv{suffix}.weight"]
        maps = functional.conv3d(maps, weight, None, (1, stride, stride), [size // 2 for size in weight.shape[2:]])
        norm = [state[f"{prefix}norm{suffix}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]
        return functional.batch_norm(maps, *norm, eps=1e-5)

    maps = functional.max_pool3d(convolve(maps, "blocks.0.", stride=2).relu(), (1, 3, 3), (1, 2, 2), (0, 1, 1))
    for stage, time_kernels in TIME_KERNELS.items():
        for number, time_kernel in enumerate(time_kernels):
            block = f"blocks.{stage}.res_blocks.{number}"
            assert state[f"{block}.branch2.conv_a.weight"].shape[2:] == (int(time_kernel), 1, 1)
            stride = 2 if number == 0 and stage > 1 else 1
            shortcut = convolve(maps, f"{block}.branch1_", stride=stride) if number == 0 else maps
            maps = convolve(maps, f"{block}.branch2.", "_a").relu()
            maps = convolve(maps, f"{block}.branch2.", "_b", stride).relu()
            maps = (shortcut + convolve(maps, f"{block}.branch2.", "_c")).relu()
        if stage == 1:
            maps = functional.max_pool3d(maps, (2, 1, 1))
    return maps.mean((2, 3, 4))


def test_it_runs_on_the_kernels(state, extractor, own_cache):
    rows = on_kernels(extractor, BATCH)
    assert_close(rows, plain(lambda maps: reference(state, maps), BATCH, NORMALIZATION))
    assert rows.shape == (1, extractor.width())
    assert len(extractor.classifier().state_dict()) == 320
    assert extractor.needs().fps == 30 / 8


@pytest.mark.filterwarnings("ignore")
def test_it_equals_pytorchvideos(extractor):
    try:
        from pytorchvideo.models import hub
    except Exception as error:  # noqa: BLE001  (it fails in its own ways on a new torch)
        pytest.skip(f"pytorchvideo cannot be imported with torch {torch.__version__}: {error}")
    ours = extractor.classifier()
    theirs = hub.i3d_r50().eval()
    theirs.load_state_dict(ours.state_dict())
    pooled = []
    for network in (ours, theirs):
        network.blocks[6].pool.register_forward_hook(lambda module, inputs, output: pooled.append(output.numpy()))
    assert_close(plain(ours, BATCH, NORMALIZATION), plain(theirs, BATCH, NORMALIZATION), 1e-6)
    assert_close(*pooled, 1e-6)
