"""Where a redirect leads, and which cookies go along."""

import re
from collections.abc import Sequence

import httpx

from crawl_pipeline.net.exchange import Exchange, FetchError
from crawl_pipeline.net.fields import Fields
from crawl_pipeline.outcomes import Reason
from crawl_pipeline.policy.sites import site_of
from crawl_pipeline.policy.urls import InvalidUrl, Url, parse, split, without_credentials
from crawl_pipeline.storage.changes import Hop

REDIRECTS = frozenset({301, 302, 303, 307, 308})

_SENDABLE_COOKIE = re.compile(r"[\t -~]{1,4096}")
_MAX_COOKIES_PER_HOP = 50


def redirect_target(exchange: Exchange) -> Url:
    location = exchange.location()
    if not location:
        raise FetchError(Reason.BAD_REDIRECT, f"status {exchange.status} without a Location")
    try:
        return split(parse(location, exchange.url.href).href)  # less any credentials
    except InvalidUrl as error:
        raise FetchError(Reason.BAD_REDIRECT, f"{error}: {without_credentials(location)[:200]}") from None


def cookies_for(url: Url, hops: Sequence[Hop]) -> str | None:
    """The Cookie header that this attempt's earlier hops call for. Only those on the same site have a say."""
    jar = None
    for hop in hops:
        cookies = [(name, value) for name, value in Fields(hop.headers) if name.lower() == "set-cookie"]
        if cookies and site_of((source := split(hop.url)).host) == site_of(url.host):
            jar = httpx.Cookies() if jar is None else jar
            sendable = [cookie for cookie in cookies[:_MAX_COOKIES_PER_HOP] if _SENDABLE_COOKIE.fullmatch(cookie[1])]
            jar.extract_cookies(httpx.Response(hop.status, headers=sendable, request=_as_request(source)))
    if not jar:
        return None
    request = _as_request(url)
    jar.set_cookie_header(request)
    cookie: str | None = request.headers.get("cookie")
    return cookie


def _as_request(url: Url) -> httpx.Request:
    # With a Host header given, httpx does not decode the name, which fails for emoji domains.
    return httpx.Request("GET", url.origin + url.path, headers={"Host": url.authority})
