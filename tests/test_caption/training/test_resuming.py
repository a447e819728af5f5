"""A run goes on as if it had never stopped, or is refused."""

import shutil

import pytest
from making import run

import caption
from caption.runs.run import read_run
from caption.training.trainer import Trainer
from featurize import InputError
from featurize.files.locks import locked
from test_caption.stores import QUICK, import_store, make_clips, make_rows

REGULARISED = {
    "averaging": 0.9,
    "label_smoothing": 0.1,
    "frame_dropout": 0.2,
    "modality_dropout": 0.1,
    "absent": "mask",
}


def weights(folder):
    return (folder / "weights.safetensors").read_bytes()


@pytest.mark.parametrize(
    "changes",
    [
        {"optimizer": "rmsprop", "l2": 1e-5, "learning_rate": 0.005},
        {"optimizer": "adadelta", "learning_rate": None, "select": "cider"},
        REGULARISED,
    ],
    ids=["rmsprop", "adadelta", "regularised"],
)
def test_a_run_resumed_without_its_settings_equals_an_unbroken_one(world, tmp_path, changes):
    settings = QUICK | changes
    caption.train(world, tmp_path / "whole", **settings | {"epochs": 3, "self_critical_epochs": 2})
    caption.train(world, tmp_path / "broken", **settings)
    caption.train(world, tmp_path / "broken", epochs=3, self_critical_epochs=1)
    history = caption.train(world, tmp_path / "broken", self_critical_epochs=2)
    assert weights(tmp_path / "whole") == weights(tmp_path / "broken")
    assert [epoch["stage"] for epoch in history] == ["teacher"] * 3 + ["self-critical"] * 2


@pytest.mark.parametrize("last_step", [2, 4, 8], ids=["first epoch", "second epoch", "self-critical"])
def test_a_run_goes_on_from_within_an_epoch(small, tmp_path, monkeypatch, last_step):
    settings = QUICK | REGULARISED | {"epochs": 2, "self_critical_epochs": 1, "batch_size": 4, "schedule": "one-cycle"}
    whole = caption.train(small.store, tmp_path / "whole", **settings)
    steps = []
    step = Trainer._step

    def step_until_killed(trainer, *arguments):
        steps.append(trainer.steps)
        if len(steps) == last_step + 1:
            raise KeyboardInterrupt
        return step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "_step", step_until_killed)
    monkeypatch.setattr("caption.training.trainer.SECONDS_BETWEEN_SAVES", -1)
    with pytest.raises(KeyboardInterrupt):
        caption.train(small.store, tmp_path / "broken", **settings)
    broken = caption.train(small.store, tmp_path / "broken")
    assert len(steps) == 3 * 3 + 1  # only the step that was killed is done twice
    assert weights(tmp_path / "whole") == weights(tmp_path / "broken")
    assert [epoch["train_loss"] for epoch in whole] == [epoch["train_loss"] for epoch in broken]


def test_one_cycle_rises_and_then_falls(small, tmp_path, monkeypatch):
    rates = []
    step = Trainer._step

    def noting_the_rate(trainer, *arguments):
        rates.append(trainer.optimizer.param_groups[0]["lr"])
        return step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "_step", noting_the_rate)
    settings = {"epochs": 2, "batch_size": 1, "schedule": "one-cycle", "learning_rate": 0.01}
    caption.train(small.store, tmp_path / "run", **QUICK | settings)
    assert rates[0] < rates[1] / 2
    assert rates[1:] == sorted(rates[1:], reverse=True)
    assert (rates[1], rates[-1]) == pytest.approx((0.01, 0), abs=3e-4)


def test_the_seed_changes_the_weights(small, tmp_path):
    for seed in (0, 1):
        caption.train(small.store, tmp_path / str(seed), seed=seed, **QUICK)
    assert weights(tmp_path / "0") != weights(tmp_path / "1")


def test_a_run_killed_in_its_first_epoch_keeps_its_settings_unless_others_are_given(small, tmp_path):
    for name in ("same", "other"):
        (tmp_path / name).mkdir()
        shutil.copy(small.run / "run.json", tmp_path / name)
    caption.train(small.store, tmp_path / "same", epochs=1)
    caption.train(small.store, tmp_path / "other", epochs=1, hidden=8)
    assert read_run(tmp_path / "same").settings.embedding == QUICK["embedding"]
    assert read_run(tmp_path / "other").settings.embedding == 256


def test_refused_settings_are_not_taken_up_again(small, tmp_path):
    with pytest.raises(InputError, match="no GloVe"):
        caption.train(small.store, tmp_path / "run", glove="absent.txt", **QUICK)
    assert not (tmp_path / "run/run.json").exists()


@pytest.mark.parametrize("changes", [{"hidden": 8}, {"model": "s2vt"}, {"segmented": True}, {"preset": "hori2017"}])
def test_other_settings_are_refused(small, tmp_path, changes):
    folder = shutil.copytree(small.run, tmp_path / "run")
    with pytest.raises(InputError, match="holds another run"):
        caption.train(small.store, folder, **changes)
    assert (folder / "run.json").read_text() == (small.run / "run.json").read_text()


def test_other_captions_are_refused(small, tmp_path):
    store = import_store(tmp_path / "store", clips=make_clips(["a", "b", "c"]))
    with pytest.raises(InputError, match="captions differ"):
        caption.train(store, shutil.copytree(small.run, tmp_path / "run"))


@pytest.mark.parametrize("clip_id", ["c03", "c13"], ids=["training", "validation"])
def test_one_replaced_clip_is_refused(small, tmp_path, clip_id):
    store = import_store(tmp_path / "store", make_rows() | {clip_id: make_rows(seed=1)[clip_id]})
    with pytest.raises(InputError, match=r"values of picture .* have changed"):
        caption.train(store, shutil.copytree(small.run, tmp_path / "run"), epochs=13)


def test_changes_that_the_run_never_saw_do_not_stop_it(small, tmp_path):
    store = import_store(tmp_path / "store", make_rows() | {"c20": make_rows(seed=1)["c20"]})
    import_store(store, feature="later")
    assert len(caption.train(store, shutil.copytree(small.run, tmp_path / "run"), epochs=13, heads=2)) == 13


def test_one_process_trains_in_a_folder(small, tmp_path):
    with locked(tmp_path / ".lock", timeout=0), pytest.raises(InputError, match="Another process"):
        caption.train(small.store, tmp_path, **QUICK)


def test_a_run_that_stopped_early_says_how_to_go_on(small, tmp_path):
    never_better = {"learning_rate": 1e-30, "patience": 1, "epochs": 5}
    assert len(caption.train(small.store, tmp_path, **QUICK | never_better)) == 2
    command = ["caption", "train", "--store", small.store, "--out", tmp_path, "--epochs=3"]
    assert "raise the setting patience" in run(*command).stderr
    assert "Epoch 3" in run(*command, "--set", "patience=null").stderr
    assert "patience" not in run(*command).stderr
