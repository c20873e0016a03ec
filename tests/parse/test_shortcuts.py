"""The shortcuts that are taken for speed give what the plain way gives."""

import random
import re
import sys
import zlib

from hypothesis import example, given
from hypothesis import strategies as st

from crawl_pipeline.parse import blocks, fast_text, links, main_text, markup_limits, signatures
from crawl_pipeline.parse.html import Document
from crawl_pipeline.parse.link_list import LinkList
from crawl_pipeline.parse.markup_limits import plain_element_end
from crawl_pipeline.parse.text import read_page
from crawl_pipeline.policy.urls import InvalidUrl, canonical

PIECES = ["http:", "https:", "//", "/", "\\", ".", "..", "?", "a", "é", ":", "%2e", "\x01", "@", ";"]
BASES = ["http://a.test/", "http://a.test/dir/page", "https://a.test/dir/other?next=/x/y", "http://a.test/C:/x"]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join), st.sampled_from(BASES))
@example("http:", BASES[1])
@example("http:?a", BASES[1])
@example("?a", BASES[2])
@example("/../a", BASES[3])
@example("//", BASES[1])
@example("https:///a", BASES[2])
def test_a_remembered_target_is_the_canonical_url(reference, base):
    try:
        expected = canonical(reference, base).href
    except InvalidUrl:
        expected = None
    assert LinkList(base).resolve(reference, "link") == expected


def test_sorting_fewer_hashes_gives_the_same_signature(monkeypatch):
    rng = random.Random(1)
    texts = [
        " ".join(f"w{rng.randrange(vocabulary)}" for _ in range(length))
        for vocabulary in (2, 8, 1000)
        for length in (20, 1200, 5000)
    ]
    quick = [signatures.signature_of(text, b"") for text in texts]
    monkeypatch.setattr(signatures, "_contenders", lambda hashes: hashes)
    assert quick == [signatures.signature_of(text, b"") for text in texts]


def test_a_shingle_has_the_crc_of_its_three_words(monkeypatch):
    hashed = []
    monkeypatch.setattr(signatures, "_contenders", lambda hashes: hashed.extend(hashes) or hashes)
    signatures.signature_of("One, two three. " * 7, b"")
    assert hashed == [zlib.crc32(shingle) for shingle in (b"onetwothree", b"twothreeone", b"threeonetwo") * 7][:19]


def test_all_white_space_is_collapsed():
    rng = random.Random(1)
    spaces = [chr(code) for code in range(sys.maxunicode) if chr(code).isspace()]
    texts = [f"a{space}b" for space in spaces]
    texts += ["".join(rng.choices(["a", "é", " ", "\n", rng.choice(spaces)], k=6)) for _ in range(2000)]
    assert ["".join(blocks.flowing_blocks(text)) for text in texts] == [" ".join(text.split()) for text in texts]


def nested(rng, names, depth):
    """Elements that are closed in order, though not always where the standard allows them."""
    name = rng.choice(names)
    attributes = rng.choice(["", ' class="x"', " hidden", ' href="#top"', f" href='/{rng.randrange(9)}'", " src=i"])
    attributes += rng.choice(["", "", "", ' style="background: url(b)"', ' background="c"'])
    children = [nested(rng, names, depth - 1) for _ in range(rng.randrange(3) if depth else 0)]
    return f"<{name}{attributes}>{rng.choice(['', 'word ', '<br>', '-->'])}{' '.join(children)}</{name}>"


def parsed(markup):
    return Document("http://a.test/", "utf-8", markup, False)


def test_the_elements_that_are_passed_over_have_no_links(monkeypatch):
    rng = random.Random(1)
    pages = [parsed(nested(rng, ["a", "div", "span", "p", "li", "video", "table"], 4).encode()) for _ in range(300)]
    quick = [links.links_of(page) for page in pages]
    monkeypatch.setattr(links, "_CANDIDATES", "*")
    assert quick == [links.links_of(page) for page in pages] and any(found.links for found in quick)


def test_a_region_reads_the_same_without_its_innermost_spans():
    rng, shorter = random.Random(1), 0
    usual = ["<span>", '<span class="nav">', "</span>", "</span>", "<span>a </span>", "<span></span>", " ", "\n", "b"]
    usual += [
        "<span> </span>",
        "<span>c</span>",
        "&amp;",
        "<p>",
        "<pre>",
        "</pre>",
        "<br>",
        "<li>",
        "<b>",
        "<td>",
        "<table>",
        "<h2>",
    ]
    odd = ["<span hidden>", "<xmp>", "<noframes>", "<script></scr<span>i</span>pt>", "<!-- -<span>-</span>>", "<svg>"]
    odd += ["<a<span>", "</a<span>", '<i title="<span class=" id=">">', "<textarea>", "<title>", "<select>", "<?a "]
    for _ in range(3000):
        region = parsed("".join(["<main>", *rng.choices(usual * 4 + odd, k=14)]).encode()).tree.css_first("main")
        whole, quick = region.html.encode(), main_text._markup_of(region)
        assert fast_text.shown_blocks(quick) == fast_text.shown_blocks(whole), whole
        shorter += len(quick) < len(whole)
    assert shorter > 1000


def test_a_plain_element_is_closed_in_order_and_leaves_nothing_open():
    rng, plain = random.Random(1), 0
    for _ in range(3000):
        tokens = re.findall("<[^>]*>|[^<]+", nested(rng, ["a", "b", "span", "div", "p", "li", "td", "h1"], 3))
        if rng.random() < 0.5:
            tokens[rng.randrange(len(tokens))] = rng.choice(["", "<div>", "</b>", "<b>", "<!--", '<i a="', "<svg>"])
        markup = "".join(tokens).encode()
        if end := plain_element_end(markup, 0):
            plain += 1
            stack = []
            for closing, name in re.findall(rb"<(/?)(?!br)(\w+)", markup[:end]):
                assert stack.pop() == name if closing else not stack.append(name)
            tree = parsed(markup[:end] * 3 + b"<hr>").tree
            assert not stack and tree.css_first("hr").parent.tag == "body"
    assert plain > 500


def test_copying_plain_elements_whole_reads_as_rewriting_them_does(monkeypatch):
    rng = random.Random(1)
    lines = (nested(rng, ["span", "em", "b"], 4) + nested(rng, ["a"], 0) for _ in range(600))
    forms = (
        "<p>{}</p>",
        "<p>{}",
        "<ul><li>{}<li>x</li></ul>",
        "<div><h2>{}</h2></div>",
        "<table><tr><td>{}</td></table>",
    )
    markup = "".join(rng.choice(forms).format(line) for line in lines).encode()
    quick = markup_limits._rewritten(markup)[0]
    monkeypatch.setattr(markup_limits, "plain_element_end", lambda markup, start: None)
    slow = markup_limits._rewritten(markup)[0]
    assert b"<em" in quick and b"<em" not in slow
    assert read_page(parsed(quick), "fast") == read_page(parsed(slow), "fast")
    assert links.links_of(parsed(quick)) == links.links_of(parsed(slow))
