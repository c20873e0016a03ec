"""A bare domain gets the spelling that an undisturbed crawl would give it."""

import itertools
import random

import pytest
from dnslib import RCODE

from crawl_pipeline.demo.answers import hang, in_turn, page, redirect, reply
from crawl_pipeline.demo.web import expired_certificate
from tests.trial import Trial, first_pass, seed_list
from tests.web import Web

OK, MISSING = page("hello"), reply("Nothing here", 404)


def hang_up(hit):
    return None


def by_scheme(https, http):
    """Each is a list of answers, for that scheme's first request and so on. The last repeats."""
    answers = {tls: itertools.chain(each, itertools.repeat(each[-1])) for tls, each in ((True, https), (False, http))}
    return lambda hit: in_turn(next(answers[hit.tls]))(hit)


def expired(web, host):
    return {"cert": expired_certificate(host, web.ca)}


def populate(web):
    """Returns each domain's reason, spelling and attempts."""
    both = {"www.hangs-up", "www.empty", "www.forbidden", "www.inner", "www.own-fault", "www.other-fault", "www.blip"}
    for name in both:
        web.site(f"{name}.test", {"/": OK})
    # The first hang-up is on the connection that robots.txt left open, and the client asks again by itself.
    web.site("mends.test", {"/": by_scheme([hang_up, hang_up, OK], [OK])})
    web.site("never-mends.test", {"/": by_scheme([hang_up], [OK, reply(status=500)])})
    web.site("kept.test", {"/": by_scheme([hang_up, hang_up, reply(status=503), hang_up], [OK, reply(status=500)])})
    web.site("hangs-up.test", {"/": hang_up, "/robots.txt": hang_up})
    web.site("stalls.test", {"/": by_scheme([hang], [OK])})
    web.site("both-flaky.test", {"/": by_scheme([hang_up], [reply(status=503), OK])})
    web.site("bad-cert.test", {"/": by_scheme([OK], [hang_up, hang_up, OK])}, **expired(web, "bad-cert.test"))
    web.site("empty.test", {"/": by_scheme([reply(status=410)], [reply(status=421)])})
    web.site("all-empty.test", {"/": by_scheme([MISSING], [reply(status=410)])})
    web.site("www.all-empty.test", {"/": reply(status=403)})
    web.site("empty-then-flaky.test", {})
    web.site("www.empty-then-flaky.test", {"/": by_scheme([reply(status=503), OK], [OK])})
    web.site("forbidden.test", {"/": reply(status=403)})
    web.site("inner.test", {"/": redirect("/en/")})
    web.site("own-fault.test", {"*": redirect("https://own-fault.test/")}, **expired(web, "own-fault.test"))
    to_www = {path: by_scheme([redirect(f"https://www.to-www.test{path}")], [OK]) for path in ("/", "/robots.txt")}
    web.site("to-www.test", to_www)
    web.site("www.to-www.test", {"/": OK}, **expired(web, "www.to-www.test"))
    web.site("other-fault.test", {"/": redirect("https://www.to-www.test/")})
    web.site("no-better.test", {"*": redirect("https://no-better.test/")}, **expired(web, "no-better.test"))
    web.site("blip.test", {"/": OK})
    web.dns_faults.append(
        lambda name: RCODE.SERVFAIL if name == "blip.test" and not web.paths("www.blip.test") else None
    )
    return {
        "mends": ("ok", "https://mends.test/", 2),
        "never-mends": ("ok", "http://never-mends.test/", 3),
        "kept": ("ok", "http://kept.test/", 3),
        "hangs-up": ("ok", "https://www.hangs-up.test/", 3),
        "stalls": ("ok", "http://stalls.test/", 3),
        "both-flaky": ("ok", "http://both-flaky.test/", 3),
        "bad-cert": ("ok", "http://bad-cert.test/", 2),
        "empty": ("ok", "https://www.empty.test/", 1),
        "all-empty": ("http_404", "https://all-empty.test/", 1),
        "empty-then-flaky": ("ok", "https://www.empty-then-flaky.test/", 2),
        "forbidden": ("http_403", "https://forbidden.test/", 1),
        "inner": ("http_404", "https://inner.test/", 1),
        "own-fault": ("ok", "https://www.own-fault.test/", 1),
        "to-www": ("ok", "http://to-www.test/", 1),
        "other-fault": ("tls_certificate", "https://other-fault.test/", 1),
        "no-better": ("tls_certificate", "http://no-better.test/", 1),
        "blip": ("ok", "https://blip.test/", 2),
    }


