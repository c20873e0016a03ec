import asyncio
import errno
import gc
import gzip
import hashlib
import socket
import struct

import pytest

from crawl_pipeline.demo.answers import hang, in_turn, reply
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.net import client, dial
from crawl_pipeline.net.exchange import Phase
from tests.net.rig import Fetcher, answering, no_descriptors, open_descriptors, refusing, serving, unresponsive, until
from tests.web import then_close

OK = reply("hello")
HEAD = b"HTTP/1.1 200 OK\r\n"
both_schemes = pytest.mark.parametrize("origin", ["http://a.test", "https://a.test"])


@pytest.fixture
def fetcher(web, tmp_path):
    with Fetcher(tmp_path, web) as fetcher:
        yield fetcher


def connections(web):
    numbers = list(dict.fromkeys(hit.connection for hit in web.hits))
    return [numbers.index(hit.connection) for hit in web.hits]


@both_schemes
async def test_an_exchange_holds_the_wire_bytes(web, fetcher, origin):
    packed = gzip.compress(b"hello")
    head = HEAD + b"Transfer-Encoding: chunked\r\nContent-Encoding: gzip\r\nSet-Cookie: a\r\nset-cookie: b\r\n\r\n"
    body = b"%x\r\n%s\r\n0\r\nTrailer: x\r\n\r\n" % (len(packed), packed)
    web.site("a.test", {"/p?q": b"HTTP/1.1 103 Hints\r\n\r\n" + head + body + b"stray"})
    exchange = await fetcher.get(f"{origin}/p?q", credentials=[("Authorization", "secret")])
    assert exchange.request == b"GET /p?q HTTP/1.1\r\nHost: a.test\r\nUser-Agent: test\r\n\r\n"
    assert web.hits[0].headers["authorization"] == "secret"
    assert (exchange.head, b"".join(exchange.body.chunks())) == (head, body)
    assert (exchange.payload_sha1, exchange.payload_size) == (hashlib.sha1(packed).digest(), len(packed))
    assert (exchange.status, exchange.address, exchange.truncated) == (200, "127.0.0.1", None)
    assert (exchange.header("set-cookie"), exchange.headers.joined("set-cookie")) == ("a", "a,b")
    assert exchange.content(100) == (b"hello", False)


@pytest.mark.parametrize(
    ("sent", "location"), [(b"/a%20b c", "/a%20b c"), (b"/caf\xc3\xa9?%41", "/caf%C3%A9?%41"), (b"/caf\xe9", "/caf%E9")]
)
async def test_raw_bytes_in_location(web, fetcher, sent, location):
    web.site("a.test", {"/": b"HTTP/1.1 302 Found\r\nContent-Length: 0\r\nLocation: " + sent + b"\r\n\r\n"})
    assert (await fetcher.get("http://a.test/")).location() == location


@both_schemes
async def test_connections_are_reused_until_spoilt(web, fetcher, origin):
    web.site("a.test", {"/": OK, "/stray": OK + b"x", "/same": b"HTTP/1.1 304 X\r\nContent-Length: 5\r\n\r\n"})
    first = await fetcher.get(f"{origin}/")
    second = await fetcher.get(f"{origin}/same")
    await fetcher.get(f"{origin}/stray")
    await fetcher.get(f"{origin}/")
    fetcher.close_idle("a.test")
    await fetcher.get(f"{origin}/")
    assert connections(web) == [0, 0, 0, 1, 2]
    assert 0 < first.timings.connect + first.timings.first_byte <= first.timings.total
    assert (second.timings.connect, second.timings.tls, second.tls) == (None, None, first.tls)


async def test_each_request_on_a_connection_has_its_own_deadline(fetcher):
    async def late(reader, writer):
        for delay in (0, 3, 600):
            await reader.readuntil(b"\r\n\r\n")
            await asyncio.sleep(delay)
            writer.write(OK)

    async with serving(late) as port:
        url = f"http://a.test:{port}/"
        await fetcher.get(url, timeout=2)
        assert (await fetcher.get(url, timeout=800)).timings.connect is None  # it outlasted the first one's
        assert (await asyncio.wait_for(fetcher.failure(url, timeout=0.1), 60)).reason == "timeout"


