import json
from collections import Counter

import polars as pl
import pytest

from crawl_pipeline.cli.site import site
from crawl_pipeline.dataset.lookup import waves
from crawl_pipeline.dataset.lookup.subject import read_subject
from crawl_pipeline.dataset.lookup.trace import Trace
from crawl_pipeline.dataset.lookup.waves import StoredWave
from crawl_pipeline.demo.answers import hang, in_turn, page, redirect, reply
from crawl_pipeline.errors import BadInput
from crawl_pipeline.storage.formats import encode
from tests.trial import Trial, first_pass, kill, retry_passes, seed_list, wait_until, warc_files
from tests.web import Web

SITES = ("shop.test", "mute.test", "moved.test", "127.0.0.1")
PLACES = "^warc_(filename|record_offset)$", "scope"


def hang_up(hit):
    return None


def closing(answer):
    """On a connection that is used again, a request that is hung up on would be repeated."""
    return answer.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)


def stored(trial, wave="w1"):
    context = trial.context()
    return StoredWave.named(context.study, context.store, wave)


def found_in(trial):
    traces = {name: Trace(stored(trial), read_subject(name)) for name in SITES}
    tables = {}
    for name, trace in traces.items():
        outcomes = trace.outcomes().drop(*PLACES).sort("url_id").collect().to_dicts()
        tables[name] = list(trace.stories(outcomes)), trace.requests().sort("time").collect().rows()
    return tables


@pytest.fixture(scope="module")
def crawled(tmp_path_factory):
    """A site crawl, with what could be looked up after each of its steps."""
    with Web() as web:
        picture = '<img src="/a.png"><img src="http://moved.test/b.png">'
        shop = {
            "/robots.txt": reply(status=404),
            "/": page("Home", "/busy", "/gallery", "/a.png", "/1", "/2", "/3"),
            "/busy": in_turn(closing(reply(status=503)), closing(page("Free now"))),
            "/gallery": reply(picture),
            "/sitemap.xml": hang_up,
            "/b.png": hang_up,
            "*": reply("x"),
        }
        web.site("shop.test", {path: each if callable(each) else closing(each) for path, each in shop.items()})
        web.site("mute.test", {"/robots.txt": hang_up})
        web.site("moved.test", {"/": redirect("http://shop.test/in"), "/b.png": redirect("http://shop.test/b.png")})
        web.site("127.0.0.1", {"/": page("An address")})
        seeds = [*(f"http://{name}/" for name in SITES), "http://mute.test/other"]
        settings = {"mode": "site", "requisites": True, "shards": 2, "limits": {"pages_per_site": 5}}
        trial = Trial(tmp_path_factory.mktemp("lookup"), web, seeds, retry={"attempts": 2}, **settings)
        seed_list(context := trial.context(), "w1")
        seen = {"begun": found_in(trial)}
        for stage in (first_pass, retry_passes):
            for shard in range(2):
                stage(context, "w1", shard)
            seen[stage] = found_in(trial)
        warc_files(context, "w1", 0)
        seen[warc_files] = found_in(trial)
        trial.crawl()
        return trial, seen, list(web.hits)


@pytest.mark.parametrize("name", SITES)
def test_the_requests_are_those_that_the_server_saw(crawled, capfd, name):
    trial, _, hits = crawled
    site(trial.file, name, as_json=True)
    found = json.loads(capfd.readouterr().out)
    asked = Counter(row["url"] for row in found["requests"])
    assert asked == Counter(f"http://{name}{hit.path}" for hit in hits if hit.host == name)
    assert (times := [row["time"] for row in found["requests"]]) == sorted(times)
    assert {(row["wave"], row["site"]) for row in found["outcomes"]} == {("w1", name)}


def test_the_text_names_the_unanswered_requests_and_who_was_redirected_here(crawled, capfd):
    site(crawled[0].file, "www.shop.test")
    lines = [" ".join(line.split()) for line in capfd.readouterr().out.splitlines()]
    assert {line.split()[3] for line in lines if "(no answer; " in line} == {
        "http://shop.test/sitemap.xml",
        "http://shop.test/b.png",
    }
    assert "http://moved.test/ -> http://shop.test/in" in lines[lines.index("Redirected here") + 1]
    site(crawled[0].file, "stranger.test")
    assert "No wave or pilot of trial has listed stranger.test" in capfd.readouterr().out


