"""Nothing waits twice for what it has learnt. These count connections and their deadlines, and time nothing."""

import time
from collections import Counter
from contextlib import ExitStack

import pytest

from crawl_pipeline.crawl import ports
from crawl_pipeline.demo.answers import hang, page, redirect, slowly
from crawl_pipeline.net import route
from crawl_pipeline.net.client import Client
from tests.crawl.test_spellings import by_scheme
from tests.net.rig import unresponsive

DEAD, OK = "127.0.0.9", page("hello")
QUICK = {"timeout": "20s", "connect_timeout": "0.3s"}


@pytest.fixture
def dials(web, monkeypatch):
    """Makes `DEAD` drop connections, and counts those to it by standard port."""
    counts, dial = Counter(), route.dial
    standard = {real: port for port, real in web.ports.items()}

    def counting(addresses, port):
        counts.update([standard[port]] * (DEAD in addresses))
        return dial(addresses, port)

    monkeypatch.setattr(route, "dial", counting)
    web.site("alive.test", {"/": OK})
    with ExitStack() as stack:
        for port in web.ports.values():
            stack.enter_context(unresponsive(DEAD, port))
        yield counts


@pytest.fixture
def requests(monkeypatch):
    sent, send = [], Client.send
    monkeypatch.setattr(Client, "send", lambda self, request, to: sent.append(request) or send(self, request, to))
    return sent


def test_a_domain_waits_once_for_each_port(web, study, dials):
    for host in ("dead.test", "www.dead.test"):
        web.site(host, {}, address=DEAD)
    row = study(["dead.test", "alive.test"], fetch=QUICK).crawl().row("dead.test")
    assert (row["reason"], row["detail"], dials) == ("timeout", "no connection in time", {443: 1, 80: 1})


def test_a_dead_address_is_learnt_anew_in_each_pass_and_its_domains_keep_their_outcomes(web, study, dials):
    names = [f"lapsed{n}.test" for n in range(40)]
    for name in names:
        web.site(name, {}, address=DEAD)
        web.site(f"www.{name}", {"/": OK}, address="127.0.0.1" if name == names[7] else DEAD)
    wave = study([*names, "alive.test"], fetch=QUICK, retry={"attempts": 2}).crawl()
    assert wave.reasons() == {"timeout": 39, "ok": 2} and wave.row(names[7])["variant"] == f"https://www.{names[7]}/"
    assert dials == {443: 6, 80: 6} and wave.table("attempts").height == 81
    skipped = f"not requested: port 443 of {DEAD} had not been reached 3 times running"
    assert wave.table("outcomes").filter(detail=skipped).height >= 36


def test_hosts_that_hang_say_nothing_of_their_neighbours(web, study):
    for n in range(12):
        web.site(f"site{n}.test", {"/robots.txt": hang} if n < 10 else {"/": OK})
    trial = study([f"http://site{n}.test/" for n in range(12)], fetch={"timeout": "1s"}, retry={"attempts": 2})
    wave = trial.crawl()
    assert wave.reasons() == {"timeout": 10, "ok": 2}
    assert not wave.table("attempts")["detail"].str.contains("not requested").any()


def lose(port, count):
    """Has so many connections begin together, and then fail."""
    failure = ports.FetchError("timeout", "no connection in time")
    failure.since = time.monotonic() + 1e-6
    for _ in range(count):
        port.fell_silent(failure, down_for=30)


def test_one_blip_does_not_condemn_a_port_that_has_answered_and_one_that_is_down_is_tried_again(monkeypatch):
    (port := ports.Port("port 80 of 192.0.2.1")).answered()
    failure = ports.FetchError("timeout", "no connection in time")
    failure.since = time.monotonic()
    for _ in range(16):
        port.fell_silent(failure, down_for=30)
    with port, port, port:
        assert not port.is_down and not port.has_room
    lose(port, 3)
    assert port.is_down and not port.has_room
    monkeypatch.setattr(ports.time, "monotonic", lambda: port.down_until)
    assert port.has_room and not port.is_down


