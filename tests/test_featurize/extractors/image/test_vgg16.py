"""VGG-16: its two layouts on generated weights, its two sources, and the real network."""

import hashlib
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from making import downloaded

import featurize
from featurize.engines.runtime import EngineUse
from featurize.engines.target import Target
from featurize.extractors.image import vgg16
from featurize.files.downloads import WeightsUnavailable, from_file
from featurize.media.decode import decode_items
from test_featurize.engines.networks import assert_close, pictures, plain
from test_featurize.extractors.generating import generate_weights, make, on_kernels

CAT_AT_A_KEYBOARD = "msvd/videos/J---aiyznGQ_0_6.avi"
TIMM_FILES = {"config.json": b"{}", "model.safetensors": b"timm's file"}


def test_both_layouts_give_torchvisions_fc7(tmp_path, own_cache):
    with torch.device("meta"):
        network = torchvision.models.vgg16(init_weights=False).eval()
    state = generate_weights(network)
    timm_state = {key: tensor for key, tensor in state.items() if key.startswith("features")}
    for ours, theirs, shape in [
        ("classifier.0", "pre_logits.fc1", (4096, 512, 7, 7)),
        ("classifier.3", "pre_logits.fc2", (4096, 4096, 1, 1)),
        ("classifier.6", "head.fc", (1000, 4096)),
    ]:
        timm_state[f"{theirs}.weight"] = state[f"{ours}.weight"].reshape(shape)
        timm_state[f"{theirs}.bias"] = state[f"{ours}.bias"]
    own_cache.mkdir()  # which is deleted afterwards
    torch.save(state, own_cache / "torchvision.pth")
    safetensors.torch.save_file(timm_state, own_cache / "timm.safetensors")

    batch = pictures(1, (224, 224, 3))
    from_timm = make("vgg16", weights=own_cache / "timm.safetensors")
    assert_close(plain(from_timm.classifier(), batch), plain(network, batch))
    network.classifier = network.classifier[:5]
    fc7 = plain(network, batch)
    assert_close(on_kernels(make("vgg16", weights=own_cache / "torchvision.pth"), batch), fc7)


@pytest.fixture
def sources(server, monkeypatch):
    """Both publishers on loopback, each with a small file that counts as the published one."""
    server.files = TIMM_FILES | {"vgg16.pth": b"torchvision's file"}
    monkeypatch.setattr(vgg16, "URL", f"{server.url}/vgg16.pth")
    monkeypatch.setattr(vgg16, "SHA256", hashlib.sha256(server.files["vgg16.pth"]).hexdigest())
    monkeypatch.setattr(vgg16, "TIMM_SHA256", hashlib.sha256(server.files["model.safetensors"]).hexdigest())
    return server


def test_both_sources_give_one_recipe(sources, own_cache, tmp_path):
    extractor = make("vgg16")
    assert extractor.checkpoint().path.name == "model.safetensors"
    from_timm = extractor.recipe()
    named = make("vgg16", weights=shutil.copy(extractor.checkpoint().path, tmp_path))
    shutil.rmtree(own_cache)
    sources.faults = [403]
    assert extractor.checkpoint().path.name == "vgg16.pth"
    assert extractor.recipe() == from_timm == named.recipe()
    assert from_timm.weights == vgg16.SHA256


@pytest.mark.parametrize("cached", ["model.safetensors", "vgg16.pth"])
def test_a_copy_in_the_cache_wins_without_a_request(sources, cached):
    if cached == "vgg16.pth":
        from_file(vgg16.URL)
    else:
        make("vgg16").checkpoint()
    sources.requests.clear()
    assert make("vgg16").checkpoint().path.name == cached
    assert sources.requests == []


def test_other_weights_under_timms_name_are_not_used(sources):
    sources.files["model.safetensors"] = b"retrained"
    assert make("vgg16").checkpoint().path.name == "vgg16.pth"


def test_both_faults_are_named_when_neither_source_answers(sources):
    sources.lasting_fault = 403
    with pytest.raises(WeightsUnavailable, match=r"timm/vgg16.tv_in1k.*403.*vgg16.pth.*403"):
        make("vgg16").checkpoint()


@pytest.mark.models
def test_the_real_network_sees_a_cat(data):
    extractor = make("vgg16")
    downloaded(extractor)
    findings = featurize.doctor({"vgg16": extractor}, data / CAT_AT_A_KEYBOARD, device="cpu")
    assert all(finding.ok for finding in findings), findings
    assert "cat" in findings[-1].detail
    assert extractor.recipe().weights == vgg16.SHA256


@pytest.mark.models
@pytest.mark.parametrize(("precision", "tolerance"), [("exact", 1e-4), ("fast", 2e-2)])
def test_the_real_network_on_real_frames_equals_timms_own(data, precision, tolerance):
    import timm

    if precision == "fast" and not Target.host().has_int16_products:
        pytest.skip("this processor has no AVX2")
    extractor = make("vgg16", count=4)
    path = downloaded(extractor)
    if path.suffix != ".safetensors":
        pytest.skip("the cache holds torchvision's file, which timm does not read as it is")
    clip = featurize.Clip("cat", str(data / CAT_AT_A_KEYBOARD))
    frames = np.stack([item.data for _, item in decode_items(clip, {"vgg16": extractor.needs()})])
    reference = timm.create_model("vgg16", checkpoint_path=path).eval()
    reference.reset_classifier(0)
    runtime = featurize.Runtime(precision=precision, engine="kernels")
    assert_close(extractor.load(runtime)(frames), plain(reference, frames), tolerance)
    assert runtime.used == [EngineUse("kernels", precision)]
