import gzip
import zlib

import brotli
import trustme
import zstandard
from dnslib import RCODE

from crawl_pipeline.crawl import attempt
from crawl_pipeline.demo.answers import hang, in_turn, page, redirect, reply
from crawl_pipeline.demo.web import expired_certificate
from crawl_pipeline.net.dns import Resolver
from tests.web import then_close

OK = page("hello")
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n"


def test_only_retryable_failures_come_back_later_with_a_longer_timeout(web, study):
    web.site("flaky.test", {"/": in_turn(reply(status=502), reply(status=408), OK)})
    web.site("missing.test", {})
    web.site("slow.test", {"/": hang})
    seeds = [f"http://{name}.test/" for name in ("flaky", "missing", "slow", "gone")]
    wave = study(seeds, fetch={"timeout": "1s"}, retry={"attempts": 3, "wait": "0.5s", "timeout_factor": 1.2}).crawl()

    rows = wave.table("outcomes").sort("seed_row").select("state", "reason", "attempts").rows()
    assert rows == [("done", "ok", 3), ("failed", "http_404", 1), ("failed", "timeout", 3), ("failed", "nxdomain", 1)]
    slow = wave.table("attempts").filter(url="http://slow.test/").sort("pass")
    assert slow["timeout"].to_list() == [1, 1.2, 1.44]
    assert (slow["started_at"][1] - slow["finished_at"][0]).total_seconds() >= 0.5
    assert wave.attrition()["reached_by_pass"] == [0, 0, 1]
    assert wave.table("headers").filter(url="http://flaky.test/")["status"].unique().to_list() == [200]


def test_redirects(web, study):
    def cookie_wall(hit):
        return OK if hit.headers.get("cookie") == "seen=1" else redirect("/", Set_Cookie="seen=1; Path=/")

    cases = {
        "loop": ({"/": redirect("/b"), "/b": redirect("/")}, "too_many_redirects"),
        "cookie": ({"/": cookie_wall}, "ok"),
        "xn--i-7iq": ({"/": cookie_wall}, "ok"),
        "under_score": ({"/": cookie_wall}, "ok"),
        "raw": ({"/": b"HTTP/1.1 301 X\r\nLocation: /caf\xe9\r\nContent-Length: 0\r\n\r\n", "/caf%E9": OK}, "ok"),
        "escapes": ({"/": redirect("/%7Eme"), "/%7Eme": OK}, "ok"),
        "cut": ({"/": then_close(b"HTTP/1.1 302 X\r\nLocation: /b\r\nContent-Length: 9\r\n\r\n"), "/b": OK}, "ok"),
        "file": ({"/": redirect("file:///etc/hostname")}, "bad_redirect"),
        "nowhere": ({"/": reply(status=302)}, "bad_redirect"),
        "dead-end": ({"/": redirect("http://gone.test/")}, "nxdomain"),
    }
    for name, (routes, _) in cases.items():
        web.site(f"{name}.test", routes)
    wave = study([f"http://{name}.test/" for name in cases], fetch={"max_redirects": 3}).crawl()
    assert wave.reason_by_url() == {f"http://{name}.test/": reason for name, (_, reason) in cases.items()}
    assert len(web.paths("loop.test")) == 4
    assert "after a redirect to http://gone.test/" in wave.row("http://dead-end.test/")["detail"]
    assert wave.table("index").height == len(web.hits) and wave.problems() == []


def test_sloppy_and_broken_responses_are_archived_as_they_came(web, study):
    async def endless(hit):
        await hit.send(HEAD + b"\r\n")
        for _ in range(1000):
            await hit.send(bytes(65536))

    sloppy = {
        "bare-lf": b"HTTP/1.1 200 OK\nodd name: x\nContent-Length: 5\n\nhello",
        "chunked": HEAD + b"Transfer-Encoding: chunked\r\n\r\n2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\nTrailer: 1\r\n\r\n",
        "gzip": reply(gzip.compress(b"hello"), Content_Encoding="gzip"),
    }
    bomb = reply(gzip.compress(bytes(200_000_000)), Content_Encoding="gzip")
    broken = {"endless": endless, "cut": then_close(HEAD + b"Content-Length: 9\r\n\r\nhalf"), "bomb": bomb}
    for name, answer in (sloppy | broken).items():
        web.site(f"{name}.test", {"/": answer})
    wave = study([f"http://{name}.test/" for name in sloppy | broken], fetch={"max_body": "1MB"}).crawl()

    archive = gzip.decompress(wave.read(wave.manifest.paths("warc")[0]))
    for name, answer in sloppy.items():
        assert wave.body(f"http://{name}.test/") == b"hello" and answer in archive
    ended = {name: tuple(wave.row(f"http://{name}.test/")[key] for key in ("reason", "truncated")) for name in broken}
    assert ended == {"endless": ("ok", True), "cut": ("protocol_error", True), "bomb": ("ok", False)}
    assert wave.row("http://endless.test/")["size"] == 10**6 and wave.problems() == []


