"""The rule by which settings enter a recipe, as an extractor gains settings over its life."""

from dataclasses import replace
from typing import Annotated

import pytest
from making import write_video
from probes import Cells

import featurize
from featurize import Added, Recipe
from featurize.pipeline import pipeline_of
from featurize.recipe import continues, restored_settings


class WithPlainDefault(Cells):
    gain: float = 1


class WithMark(Cells):
    layer: Annotated[str | None, Added(before="last")] = "last"


class WithNewDefault(Cells):
    smooth: Annotated[bool, Added(before=False)] = True


def test_the_recipes_of_the_release_keep_their_ids():
    assert featurize.load_pipeline()["mfcc"].recipe().id == "c9397933f749120a"
    assert Cells(fps=None, count=2).recipe().settings == {"count": 2, "copies": 1, "faults": False}


@pytest.mark.parametrize("change", [{"extractor": "b"}, {"revision": 2}, {"settings": {"fps": 3}}, {"weights": "bb"}])
def test_all_but_the_notes_is_part_of_the_id(change):
    recipe = Recipe("a", 1, {"fps": 2}, weights="aa")
    assert replace(recipe, **change).id != recipe.id == replace(recipe, notes={"device": "cuda"}).id


@pytest.mark.parametrize(
    ("later", "is_same"),
    [
        (WithPlainDefault(), True),
        (WithPlainDefault(gain=2), False),
        (WithMark(), True),
        (WithMark(layer="first"), False),
        (WithMark(layer=None), False),
        (WithNewDefault(smooth=False), True),
        (WithNewDefault(), False),
    ],
    ids=repr,
)
def test_a_new_setting_changes_an_old_recipe_only_if_it_changes_the_rows(tmp_path, later, is_same):
    video = write_video(tmp_path / "a.mp4")
    featurize.extract(video, tmp_path / "s", {"f": Cells()}, workers=0)
    assert continues(later, later.recipe(), Cells().recipe()) == is_same
    if is_same:
        summary = featurize.extract(
            [video, write_video(tmp_path / "b.mp4", 1)], tmp_path / "s", {"f": later}, workers=0
        )
        assert (summary.skipped, summary.done) == (1, 1) and featurize.verify(tmp_path / "s") == []
    else:
        with pytest.raises(featurize.InputError, match="another recipe"):
            featurize.extract(video, tmp_path / "s", {"f": later}, workers=0)


@pytest.mark.parametrize(
    "extractor", [Cells(), Cells(fps=None, count=2), WithMark(), WithMark(layer=None), WithNewDefault()], ids=repr
)
def test_a_recipe_gives_its_settings_back(extractor):
    kind = type(extractor)
    assert kind(**restored_settings(kind, extractor.recipe().settings)).model_dump() == extractor.model_dump()


def test_an_absent_setting_has_the_value_from_before_it_existed():
    old = Cells().recipe().settings
    assert WithNewDefault(**restored_settings(WithNewDefault, old)).smooth is False
    assert WithPlainDefault(**restored_settings(WithPlainDefault, old)).gain == 1


def test_none_is_not_taken_for_the_default():
    assert pipeline_of({"f": Cells(fps=None, count=2).recipe()})["f"].fps is None
