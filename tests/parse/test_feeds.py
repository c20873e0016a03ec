import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.parse import feeds, lenient_xml
from crawl_pipeline.parse.feeds import Enclosure, Feed, Item, read_feed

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


def channel(inside, declared=""):
    return read_feed(f"<rss {declared}><channel>{inside}</channel></rss>".encode(), None, URL)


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


def item(inside, declared=""):
    (only,) = channel(f"<item>{inside}</item>", declared).items
    return only


def json_feed(*items):
    return json.dumps({"version": "https://jsonfeed.org/version/1.1", "items": items}).encode()


@pytest.mark.parametrize(
    "inside",
    [
        "<link>/log</link><title>{}</title>",
        "<guid>same</guid><description>{}</description>",
        "<guid>same</guid><link>/log</link><category>{}</category>",
        "<link>/log#v{}</link>",
        "<enclosure url='/{}.mp3'/>",
    ],
)
def test_items_that_differ_in_anything_are_each_kept(inside):
    assert len(channel("".join(f"<item>{inside.format(n)}</item>" for n in (1, 2, 3, 1))).items) == 3


def test_json_items_that_share_an_id_are_each_kept():
    assert len(read_feed(json_feed(*({"id": 1, "title": title} for title in "aba")), None, URL).items) == 2


def test_the_fragment_is_beside_the_url():
    found = item("<link>/log#v1</link>")
    assert (found.id, found.url, found.fragment) == ("http://a.test/log#v1", "http://a.test/log", "v1")


W3, DC = "http://www.w3.org/2005/Atom", "http://purl.org/dc/elements/1.1/"
MEDIA, ITUNES = "http://search.yahoo.com/mrss/", "http://www.itunes.com/DTDs/Podcast-1.0.dtd"


@pytest.mark.parametrize(
    ("inside", "declared", "field", "value"),
    [
        ("<x:updated>1970</x:updated>", f'xmlns:x="{W3}"', "updated", 0),
        (f'<updated xmlns="{W3}">1970</updated>', "", "updated", 0),
        ("<a10:updated>1970</a10:updated>", "", "updated", 0),
        (f'<x:link xmlns:x="{W3}" href="/1"/>', 'xmlns:x="urn:other"', "url", "http://a.test/1"),
        ("<x:author><x:name>Ann</x:name></x:author>", f'xmlns:x="{W3}"', "author", "Ann"),
        ("<ns1:creator>Ann</ns1:creator>", 'xmlns:ns1="https://purl.org/dc/elements/1.1"', "author", "Ann"),
        ("<dc:creator>no</dc:creator>", 'xmlns:dc="urn:other"', "author", None),
        ("<dc:creator>Ann</dc:creator>", 'xmlns:dc=""', "author", "Ann"),
        (f'<x:y xmlns:x="{DC}"/><x:creator>no</x:creator>', 'xmlns:x="urn:other"', "author", None),
        ('<title xmlns="urn:other">no</title><title>Own</title>', "", "title", "Own"),
        ("<title>Own</title>", 'xmlns="urn:any"', "title", "Own"),
        ("<pubDate>soon</pubDate><dc:date>1970</dc:date>", "", "published", 0),
        ("<title>Tom &amp;amp; Jo&amp;#8217;s</title>", "", "title", "Tom & Jo\u2019s"),
        ("<title><![CDATA[&lt;dialog&gt; at ?a&copy=1]]></title>", "", "title", "<dialog> at ?a&copy=1"),
        ('<title type="text">Write &amp;amp;</title>', "", "title", "Write &amp;"),
        ("<m:group><m:description>Bees</m:description></m:group>", f'xmlns:m="{MEDIA}"', "content", "Bees"),
        ("<media:content><media:description>Bees</media:description></media:content>", "", "content", "Bees"),
        ("<description/><i:summary>Bees</i:summary>", f'xmlns:i="{ITUNES}"', "content", "Bees"),
        ("<media:description>Photo</media:description><description>Bees</description>", "", "content", "Bees"),
    ],
)
def test_a_field(inside, declared, field, value):
    assert getattr(item(f"<guid>1</guid>{inside}", declared), field) == value


@pytest.mark.parametrize(
    "body",
    [
        f'<a:feed xmlns:a="{W3}"><a:entry><a:id>one</a:id><a:link href="/1"/></a:entry></a:feed>',
        f'<feed xmlns="{W3}" xmlns:a="{W3}"><a:entry><id>one</id><a:link href="/1"/></a:entry></feed>',
        '<r:RDF xmlns:s="http://purl.org/rss/1.0/"><s:channel/><s:item r:about="one"><s:link>/1</s:link></s:item>',
        '<rss><channel xmlns="urn:any"><item xmlns="urn:more"><guid>one</guid><link>/1</link></item></channel></rss>',
    ],
)
def test_the_format_itself_may_have_any_prefix(body):
    assert [(each.id, each.url) for each in read_feed(body.encode(), None, URL).items] == [("one", "http://a.test/1")]