async def test_the_pool_drops_the_longest_idle(web, tmp_path):
    with Fetcher(tmp_path, web, max_idle=2) as fetcher:
        for name in "abacab":
            await fetcher.get(f"http://{name}.test/")
    assert connections(web) == [0, 1, 0, 2, 0, 3]


async def test_idle_connections_expire(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "MAX_IDLE_SECONDS", 0.02)
    closed = asyncio.Event()

    async def handle(reader, writer):
        await answering(OK, then_wait=True)(reader, writer)
        closed.set()

    async with serving(handle) as port:
        await Fetcher(tmp_path).get(f"http://a.test:{port}/")
        await until(closed.is_set)


async def test_an_idle_connection_to_another_address_is_not_used(tmp_path):
    async with serving(answering(OK, then_wait=True)) as port:
        with Fetcher(tmp_path) as fetcher, socket.socket() as other:
            other.bind(("127.0.0.2", port))
            await fetcher.get(f"http://a.test:{port}/")
            assert (await fetcher.failure(f"http://a.test:{port}/", ("127.0.0.2",))).reason == "connect_error"


@both_schemes
@pytest.mark.parametrize("instead", [then_close(b""), b"<!-- late stray bytes -->"], ids=["closed", "spoilt"])
async def test_a_stale_connection_is_retried_once(web, fetcher, origin, instead):
    web.site("a.test", {"/": in_turn(OK, instead, OK, instead)})
    await fetcher.get(f"{origin}/")
    assert (await fetcher.get(f"{origin}/")).status == 200
    assert (await fetcher.failure(f"{origin}/")).reason == "protocol_error"
    assert connections(web) == [0, 0, 1, 1, 2]


@both_schemes
async def test_an_endless_body_is_cut(web, fetcher, origin):
    async def endless(hit):
        await hit.send(HEAD + b"\r\n")
        for _ in range(1000):
            await hit.send(b"x" * 65536)

    web.site("a.test", {"/": endless})
    exchange = await fetcher.get(f"{origin}/", max_body=1_000_000)
    assert (exchange.truncated, b"".join(exchange.body.chunks())) == ("length", b"x" * 1_000_000)


async def test_the_head_can_choose_the_cap(web, fetcher):
    web.site("a.test", {"/": OK, "/empty": reply()})
    exchange = await fetcher.get("http://a.test/", max_body=1, body_limit=lambda _, headers: len([*headers]) + 1)
    assert (exchange.content(9).data, exchange.truncated) == (b"hel", "length")
    assert (await fetcher.get("http://a.test/", body_limit=lambda *_: 0)).truncated == "length"
    assert (await fetcher.get("http://a.test/empty", body_limit=lambda *_: 0)).truncated is None


@both_schemes
async def test_endings(web, fetcher, origin):
    answers = {
        "/close": b"HTTP/1.0 200 OK\r\n\r\nhello",
        "/cut": OK[:-1],
        "/head": HEAD,
        "/mail": b"220 mail ready\r\n",
    }
    web.site("a.test", {path: then_close(data) for path, data in answers.items()})
    assert (await fetcher.get(f"{origin}/close")).content(9).data == b"hello"
    cut = await fetcher.failure(f"{origin}/cut")
    assert (cut.reason, cut.partial.truncated, cut.partial.content(9).data) == ("protocol_error", "disconnect", b"hell")
    for path, detail in {"/head": "the head was cut short", "/mail": "the answer is not HTTP"}.items():
        error = await fetcher.failure(origin + path)
        assert (error.reason, error.detail, error.partial) == ("protocol_error", detail, None)


async def test_a_reset_does_not_pass_for_the_end_of_a_body(tmp_path):
    seen = asyncio.Event()

    async def handle(reader, writer):
        await answering(HEAD + b"\r\nhel")(reader, writer)
        await seen.wait()
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        writer.transport.abort()

    async with serving(handle) as port:
        error = await Fetcher(tmp_path).failure(f"http://a.test:{port}/", body_limit=lambda *_: seen.set() or 99)
    assert (error.reason, error.partial.truncated) == ("protocol_error", "disconnect")


async def test_a_server_that_speaks_first(tmp_path):
    async def handle(reader, writer):
        writer.write(reply("busy", 503))
        await reader.read()

    async with serving(handle) as port:
        with Fetcher(tmp_path) as fetcher:
            assert (await fetcher.get(f"http://a.test:{port}/")).status == 503


