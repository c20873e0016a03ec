import json

import pytest

from crawl_pipeline.parse.html import parse_html
from crawl_pipeline.parse.language import HAS_CLD2, language_of
from crawl_pipeline.parse.text import Boilerplate, read_page

STORY = "The council met on Monday and agreed to repair the old bridge before the winter."


def read(markup, content_type="text/html"):
    return read_page(parse_html(markup.encode(), content_type, "http://a.test/"), "fast")


@pytest.fixture(params=["cld2", "fasttext"] if HAS_CLD2 else ["fasttext"])
def detector(request, monkeypatch):
    monkeypatch.setattr("crawl_pipeline.parse.language.HAS_CLD2", request.param == "cld2")
    return request.param


def test_plain_text_is_not_markup():
    assert read("a <b> &amp;\r\nc\r\n\r\n\r\nd\n", "text/plain").text == "a <b> &amp;\nc\n\nd"


@pytest.mark.parametrize(
    ("markup", "title"),
    [
        ("<title> A\n&amp; B </title><h1>C", "A & B"),
        ("<p><svg><title>icon</title></svg><h1>C</h1>", "C"),
        ("<title></title><meta property=og:title content=D>", "D"),
        ("<p>x", None),
    ],
)
def test_title(markup, title):
    assert read(markup).title == title


@pytest.mark.parametrize(
    ("text", "declared", "language"),
    [
        (STORY, "de", "en"),
        (STORY + "\x00\x85\uffff", None, "en"),
        ("Der Stadtrat hat am Montag beschlossen, die alte Brücke zu reparieren.", None, "de"),
        ("これは日本語の文章です。今日は天気がいいです。", None, "ja"),
        ("這是一個關於天氣的句子。今天我們會去公園散步。", None, "zh"),
        ("המועצה התכנסה ביום שני והחליטה לתקן את הגשר הישן לפני החורף", None, "he"),
        ("12 34 56", "en", None),
        ("", "en", None),
    ],
)
@pytest.mark.usefixtures("detector")
def test_language(text, declared, language):
    assert language_of(text, declared) == language


def test_the_declared_language_settles_a_doubt(detector):
    text = {"cld2": "written by a script", "fasttext": "Sport Radio"}[detector]
    assert [language_of(text, declared) for declared in (None, "en-GB")] == [None, "en"]


def test_only_valid_json_ld_is_kept():
    sources = ['{"a": "x\r\ny"}', "{broken", '//<![CDATA[\n[{"b": 1}]\n//]]>', "5", '{"c": NaN}', "[" * 100_000]
    page = read("".join(f'<script type="application/LD+json">{source}</script>' for source in sources))
    assert [json.loads(found) for found in page.json_ld] == [{"a": "x y"}, [{"b": 1}]]


def stripped(texts, **options):
    boilerplate = Boilerplate(**options)
    for text in texts:
        boilerplate.count(text)
    return [boilerplate.strip(text) for text in texts]


@pytest.mark.parametrize("max_counters", [100, 100_000])
def test_blocks_repeated_across_a_site_go(prose, max_counters):
    own = [prose(n, 50) + ("\n\nOn a few pages." if n % 4 == 0 else "") for n in range(300)]
    assert stripped([f"Welcome\n\n{text}\n\nAll rights reserved" for text in own], max_counters=max_counters) == own


def test_copies_and_small_sites_keep_their_text(prose):
    for texts in (
        [prose(1)] * 20,
        [f"{prose(1)}\n\nPrinted at {n}" for n in range(20)],
        [f"{prose(1)}\n\n{prose(n)}" for n in (2, 3, 4)],
    ):
        assert stripped(texts) == texts
