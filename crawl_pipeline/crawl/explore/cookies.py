"""Keeping a scope's cookies from page to page, and across restarts."""

from http.cookiejar import Cookie
from typing import Any

from cachetools import LRUCache

from crawl_pipeline.crawl.cookies import MAX_COOKIES, jar_after, sets_cookies
from crawl_pipeline.crawl.explore.explorer import Explorer
from crawl_pipeline.crawl.explore.scopes import Scopes
from crawl_pipeline.crawl.visit import Visit
from crawl_pipeline.net.exchange import Request
from crawl_pipeline.policy.sites import site_of
from crawl_pipeline.policy.urls import split
from crawl_pipeline.storage.ledger.changes import BUDGETED, Change, note
from crawl_pipeline.storage.ledger.ledger import Ledger

#: Common servers refuse a header of more than 8 kB.
MAX_COOKIE_BYTES = 6000

_TOPIC = "cookies"


class CookieExplorer(Explorer):
    """Has a jar for each site of each scope, which only the scope's own pages fill."""

    def __init__(self, scopes: Scopes, ledger: Ledger) -> None:
        self._scopes, self._ledger = scopes, ledger
        self._jars: LRUCache[str, list[Cookie]] = LRUCache(50_000)

    def prepare(self, request: Request, visit: Visit) -> None:
        visit.kept_cookies = self._jar(f"{visit.pending.scope} {site_of(request.url.host)}")

    def changes(self, visit: Visit, *, final: bool) -> list[Change]:
        pending, changes = visit.pending, list[Change]()
        setters = [split(hop.url) for hop in visit.trail.hops if pending.kind in BUDGETED and sets_cookies(hop)]
        for site in {site_of(url.host) for url in setters if self._scopes.of(pending).is_home(url)}:
            before = self._jar(key := f"{pending.scope} {site}")
            self._jars[key] = after = _latest(list(jar_after(before, visit.trail.hops, site).jar), before)
            if (stored := list(map(_stored, after))) != list(map(_stored, before)):
                changes.append(note(_TOPIC, key, stored))
        return changes

    def _jar(self, key: str) -> list[Cookie]:
        if (jar := self._jars.get(key)) is None:
            stored = self._ledger.note(_TOPIC, key, list[dict[str, Any]]) or []
            jar = self._jars[key] = [Cookie(**fields, rest={}) for fields in stored]
        return jar


def _stored(cookie: Cookie) -> dict[str, Any]:
    return {name: value for name, value in vars(cookie).items() if not name.startswith("_")}


def _latest(cookies: list[Cookie], before: list[Cookie]) -> list[Cookie]:
    """Keeps as many as the limits allow of those that were set last, and puts the newest first."""
    age = {id(cookie): place for place, cookie in enumerate(before)}
    kept, size = [], 0
    for cookie in sorted(cookies, key=lambda cookie: age.get(id(cookie), -1))[:MAX_COOKIES]:
        size += len(f"{cookie.name}={cookie.value}; {cookie.path}")  # the path is not sent, but takes memory
        if size <= MAX_COOKIE_BYTES:
            kept.append(cookie)
    return kept
