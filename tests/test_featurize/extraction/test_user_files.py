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


def edit(folder, old, new):
    (folder / "mine.py").write_text((folder / "mine.py").read_text().replace(old, new))


def extract(folder, video="a.mp4"):
    return featurize.extract(folder / video, folder / "s", folder / "mine.yaml", workers=0)


def test_an_edit_that_changes_the_rows_is_refused(folder):
    extract(folder)
    edit(folder, "batch.mean", "batch.max")
    for video in ("a.mp4", write_video(folder / "b.mp4", 1)):
        with pytest.raises(featurize.InputError, match=r"mine\.py has been edited.*'a' now differ.*recompute=..mean"):
            extract(folder, video)
    assert featurize.open_store(folder / "s").ids("mean") == ["a"]


def test_an_edit_that_keeps_the_rows_is_checked_once(folder):
    extract(folder)
    edit(folder, "import featurize", "import featurize  # an edit")
    (folder / "a.mp4").rename(folder / "gone")
    with pytest.raises(featurize.InputError, match="none of its videos is at hand"):
        extract(folder, write_video(folder / "b.mp4", 1))
    (folder / "gone").rename(folder / "a.mp4")
    assert extract(folder).skipped == 1
    (folder / "a.mp4").unlink()
    assert extract(folder, "b.mp4").done == 1


def test_a_class_in_a_notebook_is_checked_too(folder):
    def extract_with(function, video):
        cell = {"__name__": "a cell", "__file__": str(folder / "mine.py")}
        exec(CODE.replace("batch.mean", f"batch.{function}"), cell)
        return featurize.extract(video, folder / "s", {"mean": cell["Mean"]()}, workers=0)

    extract_with("mean", folder / "a.mp4")
    assert extract_with("mean", write_video(folder / "b.mp4", 1)).done == 1
    with pytest.raises(featurize.InputError, match="now differ"):
        extract_with("max", write_video(folder / "c.mp4", 2))


def test_a_recipe_gets_the_code_that_it_was_made_with(folder, monkeypatch):
    extract(folder)
    edit(folder, "batch.mean", "batch.max")
    featurize.load_pipeline(folder / "mine.yaml")
    as_in_a_new_process(monkeypatch)
    store = featurize.open_store(folder / "s")
    rows = featurize.Featurizer(pipeline_of({"mean": store.recipe("mean")}))(folder / "a.mp4")["mean"]
    assert rows.values.tolist() == store.read("mean", "a").values.tolist()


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
    with pytest.raises(featurize.InputError, match=r"shape \(3,\).*shape \(4,\).*recompute=..mean"):
        featurize.extract(folder / "a.mp4", folder / "s", folder / "mine.yaml", workers=0)


def test_another_class_of_the_same_file_and_name_is_checked(folder):
    other = "class Other(Mean):\n    def load(self, runtime): return lambda batch: batch.max((1, 2))"
    (folder / "mine.py").write_text(CODE.format(mark=folder) + other)
    extract(folder)
    (folder / "mine.yaml").write_text("features: {mean: {extractor: 'mine.py:Other', scale: 2}}")
    with pytest.raises(featurize.InputError, match="begun with the class Mean, and Other takes its place"):
        extract(folder)
