"""Fetching the intermediate certificate that a server leaves out, from the address in its own, as browsers do."""

import asyncio
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from cryptography import x509

from crawl_pipeline.crawl.requests import redirect_target, requestable
from crawl_pipeline.net.certificates import missing_issuer_url, read_certificates
from crawl_pipeline.net.exchange import Exchange, FetchError, Phase
from crawl_pipeline.net.route import Route
from crawl_pipeline.net.tls import UNKNOWN_ISSUER, CompletingContext
from crawl_pipeline.outcomes import REDIRECTS, Reason, is_retryable, reason_for_status
from crawl_pipeline.policy.urls import Url

MAX_ISSUER_BYTES = 65_536
_MOST_ISSUERS, _MOST_REDIRECTS = 3, 3

Get = Callable[[Url], Awaitable[Exchange]]


class Issuers:
    """Fetches each issuer once, and tells the route what to do with the chains that lack it."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._asking: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def learn(self, href: str, get: Get) -> None:
        async with self._asking.setdefault(href, asyncio.Lock()):
            if href in self._route.issuers:
                return
            try:
                self._route.issuers[href] = await self._complete(href, get)
            except FetchError as error:
                self._route.issuers[href] = _failure(href, error.remembered())

    def forget_failures(self) -> None:
        for href in [href for href, known in self._route.issuers.items() if isinstance(known, FetchError)]:
            del self._route.issuers[href]

    async def _complete(self, href: str, get: Get) -> CompletingContext | FetchError:
        fetched: list[x509.Certificate] = []
        next_href: str | None = href
        for _ in range(_MOST_ISSUERS):
            if not next_href:
                break
            fetched += await _certificates_at(next_href, get)
            if context := self._route.contexts.completing(fetched):
                return context
            next_href = missing_issuer_url(fetched)
        return FetchError(Reason.TLS_CERTIFICATE, UNKNOWN_ISSUER, Phase.TLS)


async def _certificates_at(href: str, get: Get) -> list[x509.Certificate]:
    url = requestable(href)
    for _ in range(1 + _MOST_REDIRECTS):
        if (exchange := await get(url)).status not in REDIRECTS:
            break
        url = redirect_target(exchange)
    if exchange.status != 200:
        raise FetchError(reason_for_status(exchange.status), f"it answered {exchange.status}")
    if not (certificates := read_certificates([exchange.content(MAX_ISSUER_BYTES).data])):
        raise FetchError(Reason.TLS_CERTIFICATE, "it is not a certificate")
    return certificates


def _failure(href: str, cause: FetchError) -> FetchError:
    """Makes the site's error. If its issuer may be had later, that is no final word on its certificate."""
    detail = f"incomplete chain, and no issuer at {href[:200]!r}: {cause.detail}"
    reason, root = Reason.TLS_ERROR if is_retryable(cause.reason) else Reason.TLS_CERTIFICATE, cause.root
    failure = FetchError(reason, detail, Phase.TLS)
    failure.since, failure.is_lookup, failure.is_ours = root.since, root.is_lookup, root.is_ours
    return failure
