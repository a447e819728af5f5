"""Reading and writing manifests."""

from pathlib import Path

import pytest

from featurize import Clip, InputError, find_clips, read_manifest, write_manifest

from .writing import stand_ins, write, write_lines


def test_round_trip(tmp_path):
    clips = read_manifest(Path(__file__).parents[3] / "manifests/example.jsonl")
    assert [clip.id for clip in clips] == ["dog", "kitchen", "street", "walk", "000123"]
    assert clips[2].audio.endswith("manifests/sources/street.m4a")
    assert clips[3].fps == 25
    write_manifest(clips, tmp_path / "m.jsonl")
    assert read_manifest(tmp_path / "m.jsonl") == clips


def test_a_line_as_people_write_it(tmp_path):
    line = '\ufeff{"id": 7.0, "video": "a\\\\b.mp4", "Split": "Validate", "end_time": "2", "mine": 1}\r\n\r\n'
    assert read_manifest(write(tmp_path / "m.jsonl", line)) == [Clip("7", str(tmp_path / "a/b.mp4"), "val", end=2)]


def test_a_table_may_be_a_manifest(tmp_path):
    file = write(tmp_path / "m.csv", "id,path,caption\nfirst,a.mp4,a cat\n")
    assert read_manifest(file) == [Clip("first", str(tmp_path / "a.mp4"), captions="a cat")]


def test_a_frame_rate_counts_only_for_a_folder(tmp_path):
    stand_ins(tmp_path, "a.mp4", "b.1/1.jpg", "c/1.jpg")
    lines = [{"video": "a.mp4", "fps": "variable"}, {"video": "b.1", "fps": "30000/1001"}, {"video": "c"}]
    clips = find_clips(manifest=write_lines(tmp_path / "m.jsonl", *lines), frame_rate=5)
    assert {clip.id: clip.fps for clip in clips} == {"a": None, "b.1": 30000 / 1001, "c": 5}


@pytest.mark.parametrize(
    "path", ["x" * 300 + ".mp4", "a\0b.mp4", "~\0", "a\\" + "x" * 300, "foo://x.mp4", "tar://a::b"]
)
def test_a_path_that_cannot_exist_stops_no_other_clip(videos, path):
    manifest = write_lines(videos / "m.jsonl", {"video": path, "fps": 3}, {"video": "cat.mp4"})
    assert find_clips(manifest=manifest)[1].id == "cat"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"id": "a", "video": "a"}\n{"id": "a", "video": "b"}', "'a' is given twice"),
        ('{"video": "a", "split": "train"}\n{"video": "a", "split": "test"}', "'a' is in two splits"),
        ('{"video": "a"}\n{"video": "A"}', "letter case"),
        ('{"video": "a", "start": 3, "end": 2}', "line 1.*start < end"),
        ('{"video": "a", "fps": 0}', "line 1.*fps above 0"),
        ('{"video": "a"}\n{"video": ', "line 2 is not valid JSON"),
        ('{"video": "a"}\n7', "line 2: expected keys and values"),
        ('{"video": "a", "format": 2}', "newer release"),
        ('{"captions": []}', 'no "video"'),
        ("[" * 100_000, "nested too deeply"),
        ("", "no clips"),
    ],
    ids=range(11),
)
def test_mistakes(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_manifest(write(tmp_path / "m.jsonl", text))
