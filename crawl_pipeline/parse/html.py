"""A response body, decoded and parsed once for everything that reads it."""

import re
from dataclasses import dataclass
from functools import cached_property

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser

from crawl_pipeline.parse.charsets import html_charset, to_utf8
from crawl_pipeline.parse.markup_limits import within_limits
from crawl_pipeline.policy.media import media_type

MAX_HTML_BYTES = 16 * 2**20

HTML_TYPES = frozenset({"text/html", "application/xhtml+xml"})
UNKNOWN_TYPES = frozenset({"unknown/unknown", "application/unknown", "*/*"})
_SNIFFED = re.compile(
    rb"\s*+(?:<\?xml[^>]*+>\s*+)?(?:<!--.*?-->\s*+)*+"
    rb"<(?:!doctype\s+html|html|head|body|script|iframe|frameset|h[1-6]|div|font|table|a|style|title|meta|b|br|p)[\s/>]",
    re.I | re.S,
)
# Read as HTML, one of these would stay open and swallow the rest of the page.
_EMPTY_IN_XHTML = re.compile(rb"<(script|style|title|textarea|iframe)\b([^<>]*+)(?<=/)>")


@dataclass(eq=False, repr=False)
class Document:
    """One page. A `text/plain` body is held as a single `<plaintext>`, so it has text and no links."""

    url: str
    encoding: str  #: the Python codec that the body was in
    markup: bytes
    truncated: bool  #: the end of the page lay beyond a limit, and was not read
    is_plain: bool = False

    @cached_property
    def tree(self) -> LexborHTMLParser:
        """The parsed page. All readers share it, and must not change it."""
        # Without events, a <select> does not cost the square of its options.
        return LexborHTMLParser(self.markup, options=LexborDocumentOptions.WO_EVENTS)

    @cached_property
    def json_ld_sources(self) -> list[str]:
        """The text of each script that calls itself JSON-LD."""
        return [script.text(deep=False) for script in self.tree.css("script[type*='ld+json' i]")]


def parse_html(body: bytes, content_type: str | None, url: str) -> Document:
    kind = media_type(content_type)
    plain = kind == "text/plain"
    markup, encoding = to_utf8(body[:MAX_HTML_BYTES], content_type, None if plain else html_charset)
    if kind == "application/xhtml+xml":
        markup = _EMPTY_IN_XHTML.sub(rb"<\1\2></\1>", markup)
    if plain:
        markup, cut = b"<plaintext>" + markup, False
    else:
        markup, cut = within_limits(markup)
    return Document(url, encoding, markup, cut or len(body) > MAX_HTML_BYTES, plain)


def is_html(content_type: str | None, body: bytes) -> bool:
    """Says whether a response is HTML. As in a browser, its bytes count only if its type is missing or meaningless."""
    declared = media_type(content_type) or ""
    if "/" in declared and declared not in UNKNOWN_TYPES:
        return declared in HTML_TYPES
    return _SNIFFED.match(to_utf8(body[:2048], None, lambda _: "utf-8")[0]) is not None
