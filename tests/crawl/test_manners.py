import asyncio
import gzip
import threading
import time
from email.utils import formatdate
from itertools import pairwise
from shutil import rmtree

import pytest

from crawl_pipeline.crawl import lookups
from crawl_pipeline.crawl import robots as robots_cache
from crawl_pipeline.demo.answers import hang, in_turn, page, redirect, reply, robots, slowly
from crawl_pipeline.errors import BadInput, Interrupted
from tests.trial import first_pass, seed_list

OK = page("hello")
CLOSED = robots("User-agent: *\nDisallow: /\n")
EARLY = 0.03  # a server notes the end of its answer a moment after the crawler may have seen it


def urls(host, count):
    return [f"http://{host}/{n}" for n in range(count)]


def first_page_gets(web, answer):
    return lambda hit: answer if len(web.paths(hit.host)) == 1 else OK


def test_what_each_answer_for_robots_txt_means(web, study):
    def chain(length):
        hops = ["/robots.txt", *(f"/hop{n}" for n in range(length))]
        return {source: redirect(target) for source, target in pairwise(hops)} | {hops[-1]: CLOSED}

    bomb = gzip.compress(b"User-agent: *\nDisallow: /\n" + b"#" * 50_000_000)
    cases = {
        "closed": ({"/robots.txt": CLOSED}, "robots_denied"),
        "forbidden": ({"/robots.txt": reply(status=403)}, "ok"),
        "busy": ({"/robots.txt": reply(status=429)}, "robots_unreachable"),
        "broken": ({"/robots.txt": reply(status=503)}, "robots_unreachable"),
        "five-hops": (chain(5), "robots_denied"),
        "six-hops": (chain(6), "ok"),
        "elsewhere": ({"/robots.txt": redirect("http://rules.test/theirs.txt")}, "robots_denied"),
        "rules": ({"/theirs.txt": CLOSED}, "ok"),
        "nowhere": ({"/robots.txt": redirect("http://gone.test/robots.txt")}, "robots_unreachable"),
        "bomb": ({"/robots.txt": reply(bomb, Content_Encoding="gzip")}, "robots_denied"),
        "too-slow": ({"/robots.txt": robots("User-agent: *\nCrawl-delay: 301\n")}, "wait_too_long"),
        "hop": ({"/a": redirect("http://closed.test/b")}, "robots_denied"),
    }
    for name, (routes, _) in cases.items():
        web.site(f"{name}.test", {"*": OK} | routes)
    wave = study([f"http://{name}.test/a" for name in cases]).crawl()
    assert wave.reason_by_url() == {f"http://{name}.test/a": reason for name, (_, reason) in cases.items()}
    assert web.paths("closed.test") == [] and [hit.host for hit in web.hits].count("closed.test") == 1


def test_robots_txt_is_asked_again_only_after_a_failure(web, study):
    web.site("flaky.test", {"/robots.txt": in_turn(reply(status=500), robots("")), "*": OK})
    web.site("fine.test", {"*": in_turn(reply(status=500), OK)})
    assert study([*urls("flaky.test", 3), "http://fine.test/"], retry={"attempts": 2}).crawl().reasons() == {"ok": 4}
    assert sorted(hit.host for hit in web.hits if hit.path == "/robots.txt") == ["fine.test", *["flaky.test"] * 2]


def test_robots_txt_expires(web, study, monkeypatch):
    monkeypatch.setattr(robots_cache, "MAX_AGE", 60.5)  # rules are dropped a minute early
    web.site("a.test", {"/robots.txt": in_turn(robots(""), CLOSED), "*": slowly(0.6, OK)})
    assert study(urls("a.test", 3)).crawl().reasons() == {"ok": 1, "robots_denied": 2}


def test_the_delay_and_crawl_delay_run_from_the_end_of_every_response(web, study):
    web.site("plain.test", {"*": slowly(0.1, OK)})
    web.site("slow.test", {"/robots.txt": robots("User-agent: *\nCrawl-delay: 0.5\n"), "*": OK})
    study(urls("plain.test", 4) + urls("slow.test", 3), politeness={"delay": "0.2s"}).crawl()
    assert min(web.gaps("plain.test")) > 0.2 - EARLY and min(web.gaps("slow.test")) > 0.5 - EARLY


def test_many_seeds_in_several_processes_that_lead_to_one_host(web, study):
    for n in range(60):
        web.site(f"parked{n}.test", {"/": redirect(f"http://parking.test/{n}", Set_Cookie="a=b")})
    web.site("parking.test", {"*": slowly(0.01, OK)})
    wave = study([f"http://parked{n}.test/" for n in range(60)], shards=3, politeness={"delay": "0.05s"}).run()
    assert wave.reasons() == {"ok": 60} and wave.table("attempts")["hops"].to_list() == [2] * 60
    assert min(web.gaps("parking.test")) > 0.05 - EARLY
    assert all(web.paths(f"parked{n}.test") == ["/"] for n in range(60))
    assert wave.table("headers").filter(name="set-cookie").height == 60 and wave.problems() == []