async def test_timeouts(tmp_path):
    with Fetcher(tmp_path) as fetcher, unresponsive() as full:
        async with (
            serving(answering(b"", then_wait=True)) as silent,
            serving(answering(OK[:-1], then_wait=True)) as slow,
        ):
            urls = [f"http://a.test:{full}/", *(f"{s}://a.test:{silent}/" for s in ("https", "http"))]
            errors = await asyncio.gather(*(fetcher.failure(u, timeout=1.5) for u in [*urls, f"http://a.test:{slow}/"]))
    assert {error.reason for error in errors} == {"timeout"}
    assert [error.phase for error in errors] == [Phase.CONNECT, Phase.TLS, Phase.RESPONSE, Phase.RESPONSE]
    assert [error.partial and error.partial.truncated for error in errors] == [None, None, None, "time"]
    assert errors[-1].partial.timings.total >= 1.4


async def test_refused(tmp_path):
    with refusing() as port:
        error = await Fetcher(tmp_path).failure(f"http://a.test:{port}/")
    assert (error.reason, error.detail, error.phase) == ("connect_error", "connection refused", Phase.CONNECT)


async def test_fallback_past_silent_and_refusing_addresses(tmp_path):
    async with serving(answering(OK)) as port:
        with unresponsive("127.0.0.2", port), socket.socket() as refuser, Fetcher(tmp_path) as fetcher:
            refuser.bind(("127.0.0.3", port))
            exchange = await fetcher.get(f"http://a.test:{port}/", ("127.0.0.2", "127.0.0.3", "127.0.0.1"))
    assert exchange.address == "127.0.0.1" and exchange.timings.connect >= dial.STAGGER * 0.9


async def test_ipv6(tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    async with serving(answering(OK), "::1") as port:
        exchange = await Fetcher(tmp_path).get(f"http://[::1]:{port}/", ("::1",))
    assert exchange.address == "::1" and b"Host: [::1]:%d\r\n" % port in exchange.request


async def test_a_machine_without_ipv6(web, fetcher, monkeypatch):
    class WithoutIpv6:
        async def create_connection(self, factory, address, port):
            if ":" in address:
                raise OSError(errno.EADDRNOTAVAIL, "")
            return await loop.create_connection(factory, address, port)

        def __getattr__(self, name):
            return getattr(loop, name)

    loop = asyncio.get_running_loop()
    monkeypatch.setattr(asyncio, "get_running_loop", WithoutIpv6)
    assert (await fetcher.get("http://a.test/", ("::1", "127.0.0.1"))).address == "127.0.0.1"
    with refusing() as port:
        assert (await fetcher.failure(f"http://a.test:{port}/", ("::1", "127.0.0.1"))).detail == "connection refused"
    assert "this machine has no IPv6" in (await fetcher.failure("http://b.test/", ("::1",))).detail


@pytest.mark.parametrize("url", ["http://a.test/", "https://a.test/"])
async def test_running_out_of_descriptors_is_our_fault(fetcher, url):
    with no_descriptors(), pytest.raises(OwnFault, match="file descriptors"):
        await fetcher.get(url)


async def test_a_spool_that_cannot_be_written_is_our_fault(web, tmp_path):
    web.site("a.test", {"/": reply(bytes(300_000))})
    with pytest.raises(OwnFault, match="missing"):
        await Fetcher(tmp_path / "missing", ports=web.ports).get("http://a.test/")


@both_schemes
async def test_a_bug_in_a_callback_surfaces(web, fetcher, origin):
    web.site("a.test", {"/": OK})
    with pytest.raises(ZeroDivisionError):
        await fetcher.get(f"{origin}/", body_limit=lambda *_: 1 // 0)


@both_schemes
async def test_cancelling_at_any_step_leaks_nothing(web, fetcher, origin):
    web.site("a.test", {"/": hang, "/ok": OK})
    await fetcher.get(f"{origin}/ok")
    gc.collect()
    before = open_descriptors()
    for steps in range(24):
        task = asyncio.create_task(fetcher.get(f"{origin}/", ("127.0.0.1",) * (1 + steps % 2)))
        for step in range(steps // 2):
            await asyncio.sleep(0.001 * (step > 7))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert (await fetcher.get(f"{origin}/ok")).content(9).data == b"hello"
    await until(lambda: open_descriptors() <= before)
