"""A hit is a shot or a stretch, says why it matched, and can be narrowed down and written as a manifest."""

import json
import shutil
from itertools import pairwise

import numpy as np
import pytest
from making import run

import featurize
from featurize.recipe import with_upstream
from featurize.retrieval import text_space, vector_index
from featurize.retrieval.vectors import unit_length
from featurize.store.decisions import Shot
from test_featurize.retrieval.planting import noise, put, put_shots
from test_featurize.retrieval.test_searcher import WIDTH, WORDS, model, searcher  # noqa: F401

DOGS = [(10, 16), (40, 44), (80, 90)]


def film(seed=0, dogs=DOGS):
    """Two minutes of noise, a row a second, with a dog at these times. The first is the clearest."""
    rows = unit_length(noise(seed, 120, WIDTH))
    for number, (start, end) in enumerate(dogs):
        rows[start:end] = WORDS["dog"] + (0.2 + 0.1 * number) * WORDS["car"]
    return rows


def spans(hits):
    return [(hit.start, hit.end) for hit in hits]


def test_without_shots_a_hit_is_the_stretch_that_fits(searcher):  # noqa: F811
    found = searcher(f={"film": film()})
    assert spans(found.search("dog")) == DOGS[:1]
    assert sorted(spans(found.search("dog", per_video=3))) == DOGS
    many = sorted(spans(found.search("dog", 20, per_video=20)))
    assert len(many) > 5 and all(first[1] < second[0] for first, second in pairwise(many))


def test_a_hit_is_a_whole_shot_in_the_seconds_of_its_file(searcher, tmp_path):  # noqa: F811
    searcher(f={"film": film(dogs=[(10, 16), (40, 44)])})
    store = put_shots(tmp_path / "s", {"film": [0, 8, 13, 18, 39.5, 45, 120]})
    featurize.Store(store).add_clips([featurize.Clip("film", tmp_path / "absent.mp4", "val", start=100)])
    found = searcher(f={})
    first, second = found.search("dog", per_video=2)
    assert (first.start, first.end) in [(8, 13), (13, 18)]
    assert (second.start, second.end, second.video_start, second.video_end) == (39.5, 45, 139.5, 145)
    assert second.clip == featurize.Clip("film_139.5_145", tmp_path / "absent.mp4", "val", start=139.5, end=145)
    assert all(hit.end - hit.start <= 60 for hit in found.search("dog", per_video=9))  # the last shot is too long
    assert spans(found.like(second, per_video=1)) == [(39.5, 45)]


def test_what_is_said_is_not_drowned_by_what_is_seen(searcher, tmp_path, model, monkeypatch):  # noqa: F811
    """The pictures of the talk are the opposite of a dog, and the other film shows one faintly."""
    talk = np.tile(-WORDS["dog"], (120, 1))
    searcher(f={"talk": talk, "faint": unit_length(noise(1, 4, WIDTH))})
    lines = featurize.Recipe("transcript", 1, {})
    put(tmp_path / "s", "words", {"talk": ["Hello.", "The hound barks."]}, lines, seconds=30)
    recipe = with_upstream(featurize.Recipe("imported", 1, {}), {"words": lines})
    put(tmp_path / "s", "meaning", {"talk": np.stack([WORDS["car"], WORDS["dog"]])}, recipe, seconds=30)
    sentences = shutil.copytree(model, tmp_path / "sentences")
    monkeypatch.setattr(text_space, "family_of", lambda weights: "bert" if weights.path == sentences else "siglip")
    found = featurize.Searcher(tmp_path / "s", text_models={"f": model, "meaning": sentences})
    best = found.search("dog")[0]
    assert (best.id, best.start, best.text) == ("talk", 30, "The hound barks.")
    assert [reason.kind for reason in best.why] == ["meaning"] and best.score == best.why[0].score


