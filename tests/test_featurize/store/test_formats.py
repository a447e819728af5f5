"""What earlier releases wrote, and the files that stand for today's format."""

import json
import shutil
from pathlib import Path

import pytest

import featurize
from featurize import open_store


def test_format_1_opens_whole(tmp_path):
    """These files stand for users' own. They are never made again: a new format adds a folder beside them."""
    import caption

    folder = shutil.copytree(Path(__file__).parents[2] / "formats/1", tmp_path / "1")
    expected = json.loads((folder / "expected.json").read_text())
    for location in (folder / "store.zarr", folder / "store.zip"):
        store = open_store(location)
        assert featurize.verify(location) == []
        assert {clip.id: [clip.split, *clip.captions] for clip in store.clips()} == expected["clips"]
        for key, (values, times) in expected["features"].items():
            found = store.read(*key.split(" ", 1))
            assert (found.values.tolist(), found.times.tolist()) == (values, times)
    assert {
        clip.id: [clip.split, *clip.captions] for clip in featurize.read_manifest(folder / "clips.jsonl")
    } == expected["clips"]
    assert {c.id: c.text for c in caption.load(folder / "run").decode(folder / "store.zarr", "train")} == expected[
        "captions"
    ]
    settings = json.loads((folder / "run/run.json").read_text())["settings"]
    history = caption.train(folder / "store.zarr", folder / "run", **settings | {"epochs": settings["epochs"] + 1})
    assert len(history) == settings["epochs"] + 1


def described(store):
    """All that a store holds, as the fixtures' `expected.json` has it."""
    features = {}
    for name in store.features:
        for clip_id in store.ids(name):
            rows = store.read(name, clip_id)
            features[f"{name} {clip_id}"] = [rows.values.tolist(), rows.times.tolist()]
    return {"clips": {clip.id: [clip.split, *clip.captions] for clip in store.clips()}, "features": features}


@pytest.mark.parametrize("name", ["store.zarr", "store.zip"])
def test_store_format_2_opens_whole(name):
    """It has vectors, maps of bytes and text, a partial clip, and a clip that was retired."""
    folder = Path(__file__).parents[2] / "formats/2"
    store = open_store(folder / name)
    assert described(store) == json.loads((folder / "expected-store.json").read_text())
    assert (
        featurize.verify(folder / name) == [] and store.record("vectors", "video0").damage == "2 frames are concealed"
    )


def test_store_format_3_opens_whole():
    """It has two packs of a feature, a removal, and a loose array that hides a packed one."""
    folder = Path(__file__).parents[2] / "formats/3"
    store = open_store(folder / "store.zarr")
    assert described(store) == json.loads((folder / "expected-store.json").read_text())
    assert store.format() == 3 and featurize.verify(store.location) == []


def test_a_format_1_store_is_raised_to_format_2_only_when_it_changes(tmp_path):
    location = shutil.copytree(Path(__file__).parents[2] / "formats/1/store.zarr", tmp_path / "s.zarr")
    before = described(open_store(location))
    open_store(location).flush()
    assert featurize.inspect(location)["format"] == 1
    featurize.remove(location, clips="video0")
    assert featurize.inspect(location)["format"] == 2 and featurize.verify(location) == []
    kept = {key: rows for key, rows in before["features"].items() if not key.endswith(" video0")}
    assert described(open_store(location))["features"] == kept
