"""What a run computes, skips and refuses."""

import json
import shutil

import av
import numpy as np
import pytest
from making import V, contents, counts, extract, ffmpeg, run, write_video, write_videos
from probes import Cells, Loudness

import featurize
from featurize import Clip, open_store


@pytest.fixture
def into(tmp_path, pipeline):
    return ["--pipeline", pipeline, "--out", tmp_path / "s.zarr"]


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


def test_one_pass_feeds_every_extractor(tmp_path, into, monkeypatch):
    write_video(tmp_path / "a.mp4")
    opened, real = [], av.open
    monkeypatch.setattr(av, "open", lambda *a, **k: opened.append(a) or real(*a, **k))
    extract(tmp_path / "a.mp4", *into)
    assert len(opened) == 1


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


def test_another_recipe_is_refused_until_recomputed(tmp_path, into, pipeline):
    video = write_video(tmp_path / "a.mp4")
    extract(video, *into)
    pipeline.write_text("fps: 2\nfeatures: {cells: {extractor: cells, faults: true}, more: {extractor: cells}}")
    assert "fps: 4.0 against 2.0" in extract(video, *into, status=2).replace("fps: 4 ", "fps: 4.0 ")
    assert counts(extract(video, "--recompute", "cells", "--dtype", "float16", *into)) == [1, 0, 0, 0]
    store = open_store(tmp_path / "s.zarr")
    assert store.features == ["cells", "loudness", "more"]
    assert store.read("cells", "a").values.shape == (2, 48) and store.read("cells", "a").values.dtype == np.float16


def test_a_default_written_out_is_the_same_recipe(tmp_path, into, pipeline):
    videos = write_videos(tmp_path / "videos", 2)
    extract(videos, "--limit", 1, *into)
    pipeline.write_text(pipeline.read_text().replace("faults: true", "faults: true, fps: 4.0"))
    assert counts(extract(videos, *into)) == [1, 1, 0, 0] and featurize.verify(tmp_path / "s.zarr") == []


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


@pytest.mark.parametrize("trouble", ["little memory", "decoding threads"])
def test_the_values_do_not_depend_on_batching(tmp_path, into, monkeypatch, trouble):
    videos = write_videos(tmp_path / "videos", 7, frames=50)
    (videos / "empty.mp4").touch()
    extract(videos, *into, status=1)
    monkeypatch.setenv("PROBE_MOST", "3" if trouble == "little memory" else "999")
    summary = extract(
        videos, *into[:-1], tmp_path / "t.zarr", "--decoders", 1 if trouble == "little memory" else 3, status=1
    )
    assert summary["failed"] == 1 and contents(tmp_path / "t.zarr") == contents(tmp_path / "s.zarr")


def test_verify_names_and_repair_mends(tmp_path, into):
    videos, store = write_videos(tmp_path / "videos", 5), tmp_path / "s.zarr"
    extract(videos, *into)
    whole = contents(store)
    chunk = store / "cells/v000/c.0.0"
    chunk.write_bytes(b"\1" + chunk.read_bytes()[1:])
    (store / "cells/v001/c.0.0").unlink()
    (store / "cells/v002/zarr.json").write_text('{"zarr_f')
    (store / "cells/v003/zarr.json").unlink()
    (piece,) = (store / "_featurize/manifest").iterdir()
    piece.write_bytes(piece.read_bytes()[:-9])
    report = run("featurize", "verify", store, status=1).stdout
    assert all(f"clip v00{number}" in report for number in range(4)) and "v004" not in report and piece.name in report
    run("featurize", "verify", store, "--repair")
    assert counts(extract(videos, *into)) == [4, 1, 0, 0]
    assert contents(store) == whole and featurize.verify(store) == []


def test_python_calls(tmp_path):
    clip, pipeline = Clip("a", write_video(tmp_path / "a.mp4")), {"cells": Cells(), "loud": Loudness()}
    assert featurize.extract([clip], tmp_path / "s", pipeline, workers=0).done == 1
    for name, found in featurize.Featurizer(pipeline)(clip).items():
        stored = open_store(tmp_path / "s").read(name, "a")
        assert (found.values == stored.values).all() and (found.times == stored.times).all()


def test_mistakes_in_python_calls(tmp_path):
    pipeline = {"cells": Cells()}
    for name, value in {"device": "gpu", "workers": -1, "decoders": 0, "timeout": 0, "max_missing": -1}.items():
        with pytest.raises(featurize.InputError, match=f"extract: {name}"):
            featurize.extract([Clip("a", "a.mp4")], tmp_path / "s", pipeline, **{name: value})
    with pytest.raises(featurize.InputError, match="in this process"):
        featurize.extract([Clip("a", "a.mp4")], tmp_path / "s", pipeline, workers=0, cluster="slurm.yaml")
    with pytest.raises(featurize.InputError, match="Featurizer: device"):
        featurize.Featurizer(pipeline, device="cuda:1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("featurs: {}", "Did you mean 'features'"),
        ("features: {a: {extractor: vgg}}", "Did you mean 'vgg16'"),
        ("features: {a: {extractor: vgg16, wieghts: x}}", "Did you mean 'weights'"),
        ("features: {a: {extractor: vgg16, weights: x.pth}}", "no weights file at .*x.pth"),
        ("features: {a: {extractor: vgg16, fps: 0}}", "fps"),
        ("features: {a: {extractor: vgg16, fps: 2, count: 2}}", "not both"),
        ("features:\n  a: {extractor: mfcc}\n  a: {extractor: vgg16}", "given twice"),
        ("features: {a/b: {extractor: mfcc}}", "cannot name a feature"),
        ("features: [" * 3000, "nested too deeply"),
        ("", "key: value"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes_in_a_pipeline(tmp_path, pipeline, text, message):
    pipeline.write_text(text)
    with pytest.raises(featurize.InputError, match=message):
        featurize.extract([Clip("a", "a.mp4")], tmp_path / "s", pipeline)
    assert not (tmp_path / "s").exists()


def test_mistakes_on_the_command_line(tmp_path, into, monkeypatch):
    monkeypatch.setattr("featurize.engines.runtime.cuda_devices", lambda: 0)
    video = write_video(tmp_path / "a.mp4")
    assert "no file or folder nowhere" in extract("nowhere", *into, status=2)
    assert "Did you mean 'light'" in extract(video, "--pipeline", "lite", status=2)
    assert "no CUDA GPU" in extract(video, "--device", "cuda", *into, status=2)
    assert "Name one source" in extract(*into, status=2)
    assert "not a store" in extract(video, *into[:-1], tmp_path, status=2)
