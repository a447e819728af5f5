"""Fixtures for the tests that open a page in Chromium."""

import os
import shutil

import pytest
from making import extract, write_videos

HTML = "</script><img src=x onerror=document.title=666> & <b>"


@pytest.fixture(scope="session")
def browser():
    from selenium import webdriver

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
def hostile_store(tmp_path, pipeline):
    videos = write_videos(tmp_path / "videos", 6, frames=16)
    (videos / "<i>empty.mp4").touch()
    rows = "".join(f"v00{n},w{n} {HTML},{'val' if n == 5 else 'train'}\n" for n in range(6))
    (videos / "captions.csv").write_text("video,caption,split\n" + rows)
    extract(videos, "--pipeline", pipeline, "--out", tmp_path / "s", status=1)
    return tmp_path / "s"