@pytest.mark.parametrize(
    ("host", "settings"),
    [
        ("host{}.one.test", {"politeness": {"per_site": 2}}),
        ("site{}.test", {"politeness": {"per_address": 2}}),
        ("site{}.test", {"fetch": {"concurrency": 2}}),
    ],
)
def test_caps_on_requests_in_flight(web, study, host, settings):
    at_once = [0, 0]

    async def counted(hit):
        at_once[0] += 1
        at_once[1] = max(at_once)
        await asyncio.sleep(0.15)
        at_once[0] -= 1
        return OK

    for n in range(8):
        web.site(host.format(n), {"/": counted})
    assert study([f"http://{host.format(n)}/" for n in range(8)], **settings).crawl().reasons() == {"ok": 8}
    assert at_once[1] == 2


def test_retry_after_pauses_its_host_while_others_go_on(web, study):
    skewed = {"Date": formatdate(1e9, usegmt=True), "Retry_After": formatdate(1e9 + 2, usegmt=True)}
    web.site("seconds.test", {"*": first_page_gets(web, reply(status=503, Retry_After="2"))})
    web.site("dated.test", {"*": first_page_gets(web, reply(status=503, **skewed))})
    web.site("other.test", {"*": OK})
    seeds = urls("seconds.test", 2) + urls("dated.test", 1) + urls("other.test", 5)
    assert study(seeds, retry={"attempts": 2}, fetch={"concurrency": 1}).crawl().reasons() == {"ok": 8}
    assert web.gaps("seconds.test")[1] > 2 - EARLY and web.gaps("dated.test")[1] > 2 - EARLY
    paused = [hit for hit in web.hits if hit.host == "seconds.test"]
    assert any(hit.host == "other.test" for hit in web.hits[: web.hits.index(paused[2])])


def test_a_long_pause_outlives_the_machine(web, study):
    web.site("a.test", {"*": reply(status=429, Retry_After="3600")})
    trial = study(urls("a.test", 4), retry={"attempts": 2})
    seed_list(trial.context(), "w1")
    assert first_pass(trial.context(), "w1", 0)["by_reason"] == {"http_429": 1, "host_paused": 3}
    rmtree(trial.folder / ".crawl-pipeline")
    assert trial.crawl().reasons() == {"host_paused": 4} and len(web.paths("a.test")) == 1


def test_a_429_slows_the_host_down_for_a_while(web, study):
    web.site("a.test", {"*": first_page_gets(web, reply(status=429))})
    study(urls("a.test", 4)).crawl()
    assert all(gap > least - EARLY for gap, least in zip(web.gaps("a.test")[1:], (1, 0.7, 0.49), strict=True))


def test_a_host_that_is_down_costs_a_few_timeouts_and_every_url_gets_its_outcome(web, study):
    web.site("down.test", {"*": hang})
    web.site("dead.test", {"/robots.txt": hang})
    wave = study(urls("down.test", 500) + urls("dead.test", 500), fetch={"timeout": "1s"}).crawl()
    assert wave.reasons() == {"timeout": 1000}
    assert len(web.paths("down.test")) <= 7 and [hit.host for hit in web.hits].count("dead.test") <= 1


def test_opt_outs_hold_for_seeds_redirects_and_changes_during_the_run(web, study):
    def complains(hit):
        with (trial.folder / "opt-out.txt").open("a", encoding="utf-16") as file:
            file.write("not a domain\nlate.test\n")
        return slowly(1.5, OK)(hit)

    web.site("www.no.test", {"*": OK})
    web.site("a.test", {"/hop": redirect("http://www.no.test/"), "*": OK})
    web.site("late.test", {"*": complains})
    seeds = ["http://www.no.test/", "http://a.test/hop", "http://a.test/private/x", "http://a.test/public"]
    trial = study(seeds + urls("late.test", 10), politeness={"opt_out": "opt-out.txt"})
    with pytest.raises(BadInput, match="opt-out file"):
        trial.crawl()
    (trial.folder / "opt-out.txt").write_text("# by mail\r\nNO.test\r\nhttps://a.test/private/\r\n", "utf-16")
    reasons = trial.crawl().reason_by_url()
    assert [reasons[seed] for seed in seeds] == ["opted_out", "opted_out", "opted_out", "ok"]
    assert "www.no.test" not in web.lookups and len(web.paths("late.test")) < 10


def test_redirects_may_not_leave_the_allowed_hosts(web, study):
    web.site("a.test", {"/in": redirect("http://www.b.test/"), "/out": redirect("http://c.test/")})
    web.site("www.b.test", {"/": OK})
    wave = study(["http://a.test/in", "http://a.test/out"], fetch={"allowed_hosts": ["b.test"]}).crawl()
    assert wave.reason_by_url() == {"http://a.test/in": "ok", "http://a.test/out": "out_of_scope"}
    assert "c.test" not in web.lookups


