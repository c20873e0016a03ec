import asyncio
import math
import time
from contextlib import aclosing, asynccontextmanager

import pytest
from dnslib import AAAA, CNAME, QTYPE, RCODE, RR, A, DNSRecord

from crawl_pipeline.errors import OwnFault
from crawl_pipeline.net import dns
from crawl_pipeline.net.dns import Resolver
from crawl_pipeline.net.exchange import FetchError, Phase
from tests.net.rig import no_descriptors, until

SILENCE = None
V4, V6 = A("127.0.0.5"), AAAA("::1")


class Server(asyncio.DatagramProtocol):
    """Answers every name alike: with a record, a response code, or not at all."""

    def __init__(self, a, aaaa):
        self.answers = {QTYPE.A: a, QTYPE.AAAA: aaaa}
        self.questions = set()

    def connection_made(self, transport):
        self.transport = transport
        self.address = f"127.0.0.1:{transport.get_extra_info('sockname')[1]}"

    def datagram_received(self, data, peer):
        query = DNSRecord.parse(data)
        if query.q.qtype == QTYPE.A:  # a retransmission keeps its id
            self.questions.add((str(query.q.qname), query.header.id))
        answer, response = self.answers[query.q.qtype], query.reply()
        if isinstance(answer, int):
            response.header.rcode = answer
        elif answer is not SILENCE:
            response.add_answer(RR(query.q.qname, getattr(QTYPE, type(answer).__name__), rdata=answer, ttl=300))
        if answer is not SILENCE:
            self.transport.sendto(response.pack(), peer)

    @property
    def names(self):
        return sorted(name for name, _ in self.questions if not name.startswith("no-such-name"))


@asynccontextmanager
async def name_server(a=V4, aaaa=RCODE.NOERROR):
    loop = asyncio.get_running_loop()
    transport, server = await loop.create_datagram_endpoint(lambda: Server(a, aaaa), ("127.0.0.1", 0))
    try:
        yield server
    finally:
        transport.close()


def resolver_for(*servers, rate=0, **options):
    return aclosing(Closing([server.address for server in servers], rate, **options))


class Closing(Resolver):
    aclose = Resolver.close

    async def outcome(self, host="a.test", timeout=60, **options):
        try:
            return await self.resolve(host, timeout, **options)
        except FetchError as error:
            assert error.phase == Phase.DNS
            return error.reason


@pytest.mark.parametrize(
    ("a", "aaaa", "outcome"),
    [
        (V4, V6, ("127.0.0.5", "::1")),
        (V4, RCODE.NXDOMAIN, ("127.0.0.5",)),
        (V4, RCODE.SERVFAIL, ("127.0.0.5",)),
        (V4, SILENCE, ("127.0.0.5",)),
        (RCODE.NOERROR, V6, ("::1",)),
        (RCODE.NXDOMAIN, RCODE.NXDOMAIN, "nxdomain"),
        (RCODE.NOERROR, RCODE.NOERROR, "no_address"),
        (RCODE.NOERROR, RCODE.NXDOMAIN, "no_address"),
        (CNAME("b.test"), CNAME("b.test"), "no_address"),
        (RCODE.SERVFAIL, RCODE.SERVFAIL, "dns_error"),
        (RCODE.REFUSED, RCODE.REFUSED, "dns_error"),
        (RCODE.SERVFAIL, RCODE.NXDOMAIN, "dns_error"),
        (RCODE.NXDOMAIN, RCODE.SERVFAIL, "dns_error"),
        (RCODE.NOTIMP, RCODE.FORMERR, "dns_error"),
    ],
    ids=str,
)
async def test_outcomes(a, aaaa, outcome):
    async with name_server(a, aaaa) as server, resolver_for(server) as resolver:
        assert await resolver.outcome() == outcome
        assert (resolver.servers, set(server.names)) == ([server.address], {"a.test."})


async def test_silence_is_an_error_and_is_soon_forgotten(monkeypatch):
    monkeypatch.setattr(dns, "_FAILURE_TTL", 0)
    async with name_server(SILENCE, RCODE.NXDOMAIN) as server, resolver_for(server) as resolver:
        assert await resolver.outcome(timeout=0.1) == await resolver.recheck("a.test", 0.1) == "dns_error"
        server.answers[QTYPE.A] = V4
        assert await resolver.outcome() == ("127.0.0.5",)


@pytest.mark.parametrize("has_route", [False, True])
async def test_a_late_a_record_does_not_make_a_host_ipv6_only(monkeypatch, has_route):
    monkeypatch.setattr(dns, "has_route", lambda address: has_route)
    async with name_server(RCODE.SERVFAIL, V6) as server, resolver_for(server) as resolver:
        assert await resolver.outcome("never.test") == (("::1",) if has_route else "dns_error")
        server.answers[QTYPE.A] = SILENCE
        late = asyncio.create_task(resolver.outcome("late.test"))
        await until(lambda: "late.test." in server.names)
        server.answers[QTYPE.A] = V4
        assert await late == ("127.0.0.5", "::1")


async def test_only_the_failure_of_a_known_name_puts_the_resolver_in_doubt(web):
    web.site("known.test", {})
    web.dns_faults.append(lambda name: RCODE.SERVFAIL if name == "broken.test" else None)
    async with aclosing(Closing([web.resolver], 0)) as resolver:
        assert [await resolver.outcome(name) for name in ("known.test", "broken.test")] == [("127.0.0.1",), "dns_error"]
        assert (resolver.tally.lost, resolver.tally.lost_control) == (6, False)
        web.dns_down = True
        assert await resolver.outcome("other.test") == "dns_error"
        await resolver._control  # the first may have been asked before the resolver went down
        assert resolver.tally.lost_control


