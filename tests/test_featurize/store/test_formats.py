"""What earlier releases wrote, and the files that stand for today's format."""

import json
import shutil
from pathlib import Path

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
