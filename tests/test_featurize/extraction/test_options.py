"""Wrong options, on the command line and in Python."""

import pytest
from making import extract, write_video
from probes import Cells

import featurize
from featurize import Clip


def test_mistakes_in_python_calls(tmp_path):
    pipeline = {"cells": Cells()}
    for name, value in {"device": "gpu", "workers": -1, "decoders": 0, "timeout": 0, "max_missing": -1}.items():
        with pytest.raises(featurize.InputError, match=f"extract: {name}"):
            featurize.extract([Clip("a", "a.mp4")], tmp_path / "s", pipeline, **{name: value})
    with pytest.raises(featurize.InputError, match="in this process"):
        featurize.extract([Clip("a", "a.mp4")], tmp_path / "s", pipeline, workers=0, cluster="slurm.yaml")
    with pytest.raises(featurize.InputError, match="Featurizer: device"):
        featurize.Featurizer(pipeline, device="cuda:1")


def test_mistakes_on_the_command_line(tmp_path, into, monkeypatch):
    monkeypatch.setattr("featurize.engines.devices._has_driver", lambda: False)
    video = write_video(tmp_path / "a.mp4")
    assert "no file or folder nowhere" in extract("nowhere", *into, status=2)
    assert "Did you mean 'light'" in extract(video, "--pipeline", "lite", status=2)
    assert "no CUDA GPU" in extract(video, "--device", "cuda", *into, status=2)
    assert "Name one source" in extract(*into, status=2)
    assert "not a store" in extract(video, *into[:-1], tmp_path, status=2)
