"""The split of clips that come without one."""

import dataclasses
import json
import shutil
from collections import Counter

import pytest
from making import write_video

import featurize
from featurize import Clip, find_clips
from featurize.clip import SplitRank
from featurize.inputs.collect import as_clips
from featurize.store.store import Store

from .writing import splits_of, stand_ins, write_lines


def listed(tmp_path, lines, **options):
    return find_clips(manifest=write_lines(tmp_path / "clips.jsonl", *lines), **options)


@pytest.mark.parametrize("pattern", ["v{}.mp4", "day{}/clip.mp4", "day{}/camera/clip.mp4"])
def test_it_is_80_10_10_steady_and_keeps_spans_together(tmp_path, pattern):
    lines = [{"video": pattern.format(number // 2), "start": number % 2, "end": 5} for number in range(1000)]
    clips = listed(tmp_path, lines)
    sizes = Counter(clip.split for clip in clips)
    assert sizes == pytest.approx({"train": 800, "val": 100, "test": 100}, abs=45)
    assert all(first.split == second.split for first, second in zip(clips[::2], clips[1::2]))
    assert listed(tmp_path, lines[300:]) == clips[300:]
    assert listed(tmp_path, lines, split_seed=1) != clips


def test_a_videos_folder_does_not_change_its_split(tmp_path):
    flat = listed(tmp_path, [{"video": f"v{number}.mp4"} for number in range(50)])
    nested = listed(tmp_path, [{"video": f"{number % 3}/v{number}.mp4"} for number in range(50)])
    assert [clip.split for clip in nested] == [clip.split for clip in flat]


def enter(clips, store):
    """Put clips into a store's manifest, and give all of its splits."""
    opened = Store(store)
    opened.create()
    opened.add_clips(as_clips(clips, opened))
    return splits_of(featurize.open_store(store).clips())


@pytest.fixture
def folder(tmp_path):
    return stand_ins(tmp_path / "videos", *(f"v{number}.mp4" for number in range(20)))


def stated(folder, split):
    return [dataclasses.replace(clip, split=split) for clip in find_clips(folder)]


def test_a_written_split_is_ours_until_it_is_edited(folder, tmp_path):
    path = tmp_path / "clips.jsonl"
    enter(stated(folder, "test"), tmp_path / "s")
    featurize.write_manifest(find_clips(folder), path)
    assert set(enter(path, tmp_path / "s").values()) == {"test"}
    first, *others = map(json.loads, path.read_text().splitlines())
    edited = "val" if first["split"] == "train" else "train"
    splits = enter(write_lines(path, first | {"split": edited}, *others), tmp_path / "s")
    assert splits.pop(first["id"]) == edited and set(splits.values()) == {"test"}


def test_a_folders_name_outranks_a_random_split_and_not_a_stated_one(folder, tmp_path):
    enter([*find_clips(folder)[1:], stated(folder, "train")[0]], tmp_path / "s")
    shutil.copytree(folder, tmp_path / "sorted" / "val")
    splits = enter(tmp_path / "sorted", tmp_path / "s")
    assert splits.pop("v0") == "train" and set(splits.values()) == {"val"}


def test_spans_follow_a_split_that_their_video_gets_later(folder, tmp_path):
    spans = write_lines(folder / "spans.jsonl", *({"video": f"v{number}.mp4", "end": 1} for number in range(20)))
    assert len(set(enter(spans, tmp_path / "s").values())) > 1
    for split in ("test", "val"):
        assert set(enter(stated(folder, split), tmp_path / "s").values()) == {split}


def test_shots_take_a_stated_split_into_a_store_that_has_a_random_one(tmp_path):
    video = write_video(tmp_path / "a.mp4", sound=False)
    other = "val" if enter(video, tmp_path / "s")["a"] == "test" else "test"
    featurize.write_manifest(featurize.find_shots(Clip("a", video, other)), tmp_path / "shots.jsonl")
    assert set(enter(tmp_path / "shots.jsonl", tmp_path / "s").values()) == {other}
    assert set(enter(Clip("a", video, "train"), tmp_path / "s").values()) == {"train"}


def test_spans_that_the_user_has_put_on_two_sides_stay_there(folder, tmp_path):
    spans = [
        Clip(split, folder / "v0.mp4", split, start=start, end=start + 5)
        for start, split in [(0, "train"), (5, "test")]
    ]
    enter(spans, tmp_path / "s")
    new = write_lines(folder / "spans.jsonl", *({"video": "v0.mp4", "start": at, "end": at + 1} for at in (1, 7)))
    assert enter(new, tmp_path / "s") == {"train": "train", "test": "test", "v0_1_2": "train", "v0_7_8": "test"}


def test_a_split_stays_ours_after_a_spreadsheet(tmp_path):
    (tmp_path / "clips.csv").write_text("Video,Split,Made Up Split,Split Seed\na.mp4,Train,Train,0.0\nb.mp4,test,,\n")
    clips = featurize.read_manifest(tmp_path / "clips.csv")
    assert [clip.split_rank for clip in clips] == [SplitRank.RANDOM, SplitRank.STATED]
