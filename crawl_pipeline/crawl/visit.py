"""An attempt in progress. What it fetches is recorded together with how it ends, or not at all."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from http.cookiejar import Cookie
from typing import NamedTuple

import msgspec

from crawl_pipeline.archive.reader import inherited_headers
from crawl_pipeline.net.content import Content, StoredResponse
from crawl_pipeline.net.exchange import Exchange, FetchError, Peer, Timings, Tls
from crawl_pipeline.net.headers import Fields
from crawl_pipeline.outcomes import NETWORK_FAILURES, Reason
from crawl_pipeline.parse.feeds import MAX_FEED_BYTES, Feed, read_feed
from crawl_pipeline.parse.html import MAX_HTML_BYTES, Document, is_html, parse_html
from crawl_pipeline.parse.link_list import Link
from crawl_pipeline.parse.links import PageLinks, links_of, merged_links
from crawl_pipeline.parse.signs import Signs
from crawl_pipeline.parse.text import Page, read_page
from crawl_pipeline.policy.strain import Doubt
from crawl_pipeline.policy.urls import Url, canonical_href
from crawl_pipeline.storage.ledger.changes import Captured, Connection, Findings, Hop, Original, OtherHop, Server, Trail
from crawl_pipeline.storage.ledger.ledger import PendingUrl
from crawl_pipeline.study import StudySettings


class Answer(msgspec.Struct):
    """What came of a hop's request: a response, a failure, or part of a response and a failure."""

    exchange: Exchange | None
    error: FetchError | None = None
    capture: Captured | None = None  #: once the first of the attempts that share it has been recorded

    @property
    def tls(self) -> Tls | None:
        met = self.exchange or (self.error and self.error.peer)
        return met.tls if met else None


class Fetched(NamedTuple):
    """A hop that is not in the archive yet."""

    exchange: Exchange
    answer: Answer
    hop: Hop
    trail: Trail  #: of the spelling that it belongs to
    original: Original | None = None  #: the earlier capture that it repeats


