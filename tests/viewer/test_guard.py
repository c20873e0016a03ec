import socket

import pytest
from selectolax.lexbor import LexborHTMLParser

from crawl_pipeline.cli.view import view
from crawl_pipeline.errors import BadInput
from tests.services import free_ports
from tests.viewer.scene import link, viewing

CAPTURE = "/trial/waves/w1/capture"


@pytest.mark.parametrize("host", ["elsewhere.test", "127.0.0.1.elsewhere.test", "localhost:80@elsewhere.test", ""])
def test_another_host_name_is_refused(viewer, host):
    assert viewer.get("/trial/", headers={"Host": host}).status_code == 421


def test_the_set_address_gives_the_host_name_and_the_path(shared):
    with viewing(shared.file, address="https://Lab.test/crawls") as viewer:
        for host in ("lab.test", "localhost:8000", "[::1]:8000", "[::1]"):
            assert viewer.get("/crawls/trial/", headers={"Host": host}).status_code == 200
        assert link(viewer.open("/trial/"), "w1") == "/crawls/trial/waves/w1/"


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/nothing/", 404, "no study"),
        ("/trial/waves/w9/", 404, "no wave"),
        ("/trial/waves/%2e%2e/", 404, "no wave"),
        ("/trial/waves/_pilot-%00/", 404, "no wave"),
        ("/trial/waves/w1/..%2f..%2f..%2f..%2fstudy.yaml", 404, "no such page"),
        ("/trial/waves/w1/manifest.json", 404, "no such page"),
        ("/trial/sites/..%2f..%2fstudy.yaml", 400, "Cannot look up"),
        ("/trial/sites/file:///etc/passwd", 400, "not http or https"),
        ("/trial/sites/%ff%00", 400, "Cannot look up"),
        ("/trial/sites/" + "a" * 9000, 400, "at most 8,192 characters"),
        ("/trial/search?q=" + "a" * 300, 400, "at most 253 characters"),
        ("/trial/search?q=" + "a" * 40_000, 414, "at most 32,768 bytes"),
        ("/trial/waves/w1/urls?" + "a&" * 30, 414, "20 parameters"),
        ("/trial/waves/w1/urls?colour=red", 400, "colour"),
        ("/trial/waves/w1/urls?page=0", 400, "a number from 1"),
        ("/trial/waves/w1/urls?page=" + "9" * 5000, 400, "a number from 1"),
        ("/trial/waves/w1/urls?page=2", 404, "the last is 1"),
        ("/trial/waves/w1/urls?format=xlsx", 400, "only format"),
        ("/trial/changes/w1/w2/urls?change=vanished", 400, "no change"),
        ("/trial/changes/w1/w2/urls?colour=red", 400, "colour"),
        ("/trial/changes/w1/w2/text?url=http://gone.test/", 404, "no response"),
        (f"{CAPTURE}/text", 400, "needs the parameter url"),
        (f"{CAPTURE}/text?url=http://shop.test/&time=noon", 400, "not a time"),
        (f"{CAPTURE}/text?url=http://gone.test/", 404, "no such response"),
        (f"{CAPTURE}/raw?url=http://shop.test/", 404, "views are"),
        (f"{CAPTURE}/screenshot.png?url=http://shop.test/", 404, "no screenshot"),
        (f"{CAPTURE}/framed?url=http://hostile.test/data", 404, "neither a page nor an image"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_address_is_refused_with_its_cause(viewer, path, status, cause):
    response = viewer.get(path)
    assert response.status_code == status and cause in response.text
    assert response.headers["content-security-policy"].startswith("default-src 'none'")


def test_nothing_can_be_posted(viewer):
    assert viewer.post("/trial/").status_code == 405


@pytest.mark.parametrize("path", ["", "untyped", "picture"])
def test_a_hostile_capture_is_sandboxed_html_with_no_address_left(viewer, path):
    frame = viewer.open(f"{CAPTURE}/page", url=f"http://hostile.test/{path}").css_first("iframe")
    response = viewer.get(frame.attrs["src"])
    assert "sandbox" in frame.attrs and not frame.attrs["sandbox"]
    assert response.headers["content-security-policy"].startswith("sandbox; default-src 'none'")
    assert response.headers["content-type"] == "text/html; charset=utf-8"
    assert not {"link", "set-cookie", "content-disposition"} & set(response.headers)
    page = LexborHTMLParser(response.text)
    assert not page.css("script, meta, link, base, iframe, object, embed, form, video, image")
    attributes = [pair for node in page.css("*") for pair in node.attributes.items()]
    assert [
        pair for pair in attributes if pair[0].startswith("on") or ("live.test" in pair[1] and pair[0] != "title")
    ] == []


def test_the_command_names_what_keeps_it_from_serving(shared, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(BadInput, match="taken by another program"):
        view([shared.file], other.getsockname()[1])
    (broken := tmp_path / "study.yaml").write_text("shardz: 3")
    with pytest.raises(BadInput, match="shardz"):
        view([broken], *free_ports(1))
    monkeypatch.setenv("CRAWL_PIPELINE_VIEWER", "lab.test:3001")
    with pytest.raises(BadInput, match="CRAWL_PIPELINE_VIEWER must be an address"):
        view([shared.file], *free_ports(1))