@pytest.fixture
def archive(tmp_path, own_cache):
    lines = {"a": ["dog", "cat", "dog", "dog"], "b": ["dog cat", "dog", "cat", "cat"]}
    store = put(tmp_path / "s", "words", lines, seconds=5)
    put_shots(store, {"a": [0, 5, 10, 13, 20], "b": [0, 5, 20]})
    clips = [featurize.Clip("a", tmp_path / "a.mp4", "train"), featurize.Clip("b", tmp_path / "b.mp4", "test")]
    featurize.Store(store).add_clips(clips)
    return store


def found_by(store, *options):
    hits = json.loads(run("featurize", "search", store, "dog", "--per-video", 9, "--json", *options).stdout)
    return sorted((hit["id"], hit["start"]) for hit in hits)


def test_a_condition_narrows_a_search(archive):
    assert found_by(archive, "--where", "duration > 5") == [("a", 13), ("b", 5)]
    assert found_by(archive, "--where", "id = 'b' and start < 1") == [("b", 0)]
    assert found_by(archive, "--where", "duration > 19 and split = 'test'", "--per", "clip") == [("b", 0), ("b", 5)]
    assert found_by(archive, "--where", "false") == []
    assert "'duration'" in run("featurize", "search", archive, "dog", "--where", "duraton > 1", status=2).stderr


def test_a_condition_narrows_a_shortlist(tmp_path, own_cache, monkeypatch):
    store = put(tmp_path / "s", "f", {f"c{number}": noise(number, 9, WIDTH) for number in range(40)})
    exact = featurize.search(store, like="c0", top=3, where="id like '%7'")
    monkeypatch.setattr(vector_index, "MAX_EXACT_VALUES", 0)
    for rows in (0, 1000):
        monkeypatch.setattr(vector_index, "MAX_EXACT_WANTED_ROWS", rows)
        hits = featurize.search(store, like="c0", top=3, where="id like '%7'")
        assert [hit.id for hit in hits] == [hit.id for hit in exact] and len(hits) == 3


def test_the_manifest_has_what_a_person_has_decided(archive, tmp_path):
    decisions = featurize.open_store(archive).decisions()
    decisions.add("b", "verdict", "drop")
    decisions.add("a", "verdict", "drop", Shot(10, 13))
    decisions.add("a", "captions", ["A dog."], Shot(0, 5))
    assert found_by(archive, "--out", tmp_path / "hits.csv") == [("a", 0), ("a", 13)]
    clips = sorted(featurize.read_manifest(tmp_path / "hits.csv"), key=lambda clip: clip.start)
    assert [(clip.start, clip.end, clip.captions) for clip in clips] == [(0, 5, ("A dog.",)), (13, 20, ())]
    assert {clip.video for clip in clips} == {str(tmp_path / "a.mp4")}
    assert len(featurize.Searcher(archive).search("dog", per_video=9, with_dropped=True)) == 5


def test_a_hit_that_runs_over_a_dropped_shot_is_not_found(archive):
    put(
        archive,
        "caption",
        {"a": ["a zebra"]},
        featurize.Recipe("made-up", 1, {}, notes={"role": "caption"}),
        seconds=20,
    )
    assert spans(featurize.search(archive, "zebra")) == [(0, 20)]
    decisions = featurize.open_store(archive).decisions()
    decisions.add("a", "verdict", "drop", Shot(10, 13))
    assert featurize.search(archive, "zebra") == []
    featurize.Store(archive).remove_feature("shots")
    put_shots(archive, {"a": [0, 9.9, 13, 20]})
    decisions.add("a", "verdict", "keep", Shot(9.9, 13))
    assert len(featurize.search(archive, "zebra")) == 1


def test_the_archive_pipeline_has_shots_pictures_speech_and_its_meaning():
    extractors = {name: extractor.name for name, extractor in featurize.load_pipeline("archive").items()}
    assert sorted(extractors.values()) == ["hf-image", "sentence-embedding", "shots", "transcript"]
