import asyncio
import re
import socket
import threading
from contextlib import ExitStack, suppress
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from crawl_pipeline.demo.answers import in_turn, page, reply
from crawl_pipeline.monitor.links import VIEWER_PORT
from tests.runner.ui.conftest import Served
from tests.viewer.scene import HOSTILE, article, viewing

pytestmark = pytest.mark.services


@pytest.fixture
def live_web():
    """Where every name leads in the browser. It accepts nothing, so a connection waits here to be seen."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(1.5)  # longer than the hostile page waits to refresh
        yield listener


@pytest.fixture
def tab(chromium, live_web):
    rules = f"MAP *.test 127.0.0.1:{live_web.getsockname()[1]}, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[f"--host-resolver-rules={rules}"])
        tab = browser.new_context(viewport={"width": 1400, "height": 1000}).new_page()
        tab.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        yield tab
        browser.close()


def capture(viewer, view, path=""):
    return f"{viewer.address}/trial/waves/w1/capture/{view}?{urlencode({'url': f'http://hostile.test/{path}'})}"


def test_left_to_itself_the_hostile_page_runs_its_script_and_reaches_the_web(tab, live_web):
    tab.set_content(re.sub(r"<link rel=.stylesheet.*?>|@import.*?;|<script src.*", "", HOSTILE), wait_until="commit")
    expect(tab.locator("#verdict")).to_have_text("ran")
    live_web.settimeout(60)
    live_web.accept()[0].close()


@pytest.mark.parametrize("view", ["page", "framed"])
def test_a_hostile_capture_runs_no_script_and_makes_no_request(viewer, tab, live_web, view):
    answered, downloads = [], []
    tab.on("response", lambda response: answered.append(response.url))
    tab.on("download", lambda download: downloads.append(download))
    tab.goto(capture(viewer, view))
    frame = tab.frames[-1]
    for name in ("link", "blank", "top", "download", "script", "submit"):
        frame.click(f"#{name}")
    with pytest.raises(TimeoutError):
        live_web.accept()
    assert frame.inner_text("#verdict") == "harmless" and frame.evaluate("origin") == "null"
    assert frame.evaluate("[getComputedStyle(verdict).color, own.naturalWidth]") == ["rgb(1, 2, 3)", 1]
    assert tab.url.rstrip("#") == capture(viewer, view) and len(tab.context.pages) == 1
    assert len([url for url in answered if "favicon" not in url]) == len(tab.frames)
    assert downloads == tab.context.cookies() == []


def test_nor_does_any_view_of_svg_xml_or_a_body_without_a_type(viewer, tab, live_web):
    for path in ("picture", "data", "untyped"):
        for view in ("text", "source", "headers", "page", "framed"):
            tab.goto(capture(viewer, view, path))
    with pytest.raises(TimeoutError):
        live_web.accept()
    assert tab.inner_text("#verdict") == "harmless"


def test_a_rendered_page_has_its_screenshot_and_is_shown_as_the_browser_left_it(web, study, tab):
    web.site("app.test", {"/": reply("<p id=app></p><script>app.textContent = 'Made by a script'</script>")})
    trial = study(["http://app.test/"], render="always", browser={"screenshot": True})
    trial.run()
    with viewing(trial.file) as viewer:
        tab.goto(f"{viewer.address}/trial/sites/app.test")
        tab.get_by_role("link", name="Screenshot").click()
        expect(tab.locator("img.screenshot")).not_to_have_js_property("naturalWidth", 0)
        tab.get_by_role("link", name="Page", exact=True).click()
        expect(tab.frame_locator("iframe").locator("#app")).to_have_text("Made by a script")


@pytest.fixture
def second_wave(web, study):
    """The UI of a study with one wave, while the viewer's usual port is taken. The next wave waits for the event."""
    go_on = threading.Event()

    async def held_up(hit):
        while not go_on.is_set():
            await asyncio.sleep(0.1)
        return page("At last")

    web.site("slow.test", {"/": in_turn(page("At last"), held_up)})
    web.site("shop.test", {"/": in_turn(page("Open"), reply(status=410))})
    web.site("news.test", {"/": in_turn(article("The ferry leaves at nine"), article("The ferry leaves at ten"))})
    trial = study([f"http://{name}.test/" for name in ("slow", "shop", "news")], fetch={"timeout": "5m"})
    trial.crawl("w1")
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(socket.create_server(("127.0.0.1", VIEWER_PORT)))
        yield Served(trial, stack), go_on
        go_on.set()


def test_dagsters_links_lead_to_each_kind_of_page(second_wave, tab):
    ui, go_on = second_wave
    viewer = re.search(r"The viewer is at (\S+)", ui.log.read_text())[1]
    assert "trial_start_wave starts a wave, and trial_pilot a pilot" in ui.log.read_text()

    def follow(address):
        with tab.context.expect_page() as opened:
            tab.locator(f'a[href="{viewer}/trial/{address}"]').first.click()
        opened.value.set_default_timeout(120_000)
        return opened.value

    def click(shown, name):
        shown.get_by_role("link", name=name, exact=True).first.click()

    tab.goto(f"{ui.url}/locations/crawl-pipeline/jobs/trial_start_wave/playground")
    tab.locator(".CodeMirror", has_text="start_wave").first.click()
    tab.keyboard.press("ControlOrMeta+a")
    tab.keyboard.insert_text("ops: {start_wave: {config: {wave: w2}}}")
    tab.wait_for_function("() => JSON.stringify(localStorage).includes('wave: w2')")
    tab.get_by_role("button", name="Launch Run").click()
    wave = follow("waves/w2/")
    wave.get_by_text("2 of 3 URLs").wait_for()
    go_on.set()
    wave.get_by_text("Changes since w1").wait_for()
    wave.close()
    ui.wait_until(lambda: ("w2", "SUCCESS") in ui.runs("trial_report"))

    tab.goto(f"{ui.url}/assets/trial/attrition_report?view=partitions&partition=w2")
    report = follow("waves/w2/")
    report.locator("td a[href*='reason=http_410']").first.click()
    with report.expect_download() as download:
        click(report, "Download as CSV")
    assert "http://shop.test/" in download.value.path().read_text()
    click(report, "http://shop.test/")
    expect(report.get_by_text("status 410 Gone")).to_be_visible()
    report.get_by_role("searchbox").fill("new")
    report.keyboard.press("Enter")
    click(report, "news.test")
    click(report, "Page")
    expect(report.frame_locator("iframe").get_by_text("The ferry leaves at ten")).to_be_visible()
    click(report, "Source")
    expect(report.locator("pre")).to_contain_text("<main>")
    click(report, "Studies")
    click(report, "trial")
    expect(report.get_by_role("button", name="Compare")).to_be_visible()
    report.close()

    tab.goto(f"{ui.url}/assets/trial/wave_comparison?view=partitions&partition=w2")
    changes = follow("changes/w1/w2")
    click(changes, "text changed")
    expect(changes.locator(".prose ins")).to_have_text("ten")
    changes.close()
    click(tab, "shop.test")
    expect(tab.get_by_text("status 410 Gone")).to_be_visible()
