"""The page of `caption explain --html`, in Chromium."""

import copy
import dataclasses

import numpy as np
import pytest
from browsing import HTML, open_page, overflowing, type_into
from making import SMALL, run
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

import caption
import featurize

pytestmark = pytest.mark.needs("chromium", "chromedriver")
CAPTIONS = {"c72": "a woman on a horse", "c73": "a man feeds a horse"}
EVEN, PEAKED, RETRIEVED, WITHOUT_REFERENCES = "c74", "c75", "c76", "c77"


@pytest.fixture(scope="module")
def hostile_page(hostile_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile-run")
    caption.train(hostile_store, folder / "run", **SMALL | {"select": "last", "epochs": 25})
    options = ["--store", hostile_store, "--split", "train", "--html", folder / "page.html"]
    run("caption", "explain", folder / "run", *options)
    return folder / "page.html"


@pytest.fixture(scope="module")
def explanation(world, trained):
    return caption.explain(trained, world)


@pytest.fixture(scope="module")
def page(explanation, world, tmp_path_factory):
    """Of 17 of the 18 test clips, a few of which are made into the cases above."""
    folder = tmp_path_factory.mktemp("page")
    stored = [clip for clip in featurize.open_store(world).clips() if clip.split == "test"]
    stored = [dataclasses.replace(clip, captions=()) if clip.id == WITHOUT_REFERENCES else clip for clip in stored]
    featurize.import_features(world.with_name("picture.npz"), "picture", folder / "store", stored)

    changed = copy.deepcopy(explanation)
    changed["store"] = str(folder / "store")
    del changed["clips"][-1]
    clips = {clip["id"]: clip for clip in changed["clips"]}
    for clip_id, text in CAPTIONS.items():
        clips[clip_id] |= {"caption": text, "words": [{"word": word} for word in text.split()]}
    for clip_id, weights in [(EVEN, np.full(8, 1 / 8)), (PEAKED, np.eye(8)[2])]:
        clips[clip_id]["times"] = {"picture": [[900 * row, 900 * (row + 1)] for row in range(8)]}
        clips[clip_id]["words"] = [{"word": "ball", "time": {"picture": weights.tolist()}}]
    clips[RETRIEVED]["retrieved_from"] = "c05"
    for epoch in changed["log"]:
        epoch["best"] = epoch["epoch"] in (1, 2, 7)
    caption.write_report(changed, folder / "page.html")
    return folder / "page.html"


def card_of(browser, clip_id):
    return browser.find_element("xpath", f"//article[.//h3='{clip_id}']")


def listed(browser):
    return browser.execute_script(
        "return [...document.querySelectorAll('article:not([hidden]) h3')].map(heading => heading.textContent)"
    )


def opacities(browser, card):
    script = "return [...arguments[0].querySelectorAll('.tint')].map(tint => Number(tint.style.opacity))"
    return browser.execute_script(script, card)


def is_in_view(browser, element):
    script = """
        const box = arguments[0].getBoundingClientRect();
        return box.top >= document.getElementById("controls").getBoundingClientRect().bottom - 1
            && box.bottom <= innerHeight;
    """
    return browser.execute_script(script, element)


def test_a_word_shows_its_attention_and_users_text_stays_text(browser, find, width, hostile_page):
    open_page(browser, hostile_page)
    card = find("article")[0]
    assert HTML in find(".references", card)[0].text
    assert "</script>" in find(".caption", card)[0].text
    assert [image.get_property("naturalWidth") for image in find("img", card)] == [120] * 8
    assert "on all 5 train clips" in find("#summary")[0].text

    def percentages(selector):
        return [int(label.text.removesuffix("%")) for label in find(selector, card) if label.text]

    assert percentages(".share") == []
    find("#order")[0].send_keys(Keys.TAB)
    assert browser.switch_to.active_element == find(".word", card)[0]
    assert sum(percentages(".share")) == pytest.approx(100, abs=4)
    assert sum(percentages(".modalities b")) == pytest.approx(100, abs=1)
    assert overflowing(browser) == []

    third_word = find(".word", card)[2]
    ActionChains(browser).move_to_element(third_word).perform()
    assert find(".word.shown", card) == [third_word]


def test_the_page_says_what_its_figures_and_captions_are(browser, find, width, page, explanation):
    open_page(browser, page)
    assert "a subset: 16 of the 17 test clips" in find("#summary")[0].text

    assert "the weights of epoch 7 were kept" in find("#training")[0].text
    seventh_point = find("svg .line0 circle")[6]
    assert find("svg .kept")[0].get_attribute("d").startswith(f"M{seventh_point.get_attribute('cx')} ")
    assert len(find(".value", find("svg")[0])) == 4
    find("#epochs summary")[0].click()
    values = [f"{explanation['log'][6][key]:.3f}" for key in ("train_loss", "val_loss", "val_cider")]
    assert find("#epochs .kept")[0].text.split() == ["7,", "kept", *values]

    retrieved = card_of(browser, RETRIEVED)
    assert "a caption of the training clip c05" in retrieved.text
    assert not find(".word", retrieved)

    even = card_of(browser, EVEN)
    find(".word", even)[0].click()
    assert opacities(browser, even) == [0] * 8
    assert "about evenly" in even.text

    peaked = card_of(browser, PEAKED)
    find(".word", peaked)[0].click()
    assert opacities(browser, peaked) == np.eye(8)[2].tolist()
    assert find(".share", peaked)[2].text == "100%"
    assert "about evenly" not in peaked.text
    assert overflowing(browser) == []


def test_searching_sorting_and_going_back(browser, find, width, page):
    open_page(browser, page)
    for query, wanted in [("HORSE woman", ["c72"]), ("man", ["c73"]), ("hors", ["c72", "c73"]), ("(", [])]:
        type_into(find("#search")[0], query)
        assert listed(browser) == wanted
    type_into(find("#search")[0], "")

    for order, is_descending in [("Best score first", True), ("Worst score first", False)]:
        browser.execute_script("scrollTo(0, document.body.scrollHeight)")
        Select(find("#order")[0]).select_by_visible_text(order)
        scores = [float(card.get_attribute("data-score")) for card in find("article[data-score]")]
        assert scores == sorted(scores, reverse=is_descending)
        assert scores[0] != scores[-1]
        assert listed(browser)[-1] == WITHOUT_REFERENCES
        assert is_in_view(browser, find("article .strip")[0])

    type_into(find("#search")[0], "green")
    before = listed(browser)
    browser.get("about:blank")
    browser.back()
    assert Select(find("#order")[0]).first_selected_option.text == "Worst score first"
    assert find("#search")[0].get_property("value") == "green"
    assert listed(browser) == before
    assert find("#count")[0].text == f"{len(before)} of 17 clips"


def test_shift_tab_keeps_the_frames_in_view(browser, find, width, page):
    open_page(browser, page)
    find(".word")[-1].click()
    words_seen = 0
    for _ in range(25):
        ActionChains(browser, duration=0).key_down(Keys.SHIFT).send_keys(Keys.TAB).key_up(Keys.SHIFT).perform()
        for strip in find("article:has(.word:focus) .strip"):
            words_seen += 1
            assert is_in_view(browser, strip)
    assert words_seen > 15


def test_feature_temporal_attention_is_shown_under_each_frame(browser, find, width, world, tmp_path):
    caption.train(world, tmp_path / "run", model="fta-fwa", features="picture", **SMALL | {"epochs": 1})
    caption.write_report(caption.explain(tmp_path / "run", world, limit=2), tmp_path / "page.html")
    open_page(browser, tmp_path / "page.html")
    assert not find("img")
    shares = [int(label.text.removeprefix("FTA ").removesuffix("%")) for label in find(".fta", find("article")[0])]
    assert len(shares) == 8
    assert sum(shares) == pytest.approx(100, abs=4)
    assert overflowing(browser) == []
