import gzip
import socket

import pytest

from crawl_pipeline.demo.answers import hang, redirect, reply
from crawl_pipeline.errors import BadInput
from crawl_pipeline.seeds import download
from crawl_pipeline.study.network import Network
from tests.web import then_close

HOST = "127.0.0.1"


@pytest.fixture
def fetch(web, tmp_path):
    def fetch(url=f"http://user:secret@{HOST}:{web.ports[80]}/list?token=secret", **network):
        download(url, tmp_path / "out" / "list", Network(**network), "tester (+https://lab.test/)")
        return (tmp_path / "out" / "list").read_bytes()

    return fetch


def test_credentials_stay_with_their_origin(web, fetch, tmp_path, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"http://{HOST}:{web.ports[443]}")
    elsewhere = redirect(f"https://{HOST}:{web.ports[443]}/c")
    web.site(HOST, {"*": redirect("/b"), "/b": elsewhere, "/c": reply("a.test\n")})
    assert fetch(ca_bundle=web.network(tmp_path)["ca_bundle"]) == b"a.test\n"
    assert ["authorization" in hit.headers for hit in web.hits] == [True, True, False]
    assert {hit.headers["user-agent"] for hit in web.hits} == {"tester (+https://lab.test/)"}
    with pytest.raises(BadInput, match="CERTIFICATE_VERIFY_FAILED"):
        fetch()


def test_through_a_proxy(web, fetch, read):
    web.site(HOST, {f"http://{HOST}:{web.ports[443]}/": reply(gzip.compress(b"a.test"), content_encoding="gzip")})
    content = fetch(f"http://{HOST}:{web.ports[443]}/", proxy=f"http://u:p@{HOST}:{web.ports[80]}")
    assert read(content)["host"] == ["a.test"]
    assert "proxy-authorization" in web.hits[0].headers


def test_the_name_is_for_the_system_to_resolve_and_a_failure_says_so(web, fetch, monkeypatch):
    def no_such_name(host, *_, **__):
        asked.append(host)
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    asked = []
    monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
    web.site("lists.test", {"/": reply("a.test")})
    with pytest.raises(BadInput, match=r"system's resolver did not find .* `network.resolvers` serves only the crawl"):
        fetch(f"http://lists.test:{web.ports[80]}/", resolvers=[web.resolver])
    assert (asked, list(web.lookups)) == (["lists.test"], [])


def test_a_redirect_to_another_private_host_must_be_allowed(web, fetch):
    web.site(HOST, {"*": redirect(f"http://localhost:{web.ports[80]}/")})
    web.site("localhost", {"/": reply("a.test")})
    with pytest.raises(BadInput, match="not public"):
        fetch()
    assert web.paths("localhost") == []
    assert fetch(allow_private=True) == b"a.test"


@pytest.mark.parametrize(
    ("answer", "limits", "why"),
    [
        (reply("Gone", 404), {}, "status 404"),
        (redirect("/again"), {}, "more than 10 times"),
        (redirect("ftp://lists.test/list"), {}, "bad URL"),
        (then_close(reply("a.test\nb.test")[:-3]), {}, "cut short"),
        (hang, {"MAX_SILENCE": 0.1}, "silent"),
        (reply("a.test"), {"MAX_SECONDS": 0}, "more than an hour"),
        (reply("", content_length="99000000000"), {}, "limit of 20 GB"),
        (then_close(b"HTTP/1.1 200 OK\r\n\r\na.test"), {"MAX_BYTES": 5}, "larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_failures_leave_no_file_and_show_no_secret(web, fetch, tmp_path, monkeypatch, answer, limits, why):
    for name, value in limits.items():
        monkeypatch.setattr(f"crawl_pipeline.seeds.downloading.{name}", value)
    web.site(HOST, {"*": answer})
    with pytest.raises(BadInput, match=why) as error:
        fetch()
    assert "secret" not in str(error.value)
    assert list((tmp_path / "out").iterdir()) == []
