"""What a run writes to a file while it works."""

import logging

import pytest
from making import ffmpeg

import featurize
from featurize.extraction import progress

pytestmark = pytest.mark.needs("ffmpeg")


@pytest.fixture
def lines(caplog, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    monkeypatch.setattr(logging.getLogger("featurize"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("featurize"), "propagate", False)
    caplog.set_level(logging.INFO, "featurize")
    return caplog


def test_a_long_clip_shows_how_far_it_is_and_no_made_up_split_is_counted(tmp_path, lines):
    talk = ffmpeg("-f lavfi -i sine=r=8000:d=45", tmp_path / "talk.wav")
    featurize.extract(talk, tmp_path / "s.zarr", {"mfcc": {"extractor": "mfcc"}}, workers=0)
    assert "0 of 1 clip, at 00:40 of 'talk'" in lines.messages
    assert "at 00:10" not in lines.text
    assert "train" not in lines.text
