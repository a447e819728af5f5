"""Inception I3D's flow stream, against the published preprocessing and its layers written out."""

import shutil

import numpy as np
import pytest
import torch
from making import extract
from torchvision import models

import featurize
from featurize.extractors.video.flow import Dis, Raft
from featurize.extractors.video.inception_flow import InceptionFlow
from featurize.extractors.video.inception_i3d import InceptionI3D
from featurize.pipeline import pipeline_of
from test_featurize.engines.networks import assert_close
from test_featurize.extractors.generating import in_pytorch
from test_featurize.extractors.video.inception import generated_inception, reference
from test_featurize.extractors.video.moving import sliding, write_frames


class SmallView:
    def view(self):
        return featurize.View((64, 64))


class SmallFlow(SmallView, InceptionFlow):
    pass


class SmallRgb(SmallView, InceptionI3D):
    pass


@pytest.fixture(scope="module")
def state():
    return generated_inception(in_channels=2)


@pytest.fixture(scope="module")
def weights(state, tmp_path_factory):
    path = tmp_path_factory.mktemp("flow-stream") / "weights.pt"
    torch.save(state, path)
    yield str(path)
    path.unlink()


def save_raft(path, seed):
    torch.manual_seed(seed)
    torch.save(models.get_model("raft_small").state_dict(), path)
    return str(path)


def network_input(extractor, frames):
    """What the network would be given for this window."""
    return extractor.run(featurize.Runtime(engine="torch"), torch.nn.Identity, "")(frames[None])[0]


def test_flow_is_clipped_at_20_pixels_and_scaled_to_1():
    steps = [(5, -10), (24, 0), (0, -24)]
    inputs = network_input(InceptionFlow(), sliding(steps, 224, 224))
    assert inputs.shape == (2, 4, 224, 224)
    assert np.abs(inputs).max() == 1
    assert np.allclose(np.median(inputs, axis=(2, 3)).T, [(0.25, -0.5), (1, 0), (0, -1), (0, -1)], atol=0.01)


def test_rows_equal_the_reference_on_the_same_fields(state, weights, own_cache):
    frames = sliding([(step % 5 - 1, 1 - step % 3) for step in range(15)], 64, 64)
    fields = in_pytorch(Dis(size=64), np.stack([frames[:-1], frames[1:]], axis=1))
    inputs = torch.from_numpy(fields[[*range(15), 14]]).clamp(-20, 20).div(20).transpose(0, 1)
    rows = in_pytorch(SmallFlow(weights=weights, window=16), frames[None])
    assert_close(rows, reference(state, inputs[None]).numpy())


def test_both_streams_have_the_same_times(weights, tmp_path, own_cache, no_trial):
    torch.save(generated_inception(in_channels=3), tmp_path / "rgb.pt")
    video = write_frames(tmp_path / "a.mkv", sliding([(1, 0)] * 16, 64, 64), 25)
    pipeline = {
        "rgb": SmallRgb(weights=str(tmp_path / "rgb.pt"), window=16),
        "flow": SmallFlow(weights=weights, window=16),
        "maps": SmallFlow(weights=weights, window=16, layer="Mixed_5c", pool="none"),
    }
    rows = featurize.Featurizer(pipeline, device="cpu")(video)
    assert rows["rgb"].times.tolist() == rows["flow"].times.tolist() == [[0, 0.32], [0.32, 0.64], [0.64, 0.68]]
    assert rows["maps"].values.shape == (3, 1024, 2, 2)
    assert_close(rows["maps"].values.mean((2, 3)), rows["flow"].values)


def test_the_doctor_classifies_flow(weights, tmp_path, own_cache, no_trial):
    video = write_frames(tmp_path / "a.mkv", sliding([(1, 0)] * 15, 64, 64), 25)
    findings = featurize.doctor({"flow": SmallFlow(weights=weights, window=16)}, video, device="cpu")
    assert [finding for finding in findings if not finding.ok] == []
    assert findings[-1].subject == "flow classes"
    assert findings[-1].detail.count("%") == 5


def test_one_streams_weights_are_refused_for_the_other(weights, tmp_path, own_cache):
    video = write_frames(tmp_path / "a.mkv", sliding([], 64, 64), 25)
    swapped = ["--weights", f"i3d_rgb={weights}", "--weights", f"i3d_flow={weights}"]
    message = extract(video, "--pipeline", "two-stream", *swapped, "--out", tmp_path / "s.zarr", status=2)
    assert "Conv3d_1a_7x7.conv3d.weight missing or of another shape" in message


def test_raft_gives_the_fields_and_its_weights_enter_the_recipe(weights, tmp_path, own_cache):
    def with_raft(name, seed):
        return InceptionFlow(weights=weights, flow="raft_small", flow_weights=save_raft(tmp_path / name, seed))

    extractor = with_raft("first.pth", seed=0)
    frames = sliding([(2, 1)], 128, 128)
    fields = in_pytorch(Raft(model="raft_small", weights=extractor.flow_weights), frames[None])
    assert_close(network_input(extractor, frames)[:, 0], fields[0].clip(-20, 20) / 20)
    recipe = extractor.recipe()
    assert pipeline_of({"flow": recipe})["flow"].flow_weights == extractor.flow_weights
    moved = shutil.copy(extractor.flow_weights, str(tmp_path / "moved.pth"))
    assert extractor.model_copy(update={"flow_weights": moved}).recipe() == recipe
    assert with_raft("other.pth", seed=1).recipe() != recipe


def test_wrong_flow_weights_are_named(weights, tmp_path):
    settings = {"extractor": "inception-i3d-flow", "weights": weights, "flow_weights": str(tmp_path / "lost.pth")}
    with pytest.raises(featurize.InputError, match="DIS takes no `flow_weights`"):
        featurize.load_pipeline({"flow": settings})
    with pytest.raises(featurize.InputError, match=r"RAFT's weights cannot be had.*lost\.pth.*`flow_weights`"):
        featurize.fetch({"flow": settings | {"flow": "raft_large"}})
