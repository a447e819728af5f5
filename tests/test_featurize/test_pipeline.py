"""Pipelines as files and as dicts."""

import pytest
from making import extract, run, write_video
from probes import Cells

import featurize
from featurize import Clip, open_store
from featurize.extractors import extractor_class
from featurize.files.downloads import WeightsUnavailable


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("featurs: {}", "Did you mean 'features'"),
        ("features: {a: {extractor: vgg}}", "Did you mean 'vgg16'"),
        ("features: {a: {extractor: vgg16, wieghts: x}}", "Did you mean 'weights'"),
        ("features: {a: {extractor: vgg16, weights: x.pth}}", "no weights file at .*x.pth"),
        ("features: {a: {extractor: vgg16, fps: 0}}", "fps"),
        ("features: {a: {extractor: vgg16, fps: 2, count: 2}}", "not both"),
        ("features:\n  a: {extractor: mfcc}\n  a: {extractor: vgg16}", "given twice"),
        ("features: {a/b: {extractor: mfcc}}", "cannot name a feature"),
        ("features: [" * 3000, "nested too deeply"),
        ("", "key: value"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes_in_a_pipeline(tmp_path, pipeline, text, message):
    pipeline.write_text(text)
    with pytest.raises(featurize.InputError, match=message):
        featurize.extract([Clip("a", "a.mp4")], tmp_path / "s", pipeline)
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize(
    "given",
    [
        {"sound": {"extractor": "mfcc", "coefficients": 5}},
        {"fps": 2, "features": {"sound": {"extractor": "mfcc", "coefficients": 5}}},
    ],
)
def test_a_pipeline_may_be_a_dict(given):
    assert featurize.load_pipeline(given)["sound"].width() == 100


@pytest.mark.parametrize("given", [Cells, "mfcc", None])
def test_a_dict_of_other_things_is_refused(given):
    with pytest.raises(featurize.InputError, match="feature f: give an Extractor's instance"):
        featurize.load_pipeline({"f": given})


def test_features_chooses_a_part(tmp_path, into):
    assert list(featurize.load_pipeline(features="mfcc, vgg16")) == ["vgg16", "mfcc"]
    video = write_video(tmp_path / "a.mp4")
    assert "Did you mean 'cells'" in extract(video, *into, "--features", "cell", status=2)
    assert "names no feature" in extract(video, *into, "--features", ",", status=2)
    extract(video, *into, "--features", "loudness")
    assert open_store(tmp_path / "s.zarr").features == ["loudness"]


@pytest.mark.parametrize("command", ["extract", "fetch"])
def test_weights_that_cannot_be_had_name_both_ways_on(tmp_path, monkeypatch, command):
    def unavailable(self):
        raise WeightsUnavailable("No source answers.")

    monkeypatch.setattr(extractor_class("c3d"), "checkpoint", unavailable)
    arguments = [write_video(tmp_path / "a.mp4"), "--out", tmp_path / "s"] if command == "extract" else []
    message = run("featurize", command, *arguments, "--features", "c3d,mfcc", status=2).stderr
    assert "--weights c3d=PATH" in message and "--features mfcc" in message and not (tmp_path / "s").exists()
