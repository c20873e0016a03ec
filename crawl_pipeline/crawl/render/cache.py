"""The responses that rendered pages share, so that a site is not asked for its scripts again and again.

Every page stands for a new visitor, so this is a shared cache in the sense of RFC 9111. It lasts for one pass, and
nothing in it goes stale.
"""

import re
from collections.abc import Hashable
from typing import NamedTuple

from cachetools import LRUCache

from crawl_pipeline.crawl.render.interception import Served
from crawl_pipeline.net.exchange import Request

_CACHE_BYTES = 64_000_000
_LASTING_STATUSES = (200, 301, 308, 404)
_PASSING_REDIRECTS = (302, 303, 307)
_HAS_LIFETIME = re.compile(r"immutable|(max-age|s-maxage)=0*[1-9]\d*")
_MUST_BE_CHECKED = re.compile(r"no-cache|(max-age|s-maxage)=0+")


class _Kept(NamedTuple):
    served: Served
    asked_with: dict[str, str | None]  #: the request's headers that another must have too


class SharedCache:
    """Keeps the responses that the next visitor would get as well."""

    def __init__(self) -> None:
        self._entries: LRUCache[Hashable, _Kept] = LRUCache(_CACHE_BYTES, _size)

    def get(self, request: Request) -> Served | None:
        entry, headers = self._entries.get(_key(request)), _headers_of(request)
        if entry and all(headers.get(name) == value for name, value in entry.asked_with.items()):
            return entry.served._replace(from_cache=True)
        return None

    def offer(self, request: Request, served: Served) -> None:
        """Keeps the response, if it may be shared."""
        directives, varies = _words(served, "cache-control") | _words(served, "pragma"), _words(served, "vary")
        is_private = any(directive.partition("=")[0] in ("no-store", "private") for directive in directives)
        if is_private or served.values("set-cookie") or "*" in varies:
            return
        has_lifetime = any(map(_HAS_LIFETIME.fullmatch, directives))
        if served.status not in _LASTING_STATUSES and not (served.status in _PASSING_REDIRECTS and has_lifetime):
            return
        # What has a validator is a file. Many hosts want each of theirs checked, and would only answer 304.
        if not (served.values("etag") or served.values("last-modified")):
            if any(map(_MUST_BE_CHECKED.fullmatch, directives)):
                return
            if not has_lifetime:  # it may have been made for this visitor
                varies.add("cookie")
        headers = _headers_of(request)
        self._entries[_key(request)] = _Kept(served, {name: headers.get(name) for name in varies})


def _key(request: Request) -> Hashable:
    """Keeps credentials apart, and origins, which many servers answer differently without saying so in `Vary`."""
    credentials = tuple(header for header in request.credentials if header[0].lower() != "cookie")
    return request.url.href, _headers_of(request).get("origin"), credentials


def _headers_of(request: Request) -> dict[str, str]:
    return {name.lower(): value for name, value in (*request.headers, *request.credentials)}


def _words(served: Served, header: str) -> set[str]:
    return set(re.findall(r"[^\s,;]+", ",".join(served.values(header)).lower().replace('"', "")))


def _size(entry: _Kept) -> int:
    return min(len(entry.served.body) + 2000, _CACHE_BYTES)  # the cache refuses more
