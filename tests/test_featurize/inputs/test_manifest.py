"""Reading and writing manifests."""

import csv
import io
from pathlib import Path

import pytest

import featurize
from featurize import Clip, InputError, find_clips, read_manifest, write_manifest
from featurize.inputs.manifest_output import ManifestOutput

from .writing import stand_ins, write, write_lines


def test_a_name_of_no_other_kind_of_file_gets_json_lines(tmp_path):
    write_manifest([Clip("a", captions="a cat")], tmp_path / "clips.txt")
    assert read_manifest(tmp_path / "clips.txt") == [Clip("a", captions="a cat")]
    with pytest.raises(InputError, match="not the name of a manifest"):
        write_manifest([Clip("a")], tmp_path / "clips.xlsx")


def test_a_row_of_totals_is_no_clip_of_a_newer_format(tmp_path):
    (tmp_path / "m.csv").write_text("id,video,captions,format\na,,,1\ntotal,,,1\nTotal,,,2\n")
    assert read_manifest(tmp_path / "m.csv") == [Clip("a"), Clip("total")]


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


AWKWARD_CLIPS = [
    Clip("=1+1", "/v/-a.mp4", "test", ("=SUM(A1)", 'she said "no", twice\nand left'), 1e-5, 2.123456789),
    Clip(" padded ", "/v/b .mp4", captions=("naïve 猫",), audio="/v/b.wav", audio_start=1, audio_end=3),
    Clip('"007"', "/v/c.mp4", end=4).with_made_up_split("val", seed=3),
    Clip("NA", "/v/d.mp4", captions=("[not, a, list]",)),
    Clip("total"),
]


@pytest.mark.parametrize("ending", [".jsonl", ".json", ".csv", ".parquet"])
def test_a_manifest_with_extra_columns_reads_back_whole_and_quietly(ending, tmp_path, caplog):
    path = tmp_path / f"clips{ending}"
    extra = {
        "text": "a sign that says\nstop here",
        "caption": "a model wrote this",
        "start_time": 9,
        "blur": float("nan"),
    }
    ManifestOutput(path).write_clips(AWKWARD_CLIPS, [extra | {"id": "ignored", "dropped": ["still"]}] * 5)
    with caplog.at_level("INFO"):
        clips = read_manifest(path)
    assert clips == AWKWARD_CLIPS
    assert [clip.split_rank for clip in clips] == [clip.split_rank for clip in AWKWARD_CLIPS]
    assert not caplog.records
    assert read_manifest(path, columns={"caption": "caption"})[0].captions == ("a model wrote this",)
    assert featurize.read_references(path)[" padded "] == ["naïve 猫"]


def test_no_cell_of_a_csv_manifest_is_a_formula(tmp_path):
    ManifestOutput(tmp_path / "m.csv").write_clips(AWKWARD_CLIPS[:1], [{"label": "@run"}])
    _, row = csv.reader(io.StringIO((tmp_path / "m.csv").read_text("utf-8-sig")))
    assert not [cell for cell in row if cell.startswith(("=", "@", "+", "-"))]


def test_only_a_list_of_the_users_own_urls_keeps_their_secrets_and_it_is_private(tmp_path):
    clips = [Clip("a", "https://example.org/a.mp4?token=hunter2")]
    ManifestOutput(tmp_path / "results.jsonl").write_clips(clips, [{"source": clips[0].video}])
    assert "hunter2" not in (tmp_path / "results.jsonl").read_text()
    write_manifest([Clip("a")], tmp_path / "list.jsonl")
    write_manifest(clips, tmp_path / "list.jsonl")
    assert read_manifest(tmp_path / "list.jsonl") == clips
    assert (tmp_path / "list.jsonl").stat().st_mode & 0o077 == 0


def test_parquet_gives_captions_to_a_folder_and_its_embedded_videos_are_not_read(tmp_path):
    import pyarrow.parquet

    for name in ("a", "b"):
        (tmp_path / f"{name}.mp4").write_bytes(b"video")
    columns = {"file_name": ["a.mp4", "b.mp4"], "text": ["a dog runs", None], "thumbnail": [b"\xff", b"\xfe"]}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "metadata.parquet")
    assert [clip.captions for clip in find_clips(tmp_path)] == [("a dog runs",), ()]
    nested = {"video": [{"bytes": b"\xff", "path": "a.mp4"}], "captions": [["one cat", "two cats"]]}
    pyarrow.parquet.write_table(pyarrow.table(nested), tmp_path / "other.parquet")
    assert find_clips(tmp_path / "other.parquet")[0].captions == ("one cat", "two cats")
    (tmp_path / "other.parquet").write_bytes((tmp_path / "other.parquet").read_bytes()[:-9])
    with pytest.raises(InputError, match=r"Cannot read .*other\.parquet as Parquet"):
        find_clips(manifest=tmp_path / "other.parquet")


def test_a_csv_manifest_may_have_been_through_a_spreadsheet(tmp_path):
    clips = [Clip("-a", "/v/a.mp4", "test", ("a dog",))]
    ManifestOutput(tmp_path / "m.csv").write_clips(clips, [{"caption": "a model wrote this"}])
    header, row = (tmp_path / "m.csv").read_text("utf-8-sig").splitlines()
    (tmp_path / "m.csv").write_text(f"{header.replace('_', ' ').title()}\n{row}.0\nTotal\n")
    assert read_manifest(tmp_path / "m.csv") == clips
