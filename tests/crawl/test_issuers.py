"""Chains that lack an intermediate are completed, and nothing that is fetched becomes an authority."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7
from cryptography.x509.oid import AuthorityInformationAccessOID, NameOID
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.demo.answers import in_turn, page, redirect, reply, robots
from crawl_pipeline.net.certificates import fields_of, missing_issuer_url, read_certificates
from tests.trial import Trial
from tests.web import Web

OK, NOW, DAY = page("hello"), datetime.now(UTC), timedelta(days=1)


class Issued(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    def served(self, encoding=Encoding.DER):
        return reply(self.certificate.public_bytes(encoding), Content_Type="application/pkix-cert")

    def chain(self, *others):
        secret = self.key.private_bytes(Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        first, *rest = (each.certificate.public_bytes(Encoding.PEM) for each in (self, *others))
        return trustme.LeafCert(secret, first, rest)


def issue(name, by=None, *, at=None, authority=True, until=NOW + DAY, issuer_name=None):
    """A certificate whose issuer is said to be at `at`. Without `by` it signs itself."""
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    issuer = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, issuer_name)]) if issuer_name else subject
    builder = x509.CertificateBuilder(
        by.certificate.subject if by else issuer,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        NOW - 3 * DAY,
        until,
    )
    builder = builder.add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=True)
    if not authority:
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
    if at:
        where = x509.AccessDescription(AuthorityInformationAccessOID.CA_ISSUERS, x509.UniformResourceIdentifier(at))
        builder = builder.add_extension(x509.AuthorityInformationAccess([where]), critical=False)
    return Issued(builder.sign(by.key if by else key, hashes.SHA256()), key)


def bundle(*issued):
    return reply(pkcs7.serialize_certificates([each.certificate for each in issued], Encoding.DER))


def populate(web):
    """Returns the hosts that must be reached, and those that must not."""
    root = Issued(
        x509.load_pem_x509_certificate(web.ca.cert_pem.bytes()),
        serialization.load_pem_private_key(web.ca.private_key_pem.bytes(), None),
    )
    good, other = issue("good", root), issue("other", root)
    lower = issue("lower", good, at="http://ca.test/good")
    own_root = issue("own root")
    under_own = issue("under own root", own_root, at="http://ca.test/own-root")
    impostor = issue("impostor", Issued(root.certificate, own_root.key))  # it names the real root
    plain = issue("plain.test", root, authority=False)
    stale = issue("stale", root, until=NOW - DAY)
    # To OpenSSL its issuer and subject are one name, and so it is a root.
    disguised = issue("Disguised", issuer_name="DISGUISED")
    circle = issue("circle", at="http://ca.test/circle", issuer_name="nobody")
    routes = {
        "/robots.txt": robots("User-agent: *\nDisallow: /private"),
        "/good": good.served(),
        "/lower": lower.served(),
        "/pem": good.served(Encoding.PEM),
        "/p7c": bundle(other, good),
        "/moved": redirect("/pem"),
        "/busy": in_turn(reply(status=503), good.served()),
        "/own-root": own_root.served(),
        "/under-own": under_own.served(),
        "/own-root-and-good": bundle(own_root, good),
        "/disguised-and-good": bundle(disguised, good),
        "/impostor": impostor.served(),
        "/plain": plain.served(),
        "/stale": stale.served(),
        "/other": other.served(),
        "/circle": circle.served(),
        "/private": good.served(),
        "/junk": page("Not a certificate"),
        "/huge": reply(bytes(100_000) + good.certificate.public_bytes(Encoding.PEM)),
    }
    web.site("ca.test", routes)
    web.site("opted-out.test", routes)
    reached = {name: (good, name) for name in ("good", "pem", "p7c", "moved", "busy")}
    reached |= {
        "good-too": (good, "good"),
        "lower": (lower, "lower"),
        "top-missing": (lower, "404", lower),
        "wrong-sent": (good, "good", other),
    }
    refused = {name: (good, name) for name in ("other", "private", "junk", "huge", "404")}
    refused |= {
        "own-root": (own_root, "own-root"),
        "under-own": (under_own, "under-own"),
        "own-root-and-good": (own_root, "own-root-and-good"),
        "disguised": (disguised, "disguised-and-good"),
        "impostor": (impostor, "impostor"),
        "no-authority": (plain, "plain"),
        "stale": (stale, "stale"),
        "circle": (circle, "circle"),
        "opt-out": (good, "http://opted-out.test/good"),
        "ldap": (good, "ldap://ca.test/good"),
    }
    for name, (issuer, path, *sent) in (reached | refused).items():
        leaf = issue(f"{name}.test", issuer, at=path if ":" in path else f"http://ca.test/{path}", authority=False)
        web.site(f"{name}.test", {"/": OK}, cert=leaf.chain(*sent))
    web.site(
        "wrong-name.test", {"/": OK}, cert=issue("good.test", good, at="http://ca.test/good", authority=False).chain()
    )
    web.site("no-address.test", {"/": OK}, cert=issue("no-address.test", good, authority=False).chain())
    web.site(
        "whole.test", {"/": OK}, cert=issue("whole.test", good, at="http://ca.test/good", authority=False).chain(good)
    )
    return [f"https://{name}.test/" for name in reached], [
        f"https://{name}.test/" for name in (*refused, "wrong-name", "no-address")
    ]


@pytest.fixture(scope="module", params=["checked", "insecure"])
def crawled(request, tmp_path_factory):
    with Web() as web:
        reached, refused = populate(web)
        trial = Trial(tmp_path_factory.mktemp("trial"), web, [*reached, *refused, "https://whole.test/"])
        (trial.folder / "opt-out.txt").write_text("opted-out.test\n")
        network = {"insecure_tls": request.param == "insecure"}
        trial.configure(retry={"attempts": 2}, politeness={"opt_out": "opt-out.txt"}, network=network)
        yield web, trial.crawl(), reached, refused, network["insecure_tls"]


def test_short_chains_are_completed_and_flagged(crawled):
    _, wave, reached, _, insecure = crawled
    reached = [url for url in reached if not (insecure and "busy" in url)]  # which is then fetched at once, unchecked
    rows = wave.table("outcomes").filter(chain_repaired=True).select("url", "reason", "tls_problem").rows()
    assert sorted(rows) == sorted((url, "ok", None) for url in reached)
    assert wave.row("https://whole.test/")["reason"] == "ok" and wave.attrition()["chain_repaired"] == len(reached)
    assert wave.table("attempts").filter(url="https://busy.test/").sort("pass")["reason"][0] == (
        "ok" if insecure else "tls_error"
    )


def test_no_other_chain_is_trusted(crawled):
    web, wave, _, refused, insecure = crawled
    if insecure:
        assert [url for url in refused if not wave.row(url)["tls_problem"]] == []
    else:
        assert {url: wave.row(url)["reason"] for url in refused} == dict.fromkeys(refused, "tls_certificate")
        assert [hit.host for hit in web.hits if f"https://{hit.host}/" in refused] == []
        assert "forbidden by" in wave.row("https://private.test/")["detail"]


def test_every_chain_is_kept_as_it_was_sent(crawled):
    _, wave, reached, refused, _ = crawled
    chains = dict(wave.table("hops").select("url", "chain").rows())
    subjects = dict(wave.table("certificates").select("sha256", "subject").rows())
    sent = {url: [subjects[digest] for digest in chains[url]] for url in (*reached, *refused, "https://whole.test/")}
    assert sent["https://good.test/"] == ["CN=good.test"] and sent["https://junk.test/"] == ["CN=junk.test"]
    assert sent["https://wrong-sent.test/"] == ["CN=wrong-sent.test", "CN=other"]
    assert sent["https://whole.test/"] == ["CN=whole.test", "CN=good"]


def test_issuers_go_through_the_door_once_and_are_archived(crawled):
    web, wave, *_ = crawled
    assert "/private" not in web.paths("ca.test") and "opted-out.test" not in web.lookups
    assert [web.paths("ca.test").count(path) for path in ("/p7c", "/junk", "/404")] == [1, 1, 1]
    assert wave.table("index").filter(role="issuer").height == len(web.paths("ca.test")) and wave.problems() == []


SAMPLE = issue("a.test", issue("ca"), at="http://ca.test/", authority=False).certificate.public_bytes(Encoding.DER)


@given(st.integers(0, len(SAMPLE) - 1), st.binary(max_size=3))
def test_a_damaged_certificate_is_read_or_passed_over(at, noise):
    read = read_certificates([damaged := SAMPLE[:at] + noise + SAMPLE[at + len(noise) :]])
    assert not read or fields_of(damaged).key_type
    assert not read or (missing_issuer_url(read) or "http").lower().startswith("http")
