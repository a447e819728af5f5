"""C3D in both published layouts, against its layers written out."""

from functools import partial

import torch
from torch.nn import functional

from featurize.engines.runtime import Normalization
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
