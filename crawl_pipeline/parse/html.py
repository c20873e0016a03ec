"""A response body, decoded and parsed once for everything that reads it."""

import re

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


class Document:
    """One page. A `text/plain` body is held as a single `<plaintext>`, so it has text and no links."""

    def __init__(self, url: str, encoding: str, markup: bytes, truncated: bool) -> None:
        self.url = url
        self.encoding = encoding  #: the Python codec that the body was in
        self.truncated = truncated  #: the end of the page lay beyond a limit, and was not read
        self._markup = markup
        self._tree: LexborHTMLParser | None = None

    @property
    def tree(self) -> LexborHTMLParser:
        """Shared by all readers, which must not change it."""
        if self._tree is None:
            # Without events, a <select> does not cost the square of its options.
            self._tree = LexborHTMLParser(self._markup, options=LexborDocumentOptions.WO_EVENTS)
        return self._tree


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
    return Document(url, encoding, markup, cut or len(body) > MAX_HTML_BYTES)


def is_html(content_type: str | None, body: bytes) -> bool:
    """The declared type decides. As in a browser, the bytes count only when the type is missing or meaningless."""
    declared = media_type(content_type) or ""
    if "/" in declared and declared not in UNKNOWN_TYPES:
        return declared in HTML_TYPES
    return _SNIFFED.match(to_utf8(body[:2048], None, lambda _: "utf-8")[0]) is not None
