import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawl_pipeline.parse import markup_limits
from crawl_pipeline.parse.html import is_html, parse_html
from crawl_pipeline.parse.links import links_of
from crawl_pipeline.parse.script_shell import script_shell
from crawl_pipeline.parse.signatures import signature_of, sketch_of
from crawl_pipeline.parse.text import read_page

URL = "http://a.test/"
RUSSIAN = "Сегодня в городе хорошая погода, и жители гуляют в парке возле большой реки."


@pytest.mark.parametrize(
    ("body", "content_type", "text"),
    [
        (codecs.BOM_UTF8 + "é".encode(), "text/html; charset=koi8-r", "é"),
        ("<p>é".encode("utf-16"), "text/html; charset=utf-8", "é"),
        (b"<meta charset=utf-8>\xe9\x80", 'text/html; CHARSET="latin1"', "é€"),
        ("<meta charset='Shift_JIS'>日本①".encode("cp932"), "text/html; charset=nonsense", "日本①"),
        (b'<meta http-equiv=Content-Type content="text/html; charset=koi8-r">\xc4\xc1', None, "да"),
        (b"<!-- <meta charset=koi8-r> --><meta charset=latin1>\xe9", None, "é"),
        (b'<meta name=description content="charset=koi8-r">\xc3\xa9', None, "é"),
        ("<meta charset=utf-16>é".encode(), None, "é"),
        (b'<?xml version="1.0" encoding="koi8-r"?><p>\xc4\xc1', None, "да"),
        (RUSSIAN.encode("cp1251"), "text/html", RUSSIAN),
        ("éé".encode()[:-1], None, "é\ufffd"),
        (b"a+b-", "text/html; charset=utf-7", "a+b-"),
        (b"abc", "text/html; charset=zlib", "abc"),
        (b"<html><head><script src='a'/></head><body>kept</body></html>", "application/xhtml+xml", "kept"),
    ],
)
def test_decoding(body, content_type, text):
    assert read_page(parse_html(body, content_type, URL), "fast").text == text


@pytest.mark.parametrize(
    ("content_type", "body", "expected"),
    [
        ("Text/HTML; charset=utf-8", b"", True),
        ("application/xhtml+xml", b"", True),
        ("text/plain", b"<html>", False),
        (None, b"\xef\xbb\xbf\n<!-- x --><!DOCTYPE HTML>", True),
        ("", "<html>".encode("utf-16"), True),
        ("*/*", b"<p>x", True),
        (None, b"<?xml version='1.0'?><rss>", False),
        (None, b"%PDF-1.7", False),
    ],
)
def test_is_html(content_type, body, expected):
    assert is_html(content_type, body) is expected


def numbered(pattern, count):
    return b"".join(pattern % n for n in range(count))


@pytest.mark.parametrize(
    "markup",
    [
        b"<div>" * 25_000,
        b"<li><dd>" * 12_000,
        b"<div><!--</div>-->" * 10_000,
        b"<svg><style>" + b"<g>" * 25_000 + b"</svg>",
        b"<p " + numbered(b'a%d=">" ', 20_000) + b">",
        b"<p>" + numbered(b"<b a=%d>", 2000) + b"<p>x" * 2000,
        b'<p><a title="' + b"x" * 200_000 + b'">' + b"<p>x" * 2000,
        numbered(b"<body a%d>", 5000),
        b"<p>" + numbered(b'<b a=%d c="></b>">', 2000) + b"<p>x" * 2000,
        b"<x<y></x>" * 10_000,
        b"<x\vy></x>" * 12_000,
        b'<x a=b<c="><div>"></x>' * 6000,
        b'<p><a title="' + b"x" * 200_000 + b'"><div>' + b"<p>x</p>" * 12_000 + b"</div>",
        b"<div><p>x</p>" * 10_000,
        b'<pa="' + numbered(b" a%d", 20_000) + b'">',
        b'<p a=b<cd="' + numbered(b" a%d", 150_000) + b'">',
        *(start + numbered(b" a%d", 20_000) + b'">' for start in (b'<p a=b<1="', b'<p<1="', b'<p a=b\vc="')),
    ],
    ids=[
        *("depth", "optional ends", "comments", "svg", "attributes", "formatting", "anchor", "bodies"),
        *("quoted end tag", "bracket in a name", "vertical tab", "false quotes", "anchor over plain", "plain at depth"),
        *("quote in a name", "quote in a bare value", "after a bracket", "after a bracketed name", "after a tab"),
    ],
)
def test_markup_that_is_quadratic_to_parse_is_bounded_and_keeps_what_follows(markup):
    document = parse_html(markup + b'<p>the end <a href="/last">link</a>', None, URL)
    nodes = document.tree.css("*")
    assert len(nodes) <= markup.count(b"<") + 100
    assert sum(len(node.attributes.get("title") or "") for node in nodes) < 2 * len(markup)
    assert max(len(node.attributes) for node in nodes) <= markup_limits.MAX_ATTRIBUTES
    node, depth = nodes[-1], 0
    while node := node.parent:
        depth += 1
    assert depth < markup_limits.MAX_DEPTH + 10
    assert read_page(document, "fast").text.endswith("the end link")
    assert [link.target for link in links_of(document).links] == ["http://a.test/last"]


def test_a_large_honest_page_reads_the_same_after_rewriting():
    part = b"""<h2 id=x>1 < 2</h2><script>if (a<b) x="<p>"</script>
    <ul><li>one <B>two</B><li><a href='/x?a>b'>l</a>!</ul>
    <!-- <p>no --><svg/><p>a<br>b<img src=/i.png><table><tr><td>c<td>d</table>"""
    small, large = (parse_html(part * n, None, URL) for n in (1, 1000))
    assert read_page(large, "fast").text == "\n\n".join([read_page(small, "fast").text] * 1000)
    assert links_of(large) == links_of(small)


@pytest.mark.parametrize("markup", [b"<br>" * 30_000, b"<div>" + b"<p>x</p>" * 15_000 + b"</div>"], ids=["br", "plain"])
def test_a_page_cut_at_the_limit_says_so(monkeypatch, markup):
    monkeypatch.setattr(markup_limits, "MAX_TAGS", 100)
    document = parse_html(markup, None, URL)
    assert links_of(document).truncated and len(document.tree.css("*")) <= 103


PIECES = b"""<a href= <p> </p> <div class=sidebar> <main> <pre> <br> <svg> <title> <script> </script> <style> url(
" ' > < <!-- &#0; &#xD800; &#x10FFFF; <meta charset= utf-16 gbk iso-2022-kr x-user-defined <base href= http://[
?q=\xe9 \xff\x00 <frameset> <template> <table> <select> <img srcset= <header> <h1> \\d800 \\0""".split()


@given(
    st.lists(st.sampled_from(PIECES) | st.binary(max_size=8) | st.just(b" "), max_size=40).map(b"".join),
    st.none() | st.text(max_size=20) | st.sampled_from(["text/plain", "text/html;charset=utf-16", "a/b;charset=big5"]),
    st.booleans(),
)
def test_any_bytes_give_text_and_links_that_can_be_stored(body, content_type, rewrite):
    document = parse_html(markup_limits._rewritten(body)[0] if rewrite else body, content_type, URL)
    page, links = read_page(document, "fast"), links_of(document)
    assert page.text.encode() == page.text.strip("\n").encode() and "\n\n\n" not in page.text
    assert all(link.target.isascii() and link.target.startswith("http") for link in links.links)
    assert len(signature_of(page.text, body).digest) == 16 and sketch_of(document) == sketch_of(document)
    assert script_shell(document) != ""
