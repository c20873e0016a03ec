import asyncio
import ssl
from base64 import b64encode
from contextlib import asynccontextmanager

import pytest

from crawl_pipeline.demo.answers import reply
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.net import route
from crawl_pipeline.net.exchange import Phase
from tests.net.rig import Fetcher, answering, refusing, serving
from tests.web import then_close

OK = reply("hello")
both_schemes = pytest.mark.parametrize("url", ["http://a.test/", "https://a.test/"])


async def pipe(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()


@asynccontextmanager
async def proxy_to(web, heads, secure=False):
    """A proxy that can reach only this web. It appends the first head of each connection to `heads`."""

    async def handle(reader, writer):
        heads.append(head := await reader.readuntil(b"\r\n\r\n"))
        if head.startswith(b"OPTIONS"):
            writer.write(reply(status=400))
            return
        tunnel = head.startswith(b"CONNECT")
        upstream = await asyncio.open_connection("127.0.0.1", web.ports[443 if tunnel else 80])
        try:
            if tunnel:
                writer.write(b"HTTP/1.0 200 Connection established\r\n\r\n")
            else:
                upstream[1].write(head.replace(b"http://a.test", b"", 1))
            await asyncio.gather(pipe(reader, upstream[1]), pipe(upstream[0], writer), return_exceptions=True)
        finally:
            upstream[1].close()

    context = None
    if secure:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        web.ca.issue_cert("127.0.0.1").configure_cert(context)
    async with serving(handle, ssl=context) as port:
        yield f"{'https' if secure else 'http'}://me:p%40ss@127.0.0.1:{port}"


@asynccontextmanager
async def through(handle, tmp_path):
    async with serving(handle) as port:
        with Fetcher(tmp_path, proxy=f"http://me:hunter2@127.0.0.1:{port}") as fetcher:
            yield fetcher


@both_schemes
@pytest.mark.parametrize("secure", [False, True])
async def test_fetching_through_a_proxy(web, tmp_path, url, secure):
    web.site("a.test", {"/": reply(b"x" * 400_000)})
    heads, tunnel = [], url.startswith("https")
    async with proxy_to(web, heads, secure) as proxy:
        with Fetcher(tmp_path, web, proxy=proxy) as fetcher:
            exchange = await fetcher.get(url, ())
            if tunnel:
                assert (await fetcher.get(url, ())).timings.connect is None
                assert "proxy-authorization" not in web.hits[0].headers
    assert (exchange.content(10**6).data, exchange.address) == (b"x" * 400_000, None)
    assert (exchange.tls is not None) == tunnel
    assert heads[0].startswith(b"CONNECT a.test:443 HTTP/1.1" if tunnel else b"GET http://a.test/ HTTP/1.1")
    assert b"Proxy-Authorization: Basic " + b64encode(b"me:p@ss") in heads[0]
    assert b"Authorization" not in exchange.request


async def test_the_sites_faults_stay_the_sites(web, tmp_path):
    web.site("a.test", {"/": then_close(b"220 mail ready\r\n")}, cert=web.ca.issue_cert("b.test"))
    async with proxy_to(web, []) as proxy:
        with Fetcher(tmp_path, web, proxy=proxy) as fetcher:
            assert (await fetcher.failure("http://a.test/", ())).reason == "protocol_error"
            assert (await fetcher.failure("https://a.test/", ())).reason == "tls_certificate"


@both_schemes
async def test_an_unreachable_proxy(tmp_path, url):
    with refusing() as port, pytest.raises(OwnFault, match=f"127.0.0.1:{port} cannot be reached") as caught:
        await Fetcher(tmp_path, proxy=f"http://me:hunter2@127.0.0.1:{port}").get(url, ())
    assert "hunter2" not in str(caught.value)


async def test_an_untrusted_proxy_gets_no_credentials(web, tmp_path):
    heads = []
    async with proxy_to(web, heads, secure=True) as proxy:
        with pytest.raises(OwnFault, match="unknown authority"):
            await Fetcher(tmp_path, proxy=proxy, insecure_tls=True).get("http://a.test/", ())
    assert heads == []


@both_schemes
@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (reply(status=407), "refused the credentials"),
        (reply(status=401, server="tinyproxy/1.11"), "refused the credentials"),
        (b"SSH-2.0-server\r\n", "not speak HTTP"),
        (b"", "not speak HTTP"),
    ],
    ids=["407", "401", "other protocol", "hangs up"],
)
async def test_a_useless_proxy(tmp_path, url, answer, message):
    async with through(answering(answer), tmp_path) as fetcher:
        with pytest.raises(OwnFault, match=message):
            await fetcher.get(url, ())


async def test_a_silent_proxy(tmp_path, monkeypatch):
    monkeypatch.setattr(route, "PROXY_TIMEOUT", 0.05)
    async with through(answering(b"", then_wait=True), tmp_path) as fetcher:
        with pytest.raises(OwnFault, match="The proxy"):
            await fetcher.get("https://a.test/", (), timeout=0.05)


async def test_a_hiccup_is_retried(tmp_path):
    answers = iter([b"", b"", OK])
    async with through(lambda *streams: answering(next(answers))(*streams), tmp_path) as fetcher:
        assert (await fetcher.get("http://a.test/", ())).status == 200


@pytest.mark.parametrize(
    ("status", "reason"), [(502, "connect_error"), (503, "connect_error"), (504, "timeout"), (403, "address_blocked")]
)
async def test_a_tunnel_that_the_proxy_cannot_open(tmp_path, status, reason):
    async with through(answering(reply(status=status)), tmp_path) as fetcher:
        error = await fetcher.failure("https://a.test/", ())
    assert (error.reason, error.detail, error.phase) == (reason, f"the proxy reported {status}", Phase.CONNECT)


@pytest.mark.parametrize(
    "answer",
    [
        reply(status=502, proxy_status="ours; error=connection_refused"),
        reply(status=503, x_squid_error="ERR_DNS_FAIL 0"),
        reply(status=500, server="tinyproxy/1.11"),
        reply("cut", 503, x_squid_error="ERR_DNS_FAIL 0")[:-1],
    ],
)
async def test_the_proxys_own_error_page_is_not_the_sites(tmp_path, answer):
    async with through(answering(answer), tmp_path) as fetcher:
        error = await fetcher.failure("http://a.test/", ())
    assert (error.reason, error.partial) == ("connect_error", None) and "the proxy reported" in error.detail


@pytest.mark.parametrize(
    "answer",
    [
        reply(status=502),
        reply(status=401),
        reply(status=502, proxy_status="their-cdn; error=connection_refused, ours"),
        reply(status=407, via="1.1 ours"),
    ],
)
async def test_the_sites_own_error_page_is_kept(tmp_path, answer):
    async with through(answering(answer), tmp_path) as fetcher:
        assert (await fetcher.get("http://a.test/", ())).head == answer