def test_a_bare_domain_tries_its_spellings_in_one_attempt(web, study):
    web.site("secure.test", {"/": OK})
    web.site("plain.test", {"/": OK}, cert=expired_certificate("plain.test", web.ca))
    web.site("www.www-only.test", {"/": OK})
    web.site("missing.test", {})
    web.site("www.missing.test", {"/": OK})
    web.site("www.furthest.test", {}, address="::1")
    domains = [f"{name}.test" for name in ("secure", "plain", "www-only", "missing", "furthest", "gone")]
    wave = study(domains).crawl()
    assert wave.table("outcomes").sort("seed_row").select("reason", "variant", "attempts").rows() == [
        ("ok", "https://secure.test/", 1),
        ("ok", "http://plain.test/", 1),
        ("ok", "https://www.www-only.test/", 1),
        ("ok", "https://www.missing.test/", 1),
        ("connect_error", None, 1),
        ("nxdomain", None, 1),
    ]
    assert wave.table("outcomes").drop_nulls("https_failure")["input"].to_list() == ["plain.test"]
    assert (
        wave.row("plain.test")["https_failure"].startswith("tls_certificate")
        and "expired" in wave.row("plain.test")["https_failure"]
    )


def test_a_bad_certificate_is_overlooked_only_on_request_and_then_flagged(web, study):
    web.site("good.test", {"/": OK})
    web.site("bad.test", {"/": OK}, cert=trustme.CA().issue_cert("bad.test"))
    seeds = ["https://good.test/", "https://bad.test/"]
    assert study(seeds).crawl().row(seeds[1])["reason"] == "tls_certificate"
    wave = study(seeds, network={"insecure_tls": True}).crawl()
    assert wave.reasons() == {"ok": 2} and wave.row(seeds[1])["tls_problem"] and not wave.row(seeds[0])["tls_problem"]
    (good,) = wave.table("attempts").filter(url=seeds[0]).to_dicts()
    assert (good["address"], good["tls_version"]) == ("127.0.0.1", "TLSv1.3")
    timed = ("dns_time", "connect_time", "tls_time", "first_byte_time", "total_time")
    assert good["tls_issuer"] and good["tls_expires_at"] > good["finished_at"] and all(good[name] > 0 for name in timed)


def test_paths_have_their_own_outcomes_and_catch_all_pages_are_flagged(web, study):
    policy = reply("Contact: mailto:security@real.test", Content_Type="text/plain")
    web.site("real.test", {"/": OK, "/security.txt": policy, "/privacy": page("We keep nothing about you")})
    web.site("catch-all.test", {"*": lambda hit: page(f"Sorry, nothing is at {hit.path} (request {len(web.hits)})")})
    web.site("homing.test", {"/": OK, "*": redirect("/")})
    web.site("moved.test", {"/": redirect("https://new.test/start")})
    web.site("new.test", {"/start": reply(status=403)})
    seeds = [f"http://{name}.test/" for name in ("real", "catch-all", "homing", "moved", "gone")]
    wave = study(seeds, paths=["/security.txt", "/privacy"]).crawl()

    for path in ("/security.txt", "/privacy"):
        flags = dict(wave.table("outcomes").filter(label=path).select("url", "soft_404").rows())
        origins = {"http://real": False, "http://catch-all": True, "http://homing": True, "https://new": None}
        assert flags == {f"{origin}.test{path}": flag for origin, flag in origins.items()}
        counted = wave.attrition()["paths"][path]
        assert (counted["origins"], counted["reached"], counted["soft_404"]) == (4, 3, 2)
    assert wave.attrition()["seeds"] == 5


def test_a_broken_zone_is_never_taken_for_a_missing_name_nor_asked_about_often(web, study):
    web.site("empty.test", {}, address=None)
    web.dns_faults.append(lambda name: RCODE.SERVFAIL if "broken" in name else None)
    wave = study(["empty.test", "broken.test"]).crawl()
    assert wave.reasons() == {"no_address": 1, "dns_error": 1} and wave.interruptions() == []
    assert web.lookups.count("broken.test") == web.lookups.count("www.broken.test") == 6


def test_an_nxdomain_that_a_second_lookup_contradicts_is_reported_and_retried(web, study, monkeypatch):
    recheck = Resolver.recheck

    def after_the_name_appears(self, host, timeout):
        web.site(host, {"/": OK})
        return recheck(self, host, timeout)

    monkeypatch.setattr(Resolver, "recheck", after_the_name_appears)
    wave = study(["http://later.test/"], retry={"attempts": 2}).crawl()
    assert wave.table("attempts").sort("pass")["reason"].to_list() == ["dns_error", "ok"]
    assert wave.attrition()["dns_recheck"] == {"checked": 1, "disagreed": 1}


def test_a_bug_costs_only_its_own_url(web, study, monkeypatch):
    monkeypatch.setattr(attempt, "reason_for_status", lambda status: "ok" if status == 200 else 1 / 0)
    web.site("a.test", {"/odd": reply(status=418), "*": OK})
    wave = study(["http://a.test/odd", "http://a.test/fine"]).crawl()
    assert (
        wave.reasons() == {"ok": 1, "internal_error": 1}
        and "ZeroDivisionError" in wave.row("http://a.test/odd")["detail"]
    )


def test_only_gzip_is_offered_and_whatever_comes_is_decoded(web, study):
    packers = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstandard.compress}
    web.site("a.test", {f"/{name}": reply(pack(b"hello"), Content_Encoding=name) for name, pack in packers.items()})
    seeds = [f"http://a.test/{name}" for name in packers]
    wave = study(seeds).crawl()
    assert {hit.headers["accept-encoding"] for hit in web.hits} == {"gzip"}
    assert {wave.body(seed) for seed in seeds} == {b"hello"}


def test_stripped_parameters_make_seeds_equal(web, study):
    web.site("a.test", {"*": OK})
    wave = study(["http://a.test/?id=1&utm_source=x", "http://a.test/?id=1"], fetch={"strip_params": ["utm_*"]}).crawl()
    assert wave.reasons() == {"ok": 1, "duplicate": 1} and web.paths("a.test") == ["/?id=1"]
