"""`layer` and `pool`, against hooks on the plain network."""

import numpy as np
import pytest
import timm
import torch
from making import contents, downloaded, write_videos

import featurize
from featurize import ArrayRow, InputError, Runtime
from featurize.engines.target import Target
from featurize.extraction.network import load_networks
from featurize.extractors.image.timm_image import Timm
from test_featurize.engines.networks import EXACT_KERNELS, assert_close, pictures, plain
from test_featurize.extractors.generating import generate_weights, in_pytorch, make, tiny_model

RESNET = {"model": "resnet18.a1_in1k", "count": 2}


def hooked(network, layer, batch, normalization):
    """What the layer gives when the whole network runs."""
    outputs = []
    hook = network.get_submodule(layer).register_forward_hook(lambda _, __, output: outputs.append(output.clone()))
    plain(network, batch, normalization)
    hook.remove()
    return outputs[0].numpy()


def test_layers_of_one_network_come_from_one_pass_on_the_kernels():
    pipeline = {
        "last": make("timm", **RESNET),
        "map": make("timm", **RESNET, pool="none"),
        "stage": make("timm", **RESNET, layer="layer2"),
        "stem": make("timm", **RESNET, layer="maxpool", pool="none"),
    }
    reference = timm.create_model("resnet18", checkpoint_path=downloaded(pipeline["last"])).eval()
    networks = load_networks(pipeline, Runtime(engine="kernels"))
    (forward_pass,) = {network.forward_pass for network in networks.values()}
    assert forward_pass.engines[0]["engine"] == EXACT_KERNELS.engine or not Target.host().usable

    batch = pictures(3, (224, 224, 3))
    outputs = forward_pass(list(batch))
    rows = {name: np.concatenate([output[name] for output in outputs]) for name in pipeline}
    normalization = pipeline["last"].normalization()
    last_map = hooked(reference, "layer4", batch, normalization)
    assert_close(rows["map"], last_map)
    assert_close(rows["last"], last_map.mean((2, 3)))
    assert_close(rows["stage"], hooked(reference, "layer2", batch, normalization).mean((2, 3)))
    assert_close(rows["stem"], hooked(reference, "maxpool", batch, normalization))
    assert networks["map"].row_type == ArrayRow((512, 7, 7), dimensions=("channel", "y", "x"))


def test_a_layer_is_taken_before_the_next_overwrites_it():
    extractor = make("timm", **RESNET, layer="bn1", pool="none")
    assert in_pytorch(extractor, pictures(1, (224, 224, 3))).min() < 0  # an in-place ReLU follows


def test_a_store_gains_a_layer_and_shared_rows_equal_separate_ones(tmp_path, monkeypatch):
    videos = write_videos(tmp_path / "videos", 2, sound=False)
    pipeline = {"early": make("timm", **RESNET, layer="act1"), "later": make("timm", **RESNET, layer="layer1")}
    options = {"workers": 0, "engine": "torch"}
    for name in pipeline:
        featurize.extract(videos, tmp_path / "apart.zarr", pipeline, features=name, **options)
    featurize.extract(videos / "v000.mp4", tmp_path / "shared.zarr", pipeline, features="later", **options)
    builds = []
    build = Timm.network
    monkeypatch.setattr(Timm, "network", lambda self: builds.append(self) or build(self))
    summary = featurize.extract(videos, tmp_path / "shared.zarr", pipeline, **options)
    assert (summary.done, len(builds)) == (2, 1)
    apart, shared = (featurize.open_store(tmp_path / name) for name in ("apart.zarr", "shared.zarr"))
    assert contents(tmp_path / "apart.zarr").keys() == contents(tmp_path / "shared.zarr").keys()
    for name, clip_id in contents(tmp_path / "apart.zarr"):
        assert_close(shared.read(name, clip_id).values, apart.read(name, clip_id).values)


