"""Runs of every format open, give their captions, and go on. The files in tests/formats are never made again."""

import json
import shutil
from pathlib import Path

import pytest

import caption
from caption.runs.run import FORMAT, read_run
from caption.text.tokens import Tokenizer
from featurize import DamagedError, InputError
from test_caption.stores import CHINESE, QUICK, import_store, make_clips

FORMATS = Path(__file__).parents[2] / "formats"


def edit_description(folder, **changes):
    """None takes a key out."""
    description = json.loads((folder / "run.json").read_text()) | changes
    (folder / "run.json").write_text(
        json.dumps({key: value for key, value in description.items() if value is not None})
    )


def test_format_1_goes_on_with_its_own_settings_and_tokenizer(tmp_path):
    folder = shutil.copytree(FORMATS / "1", tmp_path / "1")
    assert len(caption.train(folder / "store.zarr", folder / "run", epochs=61)) == 61
    assert read_run(folder / "run").tokenizer is Tokenizer.TREEBANK


def test_format_2(tmp_path):
    folder = shutil.copytree(FORMATS / "2/run", tmp_path / "run")
    store = import_store(tmp_path / "store", clips=make_clips(CHINESE))
    texts = [own.text for own in caption.load(folder).decode(store, "val")]
    assert texts == ["一个红色的球在滚动", "一个绿色的球在滚动", "两个蓝色的球在滚动"]
    epochs = len(caption.train(store, folder))
    assert len(caption.train(store, folder, epochs=epochs + 1)) == epochs + 1


def test_a_run_of_format_1_keeps_its_way_with_other_scripts(tmp_path):
    """Its tokenizer took what lies between spaces for words, as a segmented run's does."""
    store = import_store(tmp_path / "store", clips=make_clips(["红色 球", "绿色 球", "蓝色 球"]))
    folder = tmp_path / "run"
    caption.train(store, folder, segmented=True, **QUICK | {"epochs": 20})
    settings = read_run(folder).settings.to_json()
    del settings["segmented"]
    edit_description(folder, format=1, settings=settings, tokenizer=None, feature_digests=None)
    caption.train(store, folder, epochs=21)
    assert caption.load(folder, consensus=10).decode(store, ids="c15")[0].text == "红色 球"


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [({"format": FORMAT + 1}, InputError, "newer release"), ({"tokenizer": "other"}, DamagedError, r"run\.json")],
)
def test_a_description_that_cannot_be_read(small, tmp_path, changes, error, message):
    folder = shutil.copytree(small.run, tmp_path / "run")
    edit_description(folder, **changes)
    with pytest.raises(error, match=message):
        caption.load(folder)


def test_a_changed_byte_in_the_weights(small, tmp_path):
    weights = shutil.copytree(small.run, tmp_path / "run") / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\1")
    with pytest.raises(DamagedError, match="checksum"):
        caption.load(weights.parent)
