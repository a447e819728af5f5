"""The HTML reports, in Chromium."""

import pytest
from browsing import HTML
from making import run

pytestmark = pytest.mark.needs("chromium", "chromedriver")


def test_the_stores_page(browser, find, hostile_store, tmp_path):
    run("featurize", "inspect", hostile_store, "--html", tmp_path / "store.html")
    browser.get((tmp_path / "store.html").as_uri())
    assert "5 of 5" in find("#coverage")[0].text and "<i>empty: the file is empty" in find("#failures")[0].text
    assert HTML in find("article")[0].text and find("#durations .bar")
    assert len(find("img.map")) == 12 and all(image.get_property("naturalWidth") for image in find("img"))
