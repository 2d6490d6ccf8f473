"""The studio as a user meets it: a command, a played board, and a real browser."""

import http.client
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

from edge_ml.data import read_recordings
from studio.project import Project
from tests.studio.board import GESTURES, RATE, Board, running, until
from tests.studio.test_project import write

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=window.ran=1>"
CHART = "const host = document.querySelector('.plot'), chart = host && getElement(host)?.chart;"
SWINGS = f"""{CHART} return chart?.data.slice(1).map((lane, at) => {{
    const last = lane.slice(-30), [low, high] = JSON.parse(host.dataset.marks).lanes[at][1].split(" to ");
    return (Math.max(...last) - Math.min(...last)) * (high - low) > 1;
}})"""
"""Says of each channel whether it swings at the end of the live plot."""
FIND = """const all = document.evaluate(arguments[0], document, null, XPathResult.ORDERED_NODE_SNAPSHOT_TYPE);
const found = Array.from({length: all.snapshotLength}, (_, at) => all.snapshotItem(at))
    .find((each) => each.checkVisibility({opacityProperty: true, visibilityProperty: true}));"""
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # NiceGUI would act otherwise


class Page:
    def __init__(self, browser, address):
        self.browser = browser
        browser.set_window_size(1280, 860)
        browser.get(address)
        self.sees(".source", "channels at")

    def text(self, selector):
        return self.browser.execute_script("return document.querySelector(arguments[0])?.innerText ?? ''", selector)

    def sees(self, selector, text):
        until(lambda: text in self.text(selector))

    def element(self, path):
        return until(lambda: self.browser.execute_script(f"{FIND} return found", path))

    def click(self, text, within="*"):
        """Finds and clicks in one step, as the page may draw a row anew between two."""
        path = f"//{within}//*[text()='{text}']"
        until(lambda: self.browser.execute_script(f"{FIND} found?.click(); return Boolean(found)", path))

    def tab(self, name, sign):
        self.click(name, "*[@role='tab']")
        self.sees(".q-tab-panels", sign)

    def fill(self, title, text):
        field = self.element(f"//input[@aria-label='{title}']")
        field.send_keys(Keys.CONTROL, "a")
        field.send_keys(text, Keys.ENTER)

    def press(self, key):
        ActionChains(self.browser).send_keys(key).perform()


def labels_in(folder):
    return [line.split(",")[3] for line in (folder / "labels.csv").read_text().splitlines()[1:]]


def play(page, board, gesture):
    """Returns once the page shows the gesture, however late the studio is."""
    board.gesture = gesture
    wanted = [each == gesture for each in GESTURES]
    until(lambda: page.browser.execute_script(SWINGS) == wanted)


def test_three_gestures_are_recorded_corrected_trained_and_answered_live(tmp_path, browser, command):
    folder = tmp_path / "project"
    with Board() as board, running(tmp_path, "--port", board.device) as (_, address):
        page = Page(browser, address)
        page.fill("Seconds", "2")
        played = [gesture for gesture in GESTURES for _ in range(3)]
        typed = [*played[:-1], "wave"]
        for number, (gesture, label) in enumerate(zip(played, typed, strict=True), 1):
            play(page, board, gesture)
            page.fill("Label", label)
            page.press("r")
            page.sees(".classes", f"{label}\n{typed[:number].count(label)} take")
        assert labels_in(folder) == typed

        page.tab("Label", "Propose takes")
        page.click("take-0009", "tbody")
        page.sees(".q-select", "take-0009")
        page.press("3")
        until(lambda: labels_in(folder) == played)

        page.tab("Check", "Disputed takes")
        page.click("Model (else searched)")
        page.click("linear", "*[@role='option']")
        page.sees(".command", "--model linear")
        shown = page.text(".command")
        page.click("Train", "button")
        page.sees(".outcome", "The ")
        assert page.text(".outcome") == "The model is ready to try.", page.text(".output")

        page.tab("Try", "A mistake?")
        for gesture in GESTURES:
            board.gesture = gesture
            page.sees(".answer", gesture)
        page.press("3")
        page.press("k")
        until(lambda: labels_in(folder) == [*played, "twist"])
        page.press("u")
        until(lambda: labels_in(folder) == [*played, ""])
        loaded = browser.execute_script("return performance.getEntriesByType('resource').map((each) => each.name)")
        assert {urlsplit(each).netloc for each in loaded} == {urlsplit(address).netloc}
        assert not [each for each in browser.get_log("browser") if "Content Security Policy" in each["message"]]
        browser.get("about:blank")

    assert {path.name for path in tmp_path.iterdir()} == {"project", "stderr.txt"}
    assert {path.name for path in folder.iterdir()} == {"labels.csv", "model.edgeml", "recordings"}
    (folder / "recordings/take-0010.csv").unlink()
    from_the_page = (folder / "model.edgeml").read_bytes()
    command(*shown.split()[1:])
    assert (folder / "model.edgeml").read_bytes() == from_the_page


