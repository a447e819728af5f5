"""Manifests, files of captions and datasets, as people have them."""

import json
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from making import counts, extract, run, write_video, write_videos

import featurize
from featurize import Clip, InputError, find_clips, read_manifest

CLEAN = [("v000", ("a cat, asleep", "a cat, asleep")), ("v001", ('a caf\xe9 "sign"',)), ("v002", ())]


def splits(clips):
    return [Counter(clip.split for clip in clips)[split] for split in ("train", "val", "test")]


@pytest.fixture
def videos(tmp_path):
    return write_videos(tmp_path / "videos", 3, frames=1, sound=False)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "c.csv",
            'video,caption\nv000.mp4,"a cat, asleep"\nv000.mp4,"a cat, asleep"\nv001.mp4,"a caf\xe9 ""sign"""\n',
        ),
        (
            "c.csv",
            "\ufeffMy clips;\r\n;\r\n File Name ;CAPTION\r\nv000;a cat, asleep\r\n;\r\n"
            'v000;a cat, asleep \r\nv001;a caf\xe9 "sign"',
        ),
        (
            "c.csv",
            'sep=;\r;video_id;caption 1;caption 2;\r0;v000;a cat, asleep;a cat, asleep;\r1;v001;a caf\xe9 "sign";;\r',
        ),
        (
            "c.tsv",
            "id\tpath\ttext\n1\tC:\\clips\\v000.MP4\ta cat, asleep\n2\t./v000.mp4\ta cat, asleep\n"
            '3\tv001\ta caf\xe9 "sign"',
        ),
        (
            "c.jsonl",
            '{"video": "v000.mp4", "captions": ["a cat, asleep", "a cat, asleep"]}\n\n'
            '{"id": "v001", "caption": "a caf\xe9 \\"sign\\""}',
        ),
        (
            "c.json",
            json.dumps(
                {"annotations": [{"image_id": clip, "caption": text} for clip, texts in CLEAN for text in texts]}
            ),
        ),
    ],
    ids=range(6),
)
def test_captions_as_people_save_them(tmp_path, videos, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert [(clip.id, clip.captions) for clip in find_clips(videos, annotations=tmp_path / name)] == CLEAN
    assert featurize.read_references(tmp_path / name)["v001"] == ['a caf\xe9 "sign"']


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"video,caption\nv000,a cat, asleep", "line 2 has more cells"),
        (b'video,caption\nv000,"a cat\nv001,a dog', "line 2"),
        (b"video,caption\nv000,caf\xe9", "Save it as UTF-8"),
        ("video,caption\nv000,a".encode("utf-16"), "Save it as UTF-8"),
        (b"v000,a cat", "needs a header"),
        (b"video;caption;start\nv000;a;1,500", "'1,500' could be"),
        (b"video,caption,split\nv000,a,train\nv000,b,test", "'v000' is in two splits"),
        (b"video,caption,split\nv000,a,trian", "line 2.*Did you mean 'train'"),
        (b"video,caption\nother,a", "names none of the videos"),
        (b"video,caption\nv000," + b"a" * 10_001, "over 10,000"),
    ],
    ids=range(10),
)
def test_captions_that_need_a_word(videos, content, message):
    (videos / "captions.csv").write_bytes(content)
    with pytest.raises(InputError, match=message) as caught:
        find_clips(videos)
    assert "captions.csv" in str(caught.value)


