"""The HTML reports, in Chromium."""

import os
import shutil

import pytest
from making import SMALL, extract, run, write_videos
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

import caption

pytestmark = pytest.mark.needs("chromium", "chromedriver")
HTML = "</script><img src=x onerror=document.title=666> & <b>"


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = [
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
    ]
    for flag in [
        "headless",
        "disable-gpu",
        *quiet,
        *["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def find(browser):
    yield lambda selector, within=browser: within.find_elements("css selector", selector)
    assert browser.get_log("browser") == [] and browser.title != "666"


@pytest.fixture
def store(tmp_path, pipeline):
    videos = write_videos(tmp_path / "videos", 6, frames=16)
    (videos / "<i>empty.mp4").touch()
    rows = "".join(f"v00{n},w{n} {HTML},{'val' if n == 5 else 'train'}\n" for n in range(6))
    (videos / "captions.csv").write_text("video,caption,split\n" + rows)
    extract(videos, "--pipeline", pipeline, "--out", tmp_path / "s", status=1)
    return tmp_path / "s"


def explain(browser, folder, store, *more):
    run("caption", "explain", folder, "--store", store, "--html", folder / "page.html", *more)
    browser.get((folder / "page.html").as_uri())


def test_a_word_lights_the_filmstrip(browser, find, store, tmp_path):
    caption.train(store, tmp_path / "run", **SMALL | {"select": "last", "epochs": 25})
    explain(browser, tmp_path / "run", store, "--split", "train")
    card = find("article")[0]
    assert HTML in find(".references", card)[0].text and "</script>" in find(".caption", card)[0].text
    assert [image.get_property("naturalWidth") for image in find("img", card)] == [120] * 8 and len(
        find("polyline")
    ) == 3

    def shares(selector):
        return [int(label.text[:-1]) for label in find(selector, card) if label.text]

    assert shares(".axis b") == []
    find("#order")[0].send_keys(Keys.TAB)
    assert browser.switch_to.active_element == find(".word", card)[0]
    assert sum(shares(".axis b")) == pytest.approx(100, abs=4) and sum(shares(".modalities b")) == pytest.approx(
        100, abs=1
    )
    assert "1" in [
        tint.get_property("style") and browser.execute_script("return arguments[0].style.opacity", tint)
        for tint in find(".tint", card)
    ]
    ActionChains(browser).move_to_element(find(".word", card)[2]).perform()
    assert find(".word.shown", card) == find(".word", card)[2:3]


def test_sorting_search_and_time_bars(browser, find, world, tmp_path):
    caption.train(world, tmp_path / "run", model="fta-fwa", features="picture", **SMALL)
    explain(browser, tmp_path / "run", world)
    assert not find("img") and len(find(".blank")) == len(find(".fta > div")) == 18 * 8
    Select(find("#order")[0]).select_by_visible_text("Worst score first")
    scores = [float(card.get_attribute("data-score")) for card in find("article")]
    assert scores == sorted(scores) and scores[0] < scores[-1]
    find("#search")[0].send_keys("GREEN")
    assert sum(card.is_displayed() for card in find("article")) == 6 and find("#count")[0].text == "6 of 18 clips"


def test_the_stores_page(browser, find, store, tmp_path):
    run("featurize", "inspect", store, "--html", tmp_path / "store.html")
    browser.get((tmp_path / "store.html").as_uri())
    assert "5 of 5" in find("#coverage")[0].text and "<i>empty: the file is empty" in find("#failures")[0].text
    assert HTML in find("article")[0].text and find("#durations .bar")
    assert len(find("img.map")) == 12 and all(image.get_property("naturalWidth") for image in find("img"))
