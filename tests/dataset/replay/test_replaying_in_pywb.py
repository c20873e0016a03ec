import gzip
import json
import random

import pytest

from crawl_pipeline.archive.cdxj import surt
from crawl_pipeline.demo.answers import in_turn, page, redirect, reply
from crawl_pipeline.policy.urls import InvalidUrl, parse
from tests.dataset.export.commands import chunked, gzipped, tagged

pytestmark = pytest.mark.services

LONG = b"<p>" + b"Sent in several chunks. " * 5
IMAGE = '<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="9"><rect width="9" height="9"/></svg>'
HOME = """<!doctype html><title>Harbour</title><link rel="stylesheet" href="/site.css">
<h1>Wave {}</h1><img src="http://cdn.test/boat.svg?size=2&a=1"><img srcset="/gull.svg 1x">
<a href="/tides">Tides</a><script src="/site.js"></script>"""


def test_responses_replay_as_they_were_sent(web, study, replay):
    routes = {
        "/plain": page("Plain"),
        "/gzip": gzipped("<p>Compressed"),
        "/chunked": chunked(LONG),
        "/both": chunked(gzip.compress(LONG), "Content-Encoding: gzip\r\n"),
        "/Search?q=Caf%C3%A9+au+lait&a=1": page("Found"),
        "/old": redirect("/plain", 301),
        "/flaky": in_turn(reply("Busy", 503), page("Recovered")),
    }
    web.site("www.a.test", routes)
    trial = study([f"http://www.a.test{path}" for path in routes], retry={"attempts": 2}, shards=2)
    wave = trial.crawl()
    web.close()
    pywb = replay(trial, "w1")
    for path in routes:
        url = f"http://www.a.test{path}"
        assert pywb.get(f"/w1/2000id_/{wave.row(url)['final_url']}").content == wave.body(url), path
        rewritten = pywb.get(f"/w1/{url}", follow_redirects=True)
        assert rewritten.status_code == 200 and wave.body(url).rpartition(b"<p>")[2] in rewritten.content, path


def test_a_site_replays_styled_in_a_browser_from_either_wave_alone(web, study, replay, chromium):
    from playwright.sync_api import sync_playwright

    def serve(number, tides):
        style = '@import "more.css"; body { background: url(sea.svg) }'
        routes = {
            "/": reply(HOME.format(number)),
            "/tides": tides,
            "/site.css": tagged(style, content_type="text/css"),
            "/more.css": gzipped("h1 { color: rgb(1, 2, 3) }", content_type="text/css"),
            "/site.js": reply("document.body.dataset.ran = 'yes'", content_type="text/javascript"),
            "/gull.svg": reply(IMAGE.format(22), content_type="image/svg+xml"),
            "/sea.svg": tagged(IMAGE.format(33), content_type="image/svg+xml"),
        }
        web.site("a.test", routes)
        web.site("cdn.test", {"/boat.svg?size=2&a=1": tagged(IMAGE.format(11), content_type="image/svg+xml")})

    trial = study(["http://a.test/"], mode="site", requisites=True, revisit=True)
    serve(1, chunked(LONG))
    trial.crawl("w1")
    serve(2, reply(LONG))
    revisits = trial.crawl("w2").table("outcomes").drop_nulls("revisit_of")
    assert revisits.height == 7 and set(revisits["status"]) == {200, 304}
    web.close()
    pywb = replay(trial, "w1", "w2")

    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-quic"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=flags) as browser:
        for number in (1, 2):
            tab, statuses = browser.new_page(), {}
            tab.set_default_timeout(120_000)
            tab.on("response", lambda got, seen=statuses: seen.update({got.url.rpartition("/")[2]: got.status}))
            tab.goto(f"{pywb.base_url}/w{number}/http://a.test/", wait_until="networkidle")
            assert tab.inner_text("h1") == f"Wave {number}"
            assert tab.evaluate("getComputedStyle(document.querySelector('h1')).color") == "rgb(1, 2, 3)"
            assert tab.evaluate("[...document.querySelectorAll('h1 ~ img')].map(i => i.naturalWidth)") == [11, 22]
            assert (tab.get_attribute("body", "data-ran"), statuses["sea.svg"]) == ("yes", 200)
            tab.get_by_text("Tides").dispatch_event("click")
            tab.wait_for_url("**/tides")
            assert tab.inner_text("body > p").strip() == LONG.decode().removeprefix("<p>").strip()


def odd_urls(count):
    hosts = ["a.test", "WWW.A.test", "www2.a.test", "www.www.a.test", "wwww.test", "www.test", "bücher.test", "a.test."]
    hosts += [
        "a..b.test",
        "_a.b-c.test",
        "127.0.0.1",
        "[::1]",
        "[::ffff:127.0.0.1]",
        "localhost",
        "a$b.test",
        "1a.test",
    ]
    pieces = [*"/////??&&==;:@+,!$'()*[]|^~ \"<>{}`\\%aB1.-_é字", "..", "/./", "/../", "//", "%2F", "%2f", "%2e", "%25"]
    pieces += ["%2541", "%20", "%23", "%3F", "%26", "%3D", "%00", "%0A", "%7E", "%FF", "%C3%A9", "index.html", "a.aspx"]
    pieces += [f"{name}={'aB1f' * 8}" for name in ("jsessionid", ";jsessionid", "PHPSESSID", "sid")]
    pieces += [f"/(S({'a1' * 12}))/", f"/({'a1' * 12})/", f"ASPSESSIONID{'A' * 8}={'B' * 24}", "CFID=1&CFTOKEN=2"]
    chance = random.Random(0)
    for _ in range(count):
        origin = "".join(map(chance.choice, (["http://", "https://"], hosts, ["", "", ":80", ":443", ":81"])))
        try:
            yield parse(f"{origin}/{''.join(chance.choices(pieces, k=chance.randrange(12)))}")
        except InvalidUrl:
            continue


def test_sort_keys_are_those_that_pywb_looks_up(tool, tmp_path):
    (script := tmp_path / "keys.py").write_text(
        "import json, sys\nfrom pywb.utils.canonicalize import canonicalize\n"
        "print(json.dumps([canonicalize(url) for url in json.load(sys.stdin)]))"
    )
    urls = list(odd_urls(20_000))
    keys = json.loads(tool(script, input=json.dumps([url.href for url in urls])))
    wrong = [(url.href, surt(url), key) for url, key in zip(urls, keys, strict=True) if surt(url) != key]
    assert len(urls) > 19_000 and sorted(wrong, key=lambda case: len(case[0]))[:10] == []
