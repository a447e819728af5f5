"""MSVD, VATEX and ActivityNet Captions, and the datasets' own files as references."""

import shutil
from collections import Counter

import pytest
from making import counts, extract, run

from featurize import Clip, InputError, find_clips, read_manifest, read_references

from ..writing import captions_of, splits_of, stand_ins, write, write_tar

VATEX = [{"videoID": "__a_000152_000162", "enCap": ["one"], "chCap": ["\u4e00"]}, {"videoID": "b_000001_000011"}]


def test_msvd_in_each_form(data, tmp_path):
    folder = data / "annotations/msvd"
    standard = find_clips(dataset="youtube2text", root=folder)
    assert Counter(clip.split for clip in standard) == {"train": 1200, "val": 100, "test": 670}
    assert standard[0].id == "-4wsuPCjDBc_5_15"

    lines = [f"{clip.id} {text}\n" for clip in standard for text in clip.captions]
    write(tmp_path / "AllVideoDescriptions.txt", "# A header\n\n" + "".join(lines))
    from_one_file = find_clips(dataset="msvd", root=tmp_path)
    assert captions_of(from_one_file) == captions_of(standard)
    assert splits_of(from_one_file) == splits_of(standard)

    for name in ("corpus_val.csv", "testing_label.json"):
        found = find_clips(dataset="msvd", root=tmp_path, annotations=folder / name)
        assert len(found) >= 90
        assert all(clip.captions for clip in found)
        assert splits_of(found).items() <= splits_of(standard).items()


def test_msvd_corpus_in_english_with_videos_in_a_tar_file_and_their_sound(tmp_path):
    rows = "x,3,5,1,English,A dog.\nx,3,5,2,German,Ein Hund.\nx,3,5,3,English,"
    write(tmp_path / "MSR Video Description Corpus.csv", "VideoID,Start,End,WorkerID,Language,Description\n" + rows)
    archive = write_tar(tmp_path / "YouTubeClips.tar", {"YouTubeClips/x_3_5.avi": "video"})
    sources = stand_ins(tmp_path / "sources", "x.mp4")
    (clip,) = find_clips(dataset="msvd", root=tmp_path, audio=sources)
    video = f"tar://YouTubeClips/x_3_5.avi::{archive}"
    assert clip == Clip("x_3_5", video, "test", ("A dog.",), audio=sources / "x.mp4", audio_start=3, audio_end=5)


def test_msvd_real_clips(data, tmp_path):
    pipeline = write(tmp_path / "p.yaml", "features: {cells: {extractor: cells}, loudness: {extractor: loudness}}")
    source = ["--dataset", "msvd", "--root", data / "msvd", "--annotations", data / "annotations/msvd"]
    assert counts(extract(*source, "--pipeline", pipeline, "--out", tmp_path / "s")) == [10, 0, 1960, 0]


def test_vatex_cut_and_uncut(tmp_path):
    file = write(tmp_path / "vatex_validation_v1.0.json", VATEX)
    stand_ins(tmp_path, "__a.mp4", "b_000001_000011.mp4")
    assert find_clips(dataset="vatex", root=tmp_path) == [
        Clip("__a_000152_000162", tmp_path / "__a.mp4", "val", ("one",), 152, 162),
        Clip("b_000001_000011", tmp_path / "b_000001_000011.mp4", "val"),
    ]
    shutil.copy(file, tmp_path / "vatex_training_v1.0.json")
    with pytest.raises(InputError, match="two splits"):
        find_clips(dataset="vatex", root=tmp_path)


def test_vatex_as_folders_of_frames(tmp_path):
    write(tmp_path / "vatex_validation_v1.0.json", VATEX)
    stand_ins(tmp_path, "frames/b_000001_000011/1.jpg")
    clip = find_clips(dataset="vatex", root=tmp_path, frame_rate=3)[1]
    assert (clip.video, clip.fps) == (str(tmp_path / "frames/b_000001_000011"), 3)


def test_vatex_in_chinese(tmp_path):
    file = write(tmp_path / "vatex_validation_v1.0.json", VATEX)
    expected = {"__a_000152_000162": ["\u4e00"], "b_000001_000011": []}
    run("featurize", "manifest", "--dataset", "vatex", "--root", tmp_path, "--language", "zh", "--out", tmp_path / "m")
    assert captions_of(read_manifest(tmp_path / "m")) == expected
    assert read_references(file, language="zh") == expected
    with pytest.raises(InputError, match="Unknown language 'fr'"):
        read_references(file, language="fr")
    write(file, [{"videoID": "a", "enCap": ["one"]}])
    with pytest.raises(InputError, match="no Chinese captions"):
        find_clips(dataset="vatex", root=tmp_path, language="zh")


def test_activitynet(data, tmp_path):
    stand_ins(tmp_path, "uqiMw7tQ1Cc.mkv")
    clips = find_clips(dataset="activitynet", root=tmp_path, annotations=data / "annotations/activitynet")
    assert Counter(clip.split for clip in clips) == {"val": 17_505}
    assert clips[1].id == "v_uqiMw7tQ1Cc_1"
    assert clips[1].span() == (str(tmp_path / "uqiMw7tQ1Cc.mkv"), 13.79, 54.32, None)


@pytest.mark.parametrize(
    ("name", "clips"),
    [
        ("msrvtt/test_videodatainfo.json.zip", 2990),
        ("msrvtt/msrvtt_val_cocofmt.json", 497),
        ("msrvtt/MSRVTT_JSFUSION_test.csv", 1000),
        ("msvd/sents_test_lc_nopunc.txt", 670),
        ("vatex/videocap5data.json", 5),
        ("activitynet/val_1.json", 17_505),
    ],
)
def test_references_from_a_datasets_own_file(data, name, clips):
    assert len(read_references(data / "annotations" / name)) == clips


def test_references_take_the_names_that_the_predictions_use(tmp_path):
    file = write(tmp_path / "coco.json", {"annotations": [{"image_id": 7, "caption": "a cat"}]})
    assert read_references(file) == {"7": ["a cat"]}
    assert read_references(file, like={"video7"}) == {"video7": ["a cat"]}