def test_an_allowed_host_with_stray_marks_keeps_only_new_waves_from_beginning(web, study, monkeypatch):
    web.site("a.test", {"/in": redirect("http://b.test/"), "/out": redirect("http://c.test/")})
    web.site("b.test", {"/": OK})
    trial = study(["http://a.test/in", "http://a.test/out"], fetch={"allowed_hosts": ["b.test", "(c.test)"]})
    with pytest.raises(BadInput, match=r"fetch.allowed_hosts: '\(c.test\)' is not a host name"):
        trial.crawl()
    with monkeypatch.context() as first_release:
        first_release.setattr("crawl_pipeline.stages.seed_list._check_allowed_hosts", lambda study: None)
        seed_list(trial.context(), "w1")
    assert trial.crawl().reason_by_url() == {"http://a.test/in": "ok", "http://a.test/out": "out_of_scope"}


def test_loopback_is_refused_however_it_is_spelt(web, study):
    web.site("inside.test", {"*": OK})
    seeds = [
        "inside.test",
        "http://127.0.0.1/a",
        "http://0x7f000001/b",
        "http://[::ffff:127.0.0.1]/c",
        "http://127.1/d",
    ]
    assert study(seeds, network={"allow_private": False}).crawl().reasons() == {"address_blocked": 5}
    assert web.hits == []


def test_the_guard_checks_every_hop(web, study, monkeypatch):
    guard = lookups.public_only
    monkeypatch.setattr(lookups, "public_only", lambda found: found if found == ("127.0.0.1",) else guard(found))
    web.site("outside.test", {"/": redirect("http://inside.test/")})
    web.site("inside.test", {}, address="127.0.0.2")
    row = study(["http://outside.test/"], network={"allow_private": False}).crawl().row("http://outside.test/")
    assert (row["reason"], row["status"]) == ("address_blocked", 302)


def test_secrets_stay_with_their_site_and_out_of_the_wave(web, study, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2key")
    web.site("a.test", {"/": redirect("http://b.test/", Set_Cookie="id=1; Domain=test")})
    web.site("b.test", {"/": OK})
    headers = {"X-Api-Key": "${KEY}", "Sec-GPC": 1}
    wave = study(["http://me:hunter2pass@a.test/"], fetch={"headers": headers}).crawl()

    own, other = ({hit.host: hit.headers for hit in web.hits if hit.path == "/"}[host] for host in ("a.test", "b.test"))
    assert (own["x-api-key"], own["authorization"]) == ("hunter2key", "Basic bWU6aHVudGVyMnBhc3M=")
    assert other["sec-gpc"] == "1" and not {"x-api-key", "authorization", "cookie"} & other.keys()
    for path in [*wave.files.keys, "manifest.json"]:
        data = gzip.decompress(wave.read(path)) if path.endswith(".gz") else wave.read(path)
        assert b"hunter2" not in data and b"bWU6aHVudGVyMnBhc3M" not in data, path
    assert "hunter2" not in str([wave.table(name).rows() for name in ("outcomes", "attempts", "headers", "index")])


def test_stopping_in_the_middle_of_a_redirect_fetches_nothing_twice(web, study):
    stop = threading.Event()
    web.site("a.test", {"/": lambda hit: stop.set() or redirect("/next", Set_Cookie="seen=1"), "/next": OK})
    trial = study(["http://a.test/"], politeness={"delay": "1s"})
    with pytest.raises(Interrupted):
        trial.crawl(stop=stop)
    stopped = time.time()
    assert trial.crawl().row("http://a.test/")["attempts"] == 1
    assert [hit.path for hit in web.hits] == ["/robots.txt", "/", "/next"]
    assert (
        web.hits[-1].at > stopped and web.hits[-1].headers["cookie"] == "seen=1" and web.gaps("a.test")[1] > 1 - EARLY
    )


def test_crawl_delay_holds_for_the_next_shard_though_this_one_was_forbidden_its_url(web, study):
    web.site("slow.test", {"/robots.txt": robots("User-agent: *\nCrawl-delay: 2\nDisallow: /\n")})
    seeds = [f"http://site{n}.test/" for n in range(6)]
    for n in range(6):
        web.site(f"site{n}.test", {"/": redirect("http://slow.test/")})
    assert study(seeds, shards=2).crawl().reasons() == {"robots_denied": 6}
    (gap,) = web.gaps("slow.test")
    assert gap >= 1.95


def test_rules_that_are_larger_than_the_whole_cache_still_hold(web, study, monkeypatch):
    monkeypatch.setattr(robots_cache, "_REMEMBERED_BYTES", 10)
    web.site("a.test", {"/robots.txt": robots("User-agent: *\nDisallow: /no"), "*": OK})
    assert study(["http://a.test/no", "http://a.test/yes"]).crawl().reasons() == {"ok": 1, "robots_denied": 1}
