"""Clips, captions and splits from the user's own folders and shards."""

import json

import pytest
from making import run
from PIL import Image

from featurize import InputError, find_clips, read_manifest

from .writing import captions_of, splits_of, stand_ins, write, write_lines, write_tar


def test_the_captions_of_a_folder_under_home(tmp_path, videos, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(videos / "captions.csv", "video,caption\ncat,a cat\n")
    assert find_clips("~/videos")[0].captions == ("a cat",)


def test_a_name_that_fits_two_videos(tmp_path):
    stand_ins(tmp_path, "a/x.mp4", "b/x.mp4")
    write(tmp_path / "captions.csv", "video,caption\nb/x.mp4,second\nc/x.mp4,third")
    assert captions_of(find_clips(tmp_path)) == {"a/x": [], "b/x": ["second"], "c/x": ["third"]}
    write(tmp_path / "captions.csv", "video,caption\nx.mp4,which")
    with pytest.raises(InputError, match="could be"):
        find_clips(tmp_path)


def test_each_folders_captions_are_for_its_own_videos(tmp_path):
    folders = [stand_ins(tmp_path / day, "clip.mp4") for day in ("mon", "tue")]
    files = [write(folder / "captions.csv", f"video,caption\nclip.mp4,{folder.name}") for folder in folders]
    expected = {"mon/clip": ["mon"], "tue/clip": ["tue"]}
    assert captions_of(find_clips(*folders)) == expected
    assert captions_of(find_clips(tmp_path)) == expected
    assert captions_of(find_clips(tmp_path, annotations=files)) == expected
    (tmp_path / "tue/clip.mp4").rename(tmp_path / "tue/other.mp4")
    assert captions_of(find_clips(*folders)) == expected | {"other": []}


def test_a_folders_captions_may_name_a_video_of_the_next_folder(tmp_path):
    stand_ins(tmp_path, "mon/clip.mp4", "tue/clip.mp4")
    write(tmp_path / "mon/captions.csv", "video,caption\ntue/clip.mp4,one\n../tue/clip.mp4,two")
    assert captions_of(find_clips(tmp_path)) == {"mon/clip": [], "tue/clip": ["one", "two"]}


def test_rows_without_videos_and_videos_without_rows_are_reported(tmp_path, videos):
    write(videos / "captions.csv", "video,caption,split\ncat,a,train\ngone,b,val\n")
    report = run("featurize", "manifest", videos, "--out", tmp_path / "m.jsonl").stderr
    assert "val: 1 clip, 1 caption, 1 without a video (gone)" in report
    assert "1 without a caption (dog)" in report
    assert find_clips(manifest=tmp_path / "m.jsonl") == find_clips(videos)


def test_captions_beside_videos(videos):
    stand_ins(videos, "bird.v2.mp4", "bird.mp4", "fish.mp4")
    write(videos / "cat.txt", "\ufeffa cat\r\nsleeps\r\n")
    write(videos / "dog.json", {"caption": "a dog runs", "description": "Like and subscribe to my channel"})
    write(videos / "bird.TXT", "a bird")
    write(videos / "fish.json", [{"image_id": "fish", "caption": "a model's own guess"}])
    expected = {"cat": ["a cat sleeps"], "dog": ["a dog runs"], "bird": ["a bird"], "bird.v2": [], "fish": []}
    assert captions_of(find_clips(videos)) == expected
    assert captions_of(find_clips(videos / "cat.mp4")) == {"cat": ["a cat sleeps"]}
    write(videos / "captions.csv", "video,caption\ncat,from the table")
    assert captions_of(find_clips(videos)) == expected | {"cat": ["from the table"]}


def test_a_hugging_face_video_folder(tmp_path):
    stand_ins(tmp_path, "train/1.mp4", "validation/1.mp4", "test/2.mp4")
    write(tmp_path / "train/metadata.csv", "file_name,text\n1.mp4,first\n")
    write_lines(tmp_path / "validation/metadata.jsonl", {"file_name": "1.mp4", "text": "second"})
    clips = find_clips(tmp_path)
    assert captions_of(clips) == {"train/1": ["first"], "validation/1": ["second"], "test/2": []}
    assert splits_of(clips) == {"train/1": "train", "validation/1": "val", "test/2": "test"}
    assert splits_of(find_clips(tmp_path / "train", tmp_path / "test")) == {"1": "train", "2": "test"}


def test_a_folder_of_trains_is_no_split(tmp_path):
    names = [f"{kind}/{kind}{number}.mp4" for kind in ("train", "car") for number in range(30)]
    clips = find_clips(stand_ins(tmp_path, *names))
    assert {clip.split for clip in clips if clip.id.startswith("train")} == {"train", "val", "test"}


def test_files_named_after_two_splits(tmp_path, videos):
    files = [write(tmp_path / "my_test.csv", "video,text\ncat,a"), write(tmp_path / "my_val.csv", "video,text\ndog,b")]
    assert splits_of(find_clips(videos, annotations=files)) == {"cat": "test", "dog": "val"}


def test_metadata_of_something_else_is_passed_over(videos, logged):
    write(videos / "metadata.csv", "camera,lens\nA,35mm\n")
    assert len(find_clips(videos)) == 2
    assert "metadata.csv" in logged.text


def test_webdataset_shards(tmp_path):
    write_tar(
        tmp_path / "train-000.tar", {"./1.mp4": "one", "./1.txt": "first", "2.left.mp4": "two", "2.txt": "second"}
    )
    write_tar(tmp_path / "test-000.tar", {"1.mp4": "three", "1.json": json.dumps({"caption": "third"})})
    clips = find_clips(tmp_path)
    expected = {"train-000.tar/1": ["first"], "2.left": ["second"], "test-000.tar/1": ["third"]}
    assert captions_of(clips) == expected
    assert splits_of(clips) == {"train-000.tar/1": "train", "2.left": "train", "test-000.tar/1": "test"}
    assert find_clips(*sorted(tmp_path.iterdir())) == clips


def test_a_shard_with_captions_under_an_unknown_key(tmp_path):
    shard = write_tar(tmp_path / "0.tar", {"1.mp4": "one", "1.json": json.dumps({"blurb": "a cat sleeps"})})
    with pytest.raises(InputError, match="blurb"):
        find_clips(shard)
    assert captions_of(find_clips(shard, columns={"caption": "blurb"})) == {"1": ["a cat sleeps"]}


def test_a_tar_file_beside_its_unpacked_videos_is_left_alone(videos):
    write_tar(videos / "download.tar", {"cat.mp4": "cat"})
    assert [clip.id for clip in find_clips(videos)] == ["cat", "dog"]


def test_damaged_and_compressed_shards(tmp_path, logged):
    shard = write_tar(tmp_path / "0.tar", {"1.mp4": "one", "2.mp4": "two"})
    write(shard, shard.read_bytes()[:1100])
    assert [clip.id for clip in find_clips(shard)] == ["1"]
    assert "truncated or damaged" in logged.text
    with pytest.raises(InputError, match="compressed"):
        find_clips(write(tmp_path / "1.tar.gz", "x"))


def test_folders_of_frames_need_a_rate(tmp_path):
    frames = stand_ins(tmp_path / "frames", "walk/1.jpg", "walk/2.jpg", "run.v2/img_1.png")
    write(frames / "walk.txt", "a walk")
    write(frames / "captions.csv", "video,caption\nrun.v2,a run")
    with pytest.raises(InputError, match="`frame_rate=`"):
        find_clips(frames)
    run("featurize", "manifest", frames, "--frame-rate", 12.5, "--out", tmp_path / "clips.jsonl")
    clips = read_manifest(tmp_path / "clips.jsonl")
    assert captions_of(clips) == {"run.v2": ["a run"], "walk": ["a walk"]}
    assert [clip.fps for clip in clips] == [12.5, 12.5]
    assert [clip.id for clip in find_clips(frames / "walk", frame_rate=5)] == ["walk"]


def test_thumbnails_are_no_frames(videos):
    stand_ins(videos, "thumb1.jpg", "thumb2.jpg")
    assert [(clip.id, clip.fps) for clip in find_clips(videos, frame_rate=5)] == [("cat", None), ("dog", None)]


@pytest.mark.parametrize("other", ["tue/clip.mp4", "mon/clip.webm"])
def test_a_video_does_not_get_the_captions_of_a_listed_namesake(tmp_path, other):
    stand_ins(tmp_path, "mon/clip.mp4")
    table = write(tmp_path / "all.csv", f"video,caption\n{other},other\nmon/clip.mp4,own\n")
    captions = {clip.video: clip.captions for clip in find_clips(tmp_path / "mon", annotations=table)}
    assert captions.pop(str(tmp_path / "mon/clip.mp4")) == ("own",)
    assert list(captions.values()) == [("other",)]


def test_subtitles_go_with_the_video_in_a_folder_of_the_same_name(tmp_path, logged):
    videos = stand_ins(tmp_path / "videos", "mon/clip.mp4", "tue/clip.mp4")
    cue = "1\n00:00:01,000 --> 00:00:02,000\n"
    write(tmp_path / "subtitles/mon/clip.srt", cue + "first")
    write(tmp_path / "subtitles/tue/clip.en.forced.srt", cue + "second")
    clips = find_clips(videos, annotations=tmp_path / "subtitles")
    assert captions_of(clips) == {"mon/clip_1_2": ["first"], "tue/clip_1_2": ["second"]}
    write(tmp_path / "subtitles/mon/clip.de.srt", cue + "erste")
    find_clips(videos, annotations=tmp_path / "subtitles")
    assert "both give captions to" in logged.text


def test_a_caption_beside_a_video_in_another_spelling(tmp_path):
    stand_ins(tmp_path, "CAT.MP4", "caf\u00e9.mp4", "dog.mp4", "fish.mp4")
    write(tmp_path / "cat.txt", "a cat")
    write(tmp_path / "cafe\u0301.caption", "a cup")
    write(tmp_path / "dog.TXT", "a dog")
    write(tmp_path / "fish.json", {"caption": "a fish"})
    expected = {"CAT": ["a cat"], "caf\u00e9": ["a cup"], "dog": ["a dog"], "fish": ["a fish"]}
    assert captions_of(find_clips(tmp_path)) == expected
    named = find_clips(tmp_path / "dog.mp4", tmp_path / "fish.mp4")
    assert captions_of(named) == {"dog": ["a dog"], "fish": ["a fish"]}


def test_a_sample_of_a_shard_is_one_clip(tmp_path):
    shard = write_tar(tmp_path / "0.tar", {"1.mp4": "picture", "1.m4a": "sound", "1.caption.txt": "a cat"})
    (clip,) = find_clips(shard)
    assert (clip.id, clip.captions, clip.audio) == ("1", ("a cat",), f"tar://1.m4a::{shard}")


def test_other_names_for_the_folder_of_a_split(tmp_path):
    stand_ins(tmp_path, "train_videos/a.mp4", "Videos-Val/b.mp4", "eval/c.mp4", "train_station/d.mp4")
    expected = {"train_videos/a": "train", "Videos-Val/b": "val", "eval/c": "test", "train_station/d": None}
    assert splits_of(find_clips(tmp_path)) == expected


def test_a_table_that_was_not_read_is_mentioned(videos, logged):
    write(videos / "labels.csv", "video,caption\ncat,a cat")
    find_clips(videos)
    assert "labels.csv, name it with `annotations=`" in logged.text
    write_lines(videos / "clips.jsonl", {"video": "cat.mp4"})
    find_clips(videos)
    assert "clips.jsonl is not read. If it lists these clips, name it with `manifest=`" in logged.text


def test_an_animation_is_a_video_and_a_still_picture_is_not(tmp_path):
    black = Image.new("RGB", (16, 16))
    black.save(tmp_path / "thumbnail.webp")
    black.save(tmp_path / "render_0001.webp", save_all=True, append_images=[Image.new("RGB", (16, 16), "red")])
    assert [clip.id for clip in find_clips(tmp_path)] == ["render_0001"]
