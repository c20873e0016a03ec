"""Hosts that only refuse, and servers that limit us across all their sites."""

import time

import pytest

from crawl_pipeline.demo.answers import page, redirect, reply, slowly
from crawl_pipeline.net.dns import Resolver
from crawl_pipeline.policy import pacing

OK = page("hello")


def shops(web, count, answer):
    for n in range(count):
        web.site(f"shop{n}.test", {"/": answer})
    return [f"http://shop{n}.test/" for n in range(count)]


def test_a_host_that_only_answers_429_is_given_up_for_each_pass(web, study, monkeypatch):
    monkeypatch.setattr(pacing, "_MAX_BACKOFF_429", 0.01)
    web.site("busy.test", {"*": lambda hit: reply(status=429) if hit.tls else redirect(f"https://busy.test{hit.path}")})
    wave = study([f"http://busy.test/{n}" for n in range(40)], retry={"attempts": 2}).crawl()
    assert wave.reasons() == {"http_429": 5, "host_paused": 35} and len(set(web.paths("busy.test"))) == 10
    details = set(wave.table("outcomes").filter(reason="host_paused")["detail"])
    assert details == {"not requested: busy.test had answered 429 5 times running"}


@pytest.mark.parametrize(("status", "shards"), [(429, 2), (503, 1)])
def test_a_platforms_limit_rests_its_address_in_all_shards_and_loses_no_site(web, study, caplog, status, shards):
    def platform(hit):
        served.append(time.time())
        if len(served) > 10 and time.time() < served[10] + 2:
            refused.append(hit.host)
            return reply(status=status, retry_after="2")
        return OK

    served, refused = [], []
    seeds = shops(web, 60, slowly(0.05, platform))
    trial = study(seeds, shards=shards, politeness={"per_address": 4}, retry={"attempts": 2})
    log = trial.command("run", "study.yaml", "--wave", "w1").stderr if shards > 1 else ""
    wave = trial.crawl()
    assert "Several sites at 127.0.0.1 answered 429 or asked for a pause" in log + caplog.text
    assert wave.reasons() == {"ok": 60} and wave.problems() == []
    assert 3 <= len(refused) <= 12
    index = wave.table("index").filter(fetch_status=status)
    assert index.height == len(refused) and "refused" in set(index["role"])


def test_a_platform_that_refuses_everything_is_given_up(web, study, monkeypatch):
    monkeypatch.setattr(pacing.AddressPace, "_FIRST_REST", 0.01)
    wave = study(shops(web, 80, reply(status=429)), politeness={"per_address": 1}).crawl()
    assert wave.reasons() == {"http_429": 15, "host_paused": 65}
    assert (
        "the sites at 127.0.0.1 had kept refusing" in wave.table("outcomes").filter(reason="host_paused")["detail"][0]
    )


def test_one_sites_hosts_do_not_speak_for_its_neighbours(web, study):
    angry = [f"{name}.angry.test" for name in "abcdef"]
    for host in angry:
        web.site(host, {"/": reply(status=429, retry_after="86400")})
    wave = study([*(f"http://{host}/" for host in angry), *shops(web, 10, OK)], politeness={"max_wait": "1s"}).crawl()
    assert wave.reasons() == {"http_429": 6, "ok": 10}


def test_challenges_are_each_sites_own_and_rest_no_address(web, study):
    seeds = shops(web, 20, reply(status=429, x_vercel_mitigated="challenge", retry_after="3600"))
    assert study(seeds, politeness={"per_address": 1}).crawl().reasons() == {"http_429": 20}


def test_the_cap_counts_the_address_that_is_connected_to(web, study, monkeypatch):
    async def counted(hit):
        flight.append(flight[-1] + 1)
        answer = await slowly(0.05, OK)(hit)
        flight.append(flight[-1] - 1)
        return answer

    flight = [0]
    for n in range(1, 25):
        web.site(f"{n}.test", {"/": counted, "/robots.txt": counted})
    monkeypatch.setattr(Resolver, "cached", lambda _, host: (f"127.0.1.{host.partition('.')[0]}", "127.0.0.1"))
    wave = study([f"http://{n}.test/" for n in range(1, 25)], politeness={"per_address": 3}).crawl()
    assert wave.reasons() == {"ok": 24} and 1 < max(flight) <= 3
