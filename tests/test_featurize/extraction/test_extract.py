"""What a run computes and skips."""

import json
import shutil

import pytest
from making import contents, counts, extract, write_video, write_videos

from featurize import open_store


def test_a_rerun_computes_only_what_is_missing_or_changed(tmp_path, into):
    videos = write_videos(tmp_path / "videos", 4)
    assert counts(extract(videos, "--limit", 3, *into)) == [3, 0, 0, 0]
    assert counts(extract(videos, *into)) == [1, 3, 0, 0]
    before = contents(tmp_path / "s.zarr")
    moved = shutil.move(videos, tmp_path / "moved")
    assert counts(extract(moved, *into)) == [0, 4, 0, 0]
    write_video(moved / "v001.mp4", seed=99)
    assert counts(extract(moved, *into)) == [1, 3, 0, 0]
    assert {clip for (name, clip), data in contents(tmp_path / "s.zarr").items() if before[name, clip] != data} == {
        "v001"
    }


def test_spans_captions_and_vanished_videos(tmp_path, into):
    write_video(tmp_path / "a.mp4", frames=16)
    manifest = tmp_path / "m.jsonl"

    def line(**fields):
        manifest.write_text(json.dumps({"id": "a", "video": "a.mp4", **fields}) + '\n{"video": "gone.mp4"}')
        return counts(extract("--manifest", manifest, *into))

    assert line(end=1) == [1, 0, 1, 0]
    assert line(end=1, start=0, captions=["new"], split="test") == [0, 1, 1, 0]
    assert line(end=2) == [1, 0, 1, 0]
    assert "max-missing" in extract("--manifest", manifest, "--max-missing", "10%", *into, status=2)
    (tmp_path / "a.mp4").unlink()
    assert line(end=2) == [0, 1, 1, 0]
    store = open_store(tmp_path / "s.zarr")
    assert len(store.read("cells", "a")) == 8 and (store.manifest["a"].split, store.manifest["a"].captions) == (
        "test",
        ("new",),
    )
    assert "None of the 2" in extract("--manifest", manifest, *into[:-1], tmp_path / "other.zarr", status=2)


def test_awkward_names(tmp_path, into):
    names = ["a/x.mp4", "b/x.mp4", "y.mp4", "y.webm", "50% off: now.mp4", "-v.mp4", "caf\xe9.MP4", "__z.mp4"]
    for seed, name in enumerate([*names, "._x.mp4", ".DS_Store", "x.mp4.part"]):
        write_video(tmp_path / "videos" / name, seed)
    assert counts(extract(tmp_path / "videos", *into)) == [8, 0, 0, 0]
    expected = {"a/x", "b/x", "y.mp4", "y.webm", "50% off: now", "-v", "caf\xe9", "__z"}
    assert set(open_store(tmp_path / "s.zarr").ids("cells")) == expected


def test_an_id_in_the_store_keeps_its_video(tmp_path, into):
    first, second = write_video(tmp_path / "a/x.mp4", 1), write_video(tmp_path / "b/x.mp4", 2)
    extract(first, *into)
    before = contents(tmp_path / "s.zarr")
    assert counts(extract(second, *into)) == [1, 0, 0, 0]
    assert counts(extract(first, second, *into)) == [0, 2, 0, 0]
    after = contents(tmp_path / "s.zarr")
    assert len(after) == 4 and before.items() <= after.items()


def test_shards_divide_the_clips(tmp_path, into):
    videos = write_videos(tmp_path / "videos", 9)
    done = [extract(videos, "--shard", f"{index}/3", *into)["done"] for index in range(3)]
    assert sum(done) == 9 and max(done) < 9 and len(open_store(tmp_path / "s.zarr").clips()) == 9
    assert "count from 0" in extract(videos, "--shard", "3/3", *into, status=2)


def test_dry_run(tmp_path, into, pipeline):
    pipeline.write_text("features: {cells: {extractor: cells, copies: 100}}")
    videos = write_videos(tmp_path / "videos", 3, frames=80, sound=False)
    estimate = extract(videos, "--dry-run", *into)["estimate"]
    assert not (tmp_path / "s.zarr").exists() and estimate["hours"] == pytest.approx(30 / 3600)
    extract(videos, *into)
    files = list((tmp_path / "s.zarr/cells").glob("*/*"))
    assert estimate["files"] == len(files) and estimate["bytes"] == pytest.approx(
        sum(f.stat().st_size for f in files), rel=0.02
    )