def test_the_captions_of_a_folder_under_home(tmp_path, videos, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (videos / "captions.csv").write_text("video,caption\nv000,a cat\n")
    assert find_clips("~/videos")[0].captions == ("a cat",)


def test_a_name_that_fits_two_videos(tmp_path):
    for name in ("a/x.mp4", "b/x.mp4"):
        write_video(tmp_path / name, frames=1)
    (tmp_path / "captions.csv").write_text("video,caption\nb/x.mp4,second\nc/x.mp4,third")
    assert {clip.id: clip.captions for clip in find_clips(tmp_path)} == {
        "a/x": (),
        "b/x": ("second",),
        "c/x": ("third",),
    }
    (tmp_path / "captions.csv").write_text("video,caption\nx.mp4,which")
    with pytest.raises(InputError, match="could be"):
        find_clips(tmp_path)


def test_rows_without_videos_and_videos_without_rows_are_reported(tmp_path, videos):
    (videos / "captions.csv").write_text("video,caption,split\nv000,a,train\ngone,b,val\n")
    report = run("featurize", "manifest", videos, "--out", tmp_path / "m.jsonl").stderr
    assert (
        "val: 1 clip, 1 caption, 1 without a video (gone)" in report and "2 without a caption (v001, v002)" in report
    )
    assert find_clips(manifest=tmp_path / "m.jsonl") == find_clips(videos)


def test_columns_that_are_not_read_are_named(tmp_path, videos):
    (videos / "captions.csv").write_text("video,captoin,split\nv000,a,train\n")
    report = run("featurize", "manifest", videos, "--out", tmp_path / "m.jsonl").stderr
    assert "not read: captoin" in report and "no `caption` column" in report


def test_the_seeded_split_is_stable_and_keeps_spans_together(tmp_path):
    lines = [json.dumps({"video": f"v{n // 2}.mp4", "start": n % 2, "end": 5}) for n in range(1000)]
    (tmp_path / "all.jsonl").write_text("\n".join(lines))
    (tmp_path / "some.jsonl").write_text("\n".join(lines[300:]))
    clips = find_clips(manifest=tmp_path / "all.jsonl")
    assert splits(clips) == pytest.approx([800, 100, 100], abs=40)
    assert all(a.split == b.split for a, b in zip(clips[::2], clips[1::2]))
    assert (
        find_clips(manifest=tmp_path / "some.jsonl")
        == clips[300:]
        != find_clips(manifest=tmp_path / "some.jsonl", split_seed=1)
    )


def test_manifest_round_trip(tmp_path):
    clips = read_manifest(Path(__file__).parents[3] / "manifests/example.jsonl")
    assert [clip.id for clip in clips] == ["dog", "kitchen", "street"] and clips[2].audio.endswith(
        "manifests/sources/street.m4a"
    )
    featurize.write_manifest(clips, tmp_path / "m.jsonl")
    assert read_manifest(tmp_path / "m.jsonl") == clips
    (tmp_path / "m.jsonl").write_bytes(
        b'\xef\xbb\xbf{"id": 7, "video": "a\\\\b.mp4", "split": "Validate", "end": "2", "mine": 1}\r\n\r\n'
    )
    assert read_manifest(tmp_path / "m.jsonl") == [Clip("7", str(tmp_path / "a/b.mp4"), "val", end=2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"id": "a", "video": "a"}\n{"id": "a", "video": "b"}', "'a' is given twice"),
        ('{"video": "a", "split": "train"}\n{"video": "a", "split": "test"}', "'a' is in two splits"),
        ('{"video": "a"}\n{"video": "A"}', "letter case"),
        ('{"video": "a", "start": 3, "end": 2}', "line 1.*start < end"),
        ('{"video": "a", "Start": "soon"}', "not a time"),
        ('{"video": "a"}\n{"video": ', "line 2 is not valid JSON"),
        ('{"video": "a", "format": 2}', "newer release"),
        ('{"captions": []}', 'no "video"'),
        ("[" * 100_000, "nested too deeply"),
        ("", "no clips"),
    ],
    ids=range(10),
)
def test_mistakes_in_a_manifest(tmp_path, text, message):
    (tmp_path / "m.jsonl").write_text(text)
    with pytest.raises(InputError, match=message):
        read_manifest(tmp_path / "m.jsonl")


def test_msrvtt_from_the_official_zips(data):
    clips = find_clips(dataset="msrvtt", root=data / "annotations/msrvtt")
    assert splits(clips) == [6513, 497, 2990] and sum(len(clip.captions) for clip in clips) == 200_000


