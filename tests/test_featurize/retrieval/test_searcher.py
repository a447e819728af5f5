"""Searching by a sentence and by an example."""

import json
import shlex

import cv2
import numpy as np
import pytest
from making import downloaded, items, run, write_video, write_videos

import featurize
from featurize.retrieval import text_space
from featurize.retrieval.vectors import in_context, unit_length
from test_featurize.extractors.generating import make
from test_featurize.retrieval.planting import ids, noise, put
from test_featurize.retrieval.test_text_embedding import COLOURS, extract_screens, save_siglip

WIDTH = 32
WORDS = {word: unit_length(noise(seed, WIDTH)) for seed, word in enumerate(["dog", "cat", "car"], 100)}
COMMON = unit_length(noise(200, WIDTH))  # a part of every sentence


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture
def searcher(tmp_path, own_cache, model, monkeypatch):
    """Makes a Searcher of these features, with a text encoder that knows WORDS."""

    def embed_and_keep(self, texts, noun=None):
        return COMMON + unit_length(noise(300, len(texts), WIDTH))

    monkeypatch.setattr(text_space.TextEncoder, "embed", lambda self, text: COMMON + WORDS[text])
    monkeypatch.setattr(text_space.TextEncoder, "embed_and_keep", embed_and_keep)

    def make_searcher(**features):
        for name, rows in features.items():
            put(tmp_path / "s", name, rows)
        return featurize.Searcher(tmp_path / "s", text_models={name: model for name in features if name != "words"})

    return make_searcher


def test_the_best_moment_of_a_long_video(searcher):
    hour = noise(0, 3600, WIDTH)
    hour[2000:2004] += 12 * WORDS["dog"]
    hits = searcher(f={"hour": hour, "short": noise(1, 8, WIDTH), "empty": noise(2, 0, WIDTH)}).search("Dog")
    assert ids(hits) == ["hour", "short"]
    assert 2000 <= hits[0].start < hits[0].end <= 2004


def test_a_clip_that_matches_everything_is_lowered(searcher):
    rows = {"hub": COMMON[None], "dog": (WORDS["dog"] + 1.5 * unit_length(noise(1, WIDTH)))[None]}
    query = COMMON + WORDS["dog"]
    assert rows["hub"] @ query > unit_length(rows["dog"]) @ query
    assert ids(searcher(f=rows).search("dog")) == ["dog", "hub"]


def test_a_score_depends_on_no_other_clip_or_query(searcher):
    (alone,) = searcher(f={"a": noise(0, 4, WIDTH)}).search("dog")
    among_others = searcher(f={"b": noise(1, 4, WIDTH), "c": noise(2, 4, WIDTH)}).search_each(["cat", "dog"])[1]
    assert alone in among_others and len(among_others) == 3


def test_features_are_combined(searcher, tmp_path, model):
    dog, cat, car = (vector[None] for vector in WORDS.values())
    first = {"both": dog + car / 2, "first": dog, "second": cat, "lone": dog + car, "said": car}
    second = {"both": dog + car / 2, "first": cat, "second": dog, "lone": dog[:0], "said": car}
    hits = searcher(f=first, g=second).search("dog")
    assert ids(hits)[:2] == ["both", "lone"] and hits[-1].id == "said"
    assert featurize.search(tmp_path / "s", "dog", features="g", text_models={"g": model})[0].id == "second"
    hits = searcher(f={}, g={}, words={"said": ["hello", "good dog"], "first": ["a dog"]}).search("dog")
    assert (hits[0].id, hits[0].text) == ("first", "a dog")
    assert next(hit.start for hit in hits if hit.id == "said") == 1


def test_a_rows_context_ends_at_a_cut():
    scenes = unit_length(noise(0, 2, 400)).repeat(300, axis=0)
    values = unit_length(scenes + unit_length(noise(1, 600, 400)) / 3)
    found = in_context(featurize.Features(values, np.arange(600.0)[:, None] + [0, 1]))
    for row, span in {0: slice(0, 16), 256: slice(241, 272), 298: slice(283, 300), 300: slice(300, 316)}.items():
        mixed = 0.55 * values[row] + 0.45 * unit_length(values[span].sum(0))
        np.testing.assert_allclose(found[row], unit_length(mixed), atol=1e-5)


