"""Raw video is computed as the training store was."""

import pytest

import caption
from caption.inference.video import group_by_precision
from featurize import Recipe

RECIPES = {
    "fast": Recipe("a", 1, {}, "digest", {"precision": "fast"}),
    "exact": Recipe("b", 1, {}, "digest", {"precision": "exact"}),
    "mixed": Recipe("c", 1, {}, "digest", {"precision": "exact, fast"}),
    "mfcc": Recipe("mfcc", 1, {}),
}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["mixed", "mfcc"], {"exact": ["mixed", "mfcc"]}),
        (["fast", "mfcc"], {"fast": ["fast", "mfcc"]}),
        (["fast", "exact"], {"fast": ["fast"], "exact": ["exact"]}),
    ],
)
def test_each_network_keeps_its_precision(names, expected):
    groups = group_by_precision({name: RECIPES[name] for name in names})
    assert {precision: list(recipes) for precision, recipes in groups.items()} == expected


def test_features_of_two_precisions_are_joined(filmed, monkeypatch):
    expected = caption.load(filmed.run).videos(filmed.videos)
    groups = {"fast": ["cells"], "exact": ["loudness"]}
    monkeypatch.setattr("caption.inference.video.group_by_precision", lambda recipes: groups)
    assert caption.load(filmed.run).videos(filmed.videos) == expected
