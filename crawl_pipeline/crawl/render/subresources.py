"""Fetching what a rendered page asks for, through the door and into the archive."""

import asyncio
import re
import time
from collections.abc import Mapping
from weakref import WeakValueDictionary

from crawl_pipeline.crawl.door import Door
from crawl_pipeline.crawl.render.cache import SharedCache
from crawl_pipeline.crawl.render.interception import Asked, Served
from crawl_pipeline.crawl.requests import redirect_target, requestable
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.net.exchange import FetchError, Request
from crawl_pipeline.outcomes import REDIRECTS
from crawl_pipeline.storage.ledger.changes import Trail
from crawl_pipeline.study import StudySettings
from crawl_pipeline.study.network import is_secret_header

#: The types that the pages of a site have in common, and that are therefore cached. A worker's script is `other`.
STATIC = ("script", "stylesheet", "image", "font", "other")

#: These are the crawler's to send, or would get less than the whole resource.
_NOT_FORWARDED = re.compile(
    r"host|user-agent|connection|te|upgrade|range|accept-(encoding|language)|(if|sec|proxy|content|transfer)-.*"
)


class Subresources:
    """Answers the requests of a pass's pages, from the cache if it can."""

    def __init__(self, study: StudySettings, door: Door) -> None:
        self._max_body, self._door, self._cache = study.fetch.max_body, door, SharedCache()
        self._asking: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def get(self, parent: Visit, asked: Asked) -> Served:
        """Returns the response, even if that is a redirect. Raises `FetchError` if it may not or cannot be had."""
        url = requestable(asked.url)
        visit = Visit(parent.pending, parent.timeout, Trail(time.time(), url.href), is_subresource=True)
        visit.reason, visit.doubts = parent.reason, parent.doubts
        request = self._door.requests.new(url, visit)
        _forward(asked.headers, request)
        if asked.type not in STATIC:
            return await self._fetch(request, visit)
        async with self._asking.setdefault(url.href, asyncio.Lock()):
            if not (served := self._cache.get(request)):
                self._cache.offer(request, served := await self._fetch(request, visit))
            return served

    async def _fetch(self, request: Request, visit: Visit) -> Served:
        exchange = await self._door.fetch_auxiliary(request, visit, "subresource")
        served = Served.of(exchange.status, exchange.headers, exchange.content(self._max_body).data)
        if exchange.status not in REDIRECTS:
            return served
        try:
            return served.with_header("location", redirect_target(exchange).href)
        except FetchError as error:
            error.partial = exchange
            raise


def _forward(headers: Mapping[str, str], request: Request) -> None:
    """Adds what the browser would have sent. The study's secrets win, and no secret is recorded."""
    secret = {name.lower() for name, _ in request.credentials}
    forwarded = {n: v for n, v in headers.items() if n not in secret and not _NOT_FORWARDED.fullmatch(n)}
    request.headers = [header for header in request.headers if header[0].lower() not in forwarded]
    request.headers += [header for header in forwarded.items() if not is_secret_header(header[0])]
    request.credentials = request.credentials + [header for header in forwarded.items() if is_secret_header(header[0])]