def test_a_dataset_in_the_current_folder_with_zipped_videos(tmp_path, monkeypatch, pipeline):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile("test_videos.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(write_video(tmp_path / ".a.mp4"), "TestVideo/video1.mp4")
    Path("test_videodatainfo.json").write_text(
        json.dumps({"videos": [{"video_id": f"video{n}", "split": "test"} for n in (1, 2)]})
    )
    result = run(
        "featurize",
        "extract",
        "--dataset",
        "MSR-VTT",
        "--pipeline",
        pipeline,
        "--workers",
        0,
        "--json",
        "--out",
        "s",
    )
    assert counts(json.loads(result.stdout)) == [1, 0, 1, 0] and "test: 2 clips of 2,990 expected" in result.stderr
    Path("p.json").write_text('[{"image_id": "video1", "caption": "a"}]')
    assert "no references" in run("caption", "evaluate", "p.json", "--store", "s", status=2).stderr


def test_msvd_in_each_form(data, tmp_path):
    folder = data / "annotations/msvd"
    standard = find_clips(dataset="youtube2text", root=folder)
    assert splits(standard) == [1200, 100, 670] and standard[0].id == "-4wsuPCjDBc_5_15"
    lines = (f"{clip.id} {text}\n" for clip in standard for text in clip.captions)
    (tmp_path / "AllVideoDescriptions.txt").write_text("# A header\n\n" + "".join(lines))
    assert [(c.id, c.split, c.captions) for c in find_clips(dataset="msvd", root=tmp_path)] == [
        (c.id, c.split, c.captions) for c in standard
    ]
    split_of = {clip.id: clip.split for clip in standard}
    for name in ("corpus_val.csv", "testing_label.json"):
        found = find_clips(dataset="msvd", root=tmp_path, annotations=folder / name)
        assert len(found) >= 90 and all(clip.captions and clip.split == split_of[clip.id] for clip in found)


def test_msvd_corpus_and_its_sound(tmp_path):
    rows = [
        "VideoID,Start,End,WorkerID,Language,Description",
        "x,3,5,1,English,A dog.",
        "x,3,5,2,German,Ein Hund.",
        "x,3,5,3,English,",
    ]
    (tmp_path / "MSR Video Description Corpus.csv").write_text("\n".join(rows))
    video, source = (
        write_video(tmp_path / "clips/x_3_5.avi", sound=False),
        write_video(tmp_path / "sources/x.mp4"),
    )
    (clip,) = find_clips(dataset="msvd", root=tmp_path, audio=tmp_path / "sources")
    assert clip == Clip("x_3_5", str(video), "test", ("A dog.",), audio=str(source), audio_start=3, audio_end=5)


def test_msvd_real_clips(data, tmp_path, pipeline):
    options = [
        "--root",
        data / "msvd",
        "--annotations",
        data / "annotations/msvd",
        "--pipeline",
        pipeline,
        "--out",
        tmp_path / "s",
    ]
    pipeline.write_text(pipeline.read_text().replace(", faults: true", ""))
    assert counts(extract("--dataset", "msvd", *options)) == [10, 0, 1960, 0]


def test_vatex_cut_and_uncut(tmp_path):
    entries = [
        {"videoID": "__a_000152_000162", "enCap": ["one"], "chCap": ["\u4e00"]},
        {"videoID": "b_000001_000011"},
    ]
    (tmp_path / "vatex_validation_v1.0.json").write_text(json.dumps(entries))
    uncut, cut = write_video(tmp_path / "__a.mp4"), write_video(tmp_path / "b_000001_000011.mp4")
    assert find_clips(dataset="vatex", root=tmp_path) == [
        Clip("__a_000152_000162", str(uncut), "val", ("one",), 152, 162),
        Clip("b_000001_000011", str(cut), "val"),
    ]
    shutil.copy(tmp_path / "vatex_validation_v1.0.json", tmp_path / "vatex_training_v1.0.json")
    with pytest.raises(InputError, match="two splits"):
        find_clips(dataset="vatex", root=tmp_path)


def test_activitynet(data, tmp_path):
    video = write_video(tmp_path / "uqiMw7tQ1Cc.mkv")
    clips = find_clips(dataset="activitynet", root=tmp_path, annotations=data / "annotations/activitynet")
    assert splits(clips) == [0, 17_505, 0]
    assert [(c.id, c.video, c.start, c.end) for c in clips[1:2]] == [("v_uqiMw7tQ1Cc_1", str(video), 13.79, 54.32)]


def test_references_from_the_datasets_own_files(data):
    sizes = {
        "msrvtt/test_videodatainfo.json.zip": 2990,
        "msrvtt/msrvtt_val_cocofmt.json": 497,
        "msvd/sents_test_lc_nopunc.txt": 670,
    }
    sizes |= {
        "msrvtt/MSRVTT_JSFUSION_test.csv": 1000,
        "vatex/videocap5data.json": 5,
        "activitynet/val_1.json": 17_505,
    }
    assert {name: len(featurize.read_references(data / "annotations" / name)) for name in sizes} == sizes
    assert "video6513" in featurize.read_references(
        data / "annotations/msrvtt/msrvtt_val_cocofmt.json", like={"video6513"}
    )
