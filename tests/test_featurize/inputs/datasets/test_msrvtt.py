"""MSR-VTT, from the official files and from its mirrors."""

import json
import zipfile
from collections import Counter

import pytest
from making import counts, run, write_video

from featurize import InputError, find_clips

from ..writing import captions_of, splits_of, stand_ins, write

OFFICIAL = {"video0": "train", "video6513": "val", "video7010": "test", "video9999": "test"}
RETRIEVAL = {"video0": "train", "video6513": "train", "video7010": "train", "video9999": "test"}


def test_the_official_zips(data):
    clips = find_clips(dataset="msrvtt", root=data / "annotations/msrvtt")
    assert Counter(clip.split for clip in clips) == {"train": 6513, "val": 497, "test": 2990}
    assert sum(len(clip.captions) for clip in clips) == 200_000


def test_in_the_current_folder_with_zipped_videos_and_no_sentences(tmp_path, monkeypatch, pipeline):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile("test_videos.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(write_video(tmp_path / ".a.mp4"), "TestVideo/video1.mp4")
    write(
        tmp_path / "test_videodatainfo.json", {"videos": [{"video_id": f"video{n}", "split": "test"} for n in (1, 2)]}
    )
    options = ["--pipeline", pipeline, "--workers", 0, "--json", "--out", "s"]
    result = run("featurize", "extract", "--dataset", "MSR-VTT", *options)
    assert counts(json.loads(result.stdout)) == [1, 0, 1, 0]
    assert "test: 2 clips of 2,990 expected" in result.stderr
    write(tmp_path / "p.json", [{"image_id": "video1", "caption": "a"}])
    assert "no references" in run("caption", "evaluate", "p.json", "--store", "s", status=2).stderr


@pytest.fixture
def frozen_in_time(tmp_path):
    stand_ins(tmp_path / "videos/all", *(f"{name}.mp4" for name in OFFICIAL))
    notes = [{"image_id": name, "id": 5, "caption": f"about {name}"} for name in OFFICIAL]
    write(tmp_path / "annotation/MSR_VTT.json", {"images": [{"id": name} for name in OFFICIAL], "annotations": notes})
    return tmp_path


def write_lists(folder, **lists):
    return [write(folder / f"{name}.txt", "\r\n".join(names.split())) for name, names in lists.items()]


def test_frozen_in_time_gives_the_full_split_unless_another_is_named(frozen_in_time, logged):
    root = frozen_in_time
    assert splits_of(find_clips(dataset="msrvtt", root=root)) == OFFICIAL
    for folder in (root / "structured-symlinks", root / "high-quality/structured-symlinks"):
        write_lists(folder, train_list_full="video0", val_list_full="video6513", test_list_full="video7010 video9999")
        write_lists(folder, train_list_miech="video0 video7010", test_list_miech="video9999")
        others = write_lists(folder, train_list_jsfusion="video0 video6513 video7010", val_list_jsfusion="video9999")
    clips = find_clips(dataset="msrvtt", root=root)
    assert splits_of(clips) == OFFICIAL
    assert captions_of(clips) == {name: [f"about {name}"] for name in OFFICIAL}
    assert "official test set" not in logged.text
    clips = find_clips(dataset="msrvtt", root=root, annotations=[root / "annotation/MSR_VTT.json", *others])
    assert splits_of(clips) == RETRIEVAL
    assert "1 clip of the official test set" in logged.text


def write_hub_list(path, *numbers):
    times = {"start time": 137.5, "end time": 149, "id": 0}
    entries = [{"video_id": f"video{n}", "video": f"video{n}.mp4", "caption": ["one", "two"]} | times for n in numbers]
    return write(path, entries)


def test_the_hubs_7k_list_is_preferred_to_its_9k_list(tmp_path, logged):
    write_hub_list(tmp_path / "msrvtt_test_1k.json", 9999)
    longer = write_hub_list(tmp_path / "msrvtt_train_9k.json", 0, 6513, 7010)
    assert splits_of(find_clips(dataset="msrvtt", root=tmp_path)) == RETRIEVAL
    assert "3 clips of 9,000 expected" in logged.text
    shorter = write_hub_list(tmp_path / "msrvtt_train_7k.json", 0, 6513)
    clips = find_clips(dataset="msrvtt", root=tmp_path)
    assert splits_of(clips) == {"video0": "train", "video6513": "train", "video9999": "test"}
    assert {clip.start for clip in clips} == {None}
    both = find_clips(dataset="msrvtt", root=tmp_path, annotations=[shorter, longer])
    assert {clip.captions for clip in both} == {("one", "two")}


def test_a_clip_in_both_lists_is_not_trained_on(tmp_path):
    write_hub_list(tmp_path / "msrvtt_train_7k.json", 0, 1)
    write_hub_list(tmp_path / "msrvtt_test_1k.json", 1)
    assert splits_of(find_clips(dataset="msrvtt", root=tmp_path)) == {"video0": "train", "video1": "test"}


def test_a_copy_that_calls_every_video_train_gets_the_official_split(tmp_path):
    write(tmp_path / "MSRVTT_data.json", {"videos": [{"video_id": name, "split": "train"} for name in OFFICIAL]})
    assert splits_of(find_clips(dataset="msrvtt", root=tmp_path)) == OFFICIAL


def test_it_has_no_chinese_captions(frozen_in_time):
    with pytest.raises(InputError, match="English only"):
        find_clips(dataset="msrvtt", root=frozen_in_time, language="zh")
