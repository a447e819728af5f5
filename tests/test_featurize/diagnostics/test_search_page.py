"""The page of `featurize search --html`, in a browser."""

import base64
import functools
import http.server
import threading

import cv2
import numpy as np
import pytest
from browsing import HTML, open_page, overflowing
from making import ffmpeg, run

import featurize
from featurize.diagnostics.search_page import clock_time
from test_featurize.files.fixtures import own_cache  # noqa: F401
from test_featurize.retrieval.planting import put

NAME = '<img src=x onerror=document.title=666> "#1?'
RED_THEN_BLUE = "-f lavfi -i color=red:64x48:4:8[a];color=blue:64x48:4:8[b];[a][b]concat -pix_fmt yuv420p"


@pytest.mark.needs("chromium", "chromedriver", "ffmpeg")
@pytest.mark.usefixtures("own_cache", "width")
def test_the_page_shows_and_plays_each_moment(tmp_path, browser, find):
    video = ffmpeg(RED_THEN_BLUE, tmp_path / f"{NAME}.webm")
    lines = {NAME: ["red", "red", "red", HTML], "lost": [HTML], "script": [HTML]}
    store = put(tmp_path / "s", "words", lines, seconds=2)
    clips = [featurize.Clip(NAME, video, start=4), featurize.Clip("script", "javascript://%0Adocument.title=666")]
    featurize.Store(store).add_clips(clips)
    run("featurize", "search", store, HTML, "--html", tmp_path / "page.html")

    open_page(browser, tmp_path / "page.html")
    assert overflowing(browser) == []
    assert [element.text for element in find("h2, .line")] == [HTML] * 4
    assert [element.text for element in find("h3")] == [f"1. {NAME}", "2. lost", "3. script"]
    assert browser.title == f"Search: {HTML}" and find(".video")[0].text == str(video)
    frames = find("img")
    assert len(frames) == 5 and all(frame.get_property("naturalWidth") for frame in frames)
    for frame in frames:
        jpeg = base64.b64decode(frame.get_attribute("src").partition(",")[2])
        assert cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).mean((0, 1)).argmax() == 0  # blue

    assert ["because" in note.text for note in find(".no-link")] == [True, True]

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        browser.get(f"http://127.0.0.1:{server.server_port}/page.html")
        server.shutdown()
    assert find("a") == [] and "may not open local files" in find(".no-link")[0].text

    open_page(browser, tmp_path / "page.html")
    (link,) = find("a")
    link.click()
    first_second = """
        const [done] = arguments, video = document.querySelector("video");
        const look = () => video.readyState > 1 ? done(video.currentTime) : setTimeout(look, 20);
        look();
    """
    assert 10 <= browser.execute_async_script(first_second) <= 16
    assert browser.current_url.endswith("#t=10.000")


def test_clock_time():
    assert [clock_time(seconds) for seconds in (0, 59.96, 3723.04)] == ["0:00.0", "1:00.0", "1:02:03.0"]