@pytest.fixture(scope="module")
def crawled(tmp_path_factory):
    with Web() as web:
        expected = populate(web)
        settings = {
            "retry": {"attempts": 3, "timeout_factor": 1},
            "fetch": {"timeout": "2s"},
            "paths": ["/ads.txt"],
        }
        wave = Trial(tmp_path_factory.mktemp("trial"), web, [f"{name}.test" for name in expected], **settings).crawl()
        yield web, wave, expected


def test_spellings(crawled):
    _, wave, expected = crawled
    rows = wave.table("outcomes").filter(kind="seed").select("input", "reason", "variant", "attempts").rows()
    assert {row[0].removesuffix(".test"): row[1:] for row in rows} == expected


def test_a_refusal_is_not_worked_round(crawled):
    assert [hit.tls for hit in crawled[0].hits if "forbidden" in hit.host and hit.path == "/"] == [True]
    assert [hit.tls for hit in crawled[0].hits if hit.host == "www.all-empty.test" and hit.path == "/"] == [True]


def test_a_page_that_is_kept_for_now_is_fetched_once_and_counts_from_then(crawled):
    web, wave, _ = crawled
    assert [hit.tls for hit in web.hits if (hit.host, hit.path) == ("never-mends.test", "/")].count(False) == 1
    assert wave.body("never-mends.test") == OK.partition(b"\r\n\r\n")[2]
    row, attempts = wave.row("never-mends.test"), wave.table("attempts").filter(url="https://never-mends.test/")
    assert (row["detail"], row["https_failure"].partition(":")[0]) == (None, "protocol_error")
    assert attempts.sort("pass")["detail"].str.starts_with("for now").to_list() == [True, True, None]
    assert attempts["address"].to_list() == ["127.0.0.1"] * 3


def test_the_row_of_a_first_answer_points_at_that_answer(crawled):
    _, wave, _ = crawled
    assert wave.body("all-empty.test") == b"Nothing here"
    assert wave.table("headers").filter(url="https://all-empty.test/")["status"].unique().to_list() == [404]
    assert wave.problems() == [] and wave.table("index").filter(url_host_name="all-empty.test", role="seed").height == 2


def test_paths_follow_only_the_spelling_that_stands(crawled):
    urls = crawled[1].table("outcomes").filter(kind="path")["url"]
    assert [url for url in urls if "//mends" in url] == ["https://mends.test/ads.txt"]


def test_links_are_followed_from_a_kept_page_on_another_machine(web, study):
    web.site("a.test", {"/": by_scheme([hang_up], [page("home", "/about")]), "/about": page("about")})
    trial = study(["a.test"], mode="site", retry={"attempts": 2})
    seed_list(context := trial.context(), "w1")
    first_pass(context, "w1", 0)
    assert "/about" not in web.paths("a.test")
    context.machine.forget("w1")
    assert trial.crawl().reason_by_url() == {"a.test": "ok", "http://a.test/about": "ok"}


def test_closing_a_wave_keeps_the_page_that_a_later_spelling_gave(web, study):
    web.site("a.test", {"/": by_scheme([hang_up], [OK])})
    trial = study(["a.test"], retry={"attempts": 2})
    seed_list(trial.context(), "w1")
    first_pass(trial.context(), "w1", 0)
    wave = trial.crawl(closing=True)
    assert wave.row("a.test")["variant"] == "http://a.test/" and b"hello" in wave.body("a.test")
    assert wave.reasons() == {"ok": 1} and wave.problems() == []


def test_passing_failures_change_no_spelling(web, study):
    """Each random domain is crawled twice: as it is, and with a hang-up before some of its spellings' answers."""
    draw, domains = random.Random(1), [f"site{number}" for number in range(40)]
    for domain in domains:
        answers = draw.choices([OK, MISSING, reply(status=403), hang_up], [3, 3, 1, 2], k=4)
        for name, noise in ((domain, 0), (f"noisy-{domain}", 0.5)):
            turns = [[hang_up, answer] if draw.random() < noise else [answer] for answer in answers]
            web.site(f"{name}.test", {"/": by_scheme(*turns[:2])})
            web.site(f"www.{name}.test", {"/": by_scheme(*turns[2:])})
    # The client would make up for a hang-up on a connection that robots.txt had left open.
    for site in web._sites.values():
        site.routes["/robots.txt"] = reply(status=404, Connection="close")
    wave = study(
        [f"{noisy}{domain}.test" for domain in domains for noisy in ("", "noisy-")], retry={"attempts": 3}
    ).crawl()
    ended = {
        seed: (reason, variant and variant.replace("noisy-", ""))
        for seed, reason, variant in wave.table("outcomes").select("input", "reason", "variant").rows()
    }
    assert [ended[f"noisy-{domain}.test"] for domain in domains] == [ended[f"{domain}.test"] for domain in domains]
    assert len({reason for reason, _ in ended.values()}) >= 3 and wave.problems() == []
