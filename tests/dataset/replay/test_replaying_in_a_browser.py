import json
import tarfile
import time
import zipfile
from itertools import product
from pathlib import Path

import pytest

from crawl_pipeline.dataset.export import wacz
from crawl_pipeline.demo.answers import page, redirect, reply
from tests.dataset.export.commands import chunked, gzipped, output, tagged
from tests.dataset.replay.replaywebpage import fetched, replaying_frame
from tests.formats import sample
from tests.trial import Trial
from tests.web import Web

pytestmark = pytest.mark.services

TIDES = b"<p>" + b"Sent in several chunks. " * 5
HOME = """<!doctype html><title>Harbour</title><link rel="stylesheet" href="/site.css"><h1>Wave {}</h1>
<img src="http://cdn.test/boat.svg?size=2&a=1"><img srcset="/gull.svg 1x"><img src="/moved.svg"><img src="/also.svg">
<a href="/tides">Tides</a><a href="/about">About</a><a href="/gate">Gate</a>
<p><img id="late" data-lazy-src="/late.svg"><svg><use id="icon" xlink:href="/sprite.svg#anchor"/></svg>
<script src="/site.js"></script><script type="module" src="/main.js"></script>"""
SPRITE = """<svg xmlns="http://www.w3.org/2000/svg"><rect id="anchor" width="66" height="9"/></svg>"""
#: Their sort keys in ReplayWeb.page are not those in pywb.
ODD_PATHS = ["/news/", "/news-1", "/news-2", "/f/https%3A%2F%2Fz", "/f/b", "/f/c", "/f/https+", "/q?b=1&a-b=2&a=%2C"]

APP_PAGES = ["http://app.test/", "http://app.test/winter"]
APP = """<!doctype html><title>Timetable</title><div id="app"></div><script type="module" src="/main.js"></script>"""
MAIN = """import { heading } from "./heading.js";
const [{ picture }, ferries] = await Promise.all([import("./late.js"), fetch("/api/ferries").then(got => got.json())]);
document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href: "/late.css" }));
const request = new XMLHttpRequest();
request.open("GET", "http://api.test/weather?at=quay");
request.onload = () => {
    const image = new Image();
    image.onload = () => app.append(heading(`${ferries.next} in ${request.responseText}`), image);
    image.src = picture;
};
request.send();"""


