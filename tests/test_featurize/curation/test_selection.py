"""`select`, on a drawn film with one spoiled shot of each kind, and on made-up scores."""

import json
import os
import shutil
import sys

import pytest
from making import run, write_video
from probes import Cells
from readers import Counts
from scored import scored_store

import featurize
from featurize import Clip, Column, Defect, InputError
from featurize.curation import duplicates
from featurize.retrieval.duplicate_groups import DuplicateGroup
from featurize.store.decisions import Shot

EVERY_DEFECT = "blank,still,blurry,text,duplicate"
NOISE = [Column("noise", defect=Defect("noisy", above=1))]


def reasons(store, **arguments):
    return {row["id"]: row["dropped"] for row in featurize.select(store, all=True, **arguments)}


def test_each_spoiled_shot_is_dropped_for_its_own_reason(film):
    arguments = ["--per", "shot", "--min-seconds", 2, "--drop", EVERY_DEFECT, "--all", "--json"]
    result = run("featurize", "select", film / "set.zarr", *arguments)
    rows = {row["start"]: row for row in json.loads(result.stdout)}
    assert sorted([rows.pop(0)["dropped"], rows.pop(18)["dropped"]]) == [[], ["duplicate"]]
    assert {start: row["dropped"] for start, row in rows.items()} == {
        3: ["blank", "still", "blurry"],
        6: [],
        9: ["still"],
        12: ["blurry"],
        15: ["text"],
        21: ["short"],
        22: [],
    }
    assert rows[15]["screen_text"] == "The ferry leaves at noon"
    assert rows[6]["bars"] == pytest.approx(48 / 180, abs=0.01)
    assert rows[22]["motion"] == pytest.approx(100 * 48 / 320, rel=0.25)  # flat parts count as unmoved
    assert "Kept 3 of 9 shots" in result.stderr
    assert "  2 still\n" in result.stderr
    assert "onnxruntime" not in sys.modules


def test_words_on_screen_can_be_searched(film):
    (hit,) = featurize.search(film / "set.zarr", "ferry")
    assert hit.text == "The ferry leaves at noon"
    assert 15 <= hit.start < hit.end <= 18


@pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet"])
def test_the_table_is_a_manifest(film, tmp_path, ending):
    rows = featurize.select(film / "set.zarr", per="shot", where="text > 0 or bars > 0.1", out=tmp_path / f"k.{ending}")
    clips = featurize.read_manifest(tmp_path / f"k.{ending}")
    assert [(clip.id, clip.start, clip.end, clip.captions) for clip in clips] == [
        ("film_6_9", 6, 9, ()),
        ("film_15_18", 15, 18, ()),
    ]
    assert [row["video"] for row in rows] == [clip.video for clip in clips]


def test_a_person_overrules_the_scores_but_not_the_condition(tmp_path):
    store = scored_store(tmp_path / "s", {"a": [0, 1, 2, 3]}, {"n": (NOISE, {"a": [5, 0, 5]})})
    for start, verdict in enumerate(["keep", "drop", "keep"]):
        store.decisions().add("a", "verdict", verdict, Shot(start, start + 1), 3)
    found = reasons(tmp_path / "s", per="shot", drop="noisy", min_seconds=2, where="start < 2")
    assert found == {"a_0_1": [], "a_1_2": ["short", "person"], "a_2_3": ["where"]}


def test_what_has_no_score_is_not_taken_for_sound(tmp_path):
    scored_store(tmp_path / "s", {"a": [0, 0.2, 0.9, 2], "b": [0, 1]}, {"n": (NOISE, {"a": [0, 0]})})
    found = reasons(tmp_path / "s", per="shot", drop=["noisy"])
    assert found == {"a_0_0.2": [], "a_0.2_0.9": ["unscored"], "a_0.9_2": [], "b_0_1": ["unscored"]}


def test_shots_that_only_hold_a_caption_are_no_further_rows(tmp_path):
    store = scored_store(tmp_path / "s", {"a": [0, 1, 2]}, {})
    store.add_clips([Clip("a_0_1", "/videos/a.mp4", start=0, end=1)])
    assert list(reasons(tmp_path / "s")) == ["a"]


def test_nor_are_shots_that_hold_the_features_of_their_caption(tmp_path):
    class Written(Counts):
        role = "caption"

    video = write_video(tmp_path / "a.mp4")
    featurize.extract(video, tmp_path / "s", {"cells": Cells()}, workers=0)
    shot = Clip("a_0_0.5", str(video), start=0, end=0.5)
    featurize.extract([shot], tmp_path / "s", {"cells": Cells(), "caption": Written(of=("cells",))}, workers=0)
    assert list(reasons(tmp_path / "s")) == ["a"]


def test_scores_of_a_replaced_video_choose_nothing(film, tmp_path):
    video = shutil.copy(film / "film.mp4", tmp_path)
    featurize.extract(video, tmp_path / "s", {"shots": {"extractor": "shots"}}, workers=0)
    os.truncate(video, 5000)
    assert reasons(tmp_path / "s") == {"film": ["replaced"]}


def test_no_good_clip_gives_way_to_a_spoiled_copy(tmp_path, monkeypatch):
    """The spoiled one is the longest, and holds two different good ones."""

    def groups(table, rows):
        ids = tuple(sorted(row.clip.id for row in rows))
        return [DuplicateGroup(ids, (), "whole")] if "whole" in ids else []

    monkeypatch.setattr(duplicates, "duplicate_groups", groups)
    scores = {"whole": [5, 5], "first": [0], "second": [0]}
    scored_store(tmp_path / "s", {name: [0, len(scores[name])] for name in scores}, {"n": (NOISE, scores)})
    assert reasons(tmp_path / "s", drop="duplicate") == {"whole": ["duplicate"], "first": [], "second": []}
    assert reasons(tmp_path / "s", drop="duplicate,noisy") == {"whole": ["noisy"], "first": [], "second": []}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"drop": "blurry"}, "Unknown defect 'blurry'.*duplicate, noisy.*--pipeline curate"),
        ({"where": "motion > 1"}, "Unknown column 'motion'.*noise.*--pipeline curate"),
        ({"per": "scene"}, "'clip' or 'shot'"),
        ({"min_seconds": 3, "max_seconds": 2}, "nothing is left"),
        ({"out": "kept.xlsx"}, r"\.jsonl, \.csv or \.parquet"),
    ],
)
def test_a_mistake_is_named_with_the_way_on(tmp_path, arguments, message):
    scored_store(tmp_path / "s", {"a": [0, 1]}, {"n": (NOISE, {"a": [0]})})
    with pytest.raises(InputError, match=message):
        featurize.select(tmp_path / "s", **arguments)
