"""An extractor in a user's own file, and the rule that someone else's recipe runs no code."""

import dataclasses
import hashlib
import os

import pytest
from making import run, write_video

import featurize
from featurize.extractors import user_files
from featurize.pipeline import pipeline_of

CODE = """
import pathlib

import featurize

pathlib.Path(__file__).with_name("ran").touch()  # {mark}


class Mean(featurize.Extractor):
    name = "mean"
    scale: float = 1

    def needs(self):
        return featurize.Frames(featurize.View((4, 4)), fps=2)

    def width(self):
        return 3

    def load(self, runtime):
        return lambda batch: self.scale * batch.mean((1, 2))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A file that no other test has loaded, a pipeline that names it, and a video."""
    monkeypatch.setenv("FEATURIZE_CACHE", str(tmp_path / "cache"))
    (tmp_path / "mine.py").write_text(CODE.format(mark=tmp_path))
    (tmp_path / "mine.yaml").write_text("features: {mean: {extractor: 'mine.py:Mean', scale: 2}}")
    write_video(tmp_path / "a.mp4")
    return tmp_path


def recipe_from_elsewhere(path):
    note = {"path": str(path), "class": "Mean", "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    return {"mean": featurize.Recipe("mean", 1, {"scale": 2}, notes={"extractor_file": note})}


def as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(user_files, "_sources", {})


def test_it_runs_on_a_worker_and_is_recorded(folder):
    summary = featurize.extract(folder / "a.mp4", folder / "s", folder / "mine.yaml", workers=1)
    recipe = featurize.open_store(folder / "s").recipe("mean")
    assert summary.done == 1 and recipe.settings == {"scale": 2}
    assert recipe.notes["extractor_file"] == recipe_from_elsewhere(folder / "mine.py")["mean"].notes["extractor_file"]


def test_a_recipe_runs_the_file_only_once_this_user_has_named_it(folder, monkeypatch):
    recipes = recipe_from_elsewhere(folder / "mine.py")
    with pytest.raises(featurize.InputError, match=r"mine\.py.*never named"):
        pipeline_of(recipes)
    assert not (folder / "ran").exists()
    run("featurize", "fetch", "--pipeline", folder / "mine.yaml")
    as_in_a_new_process(monkeypatch)
    assert pipeline_of(recipes)["mean"].scale == 2


def test_the_file_is_found_where_this_user_named_it(folder, monkeypatch):
    recipe = recipe_from_elsewhere(folder / "mine.py")["mean"]
    note = recipe.notes["extractor_file"] | {"path": "/on/another/machine.py"}
    featurize.load_pipeline(folder / "mine.yaml")
    as_in_a_new_process(monkeypatch)
    assert pipeline_of({"mean": dataclasses.replace(recipe, notes={"extractor_file": note})})["mean"].scale == 2


def test_a_file_that_was_edited_since_is_not_run(folder, monkeypatch):
    recipes = recipe_from_elsewhere(folder / "mine.py")
    featurize.load_pipeline(folder / "mine.yaml")
    (folder / "ran").unlink()
    (folder / "mine.py").write_text(CODE.format(mark="edited"))
    as_in_a_new_process(monkeypatch)
    with pytest.raises(featurize.InputError, match="edited"):
        pipeline_of(recipes)
    assert not (folder / "ran").exists()


def test_another_users_word_in_a_shared_cache_does_not_count(folder, monkeypatch):
    featurize.load_pipeline(folder / "mine.yaml")
    (marks,) = (folder / "cache").glob("named-files-*")
    other_user = os.getuid() + 1
    marks.rename(marks.with_name(f"named-files-{other_user}"))
    monkeypatch.setattr(os, "getuid", lambda: other_user)
    as_in_a_new_process(monkeypatch)
    with pytest.raises(featurize.InputError, match="never named"):
        pipeline_of(recipe_from_elsewhere(folder / "mine.py"))


def test_a_recipes_extractor_name_is_never_taken_for_a_file(folder):
    with pytest.raises(featurize.InputError, match="not installed"):
        pipeline_of({"mean": featurize.Recipe(f"{folder}/mine.py:Mean", 1, {})})
    assert not (folder / "ran").exists()


def test_an_edit_between_two_runs_is_told(folder):
    command = ["extract", folder / "a.mp4", "--pipeline", folder / "mine.yaml", "--out", folder / "s", "--workers", 0]
    run("featurize", *command)
    (folder / "mine.py").write_text(CODE.format(mark=f"edited in {folder}"))
    assert "has been edited since mean was begun" in run("featurize", *command).stderr


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, "no extractor's file at"),
        ("def (", "cannot be loaded: SyntaxError"),
        ("import absent_module", "No module named 'absent_module'"),
        ("class Mean: pass", "no class Mean that is a featurize.Extractor"),
        ("import featurize\nclass Mean(featurize.Extractor): name = 'mean'", "lacks load, needs"),
    ],
)
def test_a_file_that_cannot_be_used(folder, code, message):
    (folder / "mine.py").unlink()
    if code:
        (folder / "mine.py").write_text(code)
    with pytest.raises(featurize.InputError, match=message):
        featurize.load_pipeline(folder / "mine.yaml")


def test_an_edit_that_changes_the_rows_shape_is_refused(folder):
    featurize.extract(folder / "a.mp4", folder / "s", folder / "mine.yaml", workers=0)
    (folder / "mine.py").write_text(CODE.format(mark=folder).replace("return 3", "return 4"))
    with pytest.raises(featurize.InputError, match=r"shape \(3,\).*shape \(4,\).*--recompute mean"):
        featurize.extract(folder / "a.mp4", folder / "s", folder / "mine.yaml", workers=0)


def test_another_class_of_the_same_file_and_name_is_told(folder):
    (folder / "mine.py").write_text(CODE.format(mark=folder) + "class Other(Mean): pass")
    command = ["extract", folder / "a.mp4", "--pipeline", folder / "mine.yaml", "--out", folder / "s", "--workers", 0]
    run("featurize", *command)
    (folder / "mine.yaml").write_text("features: {mean: {extractor: 'mine.py:Other', scale: 2}}")
    assert "begun with the class Mean, and goes on with Other" in run("featurize", *command).stderr
