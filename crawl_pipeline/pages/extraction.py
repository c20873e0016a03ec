"""What one archived response says: a page, a feed, or neither."""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec

from crawl_pipeline.archive.reader import Damaged, Place, Record
from crawl_pipeline.errors import OwnFault
from crawl_pipeline.net.headers import Headers
from crawl_pipeline.parse.feeds import MAX_FEED_BYTES, Feed, read_feed
from crawl_pipeline.parse.html import MAX_HTML_BYTES, is_html, parse_html
from crawl_pipeline.parse.links import PageLinks, links_of, merged_links
from crawl_pipeline.parse.text import Page, merged_pages, read_page
from crawl_pipeline.policy.media import media_type
from crawl_pipeline.study.settings import TextMethod


class ExtractionSettings(msgspec.Struct, frozen=True):
    """The settings of a wave that shape its extraction."""

    pages: bool
    items: bool
    agent: str
    strip_params: list[str]
    follows_links: bool
    requisites: bool
    text: TextMethod

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "ExtractionSettings":
        mode = settings["mode"]
        agent, strip_params = settings["agent"], settings["fetch.strip_params"]
        requisites, text = settings["requisites"], settings["text"]
        return cls(settings["extract"], mode == "feed", agent, strip_params, mode == "site", requisites, text)


class Candidate(msgspec.Struct, frozen=True):
    """A response that may be a page or a feed."""

    url: str
    url_id: int
    site: str
    fetched_at: float
    truncated: bool
    rank: int  #: of several captures of one URL, the lowest is kept
    for_items: bool
    body: Place
    dom: Place | None = None  #: if the page was rendered
    #: For a revisit: its headers that bear on links, indexing and reservations, with those that a 304 inherited.
    revisit_headers: Headers | None = None

    @property
    def is_revisit(self) -> bool:
        return self.revisit_headers is not None


class ExtractedPage(msgspec.Struct, frozen=True):
    """All that a page's rows need from its bytes."""

    page: Page
    links: PageLinks
    body_digest: bytes  #: only for a page without text
    truncated: bool


class Unread(msgspec.Struct, frozen=True):
    """Why a response could not be read."""

    reason: str
    detail: str


Extracted = ExtractedPage | Feed | Unread | None


def read_candidate(candidate: Candidate, record: Record, dom: Record | None, rules: ExtractionSettings) -> Extracted:
    """Extracts a page or a feed from a candidate's records. Whatever is wrong with them costs this one response."""
    try:
        return _extract(candidate, record, dom, rules)
    except Exception as error:
        # A large body goes through a temporary file, and a full disk is not the page's fault.
        if isinstance(error, OSError | OwnFault) and not isinstance(error, Damaged):
            raise
        return Unread("error", f"{type(error).__name__}: {error}"[:200])


def _extract(candidate: Candidate, record: Record, dom: Record | None, rules: ExtractionSettings) -> Extracted:
    response = record.response()
    body, cut = response.content(MAX_FEED_BYTES if candidate.for_items else MAX_HTML_BYTES)
    content_type = response.header("content-type")
    extracted: ExtractedPage | Feed | None = read_feed(body, content_type, candidate.url)
    if extracted is not None:
        extracted = extracted if candidate.for_items else None
    elif rules.pages and (is_html(content_type, body) or media_type(content_type) == "text/plain"):
        headers = list(response.headers) if candidate.revisit_headers is None else candidate.revisit_headers
        extracted = _page_of(body, content_type, candidate.url, headers, rules)
        if dom:
            shown = _page_of(dom.block(), "text/html; charset=utf-8", candidate.url, headers, rules)
            page, links = merged_pages(extracted.page, shown.page), merged_links(extracted.links, shown.links)
            extracted = ExtractedPage(page, links, shown.body_digest, extracted.truncated or shown.truncated)
    if extracted is not None and (cut or candidate.truncated):
        return msgspec.structs.replace(extracted, truncated=True)
    return extracted


def _page_of(
    body: bytes, content_type: str | None, url: str, headers: Headers, rules: ExtractionSettings
) -> ExtractedPage:
    document = parse_html(body, content_type, url)
    page = read_page(document, rules.text, headers, rules.agent)
    links = links_of(
        document, strip_params=rules.strip_params, headers=headers, agent=rules.agent, for_replay=rules.requisites
    )
    digest = b"" if page.text.strip() else hashlib.sha256(body).digest()
    return ExtractedPage(page, links, digest, links.truncated or page.truncated)
