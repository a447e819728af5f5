"""The HTML reports, in Chromium."""

import pytest
from browsing import HTML
from making import SMALL, run
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

import caption

pytestmark = pytest.mark.needs("chromium", "chromedriver")


def explain(browser, folder, store, *more):
    run("caption", "explain", folder, "--store", store, "--html", folder / "page.html", *more)
    browser.get((folder / "page.html").as_uri())


def test_a_word_lights_the_filmstrip(browser, find, hostile_store, tmp_path):
    caption.train(hostile_store, tmp_path / "run", **SMALL | {"select": "last", "epochs": 25})
    explain(browser, tmp_path / "run", hostile_store, "--split", "train")
    card = find("article")[0]
    assert HTML in find(".references", card)[0].text
    assert "</script>" in find(".caption", card)[0].text
    assert [image.get_property("naturalWidth") for image in find("img", card)] == [120] * 8
    assert len(find("polyline")) == 3

    def percentages(selector):
        return [int(label.text.removesuffix("%")) for label in find(selector, card) if label.text]

    assert percentages(".axis b") == []
    find("#order")[0].send_keys(Keys.TAB)
    assert browser.switch_to.active_element == find(".word", card)[0]
    assert sum(percentages(".axis b")) == pytest.approx(100, abs=4)
    assert sum(percentages(".modalities b")) == pytest.approx(100, abs=1)
    opacities = [browser.execute_script("return arguments[0].style.opacity", tint) for tint in find(".tint", card)]
    assert "1" in opacities

    third_word = find(".word", card)[2]
    ActionChains(browser).move_to_element(third_word).perform()
    assert find(".word.shown", card) == [third_word]


def test_sorting_search_and_time_bars(browser, find, world, tmp_path):
    caption.train(world, tmp_path / "run", model="fta-fwa", features="picture", **SMALL)
    explain(browser, tmp_path / "run", world)
    assert not find("img")
    assert len(find(".blank")) == len(find(".fta > div")) == 18 * 8

    Select(find("#order")[0]).select_by_visible_text("Worst score first")
    scores = [float(card.get_attribute("data-score")) for card in find("article")]
    assert scores == sorted(scores)
    assert scores[0] < scores[-1]

    find("#search")[0].send_keys("GREEN")
    assert sum(card.is_displayed() for card in find("article")) == 6
    assert find("#count")[0].text == "6 of 18 clips"
