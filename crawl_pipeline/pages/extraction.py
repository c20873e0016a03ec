"""What one archived response says: a page, a feed, or neither."""

import hashlib
import io
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from crawl_pipeline.archive.reader import block_of, records_in
from crawl_pipeline.net.content import read_response
from crawl_pipeline.net.headers import Headers
from crawl_pipeline.parse.feeds import MAX_FEED_BYTES, Feed, read_feed
from crawl_pipeline.parse.html import MAX_HTML_BYTES, is_html, parse_html
from crawl_pipeline.parse.links import PageLinks, links_of, merged_links
from crawl_pipeline.parse.text import Page, merged_pages, read_page
from crawl_pipeline.policy.media import media_type


class ExtractionSettings(msgspec.Struct, frozen=True):
    """The settings of a wave that shape its extraction."""

    pages: bool
    items: bool
    agent: str
    strip_params: list[str]

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "ExtractionSettings":
        return cls(settings["extract"], settings["mode"] == "feed", settings["agent"], settings["fetch.strip_params"])


class Candidate(msgspec.Struct, frozen=True):
    """A response that may be a page or a feed."""

    url: str
    url_id: int
    site: str
    fetched_at: float
    truncated: bool
    rank: int  #: of several captures of one URL, the lowest is kept
    for_items: bool
    status: int
    key: str  #: with `offset` and `length`, the record that holds the body
    offset: int
    length: int
    #: For a revisit record: those of its own headers that bear on links and indexing.
    fresh_headers: Headers | None
    dom_place: tuple[str, int, int] | None = None  #: the key, offset and length of its rendered DOM's record
    dom_record: bytes | None = None  #: that record, once it has been read


class ExtractedPage(msgspec.Struct, frozen=True):
    page: Page
    links: PageLinks
    body_digest: bytes  #: only for a page without text
    truncated: bool


class Unread(msgspec.Struct, frozen=True):
    reason: str
    detail: str


Extracted = ExtractedPage | Feed | Unread | None


def read_candidate(candidate: Candidate, record: bytes, rules: ExtractionSettings) -> Extracted:
    """`record` is its gzip member. Whatever goes wrong here costs this one response."""
    try:
        return _read(candidate, record, rules)
    except OSError:  # a large body goes through a temporary file, and a full disk is not the page's fault
        raise
    except Exception as error:
        return Unread("error", f"{type(error).__name__}: {error}"[:200])


def page_of(
    body: bytes, content_type: str | None, url: str, headers: Headers, rules: ExtractionSettings
) -> ExtractedPage:
    """From the bytes of one page to all that its rows need."""
    document = parse_html(body, content_type, url)
    page = read_page(document)
    links = links_of(document, strip_params=rules.strip_params, headers=headers, agent=rules.agent)
    digest = b"" if page.text.strip() else hashlib.sha256(body).digest()
    return ExtractedPage(page, links, digest, links.truncated or page.truncated)


def _read(candidate: Candidate, record: bytes, rules: ExtractionSettings) -> Extracted:
    response = read_response(_block(record))
    body, cut = response.content(MAX_FEED_BYTES if candidate.for_items else MAX_HTML_BYTES)
    content_type = response.header("content-type")
    reading: ExtractedPage | Feed | None = read_feed(body, content_type, candidate.url)
    if reading is not None:
        reading = reading if candidate.for_items else None
    elif rules.pages and (is_html(content_type, body) or media_type(content_type) == "text/plain"):
        reading = page_of(body, content_type, candidate.url, _headers(candidate, list(response.headers)), rules)
        if candidate.dom_record:
            dom = b"".join(_block(candidate.dom_record))
            shown = page_of(
                dom, "text/html; charset=utf-8", candidate.url, _headers(candidate, list(response.headers)), rules
            )
            page, links = merged_pages(reading.page, shown.page), merged_links(reading.links, shown.links)
            reading = ExtractedPage(page, links, shown.body_digest, reading.truncated or shown.truncated)
    if reading is not None and (cut or candidate.truncated):
        return msgspec.structs.replace(reading, truncated=True)
    return reading


def _block(record: bytes) -> Iterator[bytes]:
    return block_of(next(iter(records_in(io.BytesIO(record)))))


def _headers(candidate: Candidate, stored: Headers) -> Headers:
    """A 304 updates the original's headers (RFC 9111, 3.2). A whole response with the same body replaces them."""
    fresh = candidate.fresh_headers
    if fresh is None:
        return stored
    if candidate.status != 304:
        return fresh
    replaced = {name for name, _ in fresh}
    return fresh + [(name, value) for name, value in stored if name.lower() not in replaced]
