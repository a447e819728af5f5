"""Every command takes clips in one way."""

import pytest
from making import counts, extract, run, write_videos

import featurize
from featurize import InputError, find_clips, open_store
from featurize.cli import main
from featurize.inputs.collect import as_clips
from featurize.inputs.stored import ClipRow

CLIP_FLAGS = {"--manifest", "--dataset", "--captions", "--column", "--where", "--per", "--split", "--limit"}


@pytest.mark.parametrize("command", ["extract", "manifest", "import", "shots"])
def test_commands_that_take_videos_share_their_options(command):
    assert {flag for option in main.commands[command].params for flag in option.opts} >= CLIP_FLAGS


def test_a_store_is_a_source_of_clips_also_when_packed(tmp_path, pipeline):
    videos = write_videos(tmp_path / "videos", 3)
    store = tmp_path / "s.zarr"
    extract(videos, "--pipeline", pipeline, "--features", "cells", "--out", store)
    first = open_store(store).clips()[0]
    summary = extract(store, "--where", f"id = '{first.id}'", "--pipeline", pipeline)
    assert counts(summary) == [1, 0, 0, 0] and open_store(store).ids("loudness") == [first.id]
    featurize.pack(store, tmp_path / "s.zip")
    assert find_clips(tmp_path / "s.zip") == open_store(store).clips()
    run("featurize", "remove", store, "--where", f"id <> '{first.id}'")
    assert find_clips(store, split="all") == [first]
    with pytest.raises(InputError, match="Name a store"):
        find_clips(videos, where="duration > 1")
    with pytest.raises(InputError, match="Name one store"):
        find_clips(store, videos)


def test_shots_prints_no_counts_of_splits(tmp_path):
    result = run("featurize", "shots", write_videos(tmp_path / "videos", 1), "--out", tmp_path / "shots.parquet")
    assert result.stderr == f"1 shot: {tmp_path / 'shots.parquet'}\n"
    assert len(find_clips(tmp_path / "shots.parquet")) == 1


def test_dicts_are_clips_and_a_selected_row_stays_a_whole_video():
    whole = featurize.Clip("a", "/v/a.mp4")
    row = ClipRow({"id": "a", "video": "/v/a.mp4", "start": 0.0, "end": 4.0}, whole)
    line = {"video": "/v/b.mp4", "start": 1, "end": None, "caption": "a dog", "text": "a sign says stop"}
    assert as_clips([row, line]) == [whole, featurize.Clip("b_1_end", "/v/b.mp4", captions="a dog", start=1)]
    with pytest.raises(InputError, match='needs a "video"'):
        as_clips({"score": 1})
