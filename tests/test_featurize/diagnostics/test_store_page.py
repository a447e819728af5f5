"""The page of `featurize inspect --html`, in Chromium."""

import shlex

import numpy as np
import pytest
from browsing import HTML, open_page, overflowing, type_into
from making import run, write_videos

import featurize

pytestmark = pytest.mark.needs("chromium", "chromedriver")
LISTED_CLIPS = 10_000
ODD_ID = "it's $(odd) <b>"


@pytest.fixture(scope="module")
def large_page(tmp_path_factory):
    """Three silent videos, in a store that lists many more clips."""
    folder = tmp_path_factory.mktemp("large")
    captions = {7: "A woman rides a red horse.", 9_876: "The horse throws a man off.", 9_999: "一个男人在骑马"}
    clips = [
        featurize.Clip(f"clip{n}", split="train", captions=(captions.get(n, "a cat"),)) for n in range(LISTED_CLIPS)
    ]
    clips.append(featurize.Clip(ODD_ID, split="test"))
    np.savez(folder / "one.npz", clip0=np.arange(5, dtype="f4")[None])
    featurize.import_features(folder / "one.npz", "one", folder / "s", clips)
    pipeline = {"cells": {"extractor": "cells"}, "loudness": {"extractor": "loudness"}}
    featurize.extract(write_videos(folder / "videos", 3, sound=False), folder / "s", pipeline, workers=0)
    featurize.write_report(folder / "s", folder / "store.html")
    return folder / "store.html"


def listed(find):
    return [heading.text for heading in find("article h3")]


def test_users_text_stays_text_and_heat_maps_have_a_key(browser, find, width, hostile_store, tmp_path):
    run("featurize", "inspect", hostile_store, "--html", tmp_path / "store.html")
    open_page(browser, tmp_path / "store.html")
    assert "5 of 5" in find("#coverage")[0].text
    assert "6 of 7" in find("#coverage")[0].text and "All clips" in find("#coverage tfoot")[0].text
    assert "<i>empty: the file is empty" in find("#failures")[0].text
    assert HTML in find("article")[0].text
    assert find("#durations .bar")
    assert len(find("img.map")) == len(find(".key img")) == 12
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth)")
    assert find(".key")[0].text.split()[:2] == ["lowest", "highest."]
    assert find(".axis")[0].text.split() == ["0", "s", "2.0", "s"]
    assert overflowing(browser) == []


def test_any_clip_is_found_and_an_empty_feature_shows_as_empty(browser, find, width, large_page):
    open_page(browser, large_page)
    assert len(find("article")) == 30
    assert overflowing(browser) == []
    (search,) = find("#search")
    for query, wanted in [
        ("clip9876", ["clip9876"]),
        ("9876", ["clip9876"]),
        ("HORSE man", ["clip9876"]),
        ("hors thr", ["clip9876"]),
        ("男人", ["clip9999"]),
    ]:
        type_into(search, query)
        assert listed(find) == wanted

    browser.execute_script("scrollTo(0, document.body.scrollHeight)")
    type_into(search, "cat")
    top = browser.execute_script("return arguments[0].getBoundingClientRect().top", search)
    type_into(search, "odd")
    assert browser.execute_script("return arguments[0].getBoundingClientRect().top", search) == pytest.approx(
        top, abs=1
    )
    command = shlex.split(find("article code")[0].text)
    assert command[3:5] == ["--clip", ODD_ID]

    sound = next(row for row in find("#coverage tbody tr") if row.text.startswith("loudness"))
    assert {meter.get_property("value") for meter in find("meter", sound)} == {0}
    (empty,) = find("[data-label=Empty] button", sound)
    assert empty.text == "3 clips"
    empty.click()
    assert listed(find) == ["v000", "v001", "v002"]
    assert "loudness: empty" in find("article")[0].text

    browser.get("about:blank")
    browser.back()
    assert find("#only")[0].get_property("value") == "empty/loudness"
    assert find("#count")[0].text == "3 of 10,004 clips"
