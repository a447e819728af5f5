"""The server's page, in Chromium."""

import pytest
from browsing import HTML, overflowing
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

import featurize
from test_featurize.retrieval.planting import noise, put
from test_featurize.server.conftest import ODD, PIPELINE, until

pytestmark = pytest.mark.needs("chromium", "chromedriver")


class Page:
    def __init__(self, browser):
        self.browser = browser

    def run(self, script, *arguments):
        return self.browser.execute_script(f"return {script}", *arguments)

    def texts(self, selector):
        """Of what is shown."""
        return self.run(
            "[...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.textContent)",
            selector,
        )

    def shows(self, selector, text):
        return until(lambda: any(text in shown for shown in self.texts(selector)))

    def has_decisions(self, *wanted):
        return until(
            lambda: tuple(self.run("[...document.querySelectorAll('.item')].map(e => e.dataset.decision)")) == wanted
        )

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def click(self, selector, number=0):
        target = until(lambda: self.browser.find_elements("css selector", selector))[number]
        self.run("arguments[0].scrollIntoView({block: 'center'})", target)
        target.click()

    def played_colour(self):
        script = """(video => {
            if (!video || video.readyState < 2 || video.seeking) return null;
            const canvas = document.createElement("canvas").getContext("2d");
            canvas.drawImage(video, 0, 0);
            const rgb = [...canvas.getImageData(9, 9, 1, 1).data].slice(0, 3);
            return Math.max(...rgb) > 100 && "rgb"[rgb.indexOf(Math.max(...rgb))];
        })(document.querySelector("video"))"""
        return until(lambda: self.run(script))


@pytest.fixture
def page(browser):
    yield Page(browser)
    assert browser.title != "666"
    browser.get("about:blank")
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


def test_search_play_and_judge_by_keyboard(archive, serve, page, browser, width):
    with serve(archive) as client:
        browser.get(client.address)
        page.shows("#count", "7 shots")
        assert "token" not in browser.current_url and "Video missing" in page.texts(".thumbnail")[-1]
        assert [part for part in overflowing(browser) if not part.startswith("<h3")] == []
        page.press(Keys.RIGHT, "k", "d", "d")
        page.has_decisions("keep", "drop", "drop", "", "", "", "")
        page.press("z")
        page.has_decisions("keep", "drop", "", "", "", "", "")

        page.press("/", "storm", Keys.ENTER)
        page.shows(".why", "a storm")
        page.press(Keys.RIGHT, Keys.ENTER)
        assert page.played_colour() == "g"
        page.shows("#judged", "Shot 2 of 3")
        page.press("c", HTML, Keys.ENTER)
        page.shows("#judged .captions", HTML)
        browser.refresh()
        page.shows("#timeline .cue", HTML)
        assert page.played_colour() == "g" and page.run("document.documentElement.scrollWidth") <= width
        browser.back()
        until(lambda: not page.texts("#viewer"))
        browser.back()
        page.shows("#count", "7 shots")
    assert featurize.open_store(archive).decisions().of("film", 4, 8).captions == (HTML,)


def test_undo_does_not_make_an_inherited_verdict_a_shots_own(archive, serve, page, browser):
    with serve(archive) as client:
        client.api("decisions", json={"id": "film", "decision": "drop"})
        browser.get(f"{client.address}&name=film")
        page.has_decisions("drop", "drop", "drop")
        page.press(Keys.RIGHT, "k")
        page.has_decisions("keep", "drop", "drop")
        page.press("z")
        page.has_decisions("drop", "drop", "drop")
        client.api("decisions", json={"id": "film", "decision": None})
        page.has_decisions("", "", "")


def test_odd_and_missing_videos_by_mouse(archive, serve, page, browser):
    with serve(archive) as client:
        browser.get(client.address)
        page.click(".thumbnail", 5)
        assert page.played_colour() == "b" and page.texts("#viewer h2") == [ODD]
        page.shows(".said", HTML)
        page.click("#close")
        page.click(".thumbnail", 6)
        page.shows("#unplayed", "The video is missing")
        page.click("#judged .similar")
        page.shows("#subject", "Like lost")
        page.click("#show-clips")
        page.shows(".item .caption", HTML)
        page.click("#show-duplicates")
        page.shows(".group h2", "2 copies, in the splits")


