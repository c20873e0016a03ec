import ssl
from datetime import UTC, datetime, timedelta

import pytest
import trustme

from crawl_pipeline.demo.answers import reply
from crawl_pipeline.errors import BadInput
from crawl_pipeline.net.client import check_network
from crawl_pipeline.net.exchange import Phase
from crawl_pipeline.study.network import Network
from tests.net.rig import Fetcher, answering, serving

OK = reply("hello")
NOW = datetime.now(UTC).replace(microsecond=0)
DAY = timedelta(days=1)


def without_chain(ca):
    leaf = ca.create_child_ca().issue_cert("a.test")
    return trustme.LeafCert(leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes(), [])


def self_signed(_):
    own = trustme.CA()
    return trustme.LeafCert(own.private_key_pem.bytes(), own.cert_pem.bytes(), [])


FAULTS = [
    ("expired", lambda ca: ca.issue_cert("a.test", not_after=NOW - DAY)),
    ("not yet valid", lambda ca: ca.issue_cert("a.test", not_before=NOW + DAY)),
    ("wrong name", lambda ca: ca.issue_cert("b.test")),
    ("wrong name", lambda ca: ca.issue_cert("127.0.0.9", common_name="a.test")),
    ("self-signed", self_signed),
    ("incomplete chain or unknown authority", without_chain),
    ("incomplete chain or unknown authority", lambda _: trustme.CA().issue_cert("a.test")),
]


async def test_what_is_recorded(web, tmp_path):
    web.site("a.test", {"/": OK}, cert=web.ca.issue_cert("a.test", not_after=NOW + DAY))
    with Fetcher(tmp_path, web, insecure_tls=True) as fetcher:
        exchange = await fetcher.get("https://a.test./")
    assert (exchange.tls.version, exchange.tls.expires) == ("TLSv1.3", (NOW + DAY).timestamp())
    assert "O=Practice Root" in exchange.tls.issuer and exchange.tls.problem is None and exchange.timings.tls > 0


@pytest.mark.parametrize(("cause", "issue"), FAULTS, ids=[cause for cause, _ in FAULTS])
async def test_a_bad_certificate_is_refused_or_flagged(web, tmp_path, cause, issue):
    web.site("a.test", {"/": OK}, cert=issue(web.ca))
    error = await Fetcher(tmp_path, web).failure("https://a.test/")
    assert (error.reason, error.detail, error.phase, web.hits) == ("tls_certificate", cause, Phase.TLS, [])
    with Fetcher(tmp_path, web, insecure_tls=True) as fetcher:
        exchange = await fetcher.get("https://a.test/")
    assert (exchange.status, exchange.tls.problem) == (200, cause) and exchange.tls.issuer


async def test_odd_names(web, tmp_path):
    good = {"a_b.c.test": web.ca.issue_cert("*.c.test"), "d_e.test": None, "xn--i-7iq.test": None, "127.0.0.1": None}
    bad = {"a_b.d.c.test": good["a_b.c.test"], "a_b.test": web.ca.issue_cert("*.test"), "x.test": good["a_b.c.test"]}
    with Fetcher(tmp_path, web) as fetcher:
        for host, cert in (good | bad).items():
            web.site(host, {"/": OK}, cert=cert)
        for host in good:
            assert (await fetcher.get(f"https://{host}/")).status == 200
        for host in bad:
            assert (await fetcher.failure(f"https://{host}/")).detail == "wrong name"


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion:DeprecationWarning")
async def test_legacy_tls(web, tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_ciphers("ALL:@SECLEVEL=0")
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1
    web.ca.issue_cert("a.test").configure_cert(context)
    async with serving(answering(OK), ssl=context) as port:
        error = await Fetcher(tmp_path, web).failure(f"https://a.test:{port}/")
        with Fetcher(tmp_path, web, insecure_tls=True) as fetcher:
            tls = (await fetcher.get(f"https://a.test:{port}/")).tls
    assert (error.reason, tls.version, tls.problem) == ("tls_error", "TLSv1", error.detail)


async def test_an_old_cipher_that_browsers_accept(web, tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_ciphers("ECDHE-ECDSA-AES128-SHA")
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    web.ca.issue_cert("a.test").configure_cert(context)
    async with serving(answering(reply(bytes(500_000))), ssl=context) as port:
        with Fetcher(tmp_path, web) as fetcher:
            exchange = await fetcher.get(f"https://a.test:{port}/")
    assert (exchange.tls.version, exchange.payload_size) == ("TLSv1.2", 500_000)


@pytest.mark.parametrize(
    ("answer", "detail"), [(OK, "the answer is not TLS"), (b"", "the connection closed during the handshake")]
)
async def test_a_port_without_tls(tmp_path, answer, detail):
    async def handle(reader, writer):
        await reader.read(65536)
        writer.write(answer)

    async with serving(handle) as port:
        error = await Fetcher(tmp_path, insecure_tls=True).failure(f"https://a.test:{port}/")
    assert (error.reason, error.detail, error.phase) == ("tls_error", detail, Phase.TLS)


async def test_a_refused_handshake(web, tmp_path):
    error = await Fetcher(tmp_path, web).failure("https://unknown.test/")
    assert error.reason == "tls_error" and "handshake failure" in error.detail


@pytest.mark.parametrize(
    "content", [None, b"", b"hello", b"-----BEGIN CERTIFICATE-----\nAA\n-----END CERTIFICATE-----"]
)
def test_an_unusable_bundle(tmp_path, content):
    if content is not None:
        (tmp_path / "ca.pem").write_bytes(content)
    with pytest.raises(BadInput, match=r"ca_bundle.*ca\.pem"):
        check_network(Network(ca_bundle=str(tmp_path / "ca.pem")))


def test_a_usable_bundle(web, tmp_path):
    assert check_network(Network(**web.network(tmp_path))) is None
