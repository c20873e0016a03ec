"""Fetching what a rendered page asks for, through the door and into the archive."""

import asyncio
import re
import time
from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakValueDictionary

from cachetools import LRUCache

from crawl_pipeline.crawl.door import Door
from crawl_pipeline.crawl.requests import REDIRECTS, redirect_target
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.net.content import StoredResponse
from crawl_pipeline.net.exchange import Exchange, FetchError, Request
from crawl_pipeline.policy.urls import InvalidUrl, Url, parse, split
from crawl_pipeline.storage.ledger.changes import Trail
from crawl_pipeline.study import StudySettings
from crawl_pipeline.study.network import is_secret_header

#: The kinds that the pages of a site share. They are kept, so that the site is not asked for them again and again.
STATIC = ("script", "stylesheet", "image", "font")
_CACHE_BYTES = 64_000_000

_SENDABLE = re.compile(r"[\t -~]*")
_NAME = re.compile(r"[a-z0-9-]+")
#: These are the crawler's to send, or would get less than the whole resource.
_NOT_FORWARDED = re.compile(
    r"host|user-agent|connection|te|upgrade|range|accept-(encoding|language)|(if|sec|proxy|content|transfer)-.*"
)
#: These describe the wire, or would have the browser turn to the network or to a download.
_NOT_SERVED = re.compile(
    r"content-(encoding|length|disposition)|transfer-encoding|alt-svc|link|nel|report-to|reporting-endpoints"
)


class Served(NamedTuple):
    """A response as the browser gets it: decoded, and without the headers that it must not act on."""

    status: int
    headers: dict[str, str]
    body: bytes

    @classmethod
    def of(cls, response: Exchange | StoredResponse, limit: int) -> "Served":
        headers: dict[str, str] = {}
        for name, value in ((name.lower(), value) for name, value in response.headers):
            if _NAME.fullmatch(name) and _SENDABLE.fullmatch(value) and not _NOT_SERVED.fullmatch(name):
                separator = "\n" if name == "set-cookie" else ", "
                headers[name] = f"{headers[name]}{separator}{value}" if name in headers else value
        return cls(response.status if 200 <= response.status < 600 else 502, headers, response.content(limit).data)


class Subresources:
    """Answers the browser's requests, and keeps the static ones for further pages."""

    def __init__(self, study: StudySettings, door: Door) -> None:
        self._fetch, self._door = study.fetch, door
        self._cache: LRUCache[str, Served] = LRUCache(_CACHE_BYTES, _size)
        self._asking: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def get(self, href: str, kind: str, headers: Mapping[str, str], parent: Visit) -> Served | None:
        """Returns None if it may not be fetched, or could not be."""
        try:
            url = split(parse(href).href)
            if kind not in STATIC:
                return await self._follow(url, headers, parent)
            async with self._asking.setdefault(url.href, asyncio.Lock()):
                return self._cache.get(url.href) or self._keep(url.href, await self._follow(url, headers, parent))
        except (InvalidUrl, FetchError):
            return None

    async def _follow(self, url: Url, headers: Mapping[str, str], parent: Visit) -> Served | None:
        """Follows redirects, since the browser would follow them past the door."""
        visit = Visit(parent.pending, parent.timeout, Trail(time.time(), url.href), is_subresource=True)
        visit.reason, visit.doubts = parent.reason, parent.doubts
        origin = url.origin
        for _ in range(1 + self._fetch.max_redirects):
            request = self._door.requests.new(url, visit)
            if url.origin == origin:  # cookies and tokens were meant for that origin alone
                _forward(headers, request)
            exchange = await self._door.fetch_auxiliary(request, visit, "subresource")
            if exchange.status not in REDIRECTS:
                return Served.of(exchange, self._fetch.max_body)
            url = redirect_target(exchange)
        return None

    def _keep(self, href: str, served: Served | None) -> Served | None:
        if served and served.status in (200, 404):
            # A cookie must not pass from one page's context to the next.
            headers = {name: value for name, value in served.headers.items() if name != "set-cookie"}
            self._cache[href] = served._replace(headers=headers)
        return served


def _forward(headers: Mapping[str, str], request: Request) -> None:
    """Adds what the browser would have sent. The study's secrets win, and no secret is recorded."""
    secret = {name.lower() for name, _ in request.credentials}
    sendable = ((n, v) for n, v in headers.items() if _NAME.fullmatch(n) and _SENDABLE.fullmatch(v))
    forwarded = {n: v for n, v in sendable if n not in secret and not _NOT_FORWARDED.fullmatch(n)}
    request.headers = [header for header in request.headers if header[0].lower() not in forwarded]
    request.headers += [header for header in forwarded.items() if not is_secret_header(header[0])]
    request.credentials = request.credentials + [header for header in forwarded.items() if is_secret_header(header[0])]


def _size(served: Served) -> int:
    return min(len(served.body) + 2000, _CACHE_BYTES)  # the cache refuses more
