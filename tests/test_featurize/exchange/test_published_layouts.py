"""The pipelines for ActionFormer, RTFM and Moment-DETR give the shapes and row counts that their loaders expect.

Weights are generated and pictures are small, since only the layout is tested.
"""

import numpy as np
import pytest
import torch
from making import run, write_video
from torch import nn

import featurize
from featurize.extractors.video.i3d import I3D
from featurize.extractors.video.inception_i3d import InceptionI3D
from featurize.extractors.video.slowfast import VARIANTS, SlowFast
from featurize.extractors.video.slowfast_network import SlowFastNetwork
from test_featurize.extractors.generating import generate_weights, tiny_model
from test_featurize.extractors.video.inception import generated_inception


@pytest.fixture(autouse=True)
def small_pictures(monkeypatch):
    for extractor in (I3D, InceptionI3D, SlowFast):
        monkeypatch.setattr(extractor, "view", lambda self: featurize.View((32, 32), 36))


def saved(state, path):
    torch.save(state, path)
    return path


def exported(folder, pipeline, weights, seconds, *options):
    video = write_video(folder / "v.mp4", frames=round(8 * seconds))
    extractors = featurize.load_pipeline(pipeline, weights)
    assert featurize.extract(video, folder / "s", extractors, workers=0, engine="torch").failures == {}
    run("featurize", "export", folder / "s", "--out", folder / "out", *options)
    return folder / "out"


def test_actionformer_gets_a_row_for_each_whole_window(tmp_path):
    weights = {
        "i3d_rgb": saved(generated_inception(3), tmp_path / "rgb.pt"),
        "i3d_flow": saved(generated_inception(2), tmp_path / "flow.pt"),
    }
    out = exported(tmp_path, "actionformer", weights, 1, "--join", "i3d_rgb,i3d_flow")
    features = np.load(out / "i3d_rgb+i3d_flow/v.npy")
    assert (features.shape, features.dtype) == (((30 - 16) // 4 + 1, 2048), np.float32)
    assert np.array_equal(features[:, 1024:], featurize.open_store(tmp_path / "s").read("i3d_flow", "v").values)
    assert np.allclose(np.load(out / "i3d_rgb+i3d_flow.times/v.npy")[:, 0] * 30, [0, 4, 8, 12], atol=1e-3)


def test_rtfm_gets_ten_crops_of_each_sixteen_frames(tmp_path, monkeypatch):
    """I3D itself takes only pictures of its full size, which would be slow."""
    network = nn.Sequential(nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(3, 2048))
    monkeypatch.setattr(I3D, "network", lambda self: network)
    weights = {"i3d": saved(generate_weights(network), tmp_path / "i3d.pyth")}
    out = exported(tmp_path, "rtfm", weights, 1)
    assert np.load(out / "i3d/v.npy").shape == (2, 10, 2048)
    featurize.export(tmp_path / "s", out, segments=32)
    assert np.load(out / "i3d/v.npy").shape == (32, 10, 2048)


def test_moment_detr_gets_a_row_for_each_two_seconds(tmp_path):
    tiny_model(tmp_path / "clip", "CLIP")
    with torch.device("meta"):
        network = SlowFastNetwork(*VARIANTS["slowfast_r50"][2:], True)
    slowfast = saved({"model_state": generate_weights(network)}, tmp_path / "slowfast.pyth")
    weights = {"clip": tmp_path / "clip", "slowfast": slowfast}
    out = exported(tmp_path, "moment-detr", weights, 5, "--format", "npz", "--every", 2)
    assert np.load(out / "clip/v.npz")["features"].shape == (3, 32)
    assert np.load(out / "slowfast/v.npz")["features"].shape == (3, 2304)
    assert np.load(out / "slowfast/v.npz")["times"].tolist() == [[0, 2], [2, 4], [4, 5]]
