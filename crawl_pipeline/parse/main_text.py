"""The main content of a page, as a list of headings and paragraphs.

The libraries look for one article. In a thread they may find only the first post, in an index only the heading, and in
a manual they drop lists. So what they find is weighed against what the page shows, unless the page calls itself an
article.
"""

import re
from functools import cache
from importlib.metadata import version
from typing import Literal

from selectolax.lexbor import LexborHTMLParser, LexborNode

from crawl_pipeline.parse.blocks import preformatted_blocks
from crawl_pipeline.parse.fast_text import fast_blocks, shown_blocks
from crawl_pipeline.parse.hidden_content import is_waiting, revealed, with_streamed_parts
from crawl_pipeline.parse.html import Document
from crawl_pipeline.parse.precise_text import precise_blocks
from crawl_pipeline.study.settings import TextMethod

#: Raise it with any change of ours that gives a page another text. Comparisons then stop trusting stored texts.
RULES_VERSION = 1
_LIBRARIES = {"precise": ("trafilatura", "lxml", "resiliparse"), "fast": ("resiliparse",)}

# Characters of text: hardly more than a heading; too few for an article; so many that they are the content.
_HEADING, _SHORT, _LONG = 100, 250, 1500

_ARTICLE_METAS = "meta[property='og:type'][content=article i],meta[property='article:published_time']"
_ARTICLE_TYPE = re.compile(r'"@type"\s*+:[\s\[]*+"(?:\w{0,20}Article|BlogPosting)"')
_THREAD_TYPE = re.compile(r'"@type"\s*+:[\s\[]*+"(?:DiscussionForumPosting|QAPage)"')
_THREAD_ITEMS = "[itemtype$='/DiscussionForumPosting'],[itemtype$='/QAPage']"
_REFERENCE_ELEMENTS = "pre,code,dl,th"
# Outside a content region, a calendar has table headings too, and a form for comments a line of code.
_CODE_ELEMENTS, _MUCH_CODE = "pre,code,tt,samp", 5
# A span of plain text; or all the rest, from the first place where "<" may no longer be the start of a tag.
# Blank spans stay, since resiliparse overlooks the end of a <pre> that is empty.
_SPAN_OR_REST = re.compile(
    rb'<(?:span(?: class="[^"<>]*+")?+>([^<\s][^<]*+)</span>'
    rb"|(?=[!?]|script|style|xmp|plaintext|iframe|no[efs]|[^ <>]*+<)(?<=(<))(.*))",
    re.S,
)


@cache
def extractor_of(method: TextMethod) -> str:
    """Names what a text depends on besides its page. Two texts can be compared only if this is equal."""
    first, *others = (f"{library} {version(library)}" for library in _LIBRARIES[method])
    return f"{first} ({', '.join([*others, f'rules {RULES_VERSION}'])})"


def main_blocks(document: Document, method: TextMethod) -> list[str]:
    if document.is_plain:
        return preformatted_blocks(document.tree.text())
    document = with_streamed_parts(document)
    blocks = _content(document, method)
    if _size(blocks) < _SHORT and is_waiting(document, blocks):
        blocks = _unless_most_is_missing(blocks, _content(revealed(document), method))
    return blocks or shown_blocks(document.markup, furniture=True, comments=True)


def _content(document: Document, method: TextMethod) -> list[str]:
    markup, kind = document.markup, _declared_kind(document)
    if kind == "article":
        found = precise_blocks(markup) if method == "precise" else []
        if _size(found) >= _SHORT or _size(found := fast_blocks(document)) >= _SHORT:
            return found
        return _unless_most_is_missing(found, shown_blocks(_markup_of(_content_region(document.tree)) or markup))

    region, is_thread = _content_region(document.tree), kind == "thread"
    is_all_content = (region and is_thread) or _is_manual(document.tree, region)
    if is_all_content and (found := shown_blocks(_markup_of(region) or markup, comments=is_thread)):
        return found
    found = fast_blocks(document, comments=is_thread)
    if method == "precise" and not is_thread and _size(found) >= _SHORT:
        found = _unless_most_is_missing(precise_blocks(markup), found)
    if _size(found) < (_LONG if region else _SHORT):
        shown = _markup_of(region) or markup
        found = _unless_most_is_missing(found, shown_blocks(shown))
        if _size(found) < _HEADING:  # Comments on nothing are a thread.
            found = _unless_most_is_missing(found, shown_blocks(shown, comments=True))
    return found


def _declared_kind(document: Document) -> Literal["article", "thread"] | None:
    """Returns what the page calls itself, in the terms of schema.org or Open Graph."""
    tree, data = document.tree, " ".join(document.json_ld_sources)
    if _THREAD_TYPE.search(data) or (b"itemtype" in document.markup and tree.css_first(_THREAD_ITEMS)):
        return "thread"
    return "article" if _ARTICLE_TYPE.search(data) or tree.css_first(_ARTICLE_METAS) else None


def _content_region(tree: LexborHTMLParser) -> LexborNode | None:
    """Returns the element that the page marks as its content: its only article if that has the title, else `main`."""
    main = tree.css_first("main:not([hidden]),[role=main]:not([hidden])")
    articles = (main or tree).css("article")
    return articles[0] if len(articles) == 1 and articles[0].css_first("h1") else main


def _is_manual(tree: LexborHTMLParser, region: LexborNode | None) -> bool:
    return bool(region.css_first(_REFERENCE_ELEMENTS)) if region else len(tree.css(_CODE_ELEMENTS)) >= _MUCH_CODE


def _markup_of(region: LexborNode | None) -> bytes:
    """Returns an element's markup without its innermost spans. In a manual they are most of what is parsed again."""
    return b"".join(filter(None, _SPAN_OR_REST.split((region.html or "").encode()))) if region else b""


def _unless_most_is_missing(blocks: list[str], fuller: list[str]) -> list[str]:
    return blocks if 2 * _size(blocks) >= _size(fuller) else fuller


def _size(blocks: list[str]) -> int:
    return sum(map(len, blocks))
