"""Pages whose body is in an earlier wave."""

import shutil

import pytest

from crawl_pipeline.demo.answers import in_turn, reply

BODY = "<title>Same</title><p>As before <a href=/next>next</a>"
NOT_MODIFIED = b"HTTP/1.1 304 Not Modified\r\n\r\n"


@pytest.fixture
def trial(web, study):
    routes = {
        "/304": in_turn(reply(BODY, etag='"1"'), NOT_MODIFIED),
        "/identical": reply(BODY),
        "/still-hidden": in_turn(reply(BODY, etag='"1"', x_robots_tag="noindex"), NOT_MODIFIED),
        "/now-hidden": in_turn(reply(BODY), reply(BODY, x_robots_tag="noindex")),
        "/now-shown": in_turn(
            reply(BODY, etag='"1"', x_robots_tag="noindex"),
            b"HTTP/1.1 304 Not Modified\r\nX-Robots-Tag: all\r\n\r\n",
        ),
        "/changed": in_turn(reply(BODY), reply("<p>New")),
    }
    web.site("a.test", routes)
    return study([f"http://a.test{path}" for path in routes], extract=True, revisit=True)


def test_a_revisit_takes_text_links_and_headers_from_its_original(trial):
    first, second = trial.crawl("w1"), trial.crawl("w2")
    assert not first.table("pages")["inherited"].any()
    assert second.table("pages").sort("url").select("url", "text", "noindex", "inherited").rows() == [
        ("http://a.test/304", "As before next", False, True),
        ("http://a.test/changed", "New", False, False),
        ("http://a.test/identical", "As before next", False, True),
        ("http://a.test/now-hidden", None, True, True),
        ("http://a.test/now-shown", "As before next", False, True),
        ("http://a.test/still-hidden", None, True, True),
    ]
    assert second.table("links").select("target", "inherited").rows() == [("http://a.test/next", True)] * 5


def test_a_deleted_original_is_counted_and_does_not_block_the_wave(trial):
    first = trial.crawl("w1")
    trial.configure(extract=False)
    trial.crawl("w2")
    shutil.rmtree(first.folder)
    trial.configure(extract=True)
    second = trial.crawl("w2")
    assert second.table("pages")["text"].to_list() == ["New"]
    assert second.manifest.stages["pages"]["shard-0"]["unread"] == {"original_missing": 5}