def test_domains_that_wait_for_a_dead_address_still_learn_together_after_our_own_trouble(
    web, study, dials, monkeypatch
):
    of = ports.Ports.of
    monkeypatch.setattr(ports.Ports, "of", lambda self, *what: self.forget_failures() or of(self, *what))
    for n in range(30):
        web.site(f"lapsed{n}.test", {}, address=DEAD)
    wave = study([*(f"http://lapsed{n}.test/" for n in range(30)), "alive.test"], fetch=QUICK).crawl()
    assert wave.reasons() == {"timeout": 30, "ok": 1} and dials[80] < 10


def test_spellings_that_begin_to_answer_and_stall_are_cut_short_too(web, study, requests):
    async def stall(hit):
        await hit.send(OK[:-1])
        await hang(hit)

    for host in ("stalls.test", "www.stalls.test"):
        web.site(host, {"/robots.txt": stall})
    assert study(["stalls.test"], fetch={"timeout": "1s"}).crawl().reasons() == {"timeout": 1}
    assert [request.timeout for request in requests[:4]] == pytest.approx([1, 1, 0.25, 0.25], abs=0.2)


@pytest.mark.parametrize("hangs_at", ["/robots.txt", "/"])
def test_spellings_that_all_hang_get_less_than_two_timeouts(web, study, requests, hangs_at):
    web.site("alive.test", {"/": OK})
    for host in ("hangs.test", "www.hangs.test"):
        web.site(host, {hangs_at: hang})
    fetch, retry = {"timeout": "1s", "connect_timeout": "0.8s"}, {"attempts": 2, "timeout_factor": 1}
    assert (
        study(["hangs.test", "alive.test"], fetch=fetch, retry=retry).crawl().row("hangs.test")["reason"] == "timeout"
    )
    waits = [min(r.timeout, r.answer_timeout) for r in requests if "hangs" in r.url.host and r.url.target == hangs_at]
    assert waits[0] == pytest.approx(1, abs=0.2) and waits[1:4] == [0.2] * 3 and waits[-3:] == [0.25] * 3


def test_a_later_spelling_needs_only_to_begin_its_answer_in_its_share(web, study):
    async def dribble(hit):
        await hit.send(OK[:20])
        return await slowly(1, OK[20:])(hit)

    web.site("stalls.test", {"/": by_scheme([hang], [dribble])})
    row = study(["stalls.test"], fetch={"timeout": "3s"}).crawl().row("stalls.test")
    assert (row["reason"], row["variant"]) == ("ok", "http://stalls.test/")


@pytest.mark.parametrize(("given", "expected"), [({}, [10, 15]), ({"timeout": "4s"}, [4, 6])])
def test_the_connect_timeout_grows_with_the_timeout_and_never_passes_it(web, study, requests, given, expected):
    web.site("flaky.test", {"/": lambda hit: OK if hit.nth > 1 else OK.replace(b"200", b"503", 1)})
    study(["http://flaky.test/"], fetch=given, retry={"attempts": 2}).crawl()
    assert [request.connect_timeout for request in requests if request.url.target == "/"] == expected


def test_a_hurried_spelling_does_not_speak_for_other_urls_of_its_host(web, study):
    web.site("slow.test", {"/": hang, "/robots.txt": by_scheme([hang], [slowly(1, OK)]), "/page": OK})
    web.site("led.test", {"/": slowly(1.5, redirect("http://other.test/")), "/robots.txt": slowly(1.5, OK)})
    web.site("other.test", {"/": slowly(1, redirect("http://slow.test/page"))})
    wave = study(["slow.test", "http://led.test/"], fetch={"timeout": "3s"}).crawl()
    assert wave.reason_by_url() == {"slow.test": "timeout", "http://led.test/": "ok"}