@pytest.mark.parametrize(("said", "url"), [("true", "http://a.test/7"), ("false", None), ("False", None)])
def test_only_a_permalink_is_a_url(said, url):
    assert item(f'<guid isPermaLink="{said}">http://a.test/7</guid>').url == url


@pytest.mark.parametrize(
    "inside",
    [
        '<enclosure url="/1" type="audio/mpeg"/><media:content url="/1"/><enclosure url="ftp://a.test/2"/>',
        '<link rel="enclosure" href="/1" type="audio/mpeg"/>',
        '<enc:enclosure rdf:resource="/1" enc:type="audio/mpeg"/>',
        '<media:group><media:content/><media:content url="/1" type="audio/mpeg" isDefault="true"/></media:group>',
    ],
)
def test_enclosures(inside):
    assert (item(inside).url, item(inside).enclosures) == (None, (Enclosure("http://a.test/1", "audio/mpeg"),))


def test_attachments():
    body = json_feed({"attachments": [None, {"url": "/1", "mime_type": "audio/mpeg"}]})
    assert read_feed(body, None, URL).items[0].enclosures == (Enclosure("http://a.test/1", "audio/mpeg"),)


def test_long_markup_does_not_cost_an_item_its_later_values():
    found = channel(f"<item><summary>{'<b>x</b>' * 3000}</summary><content><p>Hi</p></content><link>/1</link></item>")
    assert (found.items[0].url, found.items[0].content, found.truncated) == ("http://a.test/1", "<p>Hi</p>", False)


@pytest.mark.parametrize(
    "inside",
    [
        f"<description>{'x' * 1_000_001}</description>",
        f"<description>{'<![CDATA[' + 'é' * 300_000 + ']]>'}{'é' * 300_000}<![CDATA[end]]></description>",
        f"<description><p>{'x' * 600_000}</p><p>{'x' * 600_000}</p></description>",
        "<category/>" * lenient_xml.MAX_ELEMENTS_PER_RECORD,
        "".join(f"<enclosure url='/{n}'/>" for n in range(feeds.MAX_ENCLOSURES + 1)),
    ],
    ids=["text", "pieces", "markup", "elements", "enclosures"],
)
def test_every_limit_marks_the_feed(inside):
    assert channel(f"<item><guid>1</guid>{inside}</item>").truncated


def test_a_json_feed_that_is_cut_keeps_its_whole_items(monkeypatch):
    body = json_feed(*({"id": n, "title": "A title"} for n in range(3)))
    monkeypatch.setattr(feeds, "MAX_FEED_BYTES", len(body) - 8)
    found = read_feed(body, None, URL)
    assert ([each.id for each in found.items], found.truncated) == (["0", "1"], True)


@pytest.mark.parametrize(("content", "is_cut"), [("," * 50, False), ([0] * 50, True)])
def test_only_a_json_feed_of_very_many_values_is_cut_early(monkeypatch, content, is_cut):
    monkeypatch.setattr(feeds, "MAX_TAGS", 40)
    monkeypatch.setattr(feeds, "_DENSE_JSON_BYTES", 100)
    assert read_feed(json_feed({"id": 1}, {"id": 2, "content_text": content}), None, URL).truncated == is_cut


KEYS = st.sampled_from(
    ["id", "url", "title", "author", "authors", "name", "date_published", "content_html", "attachments"]
)
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=8), lambda v: st.lists(v) | st.dictionaries(KEYS, v), max_leaves=8
)


@given(st.lists(VALUES, max_size=3))
def test_a_json_feed_of_any_shape_is_read(items):
    found = read_feed(json.dumps({"version": "https://jsonfeed.org/version/1", "items": items}).encode(), None, URL)
    assert all(isinstance(item.id, str) and item.id for item in found.items)


def test_an_untitled_post_is_not_named_after_its_pictures():
    media = "<item><media:content url='/file' medium='{}'><media:title>Ann</media:title></media:content></item>"
    assert [item.title for item in channel(media.format("image") + media.format("video")).items] == [None, "Ann"]


def test_values_that_a_template_wrapped_in_html():
    (item,) = channel(
        """<item><title><a href="/1">One</a></title><dc:creator><span><a href="/ann">Ann</a></span></dc:creator>
        <pubDate><time datetime="1970-01-01T00:01:00Z">Thu, 01/01/1970 - 01:01</time></pubDate>
        <atom:updated><span>1970-01-01T00:02:00Z</span></atom:updated></item>"""
    ).items
    assert (item.title, item.author, item.published, item.updated) == ("One", "Ann", 60, 120)


def test_an_aggregated_entry_has_the_author_of_its_source():
    by = "<author><name>{}</name></author>".format
    body = f"<feed>{by('Planet')}<entry><id>1</id><source>{by('Ann')}</source></entry><entry><id>2</id></entry></feed>"
    assert [item.author for item in read_feed(body.encode(), None, URL).items] == ["Ann", "Planet"]