def image(width, answer=reply):
    return answer(f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="9"/>', content_type="image/svg+xml")


def script(source, answer=reply):
    return answer(source, content_type="text/javascript")


def gate(hit):
    """Redirects to itself, to set a cookie."""
    return page("Let in") if "cookie" in hit.headers else redirect("/gate?set", set_cookie="in=1; Path=/gate")


def serve_harbour(web, number):
    routes = {
        "/": reply(HOME.format(number) + "".join(f'<a href="{path}"></a>' for path in ODD_PATHS)),
        "/tides": chunked(TIDES) if number == 1 else reply(TIDES),
        "/about": redirect("/about/", 301),
        "/about/": tagged('<!doctype html><link rel="stylesheet" href="/site.css"><h1>About</h1>'),
        "/gate": gate,
        "/gate?set": redirect("/gate"),
        "/site.css": tagged('@import "more.css"; body { background: url(sea.svg) }', content_type="text/css"),
        "/more.css": gzipped("h1 { color: rgb(1, 2, 3) }", content_type="text/css"),
        "/site.js": script("const late = document.querySelector('#late'); late.src = late.dataset.lazySrc"),
        "/main.js": script("import { word } from './lib/all.js'; document.body.dataset.word = word"),
        "/lib/all.js": script("export * from '../word.js'", tagged),
        "/word.js": script("export const word = 'ahoy'"),
        "/sprite.svg": tagged(SPRITE, content_type="image/svg+xml"),
        "/late.svg": image(55),
        "/gull.svg": image(22),
        "/sea.svg": image(22, tagged),
        "/moved.svg": redirect("http://cdn.test/shared.svg"),
        "/also.svg": redirect("http://cdn.test/shared.svg"),
    }
    web.site("a.test", routes | {path: page(f"At {path}") for path in ODD_PATHS})
    web.site("cdn.test", {"/boat.svg?size=2&a=1": image(11, tagged), "/shared.svg": image(30 + min(number, 2))})


@pytest.fixture(scope="module")
def harbour(tmp_path_factory):
    """Three waves. The last has originals in both others, and its records are of a later second than theirs."""
    with Web() as web:
        trial = Trial(tmp_path_factory.mktemp("harbour"), web, ["http://a.test/"])
        trial.configure(mode="site", requisites=True, revisit=True)
        for number in (1, 2, 3):
            serve_harbour(web, number)
            outcomes = trial.crawl(f"w{number}").table("outcomes")
            time.sleep(1)
    revisits = outcomes.drop_nulls("revisit_of")
    assert set(revisits["status"]) == {200, 304} and set(revisits["revisit_of"]) == {"w1", "w2"}
    return trial


@pytest.fixture(scope="module")
def application(chromium, tmp_path_factory):
    """Two waves of two pages that are empty until their scripts, which they share, have fetched what they show."""
    with Web() as web:
        trial = Trial(tmp_path_factory.mktemp("application"), web, APP_PAGES)
        trial.configure(render="auto", revisit=True, browser={"count": 1})
        heading = "export const heading = text => Object.assign(document.createElement('h1'), {textContent: text})"
        routes = {
            "/": tagged(APP),
            "/winter": reply(APP),
            "/late.css": tagged("h1 { color: rgb(1, 2, 3) }", content_type="text/css"),
            "/main.js": script(MAIN, tagged),
            "/heading.js": script(heading),
            "/late.js": script("export const picture = '/ferry' + '.svg'"),
            "/ferry.svg": image(44, tagged),
        }
        web.site("api.test", {"/weather?at=quay": reply("fog", access_control_allow_origin="*")})
        for number in (1, 2):
            ferries = reply(json.dumps({"next": f"Ferry {number}"}), content_type="application/json")
            web.site("app.test", routes | {"/api/ferries": ferries})
            wave = trial.crawl(f"w{number}")
            time.sleep(1)
    assert wave.row("http://app.test/")["status"] == 304
    assert "http://app.test/late.css" in wave.table("requests").filter("from_cache")["url"]
    return trial


def exported(trial, wave, folder):
    output("export", trial.file, "--wave", wave, "-o", package := folder / f"{wave}.wacz")
    return package


def time_of(url, package):
    """The time with which a click in the list of pages opens a URL."""
    pages = map(json.loads, zipfile.ZipFile(package).read("pages/pages.jsonl").splitlines()[1:])
    return "".join(filter(str.isdigit, next(page["ts"] for page in pages if page["url"] == url)))


def colour_of_heading(frame):
    return frame.evaluate("getComputedStyle(document.querySelector('h1')).color")


def follow(frame, link, path):
    frame.get_by_text(link).dispatch_event("click")
    frame.wait_for_url(f"**{path}")


def check_harbour(frame, number, *, runs_modules=True):
    assert (frame.inner_text("h1"), colour_of_heading(frame)) == (f"Wave {number}", "rgb(1, 2, 3)")
    shared = 30 + min(number, 2)
    widths = frame.evaluate("[...document.querySelectorAll('h1 ~ img')].map(image => image.naturalWidth)")
    assert widths == [11, 22, shared, shared]
    frame.wait_for_function("() => document.querySelector('#late').naturalWidth === 55")
    frame.wait_for_function("() => document.querySelector('#icon').getBBox().width === 66")
    if runs_modules:
        frame.wait_for_function("() => document.body.dataset.word === 'ahoy'")
    assert fetched(frame, "http://a.test/sea.svg")[:2] == (200, "image/svg+xml")
    assert TIDES.decode() in fetched(frame, "http://a.test/tides")[2]
    assert "Let in" in fetched(frame, "http://a.test/gate")[2]
    for path in ODD_PATHS:
        assert f"At {path}".replace("&", "&amp;") in fetched(frame, f"http://a.test{path}")[2]
    follow(frame, "About", "/about/")
    assert (frame.inner_text("h1"), colour_of_heading(frame)) == ("About", "rgb(1, 2, 3)")


def check_application(frame, number):
    assert frame.inner_text("#app h1") == f"Ferry {number} in fog"
    assert frame.evaluate("document.querySelector('#app img').naturalWidth") == 44
    frame.wait_for_function("() => getComputedStyle(document.querySelector('h1')).color === 'rgb(1, 2, 3)'")


@pytest.mark.parametrize("number", [1, 3])
def test_a_site_replays_styled_in_replaywebpage(harbour, viewer, tmp_path, number):
    package = exported(harbour, f"w{number}", tmp_path)
    check_harbour(viewer.show(package, "http://a.test/", time_of("http://a.test/", package)), number)
    unchanged = viewer.show(package, "http://a.test/about/", time_of("http://a.test/about/", package))
    assert colour_of_heading(unchanged) == "rgb(1, 2, 3)"


def test_so_does_one_with_zip64_fields_and_an_index_of_many_blocks(harbour, viewer, tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 3000)
    monkeypatch.setattr(wacz, "_LINES_PER_BLOCK", 1)
    package = exported(harbour, "w3", tmp_path)
    assert "At /news/" in viewer.show(package, "http://a.test/news/").inner_text("body")
    check_harbour(viewer.show(package, "http://a.test/"), 3)


def test_a_site_replays_styled_in_pywb(harbour, replay, browser):
    pywb = replay(harbour, "w1", "w3")
    for number in (1, 3):
        tab = browser.new_page()
        tab.set_default_timeout(120_000)
        tab.goto(f"{pywb.base_url}/w{number}/http://a.test/")
        check_harbour(tab.main_frame, number, runs_modules=False)


@pytest.mark.parametrize("number", [1, 2])
def test_what_scripts_loaded_replays_in_replaywebpage(application, viewer, tmp_path, number):
    package = exported(application, f"w{number}", tmp_path)
    for url in APP_PAGES:
        check_application(viewer.show(package, url, time_of(url, package)), number)


def test_what_scripts_loaded_replays_in_pywb(application, replay, browser):
    pywb = replay(application, "w1", "w2", config="client_side_replay: true")
    for number, url in product((1, 2), APP_PAGES):
        tab = browser.new_page()
        tab.set_default_timeout(120_000)
        tab.goto(f"{pywb.base_url}/w{number}/{url}")
        check_application(replaying_frame(tab), number)


@pytest.fixture
def begun_by_release_1(web, study):
    sample.populate(web)
    trial = study(sample.SEEDS, **sample.SETTINGS)
    with tarfile.open(Path(sample.__file__).with_name("version-1.tar.gz")) as archive:
        archive.extractall(trial.folder, filter="data")
    trial.crawl("halfway")
    return trial


def test_the_waves_of_an_earlier_release_replay_in_replaywebpage(begun_by_release_1, viewer, tmp_path):
    for wave in ("finished", "halfway"):
        frame = viewer.show(exported(begun_by_release_1, wave, tmp_path), "http://a.test/")
        assert "The first page" in frame.inner_text("body")
        follow(frame, "/old", "/new")
        assert "Moved here" in frame.inner_text("body")