def test_a_running_wave_gives_the_rows_that_it_will_publish(crawled):
    trial, seen, _ = crawled
    assert seen[retry_passes] == seen[warc_files] == found_in(trial)
    assert {"ok", "over_budget"} <= {story.outcome["reason"] for story in seen[warc_files]["shop.test"][0]}

    def states(step):
        return {
            story.outcome["url"]: (story.outcome["state"], story.outcome["reason"])
            for story in seen[step]["shop.test"][0]
        }

    assert states("begun") == {"http://shop.test/": ("pending", None)}
    assert states(first_pass)["http://shop.test/busy"] == ("pending", "http_503")


def test_a_url_has_its_own_requests_and_its_robots_txt(crawled):
    requests = Trace(stored(crawled[0]), read_subject("shop.test/busy")).requests().sort("time").collect()
    assert requests.select("role", "status").rows() == [("robots", 404), ("page", 503), ("page", 200)]


def test_in_a_wave_of_release_1_0_failed_attempts_stand_for_unanswered_requests(web, study):
    web.site("mute.test", {"/robots.txt": hang_up})
    web.site("www.mute.test", {"/": hang_up})
    trial = study(["http://mute.test/a", "http://mute.test/b", "http://www.mute.test/", "http://gone.mute.test/"])
    wave = trial.crawl()
    wave.manifest.files = [file for file in wave.manifest.files if not file.path.startswith("unanswered/")]
    (wave.folder / "manifest.json").write_bytes(encode(wave.manifest))
    trace = Trace(stored(trial), read_subject("mute.test"))
    unanswered = trace.requests().filter(pl.col("status").is_null()).collect()
    assert trace.is_inferred and sorted(unanswered["url"]) == ["http://mute.test/robots.txt", "http://www.mute.test/"]


def test_what_a_killed_worker_had_not_sealed_is_read_from_its_ledger(web, study):
    web.site("a.test", {"/": page("Home", "/slow"), "/slow": hang})
    trial = study(["http://a.test/"], mode="site")
    process = trial.start("run", "study.yaml", "--wave", "w1")
    wait_until(lambda: "/slow" in web.paths("a.test"))
    kill(process)
    outcomes = Trace(stored(trial), read_subject("a.test")).outcomes().sort("url").collect()
    assert outcomes.select("url", "state").rows() == [("http://a.test/", "done"), ("http://a.test/slow", "pending")]


def test_a_running_wave_lists_only_the_shards_that_are_small_enough(study, monkeypatch):
    trial = study([f"site{number}.test" for number in range(20)], shards=2)
    seed_list(trial.context(), "w1")
    monkeypatch.setattr(waves, "MAX_REPLAYED", 19)
    tables = stored(trial).tables()
    assert tables.shards_left_out == 1 and tables.scan("outcomes").collect()["shard"].unique().to_list() == [0]


@pytest.mark.parametrize(
    ("text", "name", "site"),
    [
        ("Blog.Example.co.uk.", "example.co.uk", "example.co.uk"),
        ("пример.рф", "xn--e1afmkfd.xn--p1ai", "xn--e1afmkfd.xn--p1ai"),
        ("2001:DB8::1", "2001:db8::1", "2001:db8::1"),
        ("intranet", "intranet", "intranet"),
        ("https://me:secret@a.test/%7ex#top", "https://a.test/~x", "a.test"),
        ("a.test/about", "a.test/about", "a.test"),
    ],
)
def test_a_name_is_a_site_or_a_url(text, name, site):
    assert read_subject(text)[:2] == (name, site) == read_subject(name)[:2]


@pytest.mark.parametrize(
    "text", ["", "two words", "owner@a.test", "ftp://a.test/", "a\udcff.test", "a" * 10**6], ids=len
)
def test_anything_else_is_refused(text):
    with pytest.raises(BadInput):
        read_subject(text)
