import errno
import json
import threading
import time
from types import SimpleNamespace

import pytest
from dnslib import RCODE

from crawl_pipeline.crawl import controls
from crawl_pipeline.crawl.known_hosts import KnownHosts
from crawl_pipeline.demo.answers import page, redirect, reply
from crawl_pipeline.errors import BadInput, OwnFault
from crawl_pipeline.net import dial, route
from crawl_pipeline.net.exchange import FetchError, Phase
from crawl_pipeline.storage.wave import layout
from tests.trial import first_pass, seed_list, wait_until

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
    (gap,) = wave.interruptions()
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
    assert wave.reasons() == {"nxdomain": 10} and wave.interruptions() == []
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


def moving_sites(web, count, before_answer=lambda hit: None):
    """Each redirects to a name that cannot have been looked up in advance."""

    def move(hit):
        before_answer(hit)
        return redirect(f"http://home.{hit.host}/")

    for n in range(count):
        web.site(f"site{n}.test", {"/": move})
        web.site(f"home.site{n}.test", {"/": page("home")})
    return [f"http://site{n}.test/" for n in range(count)]


def until_paused(caplog):
    wait_until(lambda: "Fetching pauses" in caplog.text)


@pytest.mark.parametrize("kind", ["failing", "denying", "only its cache"])
def test_without_a_canary_a_lost_resolver_costs_no_site_an_attempt(web, study, caplog, kind):
    def goes_dark(hit):
        if len(web.hits) > 40 and not caplog.text and len(web.dns_faults) == 1:
            cached = set(web.lookups) if kind == "only its cache" else ()
            code = RCODE.NXDOMAIN if kind == "denying" else RCODE.SERVFAIL
            web.dns_faults.append(lambda name: None if name in cached else code)
            threading.Thread(target=lambda: (until_paused(caplog), web.dns_faults.pop()), daemon=True).start()

    seeds = moving_sites(web, 30, goes_dark)
    wave = study([*seeds, "http://gone.test/"], fetch={"concurrency": 2}).crawl()
    assert wave.reasons() == {"ok": 30, "nxdomain": 1} and wave.table("attempts").height == 31
    (gap,) = wave.interruptions()
    assert "names" in gap["cause"] and gap["in_flight"] >= 1 and b"1 interruption" in wave.read("methods.md")


@pytest.fixture
def cable(monkeypatch):
    """While `is_pulled`, no connection can be made. `make weather` does that to a real interface."""

    async def connect(addresses, port):
        if cable.is_pulled:
            raise FetchError("connect_error", "no route to host", Phase.CONNECT)
        return await real(("127.0.0.1",), port)

    def apart(self, exchange):
        exchange.address = f"127.1.0.{len(exchange.url.host)}"
        answered(self, exchange)

    cable, real, answered = SimpleNamespace(is_pulled=False), route.dial, KnownHosts.answered
    monkeypatch.setattr(route, "dial", connect)
    monkeypatch.setattr(KnownHosts, "answered", apart)
    return cable


def test_a_retry_pass_on_another_machine_has_controls_and_a_long_outage_stops_it_resumably(web, study, cable):
    healthy = ["a.test", "bb.test", "ccc.test"]
    for host in healthy:
        web.site(host, {"/": page("up")})
    web.site("flaky.test", {"/": lambda hit: page("up") if hit.nth > 1 else reply(status=503)})
    trial = study([f"http://{host}/" for host in (*healthy, "flaky.test")], retry={"attempts": 2})
    trial.configure(operations={"max_outage": "1s"})
    seed_list(context := trial.context(), "w1")
    first_pass(context, "w1", 0)
    context.machine.forget("w1")
    cable.is_pulled, requests = True, len(web.hits)
    with pytest.raises(OwnFault, match=r"max_outage: hosts that had answered could not be reached: no route"):
        trial.crawl()
    cable.is_pulled = False
    wave = trial.crawl()
    assert wave.reasons() == {"ok": 4} and wave.row("http://flaky.test/")["attempts"] == 2
    assert {hit.host for hit in web.hits[requests:]} == {"flaky.test"}  # a control is sent no request
    assert "could not be reached" in wave.interruptions()[0]["cause"]


def test_a_resolver_that_is_out_from_the_start_is_no_dead_list(web, study):
    web.site("a.test", {"/": page("up")})
    web.dns_down = True
    trial = study(["a.test"], operations={"max_outage": "1s"})
    with pytest.raises(OwnFault, match="names could not be looked up: the resolver answered SERVFAIL"):
        trial.crawl()
    web.dns_down = False
    assert trial.crawl().table("outcomes").select("variant", "attempts").rows() == [("https://a.test/", 1)]


def test_one_name_in_a_cache_does_not_hide_an_outage_from_the_start(web, study, cable):
    web.site("cached.test", {})
    web.dns_faults.append(lambda name: None if name == "cached.test" else RCODE.SERVFAIL)
    cable.is_pulled = True
    with pytest.raises(OwnFault, match="names could not be looked up"):
        study(["http://cached.test/", "http://other.test/"], operations={"max_outage": "1s"}).crawl()


def test_a_host_that_asks_for_a_pause_is_no_control(web, study):
    web.site("busy.test", {"/": reply(status=429)})
    web.site("calm.test", {"/": reply(status=500)})
    trial = study(["http://busy.test/", "http://calm.test/"], retry={"attempts": 2})
    seed_list(context := trial.context(), "w1")
    first_pass(context, "w1", 0)
    assert list(json.loads(context.store.get(layout.controls("w1")))["hosts"]) == ["calm.test"]


def test_a_dead_list_is_no_outage_even_if_the_resolver_knows_only_its_own_names(web, study):
    web.site("alive.test", {"/": page("up")})
    web.dns_faults.append(lambda name: None if name == "alive.test" or "gone" in name else RCODE.SERVFAIL)
    seeds = ["alive.test", *(f"http://{kind}{n}.test/" for kind in ("gone", "lame") for n in range(50))]
    trial = study(seeds)
    trial.context().store.put(layout.controls("w1"), b"damaged")
    wave = trial.crawl()
    assert wave.reasons() == {"ok": 1, "nxdomain": 50, "dns_error": 50}
    assert (wave.interruptions(), wave.attrition()["held_back"]) == ([], {})


def test_the_only_site_going_down_is_waited_for_only_briefly(web, study, cable):
    def dies(hit):
        cable.is_pulled = True
        return reply("last words", Connection="close")

    web.site("a.test", {"*": dies})
    wave = study([f"http://a.test/{n}" for n in range(3)], fetch={"timeout": "0.5s"}).crawl()
    assert wave.reasons() == {"ok": 1, "connect_error": 2} and wave.interruptions() == []


def test_a_machine_without_a_route_from_the_start_blames_no_address(web, study, monkeypatch):
    async def unroutable(address, port, errors):
        errors[address] = OSError(errno.ENETUNREACH, "")

    monkeypatch.setattr(dial, "_connect", unroutable)
    for module in (dial, controls):
        monkeypatch.setattr(module, "has_route", lambda address: False)
    with pytest.raises(OwnFault, match="this machine has no route to the sites"):
        study([f"http://127.1.0.{n}/" for n in range(1, 5)], operations={"max_outage": "1s"}).crawl()
