"""What the connections showed is in `hops`, `certificates` and `dns`, and joins neither lose nor multiply rows."""

import hashlib
import ssl
from collections import Counter
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
import trustme
from cryptography.hazmat.primitives.serialization import Encoding

from crawl_pipeline.demo.answers import in_turn, page, redirect, reply, robots
from crawl_pipeline.demo.web import expired_certificate
from crawl_pipeline.net.certificates import CertificateFields, fields_of
from tests.crawl.test_issuers import issue
from tests.crawl.test_spellings import by_scheme, hang_up
from tests.trial import Trial
from tests.web import Web

OK, HERE = page("hello"), "127.0.0.1"
UNTIL = datetime.now(UTC).replace(microsecond=0) + timedelta(days=9)
REFUSED = {
    "wrong name": lambda web, host: web.ca.issue_cert("other.test"),
    "expired": lambda web, host: expired_certificate(host, web.ca),
    "self-signed": lambda web, host: issue(host, authority=False).chain(),
    "incomplete chain or unknown authority": lambda web, host: trustme.CA().create_child_ca().issue_cert(host),
}
PARKED = [f"http://parked{n}.test/" for n in range(8)]


def digests(leaf):
    ders = (ssl.PEM_cert_to_DER_cert(pem.bytes().decode()) for pem in leaf.cert_chain_pems)
    return [hashlib.sha256(der).hexdigest() for der in ders]


def padded(web, host, count):
    """A good certificate, followed by many that have nothing to do with it."""
    leaf = web.ca.issue_cert(host)
    more = [issue(f"padding {n}").certificate.public_bytes(Encoding.PEM) for n in range(count)]
    return trustme.LeafCert(leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes(), more)


class Crawled:
    def __init__(self, web, folder):
        self.web, self.sent, issuer = web, {}, web.ca.create_child_ca()
        shop = issuer.issue_cert("shop.test", "*.shop.test", "::1", common_name="Shop", not_after=UNTIL)
        self.serve("shop.test", {"/": redirect("/new"), "*": OK}, shop)
        web.site("edge.cdn.test", {})
        web.alias("shop.test", "Shop.CDN.test")
        web.alias("shop.cdn.test", "edge.cdn.test")
        web.alias("dangling.test", "gone.cloud.test")
        web.alias("odd.test", b"caf\xe9.cloud.test")
        web.alias("empty.test", "no-address.test")
        web.site("no-address.test", {}, address=None)
        self.serve("lot.test", {"/": OK}, issuer.issue_cert("lot.test", key_type=trustme.KeyType.RSA))
        for url in PARKED:
            web.site(url.split("/")[2], {"/": redirect("https://lot.test/")})
        for n, certificate in enumerate(REFUSED.values()):
            self.serve(f"bad{n}.test", {"*": OK}, certificate(web, f"bad{n}.test"))
        web.site("to-bad.test", {"/": redirect("https://bad0.test/there")})
        self.serve("fallback.test", {"/": redirect("/home"), "/home": OK}, expired_certificate("fallback.test", web.ca))
        web.site("missing.test", {"/": reply(status=404)}, schemes=["https"])
        web.site("moved.test", {"/": reply(status=404)})
        web.site("www.moved.test", {"/": OK})
        web.site("www.mute.test", {"/": hang_up}, schemes=["http"])
        web.site("mends.test", {"/": by_scheme([hang_up, OK], [OK])})
        web.site("never-mends.test", {"/": by_scheme([hang_up], [OK])})
        web.site("flaky.test", {"/": in_turn(redirect("/busy"), OK), "/busy": reply(status=503)})
        self.serve("hangs-up.test", {"/": hang_up}, web.ca.issue_cert("hangs-up.test"))
        self.serve(
            "strict.test", {"/robots.txt": robots("User-agent: *\nDisallow: /")}, issuer.issue_cert("strict.test")
        )
        web.site("rules-elsewhere.test", {"/robots.txt": redirect("https://rules.test/"), "/": OK})
        self.serve("rules.test", {"/": robots("")}, issuer.issue_cert("rules.test"))
        self.serve(HERE, {"/": OK}, web.ca.issue_cert(HERE))
        self.serve("long.test", {"/": OK}, padded(web, "long.test", 100))
        web.site("too-long.test", {"/": OK}, cert=padded(web, "too-long.test", 400))
        secure = ["shop", "hangs-up", "strict", "long", "too-long", *(f"bad{n}" for n in range(len(REFUSED)))]
        seeds = [
            *(f"https://{name}.test/" for name in secure),
            *(f"http://{name}.test/" for name in ("dangling", "odd", "empty", "to-bad", "flaky", "rules-elsewhere")),
            *(f"{name}.test" for name in ("fallback", "missing", "moved", "mute", "mends", "never-mends")),
            *("https://shop.test/other", "https://bad0.test/other", f"https://{HERE}/", *PARKED),
        ]
        self.wave = Trial(folder, web, seeds, shards=3, retry={"attempts": 2}).crawl()

    def serve(self, host, routes, certificate):
        self.web.site(host, routes, cert=certificate)
        self.sent[host] = digests(certificate)

    def hops(self, seed, *columns):
        return self.wave.table("hops").filter(url_id=self.wave.row(seed)["url_id"]).sort("hop").select(columns).rows()

    def certificate(self, host):
        (row,) = self.wave.table("certificates").filter(sha256=self.sent[host][0]).to_dicts()
        return row

    def records(self, host):
        return self.wave.table("dns").filter(host=host).select("name", "type", "value", "ttl").rows()


