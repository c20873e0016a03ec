import pytest

from crawl_pipeline.parse import link_list
from crawl_pipeline.parse.css import css_links
from crawl_pipeline.parse.directives import robots_directives
from crawl_pipeline.parse.html import parse_html
from crawl_pipeline.parse.links import links_of

URL = "http://a.test/d/page"


def read(markup, encoding="utf-8", **options):
    return links_of(parse_html(markup.encode(encoding), f"text/html; charset={encoding}", URL), **options)


def short(links):
    return " ".join(f"{link.kind}:{link.target.removeprefix('http://a.test')}" for link in links)


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ('<a href="/a"></a><a href="/a#top"></a><A HREF=" /./%61 "></A><img src=/a>', "link:/a image:/a"),
        ('<a href="http://[oops"></a><a href="mailto:a@b"></a><a href=#x></a><a href></a><a href=b>', "link:/d/b"),
        ('<a href=t></a><base target=_top><base href="/forum/"><base href="/no/">', "link:/forum/t"),
        ('<base href="javascript:x"><a href=t>', "link:/d/t"),
        ('<a href="//user:secret@a.test/x?a=1&amp;b=2&copy=3">', "link:/x?a=1&b=2&copy=3"),
        ("<a href=#/a></a><a href='/x#!/b é'></a>", "route:/d/page#/a link:/x route:/x#!/b%20%C3%A9"),
        ("<a href=#/></a><a href=#!></a><a href=#!/></a><link rel=sitemap href=/map.xml>", "sitemap:/map.xml"),
        ("<map><area href=/m></map><iframe src=/f></iframe>", "link:/m frame:/f"),
        ("<frameset><frame src=/f></frameset>", "frame:/f"),
        ("<meta http-equiv=Refresh content=\"0; URL = '/r' x\"><meta http-equiv=refresh content=30>", "refresh:/r"),
        ("<meta http-equiv=refresh content='1.5,/r'>", "refresh:/r"),
        ("<img srcset='/a,b.png 1x,/c.png, /d.png 9w, data:x,y 2x'>", "image:/a,b.png image:/c.png image:/d.png"),
        ("<picture><source srcset=/s><img data-src=/i></picture>", "image:/s image:/i"),
        ("<video poster=/p><source src=/v></video><object data=/o></object>", "image:/p media:/v media:/o"),
        ("<link rel='Alternate StyleSheet' href=/s><link rel='shortcut icon' href=/i>", "stylesheet:/s icon:/i"),
        (
            "<link rel=preload as=font href=/f><link rel=preconnect href=/no><script src=/j></script>",
            "font:/f script:/j",
        ),
        ("<link rel=alternate type=application/rss+xml href=/f><link rel=next href=/2>", "feed:/f link:/2"),
        ("<style>@import '/s';</style><p style='background:url(&quot;/b&quot;)'>", "stylesheet:/s image:/b"),
        ("<script>'<a href=/no>'</script><!--<a href=/no>--><noscript><a href=/yes></noscript>", "link:/yes"),
    ],
)
def test_links(markup, expected):
    assert short(read(markup).links) == expected


def test_a_query_is_encoded_as_the_page_is_and_a_path_as_utf8():
    assert short(read("<a href='/é?q=é&#26085;'>", "windows-1252").links) == "link:/%C3%A9?q=%E9%26%2326085%3B"
    assert short(read("<a href='/?q=é'>", "utf-16").links) == "link:/?q=%C3%A9"


def test_parameters_are_stripped_from_pages_but_not_from_requisites():
    found = read("<a href=/a?utm_x=1></a><a href=/a></a><img src=/a?utm_x=1>", strip_params=["utm_*"])
    assert short(found.links) == "link:/a image:/a?utm_x=1"


def test_mentions_of_one_link_are_merged():
    found = read(
        "<a href=/a rel=nofollow></a><a href=/a> two\n<b>words</b></a><a href=/b rel='x NoFollow'><img alt=pic>"
    )
    assert [(link.text, link.nofollow) for link in found.links] == [("two words", False), ("pic", True)]


def test_headers_give_links_that_ignore_the_base():
    headers = [("Refresh", "0;url=r"), ("Link", '</x>; rel=preload, <c>; rel="canonical"')]
    found = read("<base href=/other/>", headers=headers)
    assert (short(found.links), found.canonical) == ("refresh:/d/r canonical:/d/c", "http://a.test/d/c")


def test_a_nofollow_page_still_gives_its_requisites():
    found = read(
        "<meta name=Ours content=NOFOLLOW><meta name=theirs content=noindex><a href=a><img src=i>", agent="ours"
    )
    assert (found.noindex, found.nofollow, [link.nofollow for link in found.links]) == (False, True, [True, False])
    assert read("<meta name=robots content='noindex follow'><link rel=canonical href=/c>").noindex


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["NONE"], (True, True)),
        (["noindex", "nofollow"], (True, True)),
        (["other: noindex, nofollow"], (False, False)),
        (["other: noindex, Ours: nofollow"], (False, True)),
        (["other: nofollow", "noindex"], (True, False)),
        (["max-image-preview: none"], (False, False)),
        (["unavailable_after: Friday, 25 Jun 2027 15:00:00 GMT, noindex"], (True, False)),
    ],
)
def test_x_robots_tag(values, expected):
    assert robots_directives([("X-Robots-Tag", value) for value in values], "ours") == expected


def test_links_past_the_limit_are_dropped_and_that_is_said(monkeypatch):
    monkeypatch.setattr(link_list, "MAX_LINKS", 2)
    assert not read("<a href=1><a href=2><a href=1>").truncated
    found = read("<a href=1><a href=2><a href=3>")
    assert (short(found.links), found.truncated) == ("link:/d/1 link:/d/2", True)


@pytest.mark.parametrize(
    ("css", "expected"),
    [
        (b"@import url(a.css) screen; @IMPORT 'b.css';", "stylesheet:/d/a.css stylesheet:/d/b.css"),
        (
            b"@font-face{font-family:'x';src:url(f) format('woff'),url(g)}p{background:URL( i )}",
            "font:/d/f font:/d/g image:/d/i",
        ),
        (b"/* url(no) */p{content:'url(no)';mask:url(#m);background:url(data:image/png;base64,AA)}", ""),
        (b"p{background:image-set('a' 1x type('image/png'), url(b) 2x);content:'no'}", "image:/d/a image:/d/b"),
        (rb"p{background:url(a\).png),url('\62 .png')}", "image:/d/a).png image:/d/b.png"),
        (b"@namespace url(http://www.w3.org/1999/xhtml);", ""),
        (b'@charset "latin1";p{background:url(\xe9)}', "image:/d/%C3%A9"),
    ],
)
def test_css(css, expected):
    assert short(css_links(css, "text/css", URL)) == expected
