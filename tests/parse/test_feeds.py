import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.parse import feeds
from crawl_pipeline.parse.feeds import Feed, Item, read_feed

URL = "http://a.test/feed"
RSS = """<?xml version="1.0" encoding="latin1"?><rss version="2.0"><channel><image><title>Logo</title></image>
<title>Café</title><item><title>A &amp; B</title><media:title>no</media:title><link>/1</link><guid>one</guid>
<dc:creator>Desk</dc:creator><pubDate>Thu, 01 Jan 1970 00:01:00 GMT</pubDate><description>short</description>
<atom:updated>1970-01-01T00:02:00Z</atom:updated><content:encoded><![CDATA[<p>Hi</p>]]></content:encoded></item>
</channel></rss>""".encode("latin1")
RDF = """<rdf:RDF><channel><title>Café</title></channel><item rdf:about="one"><title>A & B</title><link>/1</link>
<dc:creator>Desk</dc:creator><dc:date>1970-01-01T00:01:00Z</dc:date><description>&lt;p>Hi&lt;/p></description>
<dcterms:modified>1970-01-01T00:02:00Z</dcterms:modified></item></rdf:RDF>""".encode()
ATOM = """<feed xml:base="/x/"><title>Caf&eacute;</title><author><name>Desk</name></author><entry><id>one</id>
<title type="html">&lt;b>A&lt;/b> &amp;amp; B</title><link rel="edit" href="/no"/><link href="../1"/>
<published>1970-01-01T00:01:00Z</published><updated>1970-01-01T00:02:00Z</updated>
<source><title>no</title></source><content type="xhtml"><p>Hi</p></content></entry></feed>""".encode("utf-16")
JSON = """{"version": "https:\\/\\/jsonfeed.org\\/version\\/1.1", "title": "Café", "authors": [{"name": "Desk"}],
"items": [null, {"id": "one", "url": "/1", "title": "A & B", "content_html": "<p>Hi</p>",
"date_published": "1970-01-01T00:01:00Z", "date_modified": "1970-01-01T00:02:00Z"}]}""".encode()


def channel(inside):
    return read_feed(f"<rss><channel>{inside}</channel></rss>".encode(), None, URL)


@pytest.mark.parametrize("body", [RSS, RDF, ATOM, JSON], ids=["rss", "rdf", "atom", "json"])
def test_every_format_gives_the_same_feed(body):
    item = Item("one", "http://a.test/1", "A & B", "Desk", 60, 120, "<p>Hi</p>")
    assert read_feed(body, "text/html", URL) == Feed("Café", None, [item], False)


@pytest.mark.parametrize("body", [b"", b"<html><rss>", b"<urlset/>", b'{"items": []}', b"{jsonfeed.org", b"<rdf:RDF/>"])
def test_other_things_are_not_feeds(body):
    assert read_feed(body, "application/rss+xml", URL) is None


@pytest.mark.parametrize(
    ("inside", "ttl"),
    [
        ("<ttl>30</ttl>", 1800),
        ("<sy:updatePeriod> hourly </sy:updatePeriod><sy:updateFrequency>2</sy:updateFrequency>", 1800),
        ("<sy:updatePeriod>daily</sy:updatePeriod><sy:updateFrequency>0</sy:updateFrequency>", 86_400),
        ("<ttl>-1</ttl>", None),
    ],
)
def test_ttl(inside, ttl):
    assert channel(inside).ttl == ttl


def test_every_item_gets_an_id_and_repeats_go():
    items = "<item><link>/1</link></item><item><guid>http://a.test/2</guid></item><item><title>t</title></item><item/>"
    linked, by_guid, bare = channel(items * 2).items
    assert (linked.id, by_guid.url, bare.url, bare.id[:7]) == ("http://a.test/1", "http://a.test/2", None, "sha256:")


def test_unescaped_html_does_not_swallow_the_next_item():
    found = channel("<item><description>a<br>b<p>c</description><link>/1</link></item><item><link>/2</link></item>")
    assert [(item.url, item.content) for item in found.items] == [
        ("http://a.test/1", "a<br>b<p>c"),
        ("http://a.test/2", None),
    ]


def test_the_limit_on_items(monkeypatch):
    monkeypatch.setattr(feeds, "MAX_ITEMS", 2)
    found = channel("".join(f"<item><link>/{n}</link></item>" for n in range(3)))
    assert (len(found.items), found.truncated) == (2, True)


KEYS = st.sampled_from(["id", "url", "title", "author", "authors", "name", "date_published", "content_html"])
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=8), lambda v: st.lists(v) | st.dictionaries(KEYS, v), max_leaves=8
)


@given(st.lists(VALUES, max_size=3))
def test_a_json_feed_of_any_shape_is_read(items):
    found = read_feed(json.dumps({"version": "https://jsonfeed.org/version/1", "items": items}).encode(), None, URL)
    assert all(isinstance(item.id, str) and item.id for item in found.items)
