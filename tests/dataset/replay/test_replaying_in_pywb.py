import gzip
import json
import random

import pytest

from crawl_pipeline.archive.cdxj import surt
from crawl_pipeline.demo.answers import in_turn, page, redirect, reply
from crawl_pipeline.policy.urls import InvalidUrl, parse
from tests.dataset.export.commands import chunked, gzipped
from tests.dataset.removal import studies

pytestmark = pytest.mark.services

LONG = b"<p>" + b"Sent in several chunks. " * 5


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


def test_a_wave_replays_after_a_site_has_been_forgotten_and_its_originals_wave_deleted(web, study, replay):
    trial = studies.crawled(study, web, ("w1", "w2"))
    studies.delete(trial, "w1")
    studies.forget(trial, "owner.test")
    pywb = replay(trial, "w2")
    assert "a tagged page" in pywb.get("/w2/2099id_/http://kept.test/tagged", follow_redirects=True).text
    assert pywb.get("/w2/2099id_/http://owner.test/").status_code == 404
