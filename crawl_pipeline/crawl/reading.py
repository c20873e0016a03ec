"""Parsing a fetched page once, for every explorer that wants its links."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from crawl_pipeline.extract.feeds import Feed, read_feed
from crawl_pipeline.extract.html import Document, is_html, parse_html
from crawl_pipeline.extract.links import Link, PageLinks, links_of
from crawl_pipeline.extract.text import Page, read_page
from crawl_pipeline.extract.uniting import united_links
from crawl_pipeline.net.content import Content, StoredResponse
from crawl_pipeline.net.exchange import Exchange
from crawl_pipeline.policy.urls import InvalidUrl, canonical
from crawl_pipeline.study import Study

#: The most that is decompressed of a page. A sitemap or feed may have the 50 MiB that its standard allows.
MAX_PAGE, MAX_LISTING = 16 * 2**20, 50 * 2**20


@dataclass
class Reading:
    url: str
    response: Exchange | StoredResponse
    study: Study
    needs: list[Link] = field(default_factory=list)  #: its requisites
    # What a browser made of it, if it was rendered:
    dom: bytes | None = None
    screenshot: bytes | None = None
    loaded: list[str] = field(default_factory=list)
    navigations: list[str] = field(default_factory=list)

    @property
    def content_type(self) -> str | None:
        return self.response.header("content-type")

    @cached_property
    def content(self) -> Content:
        return self.response.content(MAX_PAGE)

    @property
    def body(self) -> bytes:
        return self.content.data

    @cached_property
    def document(self) -> Document | None:
        declared = (self.content_type or "").lower()
        if declared.startswith(("image/", "video/", "audio/", "font/", "application/pdf")):  # spare decoding them
            return None
        return parse_html(self.body, self.content_type, self.url) if is_html(self.content_type, self.body) else None

    @cached_property
    def shown(self) -> Document | None:
        """The page as a visitor sees it."""
        return self.document if self.dom is None else parse_html(self.dom, "text/html; charset=utf-8", self.url)

    @cached_property
    def page(self) -> Page | None:
        return read_page(self.shown) if self.shown else None

    @property
    def text(self) -> str:
        return self.page.text if self.page else ""

    @cached_property
    def feed(self) -> Feed | None:
        return read_feed(self.response.content(MAX_LISTING).data, self.content_type, self.url)

    @cached_property
    def links(self) -> PageLinks | None:
        """Those of the plain page and of the rendered one."""
        if self.document is None:
            return None
        links = self._links_of(self.document)
        if self.dom is not None and self.shown:
            links = united_links(links, self._links_of(self.shown))
        return links

    def all_links(self) -> list[Link]:
        if not self.links:
            return []
        sent_to = []
        for text in self.navigations:
            with suppress(InvalidUrl):
                href = canonical(text, strip_params=self.study.fetch.strip_params).href
                sent_to.append(Link(href, "", "refresh", self.links.nofollow))
        return self.links.links + sent_to

    def _links_of(self, document: Document) -> PageLinks:
        strip_params, agent = self.study.fetch.strip_params, self.study.agent
        return links_of(document, strip_params=strip_params, headers=list(self.response.headers), agent=agent)
