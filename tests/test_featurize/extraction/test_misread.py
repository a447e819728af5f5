"""Rows of an earlier decoder are computed again where today's reads the file differently, and nowhere else."""

import pytest
from making import ffmpeg, write_video
from probes import Cells, Loudness
from readers import Means

import featurize
from featurize.media import fixes

PIPELINE = {"cells": Cells(), "loudness": Loudness(), "loud": Means(of="loudness")}


@pytest.fixture
def videos(tmp_path):
    """The two channels of `opposite` once cancelled each other."""
    write_video(tmp_path / "videos/plain.mp4")
    sources = "-f lavfi -i testsrc2=s=32x32:d=1 -f lavfi -i sine=d=1"
    ffmpeg(f"{sources} -af pan=stereo|c0=c0|c1=-1*c0 -c:a flac", tmp_path / "videos/opposite.mkv")
    return tmp_path / "videos"


@pytest.fixture
def store(videos, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("featurize.extraction.extraction_job.READING", 0)
        earlier.setattr("featurize.extraction.extraction_run.READING", 0)
        featurize.extract(videos, tmp_path / "s.zarr", PIPELINE, workers=0)
    return tmp_path / "s.zarr"


def readings(store, feature):
    opened = featurize.open_store(store)
    return {clip_id: opened.record(feature, clip_id).origin.reading for clip_id in opened.ids(feature)}


def test_only_the_misread_stream_is_computed_again_and_no_file_is_opened_twice(videos, store, monkeypatch):
    summary = featurize.extract(videos, store, PIPELINE, workers=0)
    assert (summary.done, summary.skipped) == (1, 1)
    assert readings(store, "loudness") == readings(store, "loud") == {"opposite": 1, "plain": 0}
    assert readings(store, "cells") == {"opposite": 0, "plain": 0}
    monkeypatch.setattr(fixes, "is_read_differently", lambda span, need: pytest.fail("it opened a file"))
    assert featurize.extract(videos, store, PIPELINE, workers=0).skipped == 2
    assert featurize.verify(store) == []


def test_new_rows_never_join_misread_ones_of_other_clips(videos, store, tmp_path, caplog):
    for _ in range(2):
        featurize.extract(write_video(tmp_path / "new.mp4", seed=4), store, {"loudness": Loudness()}, workers=0)
    assert readings(store, "loudness") == readings(store, "loud") | {"new": 1} == {"new": 1, "plain": 0}
    assert "reads it differently" in caplog.text
    assert featurize.extract(videos, store, PIPELINE, workers=0).done == 1
    assert readings(store, "loudness")["opposite"] == 1