class Visit(msgspec.Struct):
    """One attempt at one URL, from the queue until it is recorded as `Attempted`, parked or taken back."""

    pending: PendingUrl
    timeout: float
    trail: Trail
    findings: Findings = msgspec.field(default_factory=Findings)
    unarchived: list[Fetched] = []
    #: By origin, how its connection was opened. That is mostly for robots.txt, and the page then reuses it.
    opened: dict[str, Timings] = {}
    #: The failures that it met which may have been ours, in its hops or in the requests that served it.
    doubts: list[Doubt] = []
    #: By port, how connecting to it failed. An attempt does not wait for one twice.
    silent_ports: dict[str, FetchError] = {}
    #: The time that a response has to begin, and to end, if the attempt has waited long for earlier spellings.
    answer_timeout: float = math.inf
    whole_timeout: float = math.inf
    #: By the monotonic clock. If it was parked, `began` is when it was taken up again.
    began: float = msgspec.field(default_factory=time.monotonic)
    ended: float = 0
    reason: str = ""
    detail: str | None = None
    is_subresource: bool = False  #: a request of a page that is being rendered
    page: "FetchedPage | None" = None  #: if it was reached; for a 304, the original
    waits_for: str = ""  #: the host whose turn it was refused
    kept_cookies: Sequence[Cookie] = ()  #: those of its scope that the next hop's site has set
    earlier_connection: Connection | None = None  #: of an answer that was set aside, and stands after all

    @classmethod
    def of(cls, pending: PendingUrl, timeout: float) -> "Visit":
        trail = msgspec.json.decode(pending.trail, type=Trail) if pending.trail else Trail.to(pending.url)
        if not trail.started or (trail.fetched and pending.reason == Reason.OK):  # that is, at the rendering alone
            trail.started = time.time()
        return cls(pending, timeout, trail)

    @property
    def render_failed(self) -> bool:
        return self.reason == Reason.OK and self.findings.render_error is not None

    @property
    def doubted_since(self) -> float:
        return min((doubt.since for doubt in self.doubts), default=math.inf)

    @property
    def last_fetched(self) -> Fetched | None:
        """The last hop of the trail, unless that is in the archive already."""
        return next((each for each in reversed(self.unarchived) if each.trail is self.trail), None)

    def add(self, exchange: Exchange, answer: Answer) -> None:
        hop = Hop(exchange.url.href, exchange.status, exchange.headers.text, server=_server(exchange))
        self.trail.hops.append(hop)
        self.unarchived.append(Fetched(exchange, answer, hop, self.trail))
        if tls := exchange.tls:
            self.trail.tls_problem = tls.problem or self.trail.tls_problem
            self.trail.chain_repaired |= tls.chain_repaired

    def add_unanswered(self, url: Url, error: FetchError) -> None:
        """Adds a hop that the network failed, mostly at its robots.txt. One that a rule of ours forbade is none."""
        if error.reason in NETWORK_FAILURES:
            server = _server(error.peer) if error.peer and error.peer.origin == url.origin else None
            hop = OtherHop(self.trail.spelling, url.href, server, None, error.reason, error.detail)
            self.trail.other_hops.append(hop)

    def note(self, signs: Signs) -> None:
        found = self.findings
        found.challenge, found.parked, found.forwards_to = signs.challenge, signs.parked, signs.forwards_to

    def mark_revisit(self, original: Original, inherited: Fields | None = None) -> None:
        """Notes that the last hop repeats an earlier capture. A 304 inherits the headers that it does not send."""
        self.unarchived[-1] = self.unarchived[-1]._replace(original=original)
        hop = self.trail.hops[-1]
        hop.inherited = inherited_headers(inherited, Fields(hop.headers)).text if inherited else ""

    def connection(self) -> Connection:
        if not (fetched := self.last_fetched):
            return self.earlier_connection or Connection()
        last = fetched.exchange
        opened = self.opened.get(last.url.origin, last.timings)
        times = opened.connect, opened.tls, last.timings.first_byte, last.timings.total
        if not last.tls:
            return Connection(last.address, *times)
        return Connection(last.address, *times, last.tls.version, last.tls.issuer, last.tls.expires)


def _server(met: Exchange | Peer) -> Server:
    return Server(met.address, tls.version, tls.cipher, tls.chain) if (tls := met.tls) else Server(met.address)


@dataclass
class FetchedPage:
    """A response that was reached. It is decoded and parsed only as far as someone asks."""

    url: str
    response: Exchange | StoredResponse
    study: StudySettings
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
        return self.response.content(MAX_HTML_BYTES)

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
    def extracted(self) -> Page | None:
        """What the page says. It is read in the event loop, and so always by the fast method."""
        return read_page(self.shown, "fast", self.response.headers, self.study.agent) if self.shown else None

    @property
    def text(self) -> str:
        return self.extracted.text if self.extracted else ""

    @cached_property
    def feed(self) -> Feed | None:
        return read_feed(self.response.content(MAX_FEED_BYTES).data, self.content_type, self.url)

    @cached_property
    def links(self) -> PageLinks | None:
        """The links of the plain page and of the rendered one."""
        if self.document is None:
            return None
        links = self._links_of(self.document)
        if self.dom is not None and self.shown:
            links = merged_links(links, self._links_of(self.shown))
        return links

    def all_links(self) -> list[Link]:
        if not self.links:
            return []
        sent_to = (canonical_href(text, strip_params=self.study.fetch.strip_params) for text in self.navigations)
        return self.links.links + [Link(href, "", "refresh", self.links.nofollow) for href in sent_to if href]

    def _links_of(self, document: Document) -> PageLinks:
        strip_params, agent, for_replay = self.study.fetch.strip_params, self.study.agent, self.study.requisites
        headers = list(self.response.headers)
        return links_of(document, strip_params=strip_params, headers=headers, agent=agent, for_replay=for_replay)