@pytest.fixture(scope="module")
def crawled(tmp_path_factory):
    with Web() as web:
        yield Crawled(web, tmp_path_factory.mktemp("trial"))


def test_each_hop_on_a_reused_connection_has_its_chain(crawled):
    chain = crawled.sent["shop.test"]
    assert len(chain) == 2 and len({hit.connection for hit in crawled.web.hits if hit.host == "shop.test"}) == 1
    assert crawled.hops("https://shop.test/", "hop", "status", "final", "address", "tls_version", "chain") == [
        (0, 302, False, HERE, "TLSv1.3", chain),
        (1, 200, True, HERE, "TLSv1.3", chain),
    ]
    ((cipher, again),) = crawled.hops("https://shop.test/other", "tls_cipher", "chain")
    assert cipher.startswith("TLS_") and again == chain


def test_a_shared_capture_is_a_hop_of_each_url(crawled):
    assert crawled.web.paths("lot.test").count("/") < len(PARKED)
    for url in PARKED:
        assert crawled.hops(url, "host", "chain")[1:] == [("lot.test", crawled.sent["lot.test"])]
        assert crawled.hops(url, "address", "tls_version", "tls_cipher", "chain")[0] == (HERE, None, None, None)


@pytest.mark.parametrize(("number", "cause"), list(enumerate(REFUSED)))
def test_a_refused_certificate_is_kept_with_its_hop(crawled, number, cause):
    host = f"bad{number}.test"
    assert crawled.hops(f"https://{host}/", "hop", "status", "final", "reason", "detail", "address", "chain") == [
        (0, None, True, "tls_certificate", cause, HERE, crawled.sent[host])
    ]
    assert crawled.certificate(host)["der"] and crawled.web.paths(host) == []


def test_an_unanswered_hop_has_what_was_seen_of_its_server(crawled):
    columns, chain = ("hop_url", "status", "final", "chain"), crawled.sent["bad0.test"]
    assert crawled.hops("https://bad0.test/other", *columns) == [("https://bad0.test/other", None, True, chain)]
    assert crawled.hops("http://to-bad.test/", *columns) == [
        ("http://to-bad.test/", 302, False, None),
        ("https://bad0.test/there", None, True, chain),
    ]
    assert crawled.hops("https://hangs-up.test/", "reason", "tls_version", "chain") == [
        ("protocol_error", "TLSv1.3", crawled.sent["hangs-up.test"])
    ]
    assert crawled.hops("http://dangling.test/", "reason", "address", "chain") == [("nxdomain", None, None)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("fallback", [(-1, "https://fallback", None), (0, "http://fallback", 302), (1, "http://fallback", 200)]),
        ("moved", [(-2, "https://moved", 404), (-1, "http://moved", 404), (0, "https://www.moved", 200)]),
        (
            "missing",
            [
                (-3, "http://missing", None),
                (-2, "https://www.missing", None),
                (-1, "http://www.missing", None),
                (0, "https://missing", 404),
            ],
        ),
        (
            "mute",
            [
                (-3, "https://mute", None),
                (-2, "http://mute", None),
                (-1, "https://www.mute", None),
                (0, "http://www.mute", None),
            ],
        ),
        ("mends", [(0, "https://mends", 200)]),
        ("never-mends", [(-1, "https://never-mends", None), (0, "http://never-mends", 200)]),
    ],
)
def test_the_spelling_that_stands_counts_from_zero(crawled, name, expected):
    hops = crawled.hops(f"{name}.test", "hop", "hop_url", "status", "final")
    assert [(hop, url.partition(".test")[0], status) for hop, url, status, _ in hops] == expected
    assert [final for *_, final in hops] == [False] * (len(hops) - 1) + [True]