def test_a_feature_is_searched_through_its_own_model(tmp_path, own_cache, model):
    store = extract_screens(tmp_path, make("hf-image", model="tiny", weights=model, count=2))
    printed = json.loads(run("featurize", "search", store, "A RED screen", "--json", "--top", 3).stdout)
    assert [list(entry) for entry in printed] == [
        ["id", "score", "start", "end", "video", "video_start", "video_end", "why"]
    ] * 3
    best = featurize.search(store, "a red screen", text_models={"xclip": model})[0]  # as for a model that has moved
    assert printed[0]["score"] == best.score > printed[2]["score"]

    imported = {name: featurize.open_store(store).read("xclip", name).values for name in COLOURS}
    put(tmp_path / "imported", "f", imported)
    named = {"text_models": {"f": model}}
    assert ids(featurize.search(tmp_path / "imported", "a red screen", top=3, **named)) == [e["id"] for e in printed]
    assert featurize.search(tmp_path / "imported", like=tmp_path / "blue.mp4", **named)[0].id == "blue"
    with pytest.raises(featurize.InputError, match="share no space"):
        featurize.search(put(tmp_path / "narrow", "f", {"a": noise(0, 2, 5)}), "red", **named)


def test_another_model_of_the_same_width_is_refused(tmp_path, own_cache, model):
    recipe = featurize.Recipe("hf-image", 1, {"model": "other"}, weights="0" * 64)
    store = put(tmp_path / "s", "f", {"a": noise(0, 2, WIDTH)}, recipe)
    with pytest.raises(featurize.InputError, match="f was computed with other weights"):
        featurize.search(store, "red", text_models={"f": model})


@pytest.fixture
def thumbnails(tmp_path, own_cache):
    videos = write_videos(tmp_path / "my videos", 4, frames=16)
    pipeline = {"a-sound": {"extractor": "loudness"}, "cells": {"extractor": "cells"}, "maps": {"extractor": "maps"}}
    featurize.extract(videos, tmp_path / "s", pipeline, workers=0)
    return tmp_path / "s"


def test_without_a_suitable_feature_the_extract_command_is_printed(thumbnails, tmp_path):
    inner = featurize.Recipe("hf-image", 1, {"model": "google/siglip2-base-patch16-224", "layer": "encoder"})
    put(thumbnails, "inner", {"v000": noise(0, 2, WIDTH)}, inner)
    put(thumbnails, "mine", {"v000": noise(0, 2, WIDTH)})
    _, command, advice = run("featurize", "search", thumbnails, "a dog", status=2).stderr.splitlines()
    words = shlex.split(command)
    assert words[:3] == ["featurize", "extract", str(tmp_path / "my videos")] and words[-1] == str(thumbnails)
    assert advice.endswith("--text-model mine=NAME")


@pytest.mark.parametrize("features", [None, "maps", "cells,maps"])
def test_like_a_picture_or_a_clip(thumbnails, tmp_path, features):
    frames, _ = items(tmp_path / "my videos/v002.mp4", featurize.Frames(featurize.View((32, 32)), fps=4))
    cv2.imwrite(str(tmp_path / "still.png"), frames[5][..., ::-1])
    searcher = featurize.Searcher(thumbnails, features=features)
    best = searcher.like(tmp_path / "still.png")[0]
    assert (best.id, best.start, best.end) == ("v002", 1.25, 1.5) and best.score > 0.99
    assert searcher.like(write_video(tmp_path / "copy.mp4", seed=1, frames=16))[0].id == "v001"


def test_like_a_stored_clip_takes_the_widest_feature_that_it_has(tmp_path, own_cache):
    store = put(tmp_path / "s", "imported", {name: noise(seed, 2, 5) for seed, name in enumerate("abc")})
    put(store, "extracted", {"a": noise(0, 2, 5), "d": noise(1, 2, 5)}, featurize.Recipe("timm", 1, {}))
    searcher = featurize.Searcher(store)
    assert [searcher.like(name)[0].feature for name in "abd"] == ["imported", "imported", "extracted"]


