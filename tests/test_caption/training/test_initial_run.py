"""Starting a run from an earlier one."""

import pytest
import torch
from making import SMALL, run

import caption
from caption.runs.run import best_weights, read_run
from featurize import InputError
from test_caption.models.names import SCRATCH_MODELS
from test_caption.stores import QUICK, import_store, make_clips, make_rows, share_right

CUBES = ("a red cube slides", "a green cube slides", "a blue cube slides")


@pytest.fixture(scope="module")
def cubes(tmp_path_factory):
    return import_store(tmp_path_factory.mktemp("cubes") / "store", make_rows(seed=1), make_clips(CUBES))


def test_new_words_are_learnt_and_old_ones_kept(small, cubes, tmp_path):
    arguments = ["train", "--store", cubes, "--out", tmp_path / "run", "--init", small.run]
    run("caption", *arguments)
    assert read_run(tmp_path / "run").words == [*read_run(small.run).words, "cube", "slides"]
    assert read_run(tmp_path / "run").settings.hidden == SMALL["hidden"]
    assert share_right(cubes, tmp_path / "run") == 1
    run("caption", *arguments, "--epochs", SMALL["epochs"] + 1)  # the same command goes on


@pytest.mark.parametrize("model", SCRATCH_MODELS)
def test_every_model_starts_from_its_earlier_weights(small, cubes, tmp_path, model):
    caption.train(small.store, tmp_path / "first", **QUICK, model=model)
    caption.train(cubes, tmp_path / "second", init=tmp_path / "first", learning_rate=1e-9, seed=1)
    second = best_weights(read_run(tmp_path / "second"))
    for name, weight in best_weights(read_run(tmp_path / "first")).items():
        torch.testing.assert_close(second[name][: len(weight)], weight)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"hidden": 8}, "hidden: 32 against 8"), ({"model": "s2vt"}, "holds the model attentional-fusion")],
)
def test_another_model_is_refused(small, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        caption.train(small.store, tmp_path / "run", init=small.run, **settings)
    assert not (tmp_path / "run" / "run.json").exists()


def test_other_features_are_refused(small, tmp_path):
    narrower = import_store(tmp_path / "store", {name: rows[:, :4] for name, rows in make_rows().items()})
    with pytest.raises(InputError, match=r"takes picture \(6 values\).*picture \(4 values\)"):
        caption.train(narrower, tmp_path / "run", init=small.run)


def test_a_folder_that_is_no_run_is_refused(small, tmp_path):
    with pytest.raises(InputError, match="is not a run"):
        caption.train(small.store, tmp_path / "run", init=tmp_path)
