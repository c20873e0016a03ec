import asyncio
import gzip
import re
from base64 import b64encode

import pytest

from crawl_pipeline.demo.answers import page, redirect, reply, robots
from crawl_pipeline.errors import OwnFault
from tests.net.rig import serving
from tests.trial import first_pass, seed_list

LOGIN = b"Proxy-Authorization: Basic " + b64encode(b"me:hunter2")


class Proxy:
    """It can reach only the practice web."""

    def __init__(self, web):
        self.web, self.asked, self.admits = web, [], True

    async def __call__(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        method, target, _ = head.decode().split(" ", 2)
        if LOGIN not in head or not self.admits:
            writer.write(reply(status=407))
            return
        self.asked.append(target)
        if "dead.test" in target or method == "OPTIONS":
            writer.write(reply(status=502, Proxy_Status="proxy; error=connection_refused", Connection="close"))
            return
        origin_reader, origin = await asyncio.open_connection(
            "127.0.0.1", self.web.ports[443 if method == "CONNECT" else 80]
        )
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            origin.write(re.sub(rb"http://[^/]+", b"", head, count=1).replace(LOGIN, b"Connection: close"))
            writer.write((await origin_reader.read()).replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
            origin.close()
            return
        await asyncio.gather(pipe(reader, origin), pipe(origin_reader, writer), return_exceptions=True)


async def pipe(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
    finally:
        writer.close()


def test_a_wave_through_a_proxy_that_first_refuses_us(web, study):
    web.site("a.test", {"/robots.txt": robots("User-agent: *\nDisallow: /no"), "/": redirect("https://b.test/")})
    web.site("b.test", {"/": page("secure")})
    web.site("dead.test", {})
    proxy, seeds = Proxy(web), ["http://a.test/", "http://a.test/no", "http://dead.test/", "https://dead.test/"]

    async def crawl():
        async with serving(proxy) as port:
            trial = study(seeds, network={"proxy": f"http://me:hunter2@127.0.0.1:{port}"})
            proxy.admits = False
            with pytest.raises(OwnFault, match="refused the credentials"):
                await asyncio.to_thread(trial.crawl)
            assert web.hits == []
            proxy.admits = True
            return await asyncio.to_thread(trial.crawl)

    wave = asyncio.run(crawl())
    assert wave.reason_by_url() == dict(zip(seeds, ["ok", "robots_denied", *["connect_error"] * 2], strict=True))
    assert set(wave.table("outcomes")["attempts"]) == {1} and wave.problems() == []
    assert {"http://a.test/robots.txt", "http://a.test/", "b.test:443"} <= set(proxy.asked)
    hops = wave.table("hops").filter(url="http://a.test/").sort("hop")
    assert hops.select("address", "tls_version").rows() == [(None, None), (None, "TLSv1.3")]
    assert wave.table("certificates")["names"].to_list() == [["b.test"]] and "b.test" in wave.table("dns")["host"]
    assert b"secure" in wave.body("http://a.test/") and "dead.test" not in str(wave.table("index")["url"].to_list())
    for path in [*wave.files.keys, "manifest.json"]:
        data = gzip.decompress(wave.read(path)) if path.endswith(".gz") else wave.read(path)
        assert b"hunter2" not in data and LOGIN not in data, path


def test_an_outage_beyond_the_proxy_is_ours_and_the_wave_resumes_without_it(web, study):
    seeds = ["http://plain.test/", *(f"https://site{n}.test/" for n in range(3)), "https://flaky.test/"]
    for seed in seeds:
        web.site(seed.split("/")[2], {"/": page("up")})
    web.site("flaky.test", {"/": lambda hit: reply(status=503) if hit.nth == 1 else None})
    proxy, is_out = Proxy(web), []

    async def serve(reader, writer):
        if not is_out:
            await proxy(reader, writer)
        elif await reader.readuntil(b"\r\n\r\n"):
            writer.write(reply(status=503, Proxy_Status="proxy; error=destination_ip_unroutable"))

    async def until_it_stops():
        async with serving(serve) as port:
            trial.configure(network={"proxy": f"http://me:hunter2@127.0.0.1:{port}"})
            seed_list(trial.context(), "w1")
            is_out.append(await asyncio.to_thread(first_pass, trial.context(), "w1", 0))
            with pytest.raises(OwnFault, match="could not be reached: the proxy reported 503"):
                await asyncio.to_thread(trial.crawl)

    trial = study(seeds, retry={"attempts": 2}, operations={"max_outage": "1s"})
    asyncio.run(until_it_stops())
    trial.configure(network={"proxy": None})
    assert trial.crawl().reasons() == {"ok": 4, "protocol_error": 1}
