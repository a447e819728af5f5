"""C3D in both published layouts, against its layers written out."""

from functools import partial

import pytest
import torch
from torch.nn import functional

from featurize import Runtime
from featurize.engines.runtime import Normalization
from featurize.extraction.network import load_networks
from test_featurize.engines.networks import assert_close, pictures, plain
from test_featurize.extractors.generating import generated_state, in_pytorch, make, on_kernels, with_biases

WIDTHS = {"1": 64, "2": 128, "3a": 256, "3b": 256, "4a": 512, "4b": 512, "5a": 512, "5b": 512}


def c3d_pytorch_state():
    shapes = {"fc6": (4096, 8192)}
    for (name, width), in_channels in zip(WIDTHS.items(), [3, *WIDTHS.values()]):
        shapes[f"conv{name}"] = (width, in_channels, 3, 3, 3)
    return generated_state(with_biases(shapes))


def mmaction2_name(key):
    layer, parameter = key.split(".")
    layer = {"conv1": "conv1a", "conv2": "conv2a"}.get(layer, layer)
    return key if layer == "fc6" else f"{layer}.conv.{parameter}"


def reference(state, maps, pool5_padding):
    for name in WIDTHS:
        maps = functional.conv3d(maps, state[f"conv{name}.weight"], state[f"conv{name}.bias"], padding=1).relu()
        if name == "5b":
            maps = functional.pad(maps, pool5_padding)
        if not name.endswith("a"):
            maps = functional.max_pool3d(maps, (1, 2, 2) if name == "1" else 2)
    return functional.linear(maps.flatten(1), state["fc6.weight"], state["fc6.bias"]).relu()


def test_both_layouts(own_cache):
    state = c3d_pytorch_state()
    batch = pictures(1, (16, 112, 112, 3))
    own_cache.mkdir()  # which is deleted afterwards

    torch.save({mmaction2_name(key): tensor for key, tensor in state.items()}, own_cache / "mmaction2.pth")
    padded = partial(reference, state, pool5_padding=(1, 1, 1, 1))
    expected = plain(padded, batch, Normalization((104, 117, 128), (1, 1, 1)))
    assert_close(on_kernels(make("c3d", weights=own_cache / "mmaction2.pth"), batch), expected)

    torch.save(state, own_cache / "c3d.pickle", _use_new_zipfile_serialization=False)
    port = make("c3d", weights=own_cache / "c3d.pickle", channels="bgr", pool5="ceil")
    ceil_mode = partial(reference, state, pool5_padding=(0, 1, 0, 1))
    assert_close(in_pytorch(port, batch), plain(ceil_mode, batch, Normalization((0, 0, 0), (1, 1, 1), bgr=True)))
    expected_settings = {"fps": 24, "resize": "squash", "channels": "bgr", "mean": [0, 0, 0], "pool5": "ceil"}
    assert port.recipe().settings == expected_settings


@pytest.mark.models
def test_fc7_and_pool5(own_cache):
    state = c3d_pytorch_state() | generated_state(with_biases({"fc7": (4096, 4096)}))
    own_cache.mkdir()  # which is deleted afterwards
    torch.save(state, own_cache / "c3d.pth")
    layers = {"fc6": {}, "fc7": {"layer": "fc7"}, "pool5": {"layer": "pool5", "pool": "none"}}
    pipeline = {name: make("c3d", weights=own_cache / "c3d.pth", **choice) for name, choice in layers.items()}
    (rows,) = load_networks(pipeline, Runtime(engine="kernels"))["fc6"].forward_pass(
        list(pictures(1, (16, 112, 112, 3)))
    )
    fc6, fc7, pool5 = (torch.from_numpy(rows[name]) for name in layers)
    assert pool5.shape == (1, 512, 1, 4, 4)
    assert_close(
        rows["fc6"], functional.linear(pool5.flatten(1), state["fc6.weight"], state["fc6.bias"]).relu().numpy()
    )
    assert_close(fc7.numpy(), functional.linear(fc6, state["fc7.weight"], state["fc7.bias"]).relu().numpy())
    assert make("c3d", weights=own_cache / "c3d.pth", window=32).layer_shapes()["output"] == [4096]
