import asyncio
import threading
import time
from types import SimpleNamespace

import pytest

from crawl_pipeline.crawl import outages
from crawl_pipeline.demo.answers import page, redirect, reply
from crawl_pipeline.errors import BadInput
from crawl_pipeline.storage.wave.heads import STALLED, Gap
from tests.trial import wait_until

CANARY = "http://canary.test/"


def test_an_outage_of_our_resolver_costs_no_site_an_attempt(web, study):
    def goes_dark(hit):
        if hit.nth == 1:
            web.dns_down = True
        return redirect("http://home.site5.test/")

    def mend():
        wait_until(lambda: web.dns_down)
        asked = web.lookups.count("canary.test")
        wait_until(lambda: web.lookups.count("canary.test") > asked)
        time.sleep(1.5)
        web.dns_down = False

    web.site("canary.test", {"/": page("alive")})
    for n in range(20):
        web.site(f"site{n}.test", {"/": goes_dark if n == 5 else redirect(f"http://home.site{n}.test/")})
        web.site(f"home.site{n}.test", {"/": page("home")})
    threading.Thread(target=mend, daemon=True).start()
    seeds = [f"http://site{n}.test/" for n in range(20)]
    wave = study([*seeds, "http://gone.test/"], canary=CANARY, fetch={"concurrency": 2}).crawl()

    assert wave.reasons() == {"ok": 20, "nxdomain": 1}
    assert wave.table("attempts").height == 21
    (gap,) = wave.attrition()["interruptions"]
    assert "canary" in gap["cause"] and gap["seconds"] > 1 and gap["in_flight"] >= 1
    assert wave.table("index").filter(url="http://site5.test/").height == 1


def test_an_outage_in_the_middle_of_a_hosts_queue_is_waited_out(web, study):
    def goes_dark(hit):
        web.dns_down = True
        threading.Timer(4, setattr, (web, "dns_down", False)).start()
        return redirect("http://rules.test/robots.txt")

    web.site("canary.test", {"/": page("alive")})
    web.site("rules.test", {})
    web.site("a.test", {"/robots.txt": goes_dark, "*": page("a")})
    wave = study([f"http://a.test/{n}" for n in range(50)], canary=CANARY).crawl()
    assert wave.reasons() == {"ok": 50} and wave.table("attempts").height == 50


def test_real_failures_stand_while_the_canary_answers(web, study):
    web.site("canary.test", {"/": page("alive")})
    wave = study([f"http://gone{n}.test/" for n in range(10)], canary=CANARY).crawl()
    assert wave.reasons() == {"nxdomain": 10} and wave.attrition()["interruptions"] == []
    assert len(web.paths("canary.test")) >= 2


def test_a_pass_ends_only_after_a_good_canary(web, study):
    web.site("canary.test", {"/": page("alive")})
    web.site("a.test", {"/": page("a")})
    study(["http://a.test/"], canary=CANARY).crawl()
    assert web.hits[0].host == web.hits[-1].host == "canary.test"


def test_a_canary_that_has_never_answered_stops_the_run(web, study):
    web.site("canary.test", {"/": reply(status=404)})
    web.site("a.test", {"/": page("a")})
    with pytest.raises(BadInput, match=r"never answered.*404"):
        study(["http://a.test/"], canary=CANARY).crawl()
    assert {hit.host for hit in web.hits} == {"canary.test"}


def test_only_a_long_stall_is_an_interruption(monkeypatch):
    clock = SimpleNamespace(time=lambda: now)
    monkeypatch.setattr(outages, "time", clock)

    async def watching():
        return outages.Stalls()

    now = 100
    stalls = asyncio.run(watching())
    now = 102
    assert not stalls.since(101)
    now = 111
    assert stalls.since(101) and not stalls.since(111) and stalls.take_interruptions() == []
    now = 121
    assert stalls.since(111) and stalls.take_interruptions() == [Gap(111, 121, STALLED)]
    assert stalls.take_interruptions() == []
