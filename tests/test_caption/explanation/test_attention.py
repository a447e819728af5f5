"""`explain`, and the numbers on its page."""

import json
import re

import pytest
from making import COLOURS, NOISES, run

import caption
from test_caption.stores import QUICK, import_store

SECONDS = re.compile(r"\d\.\d s\b")


def test_words_for_sounds_draw_on_sound(world, trained):
    table = json.loads(run("caption", "explain", trained, "--store", world, "--json").stdout)["words_by_modality"]
    weights = {entry["word"]: entry["weight"] for entry in table["mfcc"]}
    assert min(weights[word] for word in NOISES) > max(weights[word] for word in COLOURS)


@pytest.mark.parametrize("model", ["attentional-fusion", "fta-fwa"])
@pytest.mark.parametrize("fps", [2, 1, None])
def test_seconds_are_shown_only_where_they_are_known(tmp_path, model, fps):
    store = import_store(tmp_path / "store", fps=fps)
    caption.train(store, tmp_path / "run", model=model, **QUICK)
    command = ["caption", "explain", tmp_path / "run", "--store", store, "--limit", 1]
    (clip,) = json.loads(run(*command, "--json", "--html", tmp_path / "page.html").stdout)["clips"]
    known = fps is not None
    assert bool(SECONDS.search(run(*command).stdout)) == known
    assert bool(SECONDS.search((tmp_path / "page.html").read_text())) == known
    assert bool(clip["times"]["picture"]) == known
    assert bool(clip["fta"]["times"] if clip["fta"] else clip["words"][0]["peak_seconds"]) == known


def test_the_filmstrip_weighs_features_that_share_one_attention(world, tmp_path):
    word = {"word": "a", "time": {"picture": [0.9, 0], "mfcc": [0, 0.1]}}
    times = {"picture": [[0, 1], [7, 8]], "mfcc": [[0, 1], [7, 8]]}
    clip = {"id": "c00", "caption": "a", "words": [word], "times": times, "fta": None}
    explanation = {"run": "r", "store": world, "model": "m", "log": [], "clips": [clip], "words_by_modality": {}}
    caption.write_report(explanation, tmp_path / "page.html")
    assert "[0.9, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.1]" in (tmp_path / "page.html").read_text()
