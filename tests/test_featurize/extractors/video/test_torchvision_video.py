"""torchvision's video models give the input of their own classifier."""

import pytest
import torch
import torchvision

from test_featurize.engines.networks import assert_close, pictures, plain
from test_featurize.extractors.generating import in_pytorch, make


@pytest.mark.parametrize(
    ("model", "head", "shape"),
    [
        ("r2plus1d_18", "fc", (4, 32, 32)),
        pytest.param("s3d", "classifier.1", (16, 224, 224), marks=pytest.mark.models),
        pytest.param("swin3d_t", "head", (4, 32, 32), marks=pytest.mark.models),
        pytest.param("mvit_v1_b", "head.1", (16, 224, 224), marks=pytest.mark.models),
    ],
)
def test_the_row_is_the_input_of_the_head(own_cache, model, head, shape):
    network = torchvision.models.get_model(model).eval()
    own_cache.mkdir()  # which is deleted afterwards
    torch.save(network.state_dict(), own_cache / "weights.pth")
    extractor = make("torchvision-video", model=model, weights=own_cache / "weights.pth")
    head_inputs = []
    network.get_submodule(head).register_forward_pre_hook(lambda module, inputs: head_inputs.extend(inputs))
    batch = pictures(1, (*shape, 3))
    plain(network, batch, extractor.normalization())
    rows = in_pytorch(extractor, batch)
    assert_close(rows, head_inputs[0].flatten(1).numpy())
    assert rows.shape == (1, extractor.width())
