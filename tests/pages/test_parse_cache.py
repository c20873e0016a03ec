"""The parse cache spares a second parse, and never changes a table."""

import gzip
import random

import pytest

from crawl_pipeline.crawl import visit
from crawl_pipeline.demo.answers import page, redirect, reply
from crawl_pipeline.pages import shard
from crawl_pipeline.parse.links import PageLinks
from crawl_pipeline.parse.text import Page
from crawl_pipeline.storage import parse_cache
from tests.trial import SHARD_STAGES, seed_list

PLAIN = {
    "/tides": reply(gzip.compress(b"<title>Tides</title><p>The sea rises.<img src=a.png>"), content_encoding="gzip"),
    "/latin": reply(b"<p>caf\xe9 <a href='/latin?utm_x=1'>x</a>", content_type="text/html; charset=latin1"),
    "/secret": reply("<p>Secret<a href=/tides>back</a>", x_robots_tag="noindex, nofollow, noai"),
}
OTHERS = {
    "/empty": reply("<img src=a.png>"),
    "/notes": reply("Notes", content_type="text/plain"),
    "/feed": reply("<rss><channel><item><title>Served as HTML</title></item></channel></rss>"),
    "/long": reply("<p>word" * 2000),
}
EVERY_PATH = {"/", *PLAIN, *OTHERS}


@pytest.fixture
def trial(web, study):
    home = page("Home", "/moved", "/latin", "/secret", *OTHERS)
    web.site("a.test", {"/": home, "/moved": redirect("/tides"), **PLAIN, **OTHERS})
    return study(["http://a.test/"], mode="site", text="fast", fetch={"max_body": "10kB", "strip_params": ["utm_*"]})


@pytest.fixture
def from_archive(monkeypatch):
    """The paths that `pages` has had to parse."""
    paths = set()

    def read(candidate, record, dom, rules, real=shard.read_candidate):
        paths.add(candidate.url.removeprefix("http://a.test"))
        return real(candidate, record, dom, rules)

    monkeypatch.setattr(shard, "read_candidate", read)
    return paths


def extracted(wave):
    pages = wave.table("pages").drop("url_id", "fetched_at").sort("url")
    return pages.rows(), sorted(wave.table("links").rows()), wave.manifest.stages["pages"]


def scrambled(file):
    data = file.read_bytes()
    file.write_bytes(data[:4096] + random.Random(1).randbytes(len(data) - 4096))


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), scrambled], ids=["lost", "scrambled"])
def test_the_archive_alone_gives_the_same_tables(trial, from_archive, damage):
    quick = trial.crawl("w1")
    assert from_archive == set(OTHERS)

    context = trial.context()
    seed_list(context, "w2")
    for stage in SHARD_STAGES[:-1]:
        stage(context, "w2", 0)
    damage(context.machine.folder("w2", "shard-0") / "parse-cache.sqlite")
    assert extracted(trial.crawl("w2")) == extracted(quick)
    assert from_archive == EVERY_PATH


def test_it_stops_growing_at_its_limit(trial, from_archive, monkeypatch):
    monkeypatch.setattr(parse_cache, "MAX_BYTES", 1)
    assert trial.crawl().table("pages").height == len(EVERY_PATH) - 1
    assert from_archive == EVERY_PATH - {"/"}


def test_an_error_in_reading_text_does_not_touch_the_crawl(trial, from_archive, monkeypatch):
    monkeypatch.setattr(visit, "read_page", lambda *_: 1 / 0)
    outcome = trial.crawl().row("http://a.test/latin")
    assert (outcome["reason"], outcome["detail"]) == ("ok", None) and from_archive == EVERY_PATH


READ = Page("Title", "Text", "en", []), PageLinks([], None, False, False, False)


def test_an_entry_serves_only_its_own_capture_release_and_extractor(tmp_path, monkeypatch):
    kept = parse_cache.ParseCache(tmp_path, "fast")
    kept.put("http://a.test/", 1_800_000_000.1234567, *READ)
    assert kept.get("http://a.test/", 1_800_000_000.123457) == READ
    assert kept.get("http://a.test/", 1_800_000_000.124) is None
    assert kept.get("http://b.test/", 1_800_000_000.123457) is None
    kept.close()

    other = parse_cache.ParseCache(tmp_path, "precise")
    assert other.get("http://a.test/", 1_800_000_000.123457) is None
    other.close()

    monkeypatch.setattr(parse_cache, "version", lambda name: "99")
    later = parse_cache.ParseCache(tmp_path, "fast")
    assert later.get("http://a.test/", 1_800_000_000.123457) is None
    later.close()


def test_a_file_that_cannot_be_written_is_given_up(tmp_path):
    (tmp_path / "parse-cache.sqlite").write_bytes(b"not a database" * 100)
    kept = parse_cache.ParseCache(tmp_path, "fast")
    kept.put("http://a.test/", 1.0, *READ)
    assert not kept.has_room and kept.get("http://a.test/", 1.0) is None
    kept.close()