def test_a_bare_domain_that_fell_back_keeps_the_refused_chain(crawled):
    assert crawled.hops("fallback.test", "detail", "chain")[0] == ("expired", crawled.sent["fallback.test"])


def test_hops_are_those_of_the_last_attempt_and_join_with_headers(crawled):
    assert crawled.hops("http://flaky.test/", "hop_url", "status") == [("http://flaky.test/", 200)]
    columns = ["url_id", "hop", "hop_url", "status"]
    answered = crawled.wave.table("hops").filter(pl.col("hop") >= 0).drop_nulls("status").select(columns)
    assert Counter(answered.rows()) == Counter(crawled.wave.table("headers").select(columns).unique().rows())
    assert crawled.wave.problems() == []


def test_what_only_robots_txt_met_is_kept_without_a_hop(crawled):
    assert crawled.hops("https://strict.test/", "hop") == []
    for host in ("strict.test", "rules.test"):
        assert crawled.certificate(host)["names"] == [host] and crawled.records(host) == [(host, "A", HERE, 300)]


def test_what_a_certificate_says(crawled):
    shop = crawled.certificate("shop.test")
    assert (shop["names"], shop["not_after"]) == (["shop.test", "*.shop.test", "::1"], UNTIL)
    assert shop["subject"].startswith("CN=Shop,") and shop["not_before"] == datetime(2000, 1, 1, tzinfo=UTC)
    assert (shop["key_type"], crawled.certificate("lot.test")["key_type"]) == ("EC", "RSA")
    issuer = crawled.wave.table("certificates").filter(sha256=crawled.sent["shop.test"][1])
    assert issuer.select("subject", "names").rows() == [(shop["issuer"], [])]


def test_an_unreadable_field_costs_no_other():
    der = issue("a.test", authority=False).certificate.public_bytes(Encoding.DER)
    fields = fields_of(der.replace(b"\x82\x06a.test", b"\x82\x06\xff.test"))
    assert (fields.subject, fields.names, fields.key_type) == ("CN=a.test", None, "EC")
    assert fields_of(der[:-1]) == CertificateFields()


def test_a_long_chain_is_kept_whole_and_one_past_the_limit_is_refused(crawled):
    assert crawled.hops("https://long.test/", "status", "chain") == [(200, crawled.sent["long.test"])]
    assert crawled.hops("https://too-long.test/", "detail", "chain") == [("excessive message size", None)]


def test_aliases_are_kept_wherever_they_lead(crawled):
    assert crawled.records("shop.test") == [
        ("shop.test", "CNAME", "shop.cdn.test", 3600),
        ("shop.cdn.test", "CNAME", "edge.cdn.test", 3600),
        ("edge.cdn.test", "A", HERE, 300),
    ]
    assert crawled.records("dangling.test") == [("dangling.test", "CNAME", "gone.cloud.test", 3600)]
    assert crawled.records("odd.test") == [("odd.test", "CNAME", r"caf\233.cloud.test", 3600)]
    assert crawled.records("empty.test") == [("empty.test", "CNAME", "no-address.test", 3600)]
    assert crawled.wave.row("http://empty.test/")["reason"] == "no_address"
    assert {"shop.cdn.test", "edge.cdn.test", "gone.cloud.test"}.isdisjoint(crawled.web.lookups)


def test_an_address_has_a_chain_and_no_records(crawled):
    assert crawled.hops(f"https://{HERE}/", "address", "chain") == [(HERE, crawled.sent[HERE])]
    assert crawled.records(HERE) == [] and crawled.certificate(HERE)["names"] == [HERE]


def test_what_several_shards_saw_is_there_once(crawled):
    assert len({crawled.wave.row(url)["shard"] for url in PARKED}) > 1
    assert crawled.records("lot.test") == [("lot.test", "A", HERE, 300)]
    stored = Counter(crawled.wave.table("certificates")["sha256"])
    assert set(stored.values()) == {1} and {digest for sent in crawled.sent.values() for digest in sent} <= set(stored)
