import http.client
import re
import socket
import ssl
import time
from pathlib import Path

import pytest
import trustme
from dnslib import RCODE, DNSRecord

from crawl_pipeline.demo import sites
from crawl_pipeline.demo.answers import hang, in_turn, page, redirect, reply, slowly
from crawl_pipeline.study.loading import load_study
from crawl_pipeline.study.network import Network
from tests.web import Web, then_close


def connect(web, host, tls=False):
    client = http.client.HTTPConnection(host)
    client.sock = socket.create_connection(("127.0.0.1", web.ports[443 if tls else 80]))
    if tls:
        context = ssl.create_default_context(cadata=web.ca.cert_pem.bytes().decode())
        client.sock = context.wrap_socket(client.sock, server_hostname=host)
    client.auto_open = False
    return client


def get(client, path="/"):
    client.request("GET", path)
    response = client.getresponse()
    return response.status, response.read()


def look_up(web, name, kind="A"):
    address, port = web.resolver.split(":")
    answer = DNSRecord.parse(DNSRecord.question(name, kind).send(address, int(port)))
    return RCODE[answer.header.rcode], [str(record.rdata) for record in answer.rr]


def test_names(web):
    web.site("a.test", {})
    web.site("six.test", {}, address="::1")
    web.site("mail-only.test", {}, address=None)
    assert look_up(web, "A.test") == ("NOERROR", ["127.0.0.1"])
    assert look_up(web, "six.test", "AAAA") == ("NOERROR", ["::1"])
    assert look_up(web, "a.test", "AAAA") == look_up(web, "mail-only.test") == ("NOERROR", [])
    assert look_up(web, "gone.test") == ("NXDOMAIN", [])
    web.dns_down = True
    assert look_up(web, "a.test") == ("SERVFAIL", [])
    assert web.lookups == ["a.test", "six.test", "a.test", "mail-only.test", "gone.test", "a.test"]


@pytest.mark.parametrize("tls", [False, True])
def test_routes_on_one_connection(web, tls):
    web.site("a.test", {"/": in_turn(reply("busy", 503), reply("home")), "*": redirect("/")})
    client = connect(web, "a.test", tls)
    assert [get(client, path)[0] for path in ("/robots.txt", "/", "/", "/", "/x?y")] == [404, 503, 200, 200, 302]
    assert web.paths("a.test") == ["/", "/", "/", "/x?y"]
    assert {(hit.tls, hit.connection, hit.headers["host"]) for hit in web.hits} == {(tls, 1, "a.test")}


def test_gaps_run_from_the_end_of_an_answer(web):
    web.site("a.test", {"/": slowly(0.05, page("Hello"))})
    client = connect(web, "a.test")
    get(client)
    time.sleep(0.05)
    get(client)
    assert web.hits[0].ended - web.hits[0].at >= 0.04
    assert web.gaps("a.test") == [web.hits[1].at - web.hits[0].ended]
    assert web.gaps("a.test")[0] >= 0.05


@pytest.mark.parametrize("tls", [False, True])
def test_a_body_that_ends_with_the_connection(web, tls):
    web.site("a.test", {"/": then_close(b"HTTP/1.1 200 OK\r\n\r\n" + b"x" * 5_000_000)})
    assert get(connect(web, "a.test", tls)) == (200, b"x" * 5_000_000)


def test_schemes_and_certificates(web):
    web.site("plain.test", {"/": page("Hello")}, schemes=["http"])
    web.site("secure.test", {"/": page("Hello")}, schemes=["https"])
    web.site("stranger.test", {}, cert=trustme.CA().issue_cert("stranger.test"))
    with pytest.raises(ssl.SSLError, match="HANDSHAKE_FAILURE"):
        connect(web, "plain.test", tls=True)
    with pytest.raises(http.client.RemoteDisconnected):
        get(connect(web, "secure.test"))
    with pytest.raises(ssl.SSLCertVerificationError):
        connect(web, "stranger.test", tls=True)


@pytest.mark.parametrize("host", ["xn--ls8h.test", "under_score.test", "127.0.0.1"])
def test_odd_hosts_get_certificates(web, host):
    web.site(host, {"/": reply("Hello")})
    assert get(connect(web, host, tls=True)) == (200, b"Hello")


def test_the_demo_lists_its_sites():
    study = load_study(Path(sites.__file__).with_name("study.yaml"))
    assert study.network.practice_web
    names = {line.partition(",")[2] for line in Path(study.seeds.source).read_text().splitlines()}
    with sites.practice_web() as web:
        unknown = {name for name in names if re.fullmatch(r"[\w.-]+", name) and look_up(web, name)[0] == "NXDOMAIN"}
    assert unknown == {"gone.test", "lapsed.test", "mistyped.test", "never-registered.test", "www-only.test"}


def test_the_library_is_the_same_everywhere_and_has_no_broken_link():
    def crawl():
        found, queue = {}, ["/", "/sitemap.xml"]
        with sites.practice_web() as web:
            client = connect(web, "library.test")
            for path in queue:
                if path not in found and not path.startswith("/calendar/2032"):
                    found[path] = get(client, path)
                    queue += re.findall(r'(?:href="|src="|<loc>https://library.test)(/[^"<]*)', found[path][1].decode())
        return found

    found = crawl()
    assert found == crawl()
    assert {status for status, _ in found.values()} == {200, 301}
    assert {"/lost-and-found", "/style.css", "/logo.svg", "/annual-report.pdf", "/calendar/2031/12"} <= set(found)
    assert found["/about"] == found["/about/print"]


def test_closing_ends_hanging_answers():
    with Web() as web:
        web.site("a.test", {"/": hang})
        client = connect(web, "a.test", tls=True)
        client.request("GET", "/")
        while not web.hits:
            time.sleep(0.01)
    with pytest.raises(OSError):
        client.getresponse()


def test_network_is_a_valid_section(web, tmp_path):
    network = Network.model_validate(web.network(tmp_path))
    assert network.ca_bundle.read_bytes() == web.ca.cert_pem.bytes()
    assert (network.ports, network.resolvers) == (web.ports, [web.resolver])
