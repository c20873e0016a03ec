"""The cookies that a request carries. A site only ever gets its own."""

import re
from collections.abc import Sequence
from http.cookiejar import Cookie

import httpx

from crawl_pipeline.net.exchange import Request
from crawl_pipeline.net.headers import Fields
from crawl_pipeline.policy.sites import site_of
from crawl_pipeline.policy.urls import Url, split
from crawl_pipeline.storage.ledger.changes import Hop

MAX_COOKIES = 50

_SENDABLE = re.compile(r"[\t -~]{1,4096}")


def jar_after(kept: Sequence[Cookie], hops: Sequence[Hop], site: str) -> httpx.Cookies:
    """Returns a site's cookies as they are after those of the hops that were on it."""
    jar = httpx.Cookies()
    for cookie in kept:
        jar.jar.set_cookie(cookie)
    for hop in hops:
        if sets_cookies(hop) and site_of((source := split(hop.url)).host) == site:
            lines = [(name, value) for name, value in Fields(hop.headers) if name.lower() == "set-cookie"]
            sendable = [line for line in lines[:MAX_COOKIES] if _SENDABLE.fullmatch(line[1])]
            jar.extract_cookies(httpx.Response(hop.status, headers=sendable, request=_as_request(source)))
    return jar


def sets_cookies(hop: Hop) -> bool:
    return "\nset-cookie:" in hop.headers.lower()


def add_cookies(request: Request, kept: Sequence[Cookie], hops: Sequence[Hop]) -> None:
    """Adds the cookies that are due. Those of the study's own Cookie header, which is a secret, are not replaced."""
    if not (kept or any(map(sets_cookies, hops))):
        return
    asking = _as_request(request.url)
    jar_after(kept, hops, site_of(request.url.host)).set_cookie_header(asking)
    if not (due := asking.headers.get("cookie")):
        return
    if own := [value for name, value in request.credentials if name.lower() == "cookie"]:
        taken = {pair.partition("=")[0].strip() for pair in own[0].split(";")}
        line = "; ".join([own[0], *(pair for pair in due.split("; ") if pair.partition("=")[0] not in taken)])
        request.credentials = [(name, line if name.lower() == "cookie" else v) for name, v in request.credentials]
    else:
        request.headers.append(("Cookie", due))


def _as_request(url: Url) -> httpx.Request:
    # With a Host header given, httpx does not decode the name, which fails for emoji domains.
    return httpx.Request("GET", url.origin + url.path, headers={"Host": url.authority})
