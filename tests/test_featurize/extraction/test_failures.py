"""Clips that cannot be read, in whole or in part."""

import json

import pytest
from making import V, counts, extract, ffmpeg, run, write_video, write_videos

import featurize
from featurize import Clip, open_store
from featurize.media.full_decode import decode_fully
from featurize.media.item import StreamFault


def test_bad_clips_stop_nothing(tmp_path, into):
    videos = write_videos(tmp_path / "videos", 3)
    (videos / "empty.mp4").touch()
    write_video(videos / "white.mp4", colour=(255, 255, 255))
    write_video(videos / "silent.mp4", sound=False)
    summary = extract(videos, *into, status=1)
    assert counts(summary) == [4, 0, 0, 2] and summary["empty"] == {"loudness": 1}
    assert "empty" in summary["failures"]["empty"] and "too bright" in summary["failures"]["white"]
    store = open_store(tmp_path / "s.zarr")
    assert store.read("loudness", "silent").values.shape == (0, 1) and not store.has("loudness", "white")
    assert featurize.inspect(tmp_path / "s.zarr")["failures"] == summary["failures"]
    (record,) = (tmp_path / "s.zarr/_featurize/runs").iterdir()
    assert {"decode", "compute cells", "write", "wall"} <= json.loads(record.read_text())["seconds"].keys()
    assert "Failed empty: the file is empty" in run("featurize", "inspect", tmp_path / "s.zarr").stdout


def test_a_torn_archive_fails_its_own_clips(tmp_path, into):
    (tmp_path / "torn.zip").write_bytes(b"PK\3\4")
    clips = [Clip("a", write_video(tmp_path / "a.mp4")), Clip("b", f"zip://b.mp4::{tmp_path}/torn.zip")]
    featurize.write_manifest(clips, tmp_path / "m.jsonl")
    summary = extract("--manifest", tmp_path / "m.jsonl", *into, status=1)
    assert counts(summary) == [1, 0, 0, 1] and "cannot read the archive" in summary["failures"]["b"]


@pytest.mark.needs("ffmpeg")
def test_partial_only_when_asked(tmp_path, into):
    path = ffmpeg(f"{V} -movflags faststart", tmp_path / "cut.mp4")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 10])
    assert "truncated" in extract(path, *into, status=1)["failures"]["cut"]
    assert extract(path, "--allow-partial", *into)["partial_ids"] == ["cut"]
    assert 0 < len(open_store(tmp_path / "s.zarr").read("cells", "cut")) < 8
    assert featurize.inspect(tmp_path / "s.zarr")["features"]["cells"]["partial"] == ["cut"]


@pytest.mark.parametrize(
    ("extent", "options", "is_kept"),
    [
        ("concealed", [], True),
        ("incomplete", [], False),
        ("incomplete", ["--allow-partial"], True),
        ("unreadable", ["--allow-partial"], False),
    ],
)
def test_damage_in_one_stream_is_told_and_spares_the_other(tmp_path, into, monkeypatch, extent, options, is_kept):
    def decode_with_bad_sound(clip, needs, opener):
        yield from decode_fully(clip, needs, opener)
        if "loudness" in needs:
            yield "loudness", StreamFault("its sound is bad", extent)

    monkeypatch.setattr("featurize.media.decode.decode_fully", decode_with_bad_sound)
    summary = extract(write_video(tmp_path / "a.mp4"), *into, *options, status=0 if is_kept else 1)
    features = featurize.inspect(tmp_path / "s.zarr")["features"]
    assert features["cells"]["clips"] == 1 and features["cells"]["partial"] == []
    if is_kept:
        assert summary["damage"] == features["loudness"]["damage"] == {"a": "its sound is bad"}
    else:
        assert "it lacks loudness, and has cells" in summary["failures"]["a"] and features["loudness"]["clips"] == 0