@pytest.mark.parametrize(
    ("model", "layer", "module", "dimensions"),
    [
        ("test_vit", None, "norm", ("token", "channel")),
        ("test_vit3", None, "norm", ("token", "channel")),  # whose head pools by attention
        ("test_vit3", "patch_embed", "patch_embed", ("token", "channel")),
        ("test_convnext", "stages.1", "stages.1", ("channel", "y", "x")),
        ("test_convnext", "stages.1.blocks.0.mlp", "stages.1.blocks.0.mlp", ("y", "x", "channel")),
    ],
)
def test_the_mean_keeps_the_channels_wherever_they_are(tmp_path, model, layer, module, dimensions):
    reference = timm.create_model(model, num_classes=0).eval()
    torch.save(generate_weights(reference), tmp_path / "weights.pth")
    settings = {"model": model, "weights": tmp_path / "weights.pth", "layer": layer}
    unpooled = make("timm", **settings, pool="none")
    batch = pictures(2, unpooled.needs().shape)
    expected = hooked(reference, module, batch, unpooled.normalization())
    assert unpooled.row_type() == ArrayRow(expected.shape[1:], dimensions=dimensions)
    assert_close(in_pytorch(unpooled, batch), expected)
    others = tuple(axis for axis, name in enumerate(dimensions, 1) if name != "channel")
    assert_close(in_pytorch(make("timm", **settings | {"layer": module}), batch), expected.mean(others))


def test_frames_that_a_network_moves_into_the_batch_stay_rows(tmp_path):
    model = tiny_model(tmp_path, "XCLIP")
    extractor = make("xclip", weights=tmp_path, pool="none")
    batch = pictures(2, (8, 32, 32, 3))
    expected = plain(
        lambda pixels: model.vision_model(pixel_values=pixels.transpose(1, 2).flatten(0, 1)).last_hidden_state,
        batch,
        extractor.normalization(),
    )
    assert extractor.row_type() == ArrayRow((5, 32), dimensions=("token", "channel"))
    assert_close(in_pytorch(extractor, batch), expected.reshape(2, 8, 5, 32))


def test_a_wrong_name_lists_the_right_ones_before_any_work(tmp_path):
    videos = write_videos(tmp_path / "videos", 1, sound=False)
    with pytest.raises(InputError, match=r"no layer 'layer5'. Did you mean 'layer4'\? Choose from: conv1, .*layer3"):
        featurize.extract(videos, tmp_path / "s.zarr", {"x": make("timm", **RESNET, layer="layer5")}, workers=0)
    assert not (tmp_path / "s.zarr").exists()
    with pytest.raises(InputError, match="no layer 'fc'"):  # the classifier has been taken out
        make("timm", **RESNET, layer="fc").recipe()


def test_the_recipe_has_a_layer_only_where_one_is_chosen():
    assert make("timm", **RESNET, pool="mean").recipe().settings == RESNET | {"resize": "squash"}
    chosen = {"layer": "layer2", "pool": "none"}
    assert make("timm", **RESNET, **chosen).recipe().settings == RESNET | {"resize": "squash"} | chosen


@pytest.mark.models
def test_the_real_vgg16_by_the_papers_names():
    names = {"pool5": "features.30", "fc6": "classifier.1", "fc7": "classifier.4", "conv3_3": "features.15"}
    pipeline = {name: make("vgg16", layer=name, pool="none") for name in names} | {"default": make("vgg16")}
    downloaded(pipeline["default"])
    forward_pass = load_networks(pipeline, Runtime(engine="kernels"))["default"].forward_pass
    assert forward_pass.engines[0]["engine"] == EXACT_KERNELS.engine or not Target.host().usable
    batch = pictures(1, (224, 224, 3))
    (rows,) = forward_pass(list(batch))
    reference = pipeline["default"].classifier()
    for name, module in (names | {"default": "classifier.4"}).items():
        assert_close(rows[name], hooked(reference, module, batch, pipeline[name].normalization()))
    assert make("vgg16", layer="fc7").recipe() == make("vgg16").recipe()