def test_filters_a_picture_and_the_manifest(archive, serve, page, browser, tmp_path):
    def field(name):
        return browser.find_element("css selector", f"#filters [name={name}]")

    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    with serve(archive) as client:
        browser.get(f"{client.address}&decision=keep")
        page.shows("#message", "Nothing matches")
        page.run("document.querySelector('main').classList.add('with-filters')")
        Select(field("decision")).select_by_value("none")
        Select(field("sort")).select_by_value("duration")
        field("min").send_keys("5", Keys.ENTER)
        page.shows("#count", "2 shots")
        field("name").send_keys("FIL", Keys.ENTER)
        page.shows("#count", "1 shot")
        page.click("#save")
        until((tmp_path / "selection.jsonl").exists)
        assert [clip.id for clip in featurize.read_manifest(tmp_path / "selection.jsonl")] == ["film_8_16"]
        field("where").send_keys("duraton > 1", Keys.ENTER)
        page.shows("#message", "Did you mean 'duration'")

        browser.get(f"{client.base}/?per=clip&name=three")
        page.shows("#count", "1 clip")
        (tmp_path / "green.jpg").write_bytes(client.api("thumbnail", id="film", at=5))
        browser.find_element("id", "picture").send_keys(str(tmp_path / "green.jpg"))
        until(lambda: page.texts(".why") and page.texts(".facts")[0].startswith("0:04.0 to 0:08.0"))


def test_two_tabs_a_running_extraction_and_a_restart(archive, serve, page, browser, videos):
    with serve(archive) as client:
        browser.get(f"{client.address}&per=clip")
        page.shows("#count", "3 clips")
        first_tab = browser.current_window_handle
        browser.switch_to.new_window("tab")
        browser.get(f"{client.base}/?per=clip")
        page.click(".item .drop", 1)
        page.has_decisions("", "drop", "")
        browser.close()
        browser.switch_to.window(first_tab)
        page.has_decisions("", "drop", "")

        # An extraction lists its clips, and then commits one after another.
        arriving = [featurize.Clip(name, videos[0], start=1) for name in ("new", "waiting")]
        featurize.Store(archive).add_clips(arriving)
        page.click(".item .keep")
        featurize.extract(arriving[:1], archive, PIPELINE, workers=0)
        until(lambda: client.api("status")["features"]["cells"] == 4)
        assert "new" in [hit["id"] for hit in client.api("items", like="film")["items"]]
        page.shows("#changed", "The store has changed")
        page.click("#refresh")
        page.has_decisions("keep", "drop", "", "", "")
    page.click(".item .drop")
    page.shows("#toast", "Not saved")
    with serve(archive, client.port) as client:
        page.shows("#offline", "token")
        browser.get(f"{client.address}&per=clip")
        page.has_decisions("keep", "drop", "", "", "")


def test_going_through_the_undecided_skips_none(own_cache, serve, page, browser, tmp_path):
    store = put(tmp_path / "many", "f", {f"c{number:02}": noise(number, 2, 2) for number in range(30)})
    with serve(store) as client:
        browser.get(f"{client.address}&decision=none")
        page.shows("#count", "30 clips")
        page.run("document.querySelectorAll('.thumbnail')[22].focus()")
        # The third key comes while the next cards are loading, and must not change the last card again.
        page.run(
            "[...'kkd'].forEach(key => document.body.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true})))"
        )
        page.shows("#count", "28 clips")
        assert page.texts(".chosen h3") == ["c24"]
        page.click("#next")
        until(lambda: page.texts(".item h3") == ["c26", "c27", "c28", "c29"])
        browser.get(f"{client.base}/?like=c00")
        page.shows(".keep", "Keep clip")
        assert overflowing(browser) == []
    decisions = featurize.open_store(store).decisions()
    assert {name: decisions.of(name).verdict for name in decisions.ids} == {"c22": "keep", "c23": "keep"}


def test_a_read_only_store_says_so(archive, serve, page, browser, tmp_path):
    featurize.pack(archive, tmp_path / "s.zip")
    with serve(tmp_path / "s.zip") as client:
        browser.get(client.address)
        page.shows("#read-only", "read-only")
        assert until(lambda: page.run("document.querySelector('.keep')?.disabled"))
        assert "read-only" in client.api("decisions", 400, {"id": "film", "decision": "keep"})["error"]