def test_a_killed_studio_has_written_all_but_a_second_of_what_it_showed(tmp_path, browser):
    with Board() as board, running(tmp_path, "--port", board.device) as (process, address):
        page = Page(browser, address)
        page.fill("Label", "wave")
        page.press("r")

        def seconds_shown():
            _, has_time, rest = page.text(".q-tab-panels").partition("Stop (R) · ")
            return float(rest.split()[0]) if has_time else 0

        until(lambda: seconds_shown() >= 2)
        seconds = seconds_shown()
        process.kill()
        browser.get("about:blank")
    found = read_recordings(tmp_path / "project")
    assert len(found.values) >= round((seconds - 0.05) * RATE)
    assert set(found.answers["label"]) == {"wave"}


def test_a_dragged_range_is_marked_and_names_stay_text(tmp_path, browser):
    write(tmp_path / "project" / f"{MARKUP}.csv", 1000)
    with running(tmp_path) as (_, address):
        page = Page(browser, address)
        page.tab("Label", MARKUP)
        last_shown = f"{CHART} return chart?.scales.x.max"
        until(lambda: browser.execute_script(last_shown) == 9.99)
        plot = page.element("//*[@class='u-over']")
        ActionChains(browser).scroll_from_origin(ScrollOrigin.from_element(plot), 0, -208).perform()
        until(lambda: browser.execute_script(last_shown) < 8)
        quarter = plot.size["width"] // 4
        ActionChains(browser).move_to_element(plot).click_and_hold().move_by_offset(quarter, 0).release().perform()
        page.sees(".chosen", "Range from")
        page.fill("Label", MARKUP)
        page.sees(".takes", f"{MARKUP}\t{MARKUP}")
        page.sees(".q-chip", MARKUP)
        page.tab("Record", f"More takes of {MARKUP}")
        assert browser.execute_script("return [window.ran, document.querySelector('img[src=x]')]") == [None, None]
        browser.get("about:blank")
    (take,) = Project(tmp_path / "project").takes
    assert (take.first, take.end) == pytest.approx((500, 625), abs=4)


def test_only_its_own_page_is_answered_and_no_file_is_served(tmp_path):
    write(tmp_path / "project/own.csv")
    with running(tmp_path) as (_, address):
        port = urlsplit(address).port

        def status(path="/", **headers):
            with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as client:
                client.request("GET", path, headers=headers)
                return client.getresponse().status

        channel = "/_nicegui_ws/socket.io/?EIO=4&transport="
        for path, usual, good in (
            ("/", {}, 200),
            (channel + "polling", {}, 200),
            (channel + "websocket", UPGRADE, 101),
        ):
            assert status(path, **usual, Origin=address) == good
            assert status(path, **usual, Host=f"localhost:{port}") == good
            assert status(path, **usual, Host=f"other.invalid:{port}") == 403
            for origin in ("http://other.invalid", "null", f"http://127.0.0.1:{port + 1}"):
                assert status(path, **usual, Origin=origin) == 403
        from nicegui import __version__

        climb = f"/_nicegui/{__version__}/static/" + "../" * 20
        for path in ("/own.csv", "/../stderr.txt", "/project/own.csv", f"{climb}{tmp_path}/stderr.txt"):
            assert status(path) == 404


def test_a_port_that_is_taken_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        words = [sys.executable, "-m", "edge_ml", "studio", tmp_path, "--listen", str(port)]
        done = subprocess.run(words, capture_output=True, text=True, timeout=240)
    assert (done.returncode, f"Cannot listen on port {port}" in done.stderr) == (2, True)