def test_rows_without_times_are_not_shown_as_seconds(tmp_path, own_cache):
    np.savez(tmp_path / "rows.npz", a=np.eye(5, dtype="f4"), b=np.eye(5, dtype="f4")[3:4])
    run("featurize", "import", tmp_path / "rows.npz", "--feature", "f", "--out", tmp_path / "s")
    table = run("featurize", "search", tmp_path / "s", "--like", "b", "--html", tmp_path / "page.html").stdout
    for shown in (table, (tmp_path / "page.html").read_text()):
        assert "row 3" in shown and "0:03" not in shown


def test_a_bad_example(thumbnails, tmp_path):
    with pytest.raises(featurize.InputError, match=r"absent\.jpg is no file"):
        featurize.search(thumbnails, like="absent.jpg")
    (tmp_path / "empty.jpg").touch()
    with pytest.raises(featurize.ClipError, match=r"empty\.jpg"):
        featurize.search(thumbnails, like=tmp_path / "empty.jpg")
    with pytest.raises(featurize.InputError, match="f was imported"):
        featurize.search(put(tmp_path / "imported", "f", {"a": noise(0, 2, 5)}), like=tmp_path / "empty.jpg")


@pytest.mark.models
def test_the_real_siglip_2_finds_each_colour(tmp_path):
    extractor = make("hf-image", model="google/siglip2-base-patch16-224", count=1)
    downloaded(extractor)
    searcher = featurize.Searcher(extract_screens(tmp_path, extractor))
    assert [searcher.search(f"A Plain {name.title()} Screen")[0].id for name in COLOURS] == list(COLOURS)


def test_a_last_row_of_milliseconds_is_no_moment(tmp_path):
    np.savez(tmp_path / "f.npz", film=np.eye(4), ending=np.eye(4)[3:])
    np.savez(tmp_path / "f.times.npz", film=[[0, 1], [1, 2], [2, 3], [3, 3.003]], ending=[[0, 0.2]])
    featurize.import_features(tmp_path / "f.npz", "f", tmp_path / "s")
    (hit,) = (hit for hit in featurize.search(tmp_path / "s", like="ending") if hit.id == "film")
    assert (hit.start, hit.end) == (2.003, 3.003)


def test_the_clips_captions_test_a_named_model(searcher, tmp_path, monkeypatch):
    meanings = {f"caption {number}": noise(400 + number, WIDTH) for number in range(12)}

    def embed_and_keep(self, texts, noun=None):
        return np.stack([meanings.get(text, noise(number, WIDTH)) for number, text in enumerate(texts)])

    monkeypatch.setattr(text_space.TextEncoder, "embed_and_keep", embed_and_keep)
    rows = {text: vector + noise(0, 3, WIDTH) for text, vector in meanings.items()}
    put(tmp_path / "s", "f", rows)
    featurize.Store(tmp_path / "s").add_clips([featurize.Clip(text, captions=text) for text in rows])
    assert searcher(f={}).search("dog")
    rotation = np.linalg.qr(noise(1, WIDTH, WIDTH))[0]
    with pytest.raises(featurize.InputError, match="captions find them no better than chance"):
        searcher(g={text: values @ rotation for text, values in rows.items()}).search("dog")


def test_a_video_tests_a_named_model(tmp_path, model, own_cache):
    video = write_video(tmp_path / "v.mp4")
    extractor = {"extractor": "hf-image", "model": str(model), "count": 2}
    rows = featurize.Featurizer({"f": extractor})(video)["f"].values
    for name, values in (("right", rows), ("wrong", rows[:, ::-1])):
        np.savez(tmp_path / "f.npz", v=values)
        featurize.import_features(tmp_path / "f.npz", name, tmp_path / "s", [featurize.Clip("v", video)])
    assert ids(featurize.search(tmp_path / "s", "red", text_models={"right": model})) == ["v"]
    for query in ({"text": "red"}, {"like": video}):
        with pytest.raises(featurize.InputError, match="other rows for the clips' own videos"):
            featurize.search(tmp_path / "s", features="wrong", text_models={"wrong": model}, **query)