async def test_a_new_rate_holds_for_lookups_that_already_wait():
    limit = dns.RateLimit(10)
    turns = [asyncio.create_task(limit.take_turn()) for _ in range(2000)]
    await turns[1]
    assert not turns[-1].done()
    limit.rate = math.inf
    await asyncio.wait_for(asyncio.gather(*turns), 100)  # half of what the old rate needs


async def test_odd_names_are_asked_as_they_are():
    async with name_server() as server, resolver_for(server) as resolver:
        for host in ("_a.b_c.test", "intranet", "xn--i-7iq.test", "-a-.test"):
            assert await resolver.outcome(host) == ("127.0.0.5",)
        assert server.names == ["-a-.test.", "_a.b_c.test.", "intranet.", "xn--i-7iq.test."]


async def test_names_that_need_no_server(tmp_path):
    (tmp_path / "hosts").write_text("# comment\n::1 Lab\n127.0.0.7 lab other # x\nnonsense here\n")
    expected = {
        "127.0.0.9": ("127.0.0.9",),
        "::1": ("::1",),
        "lab": ("127.0.0.7", "::1"),
        "a.localhost": ("127.0.0.1", "::1"),
        **dict.fromkeys(["", "a..test", "a" * 64 + ".test", "a." * 130 + "test", "a!b.test", "a.onion"], "nxdomain"),
    }
    async with name_server() as server, resolver_for(server, hosts_file=tmp_path / "hosts") as resolver:
        assert {host: await resolver.outcome(host) for host in expected} == expected
        assert (resolver.cached("127.0.0.9"), resolver.cached("a..test"), server.names) == (("127.0.0.9",), None, [])


async def test_lookups_are_shared_and_cached():
    async with name_server() as server, resolver_for(server) as resolver:
        assert resolver.cached("a.test") is None
        callers = [asyncio.create_task(resolver.outcome()) for _ in range(20)]
        await asyncio.sleep(0)
        assert resolver.pending == 20
        callers.pop(0).cancel()
        assert set(await asyncio.gather(*callers)) == {resolver.cached("a.test")} == {("127.0.0.5",)}
        assert await resolver.timed("a.test", 60) == (("127.0.0.5",), 0)
        assert (resolver.pending, server.names) == (0, ["a.test."])

        server.answers[QTYPE.A] = A("127.0.0.6")
        assert await resolver.outcome(fresh=True) == resolver.cached("a.test") == ("127.0.0.6",)


async def test_failures_can_be_forgotten():
    async with name_server(RCODE.NXDOMAIN, RCODE.NXDOMAIN) as server, resolver_for(server) as resolver:
        assert await resolver.outcome() == "nxdomain"
        server.answers[QTYPE.A] = V4
        assert await resolver.outcome() == "nxdomain"
        resolver.forget_failures()
        assert await resolver.outcome() == ("127.0.0.5",)


async def test_the_cache_is_bounded_in_size_and_time(monkeypatch):
    monkeypatch.setattr(dns, "MAX_CACHED", 2)
    monkeypatch.setattr(dns, "_NAMES_PER_CHANNEL", 1)
    async with name_server() as server, resolver_for(server) as resolver:
        for host in "abc":
            await resolver.outcome(f"{host}.test")
        assert [bool(resolver.cached(f"{host}.test")) for host in "abc"] == [False, True, True]
        monkeypatch.setattr(dns, "_MAX_TTL", 0.05)
        await resolver.outcome("d.test")
        await until(lambda: resolver.cached("d.test") is None)


async def test_waiting_for_the_rate_limit_is_not_a_timeout():
    async with name_server() as server, resolver_for(server, rate=10) as resolver:
        began = time.monotonic()
        results = await asyncio.gather(*(resolver.timed(f"{n}.test", 1.5) for n in range(18)))
        elapsed = time.monotonic() - began
    assert elapsed > 1.6 and 0 <= results[-1][1] <= elapsed - 1.6


async def test_a_recheck_asks_another_server():
    async with name_server(RCODE.NXDOMAIN, RCODE.NXDOMAIN) as liar, name_server() as honest:
        async with resolver_for(liar, honest) as resolver:
            assert await resolver.outcome() == "nxdomain"
            assert await resolver.recheck("a.test", 60) == "resolved"
        async with resolver_for(liar) as resolver:
            assert await resolver.recheck("a.test", 60) == "nxdomain"


async def test_a_failing_server_is_passed_over():
    async with (
        name_server(RCODE.REFUSED, RCODE.REFUSED) as failing,
        name_server() as working,
        resolver_for(failing, working) as resolver,
    ):
        assert await resolver.outcome() == ("127.0.0.5",)


async def test_running_out_of_descriptors_is_our_fault():
    async with name_server() as server, resolver_for(server) as resolver:
        with no_descriptors():
            with pytest.raises(OwnFault, match="file descriptors"):
                await resolver.resolve("a.test", 60)
            with pytest.raises(OwnFault, match="file descriptors"):
                await resolver.recheck("a.test", 60)
        assert await resolver.outcome() == ("127.0.0.5",)
