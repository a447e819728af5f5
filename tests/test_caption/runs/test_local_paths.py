"""A run holds no path of this machine and no secret, and still finds its weights."""

import json
import shutil
from pathlib import Path

import pytest
from test_featurize.files.fixtures import own_cache  # noqa: F401

import caption
import featurize
from caption.runs.local_paths import shareable, with_local_paths, with_names_alone
from featurize.files.cache import cache_folder
from featurize.files.downloads import Weights
from test_caption.runs.test_formats import edit_description
from test_caption.stores import QUICK, import_store

pytestmark = pytest.mark.usefixtures("own_cache")


class Weighted(featurize.Extractor):
    name = "weighted"
    weights: str

    def needs(self):
        return featurize.Frames(featurize.View((2, 2)), count=2)

    def width(self):
        return 12

    def checkpoint(self):
        return Weights(Path(self.weights), self.weights)

    def load(self, runtime):
        return lambda frames: frames.reshape(len(frames), 12) * float(Path(self.weights).read_text())


def files_that_hold(text, folder):
    return [path.name for path in folder.iterdir() if text.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    "location", ["/home/alice/w.pth", r"C:\Users\alice\w.pth", "file:///home/alice/w.pth", "zip://a::/alice/w.pth"]
)
def test_a_path_comes_back_and_a_secret_does_not(location):
    notes = {"weights": [location], "url": "https://example.org/w.pth?token=alice", "model": "some/model"}
    shared = shareable(notes)
    assert "alice" not in json.dumps(shared)
    assert shareable(shared) == shared
    assert with_local_paths(shared) == notes | {"url": "https://example.org/w.pth"}
    assert with_names_alone(shared)["weights"] == ["w.pth"]


def test_local_weights_are_found_here_and_asked_for_elsewhere(filmed, tmp_path):
    weights = tmp_path / "alice" / "scale.txt"
    weights.parent.mkdir()
    weights.write_text("0.01")
    glove = weights.with_name("glove.txt")
    glove.write_text("clip" + " 0.5 1" * (QUICK["embedding"] // 2))
    store = tmp_path / "store"
    featurize.extract(filmed.videos, store, {"own": Weighted(weights=str(weights))}, workers=0)
    caption.train(store, tmp_path / "run", glove=glove, **QUICK)
    assert not files_that_hold("alice", tmp_path / "run")
    video = filmed.videos / "v000.mp4"
    expected = caption.load(tmp_path / "run").caption(video)

    shutil.rmtree(cache_folder() / "local-paths")
    with pytest.raises(featurize.InputError, match=r"'scale.txt'.*`weights={'own': 'PATH'}`"):
        caption.load(tmp_path / "run").caption(video)
    assert caption.load(tmp_path / "run", weights={"own": weights}).caption(video) == expected
    assert len(caption.train(store, tmp_path / "run", glove=glove, epochs=2)) == 2


def test_an_older_run_is_cleaned_when_it_goes_on_and_passes_nothing_on(small, tmp_path):
    folder = shutil.copytree(small.run, tmp_path / "alice" / "run")
    settings = json.loads((folder / "run.json").read_text())["settings"]
    edit_description(folder, settings=settings | {"text_models": {"picture": "/home/alice/siglip"}})
    store = import_store(tmp_path / "alice" / "store")
    caption.train(store, tmp_path / "further", init=folder, epochs=1)
    caption.train(store, folder)
    assert not files_that_hold("alice", tmp_path / "further") + files_that_hold("alice", folder)
