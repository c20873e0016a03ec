import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.parse import sitemaps
from crawl_pipeline.parse.dates import read_date
from crawl_pipeline.parse.feeds import read_feed
from crawl_pipeline.parse.sitemaps import Entry, Sitemap, read_sitemap

URL = "http://a.test/sitemap.xml"
TWO = "<urlset><url><loc>http://a.test/1</loc></url><url><loc>http://a.test/2?a&amp;b</loc></url></urlset>"


def paths(entries):
    return [entry.url.removeprefix("http://a.test") for entry in entries]


@pytest.mark.parametrize(
    "body",
    [
        TWO.encode(),
        TWO.encode("utf-16"),
        gzip.compress(TWO.encode()),
        gzip.compress(gzip.compress(TWO.encode())),
        gzip.compress(TWO[:30].encode()) + gzip.compress(TWO[30:].encode()) + b"\n",
        b"<br><b>Warning</b>: in index.php\n<?xml version='1.0'?>" + TWO.encode(),
        TWO.replace("&amp;", "&").encode(),
        TWO.replace("</url>", "").encode(),
        TWO.replace("</loc>", "").encode(),
        TWO.upper().replace("HTTP://A.TEST", "").replace("A&AMP;B", "a&#38;b").encode(),
        TWO.replace("<", "<s:").replace("<s:/", "</s:").encode(),
        TWO.replace("<url>", "<url><image:image><image:loc>http://a.test/no</image:loc></image:image>").encode(),
        b"<urlset><url>http://a.test/1</url><url><loc>junk</loc></url><url><loc><![CDATA[ /2?a&b ]]></loc></url>",
        b"\xef\xbb\xbfhttp://a.test/1\r\n\r\nnot a url\rhttp://a.test/1\n http://a.test/2?a&b",
        b"<rss><channel><item><link>/1</link></item><item><link>/2?a&b</link></item></channel></rss>",
    ],
)
def test_every_format_and_fault_gives_the_same_urls(body):
    sitemap = read_sitemap(body, URL)
    assert (paths(sitemap.entries), sitemap.children, sitemap.truncated) == (["/1", "/2?a&b"], [], False)


def test_fields():
    body = b"""<urlset><url><loc>/1</loc><lastmod>1970-01-02</lastmod><changefreq> Daily </changefreq>
    <priority>0.8</priority></url><url><loc>/2</loc><lastmod>x</lastmod><changefreq>x</changefreq><priority>nan</priority>
    </url></urlset>"""
    assert read_sitemap(body, URL).entries == [Entry("http://a.test/1", 86_400, "daily", 0.8), Entry("http://a.test/2")]


def test_an_index():
    body = b"<sitemapindex><sitemap><loc>/a.xml</loc></sitemap><sitemap>http://a.test/b.xml</sitemap></sitemapindex>"
    assert paths(read_sitemap(body, URL).children) == ["/a.xml", "/b.xml"]


@pytest.mark.parametrize("body", [b"", b"<!doctype html><p>\nhttp://a.test/1\n" + TWO.encode(), b"Not found", b"{}"])
def test_other_things_are_empty(body):
    assert read_sitemap(body, URL) == Sitemap([], [], False)


def test_entities_are_neither_expanded_nor_fetched(tmp_path):
    (tmp_path / "file").write_text("fetched")
    body = f"""<!DOCTYPE urlset [<!ENTITY a "expanded"><!ENTITY b SYSTEM "{(tmp_path / "file").as_uri()}">]>
    <urlset><url><loc>http://a.test/&a;&b;</loc></url></urlset>"""
    assert paths(read_sitemap(body.encode(), URL).entries) == ["/&a;&b;"]


def test_a_cut_file_never_gives_half_a_url():
    for end in range(len(TWO)):
        assert set(paths(read_sitemap(TWO[:end].encode(), URL).entries)) <= {"/1", "/2?a&b"}
    assert read_sitemap(TWO[:70].encode(), URL).truncated


@pytest.mark.parametrize(("count", "truncated"), [(50_000, False), (50_001, True)])
def test_the_limit_on_urls(count, truncated):
    sitemap = read_sitemap(b"".join(b"http://a.test/%d\n" % n for n in range(count)), URL)
    assert (len(sitemap.entries), sitemap.truncated) == (50_000, truncated)


def test_the_limit_on_size_holds_after_gzip(monkeypatch):
    monkeypatch.setattr(sitemaps, "MAX_SITEMAP_BYTES", 30)
    sitemap = read_sitemap(gzip.compress(b"http://a.test/1\nhttp://a.test/2345" + b"\n" * 10**7), URL)
    assert (paths(sitemap.entries), sitemap.truncated) == (["/1"], True)


@pytest.mark.parametrize(
    ("text", "epoch"),
    [
        ("1970", 0),
        ("1970-02", 31 * 86_400),
        ("1970-01-01T02:00+01:00", 3600),
        ("1970-01-01t00:00:01.5z", 1.5),
        ("Thu, 01 Jan 1970 00:00:00 EST", 5 * 3600),
        ("01 Jan 70 00:01", 60),
        ("0001-01-01T00:00:00+01:00", None),
        ("2020-13-45", None),
        ("yesterday", None),
    ],
)
def test_dates(text, epoch):
    assert read_date(text) == epoch


PIECES = b"""<urlset> <url> </url> <loc> </loc> <rss> <channel> <item> </item> <feed> <entry> <link href="/a"/>
<title> /x <![CDATA[ ]]> <!--
&#0; &#xD800; &#9999999; & http://a.test/ <lastmod> 2020 <content> </urlset> \x1f\x8b \xff""".split()


@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=5), max_size=30).map(b"".join))
def test_any_bytes_give_only_valid_urls(body):
    for root in (b"", b"<urlset>", b"<rss>"):
        assert all(entry.url.startswith("http") for entry in read_sitemap(root + body, URL).entries)
    assert all(item.id.encode() for item in read_feed(b"<feed>" + body, None, URL).items)
