"""Lists of experiments."""

import dataclasses
import json

import pytest
from making import SMALL, run

import caption
from caption.experiments.runner import folder_name
from caption.runs.run import read_run
from caption.runs.settings import resolve_settings
from test_caption.stores import QUICK, import_store, make_clips, make_rows


def experiment(plan, store, folder):
    (folder / "plan.yaml").write_text(json.dumps(plan))
    options = ["--store", store, "--out", folder / "runs", "--no-meteor", "--json"]
    return run("caption", "experiment", folder / "plan.yaml", *options)


def test_what_is_finished_is_skipped(world, tmp_path):
    experiments = {"V": {"features": ["picture"]}, "AV": None}
    plan = {"settings": SMALL | {"epochs": 6}, "seeds": [1, 2], "experiments": experiments}
    first = experiment(plan, world, tmp_path)
    again = experiment(plan, world, tmp_path)
    cell = json.loads(first.stdout)["systems"]["AV"]["CIDEr"]
    assert cell["runs"] == 2
    assert cell["P"] > 0
    assert again.stdout == first.stdout
    assert "Epoch" not in again.stderr


def test_folds_score_the_training_and_validation_clips(small, tmp_path):
    result = experiment({"folds": 2, "experiments": {"only": QUICK}}, small.store, tmp_path)
    assert json.loads(result.stdout)["clips"] == 15


def test_clips_that_one_experiment_cannot_caption_are_named(tmp_path):
    store = import_store(tmp_path / "store")
    import_store(store, {clip_id: rows for clip_id, rows in make_rows().items() if clip_id != "c18"}, feature="most")
    plan = {"settings": QUICK, "experiments": {"all": {"features": "picture"}, "most": {"features": "most"}}}
    messages = experiment(plan, store, tmp_path).stderr
    assert "1 of 6 clips, which lack a feature and so have no prediction (c18)" in messages


@pytest.mark.parametrize(("plan", "given"), [({"settings": {"seed": 7}}, {}), ({"seeds": [1, 2]}, {"seed": 7})])
def test_the_seed_setting(small, tmp_path, plan, given):
    caption.run_experiments(plan | {"experiments": {"only": QUICK}}, small.store, tmp_path, meteor=False, **given)
    assert [read_run(folder).settings.seed for folder in tmp_path.iterdir()] == [7]


def test_folders_keep_the_names_that_the_first_release_gave_them():
    settings = resolve_settings("kim2020", None, {"model": "temporal-attention", "features": "i3d", "fold": [1, 3]})
    assert folder_name(settings) == "temporal-attention-c5b096b0-seed0-fold1of3"


@pytest.mark.parametrize(("name", "rows"), [("hori-table1", 4), ("hori-table2", 4), ("kim-table1", 6)])
def test_the_papers_tables(tmp_path, name, rows):
    clips = [dataclasses.replace(clip, captions=(*clip.captions, "a ball")) for clip in make_clips()]
    for feature in ("vgg16", "c3d", "mfcc", "i3d"):
        store = import_store(tmp_path / "store", clips=clips, feature=feature)
    tiny = dict.fromkeys(["hidden", "projection", "attention", "embedding", "search.max_words"], 4)
    comparison = caption.run_experiments(name, store, tmp_path / "runs", meteor=False, epochs=1, min_count=1, **tiny)
    assert len(comparison.systems) == rows
