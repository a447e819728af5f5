"""Which clip is which: ids and splits in a store, when videos share names, move or change."""

import dataclasses
import shutil

import pytest
from making import contents, write_video
from probes import Cells

import featurize
from featurize import Clip, InputError, find_clips, open_store
from featurize.inputs.collect import as_clips
from featurize.store.store import Store

from .writing import captions_of, splits_of, stand_ins, write, write_lines


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.zarr"


@pytest.fixture
def namesakes(tmp_path):
    return [
        write_video(tmp_path / day / "clip.mp4", seed, sound=False).parent for seed, day in enumerate(["mon", "tue"])
    ]


def extract(clips, store):
    return featurize.extract(clips, store, {"cells": Cells()}, workers=0, device="cpu")


def enter(clips, store):
    """Put clips into a store's manifest, without computing anything."""
    opened = Store(store)
    settled = as_clips(clips, opened)
    opened.create()
    opened.add_clips(settled)
    return settled


def written_manifest(folder):
    featurize.write_manifest(find_clips(folder), folder / "clips.jsonl")
    return folder / "clips.jsonl"


WAYS_TO_NAME = {
    "a folder": lambda folder: folder,
    "a list of paths": lambda folder: [str(folder / "clip.mp4")],
    "found clips": find_clips,
    "edited clips": lambda folder: [dataclasses.replace(clip, captions=("a",)) for clip in find_clips(folder)],
    "a manifest": lambda folder: write_lines(folder / "clips.jsonl", {"video": "clip.mp4"}),
    "a written manifest": written_manifest,
}


@pytest.mark.parametrize("way", WAYS_TO_NAME)
def test_a_second_video_of_one_name_gets_a_longer_id(namesakes, store, way):
    first, second = map(WAYS_TO_NAME[way], namesakes)
    extract(first, store)
    before = contents(store)
    assert extract(second, store).done == 1
    assert open_store(store).ids("cells") == ["clip", "tue/clip"]
    assert before.items() < contents(store).items()
    assert extract(second, store).skipped == 1
    assert extract(namesakes, store).skipped == 2
    assert extract(namesakes[0].parent, store).skipped == 2


def test_spans_and_captions_stay_with_their_videos(namesakes, store):
    for folder in namesakes:
        write(folder / "captions.csv", f"video,caption,start,end\nclip.mp4,{folder.name},0,1\n")
        enter(folder, store)
    write(namesakes[1] / "captions.csv", "video,caption,start,end\nclip.mp4,later,1,2\n")
    enter(namesakes, store)
    expected = {"clip_0_1": ["mon"], "tue/clip_0_1": ["tue"], "tue/clip_1_2": ["later"]}
    assert captions_of(open_store(store).clips()) == expected


def test_a_moved_video_keeps_its_id_and_a_replaced_one_is_computed_again(namesakes, store, tmp_path):
    for folder in namesakes:
        extract(folder, store)
    moved = shutil.move(namesakes[1], tmp_path / "archive")
    assert extract(moved, store).skipped == 1
    write_video(moved / "clip.mp4", seed=9, sound=False)
    assert extract(moved, store).done == 1
    assert {clip.id: clip.video for clip in open_store(store).clips()} == {
        "clip": str(namesakes[0] / "clip.mp4"),
        "tue/clip": str(moved / "clip.mp4"),
    }


def test_a_deleted_video_keeps_its_features(namesakes, store):
    extract(namesakes[0], store)
    shutil.rmtree(namesakes[0])
    extract(namesakes[1], store)
    assert open_store(store).ids("cells") == ["clip", "tue/clip"]


def test_clips_that_have_lost_their_paths_are_known_by_their_content(namesakes, store):
    for folder in namesakes:
        extract(folder, store)
    shutil.rmtree(store / "_featurize/manifest")
    featurize.verify(store, repair=True)
    assert [clip.id for clip in as_clips(namesakes[1], store)] == ["tue/clip"]
    assert extract(namesakes, store).skipped == 2


def test_the_users_own_id_goes_to_the_video_that_they_name_with_a_warning(namesakes, store, logged):
    extract([Clip("clip", namesakes[0] / "clip.mp4")], store)
    assert "another video" not in logged.text
    assert extract([Clip("clip", namesakes[1] / "clip.mp4")], store).done == 1
    assert open_store(store).ids("cells") == ["clip"]
    assert "another video for 1 id (clip)" in logged.text


def test_a_missing_video_does_not_give_its_captions_to_a_namesake(namesakes, store, tmp_path):
    enter(namesakes[0], store)
    manifest = write_lines(tmp_path / "wed/clips.jsonl", {"video": "clip.mp4", "caption": "a"})
    assert [clip.id for clip in as_clips(manifest, store)] == ["wed/clip"]
    assert [clip.id for clip in as_clips(manifest, store, need_videos=False)] == ["clip"]


def test_a_made_up_id_gives_way_to_a_stated_one_and_to_another_letter_case(tmp_path):
    lines = [{"video": "a/x.mp4"}, {"id": "x", "video": "b.mp4"}, {"video": "a/Y.mp4"}, {"video": "b/y.mp4"}]
    clips = featurize.read_manifest(write_lines(tmp_path / "clips.jsonl", *lines))
    assert [clip.id for clip in clips] == ["x.mp4", "x", "a/Y", "b/y"]


def test_stored_splits_overrule_made_up_ones_only(videos, store):
    enter([Clip(name, videos / f"{name}.mp4", "val") for name in ("cat", "dog")], store)
    found = find_clips(videos)
    assert {clip.split for clip in found} != {"val"}
    assert splits_of(as_clips(found, store)) == {"cat": "val", "dog": "val"}
    stated = dataclasses.replace(found[0], split="test")
    assert splits_of(as_clips(stated, store)) == {"cat": "test"}
    span = write_lines(videos / "clips.jsonl", {"video": "dog.mp4", "end": 1})
    assert splits_of(as_clips(span, store)) == {"dog_0_1": "val"}


def test_namesakes_that_come_one_by_one_are_spread_over_the_splits(tmp_path, store):
    for day in range(40):
        enter(stand_ins(tmp_path / f"day{day}", "clip.mp4"), store)
    clips = open_store(store).clips()
    assert len(clips) == 40
    assert {clip.split for clip in clips} == {"train", "val", "test"}


@pytest.mark.parametrize(
    ("given", "message"), [(7, "paths, dicts or"), ([{}], 'needs a "video"'), ([Clip("a")] * 2, "given twice")]
)
def test_what_is_not_a_list_of_clips(given, message):
    with pytest.raises(InputError, match=message):
        as_clips(given)
